//! Finding out who calls.
//!
//! ```
//! use mcp_transports::Caller;
//! use mcp_transports::http::{HttpConfig, auth::{Auth, Source}};
//!
//! # async fn user_of(_: &str) -> Result<Option<String>, std::io::Error> { Ok(None) }
//! let auth = Auth::new(|key| async move { Ok(user_of(key.expose()).await?.map(Caller::new)) })
//!     .sources([Source::bearer(), Source::header("X-Api-Key")]);
//! let config = HttpConfig::new().auth(auth);
//! ```

mod access;
mod key;
mod refusals;
mod source;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderName, HeaderValue, StatusCode, request::Parts};
use mcp_core::{BoxError, Caller, Error, ErrorKind, Offer, RawJson, Request, exchange::Quoted};
use orion::util::secure_cmp;

pub use self::{
    access::Access,
    key::{Key, Proof, ProofRefused},
    source::Source,
};
use self::{refusals::RefusalLog, source::Place};
use crate::{guard::Rejection, headers::DPOP_NONCE};

type Check = dyn Fn(Key) -> BoxFuture<'static, Result<Option<Caller>, BoxError>> + Send + Sync;

type Lacks = dyn Fn(&Caller, Option<&Request>) -> Option<String> + Send + Sync;

/// Where a request's key is looked for, and how it is checked. Every request is checked, and a
/// session serves only the identity that opened it. A stream or a long call is [checked again](Auth::recheck_every),
/// and ends once its key is refused.
///
/// A request with no key or a wrong one gets 401, and at most ten wrong ones a minute are logged. For an identity provider's tokens there is
/// `oauth::ResourceServer`.
///
/// ```
/// use mcp_transports::{Caller, http::{HttpConfig, auth::Auth}};
///
/// # let token = "0123456789abcdef";
/// let config = HttpConfig::new().auth(Auth::tokens([(token, Caller::new("ada"))]));
/// ```
#[doc(alias("API key", "bearer", "authentication"))]
#[derive(Clone)]
#[must_use]
pub struct Auth {
    sources: Vec<Source>,
    check: Arc<Check>,
    /// Its URL, and the document.
    metadata: Option<(String, Bytes)>,
    scope: String,
    lacks: Option<Arc<Lacks>>,
    /// What its rules name, each with its setting.
    pub(crate) names: Vec<(&'static str, Offer)>,
    /// Two identities that have the same fixed token.
    sharers: Option<(String, String)>,
    recheck_interval: Duration,
    refusals: Arc<RefusalLog>,
}

/// Among a caller's data, that the second of two [alternatives](Auth::or) has let it in.
struct ByAlternative;

impl Auth {
    /// Checks bearer tokens with `check`, which returns the caller, or `None` to refuse with 401.
    /// An error means that the check could not be made, and gives 503.
    pub fn new<F, Fut>(check: F) -> Self
    where
        F: Fn(Key) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Caller>, BoxError>> + Send + 'static,
    {
        let (sources, check) = (vec![Source::bearer()], Arc::new(move |key| check(key).boxed()));
        Self {
            sources,
            check,
            metadata: None,
            scope: String::new(),
            lacks: None,
            names: Vec::new(),
            sharers: None,
            recheck_interval: Duration::from_secs(10),
            refusals: Arc::default(),
        }
    }

    /// Accepts these fixed tokens, each as its caller. The time that it takes tells nothing of them. A token
    /// that is given for two identities stops start-up.
    pub fn tokens(tokens: impl IntoIterator<Item = (impl AsRef<str>, Caller)>) -> Self {
        let known: Vec<_> = tokens
            .into_iter()
            .map(|(token, caller)| (Key::new(token.as_ref()).digest(), caller))
            .collect();
        let sharers = sharers(&known);
        let auth = Self::new(move |key| {
            let given = key.digest();
            // A fold, because a search would stop at the match.
            let found = known.iter().fold(None, |found, (token, caller)| {
                if secure_cmp(token.as_ref(), given.as_ref()).is_ok() {
                    Some(caller)
                } else {
                    found
                }
            });
            std::future::ready(Ok(found.cloned()))
        });
        Self { sharers, ..auth }
    }

