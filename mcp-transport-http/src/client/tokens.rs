//! Bearer tokens, and getting another when one is refused.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::{HeaderMap, HeaderValue, Method, header::AUTHORIZATION};
use mcp_core::{BoxError, Error, ErrorKind, async_trait};
use tokio::time::Instant;

use crate::headers::{DPOP, DPOP_NONCE};

/// Gives bearer tokens.
///
/// Needs the feature `client`. Its error fails the request, which is then not sent.
///
/// ```
/// use mcp_transports::{BoxError, async_trait, http::client::{HttpClientConfig, TokenSource}};
///
/// struct FromFile;
///
/// #[async_trait]
/// impl TokenSource for FromFile {
///     async fn token(&self) -> Result<Option<String>, BoxError> {
///         Ok(Some(std::fs::read_to_string("token.txt")?.trim().to_owned()))
///     }
/// }
///
/// let config = HttpClientConfig::new().tokens(FromFile);
/// ```
#[async_trait]
pub trait TokenSource: Send + Sync + 'static {
    /// The token for the next request, if there is one. It is asked each time, so it should cache.
    async fn token(&self) -> Result<Option<String>, BoxError>;

    /// The server wants another token. The source is then asked again, and the request is repeated
    /// if it has one: [`TokenSource::renewals`] times after a 401, and twice after a 403. No timeout runs
    /// meanwhile.
    async fn refused(&self, _challenge: &Challenge) -> Result<(), BoxError> {
        Ok(())
    }

    /// If `token` is bound to a key (DPoP, RFC 9449), a new proof of that for one request. `url` has no
    /// query, and `nonce` is the last that the server has given.
    fn proof(
        &self,
        _token: &str,
        _method: &Method,
        _url: &str,
        _nonce: Option<&str>,
    ) -> Result<Option<String>, BoxError> {
        Ok(None)
    }

    /// How often one request is repeated after a 401: once by default.
    fn renewals(&self) -> usize {
        1
    }
}

/// A 401, or a 403 that speaks of `insufficient_scope`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Challenge {
    /// The status.
    pub status: u16,
    /// The token that was sent.
    pub token: Option<String>,
    /// The `WWW-Authenticate` headers, joined by commas.
    pub header: String,
    /// Whether the request only maintains a session, so that it is no reason to bother the user.
    pub is_background: bool,
}

impl std::fmt::Debug for Challenge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Challenge").field("header", &self.header).finish_non_exhaustive()
    }
}

macro_rules! forward {
    ($($pointer:ident),*) => {$(
        #[async_trait]
        impl<S: TokenSource + ?Sized> TokenSource for $pointer<S> {
            async fn token(&self) -> Result<Option<String>, BoxError> {
                (**self).token().await
            }

            async fn refused(&self, challenge: &Challenge) -> Result<(), BoxError> {
                (**self).refused(challenge).await
            }

            fn proof(&self, token: &str, method: &Method, url: &str, nonce: Option<&str>) -> Result<Option<String>, BoxError> {
                (**self).proof(token, method, url, nonce)
            }

            fn renewals(&self) -> usize {
                (**self).renewals()
            }
        }
    )*};
}

forward!(Arc, Box);

pub(super) struct Tokens {
    pub(super) source: Arc<dyn TokenSource>,
    /// How many renewals are going on, and when the last one ended.
    pauses: Mutex<(usize, Option<Instant>)>,
    nonce: Mutex<Option<String>>,
    /// The token that was seen last, and how often it has changed.
    seen: Mutex<(Option<String>, u64)>,
}

struct Pause<'a>(&'a Tokens);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut pauses = self.0.pauses();
        *pauses = (pauses.0 - 1, Some(Instant::now()));
    }
}

impl Tokens {
    pub(super) fn new(source: Arc<dyn TokenSource>) -> Arc<Self> {
        Arc::new(Self {
            source,
            pauses: Mutex::default(),
            nonce: Mutex::default(),
            seen: Mutex::default(),
        })
    }

    fn pauses(&self) -> MutexGuard<'_, (usize, Option<Instant>)> {
        self.pauses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn last_pause(&self) -> Option<Instant> {
        match *self.pauses() {
            (0, ended) => ended,
            _ => Some(Instant::now()),
        }
    }

    pub(super) async fn current(&self) -> Result<Option<String>, Error> {
        Ok(self.numbered().await?.0)
    }

    pub(super) async fn identity(&self) -> Option<u64> {
        Some(self.numbered().await.ok()?.1)
    }

    /// Every token passes here, so a change and a change back do not go unseen.
    async fn numbered(&self) -> Result<(Option<String>, u64), Error> {
        let token =
            self.source.token().await.map_err(|error| no_token("No token could be had", error))?;
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.0 != token {
            *seen = (token.clone(), seen.1 + 1);
        }
        Ok((token, seen.1))
    }

    /// The headers that present `token` in one request.
    pub(super) fn present(
        &self,
        token: &str,
        method: &Method,
        url: &str,
    ) -> Result<HeaderMap, Error> {
        let nonce = self.nonce.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let proof = self.source.proof(token, method, url, nonce.as_deref());
        let proof = proof.map_err(|error| no_token("No proof could be made", error))?;
        let scheme = if proof.is_some() { "DPoP" } else { "Bearer" };
        let headers = [(AUTHORIZATION, format!("{scheme} {token}"))]
            .into_iter()
            .chain(proof.map(|it| (DPOP.clone(), it)));
        let secret = |(name, text): (_, String)| {
            let mut value = HeaderValue::try_from(text)
                .map_err(|error| no_token("The token is malformed", error.into()))?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        headers.map(secret).collect()
    }

    /// Keeps the nonce of a response, and says whether it has one.
    pub(super) fn note_nonce(&self, headers: &HeaderMap) -> bool {
        let nonce = headers.get(&DPOP_NONCE).and_then(|it| it.to_str().ok());
        nonce
            .inspect(|it| {
                *self.nonce.lock().unwrap_or_else(PoisonError::into_inner) = Some(it.to_string())
            })
            .is_some()
    }

    /// The token to use instead, if there is one.
    pub(super) async fn renew(&self, challenge: Challenge) -> Result<Option<String>, Error> {
        self.pauses().0 += 1;
        let _pause = Pause(self);
        let renewed = self.source.refused(&challenge).await;
        let status = challenge.status;
        let summary = format!("HTTP {status}, and no token could be had");
        renewed.map_err(|error| no_token(&summary, error).with_status(status))?;
        Ok(self.current().await?.filter(|token| Some(token) != challenge.token.as_ref()))
    }
}

fn no_token(summary: &str, cause: BoxError) -> Error {
    let error = Error::new(ErrorKind::Config, format!("{summary}: {cause}"));
    Error::from(cause).setting().into_iter().fold(error, Error::with_setting)
}
