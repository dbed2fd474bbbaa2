//! The client: when a token is reused, refreshed, or got anew.

mod account;
mod answers;
mod browser;
mod config;
mod credentials;
mod device;
mod discovery;
mod files;
mod login;
mod machine;
mod redirect;
mod registration;
mod requests;
mod signing;
mod store;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use mcp_core::{BoxError, Error, async_trait, exchange::Quoted};
use mcp_transport_http::client::{Challenge, Remote, TokenSource};
use tokio::time::Instant;

use self::{
    account::Account,
    credentials::{Scopes, Tokens, now},
    discovery::Found,
};
pub use self::{
    config::{DeviceCode, Grant, OAuthConfig},
    credentials::Credentials,
    files::FileStore,
    signing::SigningKey,
    store::{MemoryTokenStore, StoreKey, TokenStore},
};
use crate::fetch::{Fetcher, is_secure};

/// A server that refuses every token must not keep opening the browser.
const MAX_LOGINS: usize = 3;
const LOGIN_WINDOW: Duration = Duration::from_secs(60);
/// How many different sets of scopes one client steps up to, each of them once.
const MAX_STEP_UPS: usize = 16;
/// How many seconds pass before an early refresh that failed is tried again.
const REFRESH_PAUSE: u64 = 10;

/// A token source that logs in when its server asks for it, refreshes, and steps up to more scopes.
/// Nothing happens at a server that asks for nothing.
///
/// Needs the feature `oauth-client`. `Connect::oauth` makes one; make your own only for a transport
/// that you put together.
///
/// ```no_run
/// use mcp_transports::Client;
/// use mcp_transports::oauth::{FileStore, OAuth, OAuthConfig};
/// use mcp_transports::http::client::{HttpClientConfig, Remote, StreamableHttpClient};
///
/// # async fn run() -> Result<(), mcp_transports::Error> {
/// let remote = Remote::new("https://notes.example/mcp", HttpClientConfig::new())?;
/// let oauth = OAuth::new(&remote, OAuthConfig::new().store(FileStore::new("tokens")))?;
/// let client = Client::connect(StreamableHttpClient::new(remote.with_tokens(oauth))).await?;
/// # Ok(())
/// # }
/// ```
pub struct OAuth(Arc<Shared>);

struct Shared {
    config: OAuthConfig,
    fetcher: Fetcher,
    current: Mutex<Option<(Arc<Found>, Tokens)>>,
    /// What the store did not take, with the access token that it still has.
    unsaved: Mutex<Option<(StoreKey, Option<String>, Credentials)>>,
    /// Held while a challenge is dealt with.
    history: tokio::sync::Mutex<History>,
    /// The last DPoP nonce that the issuer has given.
    issuer_nonce: Mutex<Option<String>>,
    /// The user's login at their company's identity provider.
    provider: Option<Arc<Shared>>,
}

#[derive(Default)]
struct History {
    /// The issuer that a given client was first shown to.
    issuer: Option<String>,
    logins: Vec<Instant>,
    step_ups: Vec<Scopes>,
    failure: Option<(Instant, String)>,
}

impl OAuth {
    /// Logs in to the server at `remote`. It fails if a setting is malformed.
    pub fn new(remote: &Remote, config: OAuthConfig) -> Result<Self, Error> {
        config.validate()?;
        let ((current, history, unsaved, issuer_nonce), mut fetcher) =
            (Default::default(), Fetcher::new(remote.clone())?);
        fetcher.trusts_home = config.allow_http;
        fetcher.given = config.token_endpoint.as_ref().and_then(|url| url.parse().ok());
        let provider =
            config.provider.clone().map(|it| Self::new(remote, *it)).transpose()?.map(|it| it.0);
        Ok(Self(Arc::new(Shared {
            config,
            fetcher,
            current,
            history,
            unsaved,
            issuer_nonce,
            provider,
        })))
    }
}

#[async_trait]
impl TokenSource for OAuth {
    async fn token(&self) -> Result<Option<String>, BoxError> {
        let due = self.0.current().as_mut().filter(|(_, tokens)| tokens.is_due()).map(
            |(found, tokens)| {
                // Meanwhile other requests use the old one, which should still have a little time.
                tokens.renew_at = Some(now() + REFRESH_PAUSE);
                (found.clone(), tokens.access_token.clone())
            },
        );
        if let Some((found, token)) = due
            && let Ok(_turn) = self.0.history.try_lock()
            && let Ok(Err(error)) =
                tokio::time::timeout(Duration::from_secs(5), self.0.reuse(found, Some(token), None))
                    .await
        {
            tracing::warn!("a token that is about to expire was not refreshed: {error}");
        }
        Ok(self.0.access_token())
    }