    /// Also lets in the callers that `other` knows, such as robots with fixed tokens beside an issuer's users.
    /// `other` gets each key first, and only its own scopes hold for its callers. All other settings are this one's.
    pub fn or(mut self, other: Self) -> Self {
        let (own_check, other_check) = (self.check, other.check);
        self.check = Arc::new(move |key: Key| {
            let (own_check, checking) = (own_check.clone(), other_check(key.clone()));
            Box::pin(async move {
                match checking.await? {
                    Some(caller) => Ok(Some(caller.with(ByAlternative))),
                    None => own_check(key).await,
                }
            })
        });
        let own_lacks = self.lacks.take();
        self.lacks = Some(Arc::new(move |caller, request| {
            let is_others = caller.data::<ByAlternative>().is_some();
            let lacks = if is_others { &other.lacks } else { &own_lacks };
            lacks.as_ref()?(caller, request)
        }));
        self.names.extend(other.names);
        self.sharers = self.sharers.or(other.sharers);
        self
    }

    /// How often the key of an open stream or a running call is checked again: every 10 seconds by default. If
    /// that check fails for a minute, the stream ends too. For an end with no delay, give the caller a
    /// [`Revocation`](mcp_core::Revocation).
    pub fn recheck_every(mut self, interval: Duration) -> Self {
        self.recheck_interval = interval.max(Duration::from_millis(10));
        self
    }

    /// The places to look, in order. The first key that is found is the only one checked.
    pub fn sources(mut self, sources: impl IntoIterator<Item = Source>) -> Self {
        self.sources = sources.into_iter().collect();
        self
    }

    /// Publishes protected resource metadata (RFC 9728) to anyone who asks for a path that starts with
    /// `/.well-known/oauth-protected-resource`. Every challenge says that it is at `url`.
    pub fn metadata(mut self, url: impl Into<String>, document: &RawJson) -> Self {
        self.metadata = Some((url.into(), document.as_str().to_owned().into()));
        self
    }

    /// Checks scopes. A 401 asks for the scope `basic`. `lacks` gets each caller, and then each of its
    /// requests; what it returns is the scope that is needed, and gives 403. An empty one says that no
    /// scope would help. A second call of this adds a check to the first.
    pub fn scopes(
        mut self,
        basic: impl Into<String>,
        lacks: impl Fn(&Caller, Option<&Request>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.scope = format!("{} {}", self.scope, basic.into()).trim().to_owned();
        self.lacks = Some(match self.lacks.take() {
            Some(earlier) => Arc::new(move |caller, request| {
                earlier(caller, request).or_else(|| lacks(caller, request))
            }),
            None => Arc::new(lacks),
        });
        self
    }

    /// Says that the check of [scopes](Auth::scopes) names `offer`, because of `setting`. Start-up fails if the
    /// server lacks that. Where that cannot be known, calls of its kind are refused until the server lists it.
    pub fn naming(mut self, setting: &'static str, offer: Offer) -> Self {
        self.names.push((setting, offer));
        self
    }

    /// Has the scopes hold for what the caller hears of, too.
    fn restrict(&self, caller: Caller) -> Caller {
        let Some(lacks) = self.lacks.clone() else { return caller };
        caller.restricted(move |caller, request| lacks(caller, Some(request)).is_none())
    }

    pub(crate) fn document(&self, path: &str) -> Option<Bytes> {
        let (_, document) = self.metadata.as_ref()?;
        path.starts_with("/.well-known/oauth-protected-resource").then(|| document.clone())
    }

    pub(crate) fn authorize(
        &self,
        caller: &Caller,
        request: Option<&Request>,
    ) -> Result<(), Rejection> {
        let Some(scope) = self.lacks.as_ref().and_then(|lacks| lacks(caller, request)) else {
            return Ok(());
        };
        if scope.is_empty() {
            return Err(Rejection::new(StatusCode::FORBIDDEN, "This token may not be used here"));
        }
        let message = format!("This needs a token with the scope {}", Quoted(&scope));
        Err(Rejection::challenge(
            StatusCode::FORBIDDEN,
            message,
            self.challenge(self.scheme(), "insufficient_scope", &scope),
        ))
    }

    /// The first source decides how a key is asked for.
    fn scheme(&self) -> &'static str {
        if matches!(self.sources.first(), Some(Source(Place::Dpop))) { "DPoP" } else { "Bearer" }
    }

    fn challenge(&self, scheme: &'static str, error: &str, scope: &str) -> HeaderValue {
        let url = self.metadata.as_ref().map_or("", |(url, _)| url);
        let parameters =
            [("realm", "mcp"), ("error", error), ("scope", scope), ("resource_metadata", url)];
        let given = parameters.iter().filter(|(_, value)| !value.is_empty());
        // `Debug` quotes printable text as HTTP does, and escapes what could end the header.
        let given: Vec<_> = given.map(|(name, value)| format!("{name}={value:?}")).collect();
        format!("{scheme} {}", given.join(", "))
            .try_into()
            .unwrap_or(HeaderValue::from_static(scheme))
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if let Some((one, other)) = &self.sharers {
            let message = format!("{} and {} have the same token", Quoted(one), Quoted(other));
            return Err(Error::new(ErrorKind::Config, message));
        }
        let is_bad = |source: &Source| matches!(&source.0, Place::Header(name) if HeaderName::try_from(name).is_err());
        if self.sources.is_empty() || self.sources.iter().any(is_bad) {
            let message = format!(
                "The auth sources must be one or more, with valid names: {:?}",
                self.sources
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    /// The caller and its key, or `None` if the request has no key.
    pub(crate) async fn identify(
        &self,
        request: &mut Parts,
    ) -> Result<Option<(Caller, Key)>, Rejection> {
        // Every source is read, so that each header with a key is marked as sensitive.
        let found =
            self.sources.iter().filter_map(|source| source.find(request)).reduce(|first, _| first);
        let Some(key) = found else { return Ok(None) };
        match (self.check)(key.clone()).await {
            Ok(Some(caller)) if !caller.is_revoked() => {
                if let Err(rejection) = self.authorize(&caller, None) {
                    self.refusals.note(request, Some(&caller), "it may not be used here");
                    return Err(rejection);
                }
                Ok(Some((self.restrict(caller), key)))
            }
            Ok(_) => {
                self.refusals.note(request, None, "it is unknown, or no longer good");
                Err(self.refuse("The key was refused", "invalid_token"))
            }
            Err(error) => {
                if let Some(refused) = error.downcast_ref() {
                    if let ProofRefused::Invalid(reason) = refused {
                        self.refusals.note(request, None, reason);
                    }
                    return Err(self.refuse_proof(refused));
                }
                let reason = error.to_string().replace(key.expose(), "[key]");
                tracing::error!("a key could not be checked: {}", Quoted(&reason));
                Err(Rejection::unavailable("The key could not be checked; try again later"))
            }
        }
    }

    pub(crate) fn demand(&self) -> Rejection {
        self.refuse("A key is needed", "")
    }

    fn refuse_proof(&self, refused: &ProofRefused) -> Rejection {
        let (error, nonce) = match refused {
            ProofRefused::Invalid(_) => ("invalid_dpop_proof", None),
            ProofRefused::UseNonce(nonce) => ("use_dpop_nonce", HeaderValue::try_from(nonce).ok()),
        };
        let challenge = self.challenge("DPoP", error, &self.scope);
        let rejection =
            Rejection::challenge(StatusCode::UNAUTHORIZED, refused.to_string(), challenge);
        nonce.into_iter().fold(rejection, |it, nonce| it.header(DPOP_NONCE.clone(), nonce))
    }

    fn refuse(&self, reason: &str, error: &str) -> Rejection {
        let places = self.sources.iter().map(|source| match &source.0 {
            Place::Bearer => "the header Authorization: Bearer KEY".to_owned(),
            Place::Dpop => "the header Authorization: DPoP KEY, with a proof".to_owned(),
            Place::Header(name) => format!("the header {name}: KEY"),
            Place::Query(name) => format!("the query parameter ?{name}=KEY"),
        });
        let places = places.collect::<Vec<_>>().join(", or ");
        let message = format!("{reason}; give one in {places}");
        Rejection::challenge(
            StatusCode::UNAUTHORIZED,
            message,
            self.challenge(self.scheme(), error, &self.scope),
        )
    }
}

/// Two identities that have the same digest of a token, if there are any.
fn sharers(known: &[(impl AsRef<[u8]>, Caller)]) -> Option<(String, String)> {
    let mut owners = BTreeMap::new();
    known.iter().find_map(|(digest, caller)| {
        let owner = *owners.entry(digest.as_ref()).or_insert(caller.id());
        (owner != caller.id()).then(|| (owner.into(), caller.id().into()))
    })
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth").field("sources", &self.sources).finish_non_exhaustive()
    }
}