    async fn refused(&self, challenge: &Challenge) -> Result<(), BoxError> {
        let arrived = Instant::now();
        let mut history = self.0.history.lock().await;
        if self.0.access_token() != challenge.token && challenge.status == 401 {
            return Ok(());
        }
        // All who waited for an attempt share its failure.
        if let Some((_, failure)) = history.failure.as_ref().filter(|(ended, _)| *ended > arrived) {
            return Err(failure.clone().into());
        }
        let outcome = self.0.renew(challenge, &mut history).await;
        outcome.inspect_err(|error| history.failure = Some((Instant::now(), error.to_string())))
    }

    fn proof(
        &self,
        token: &str,
        method: &http::Method,
        url: &str,
        nonce: Option<&str>,
    ) -> Result<Option<String>, BoxError> {
        let key = self
            .0
            .current()
            .as_ref()
            .and_then(|(_, tokens)| tokens.proof_key.clone().filter(|_| tokens.is_bound));
        Ok(key.map(|key| key.proof(method.as_str(), url, Some(token), nonce)).transpose()?)
    }

    // The first may only take a token from the store, and that can be one that needs renewing too.
    fn renewals(&self) -> usize {
        2
    }
}

impl Shared {
    fn current(&self) -> MutexGuard<'_, Option<(Arc<Found>, Tokens)>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn access_token(&self) -> Option<String> {
        self.current().as_ref().map(|(_, tokens)| tokens.access_token.clone())
    }

    async fn renew(
        self: &Arc<Self>,
        challenge: &Challenge,
        history: &mut History,
    ) -> Result<(), BoxError> {
        let config = &self.config;
        if !is_secure(&self.fetcher.home) && !config.allow_http {
            return Err("A token would travel over plain HTTP; use HTTPS, or allow_http".into());
        }
        // Each time, because a server can move to another issuer.
        let found = Arc::new(discovery::discover(&challenge.header, config, &self.fetcher).await?);
        config.check_recipient(&found.issuer)?;
        if (config.client.is_some() || config.assertion.is_some())
            && *history.issuer.get_or_insert(found.issuer.id.clone()) != found.issuer.id
        {
            return Err(format!(
                "The server has moved to the issuer {}, which our client is not from",
                Quoted(&found.issuer.id)
            )
            .into());
        }
        let needed = (challenge.status == 403).then(|| found.scopes.clone());
        let Some(mut account) =
            self.reuse(found.clone(), challenge.token.clone(), needed.clone()).await?
        else {
            return Ok(());
        };
        if challenge.is_background && (!config.is_unattended() || self.provider.is_some()) {
            return Ok(());
        }
        history.logins.retain(|began| began.elapsed() < LOGIN_WINDOW);
        if needed.as_ref().is_some_and(|it| {
            history.step_ups.contains(it) || history.step_ups.len() == MAX_STEP_UPS
        }) {
            return Ok(());
        }
        if history.logins.len() == MAX_LOGINS {
            return Err(format!(
                "{MAX_LOGINS} logins in a minute gave no token that the server takes"
            )
            .into());
        }
        history.logins.push(Instant::now());

        let mut scopes = Scopes::from_iter(config.scopes.clone());
        if scopes.is_empty() || challenge.status == 403 {
            scopes.extend(found.scopes.clone());
        }
        scopes.extend(account.credentials.scopes.clone());
        let tokens = account.log_in(scopes).await?;
        if let Some(needed) = needed {
            history.step_ups.push(needed);
            history.logins.pop();
        }
        *self.current() = Some((found, tokens));
        Ok(())
    }

    /// Takes a token that another process has stored, or else refreshes unless more scopes are
    /// `needed`. If neither works, it returns the account for a login.
    ///
    /// It runs on a task, because a refresh that is given up half-way loses a rotating token.
    async fn reuse(
        self: &Arc<Self>,
        found: Arc<Found>,
        refused: Option<String>,
        needed: Option<Scopes>,
    ) -> Result<Option<Account>, BoxError> {
        let (shared, mut account) =
            (self.clone(), Account::open(self.clone(), found.clone()).await?);
        let work = async move {
            let has_scopes =
                needed.as_ref().is_none_or(|needed| account.credentials.scopes.is_superset(needed));
            let tokens = match account.tokens().filter(|_| has_scopes) {
                Some(newer) if Some(&newer.access_token) != refused.as_ref() && !newer.is_due() => {
                    Some(newer)
                }
                Some(_) if needed.is_none() => account.refresh().await?,
                _ => None,
            };
            let Some(tokens) = tokens else { return Ok(Some(account)) };
            *shared.current() = Some((found, tokens));
            Ok(None)
        };
        tokio::spawn(work).await?
    }

    /// Waits for the user. `detail` is added to the error if they take too long.
    async fn in_time<T>(
        &self,
        waiting: impl Future<Output = Result<T, BoxError>>,
        detail: impl Fn() -> String,
    ) -> Result<T, BoxError> {
        let time_limit = self.config.login_timeout;
        let late = |_| {
            let message =
                format!("The login was not finished in {time_limit:?} (login_timeout){}", detail());
            Error::other(message).with_setting("login_timeout")
        };
        tokio::time::timeout(time_limit, waiting).await.map_err(late)?
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OAuth").field(&self.0.config).finish()
    }
}
