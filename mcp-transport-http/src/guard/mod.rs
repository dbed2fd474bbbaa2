//! What the HTTP servers have in common: the checks that every request passes before it is read as
//! MCP. They apply them by themselves; this module is for a transport of your own.

mod cors;
pub(crate) mod rate;
mod read;
mod rejection;
mod session_id;
mod sites;

use std::{
    borrow::Cow,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use http::{
    HeaderValue, Method, Request, Response, StatusCode, Uri, header::ORIGIN, request::Parts,
};
use mcp_core::{Caller, Endpoint, Error, exchange::Message};
use tracing::Span;

use self::sites::Sites;
pub use self::{rejection::Rejection, session_id::SessionId, sites::is_loopback};
use crate::{
    Body, HttpConfig, Route,
    auth::{Access, Auth},
};

/// `Host` and `Origin` checks, CORS, credentials, and the limits on a caller and on a body, in front
/// of one endpoint. Clones share the limits.
#[derive(Clone, Debug)]
pub struct Guard(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    endpoint: Endpoint,
    config: HttpConfig,
    /// That of the settings, for the streams that check their keys again.
    auth: Option<Arc<Auth>>,
    sites: Sites,
    public_prefix: Option<String>,
    /// The bytes of bodies that are still arriving.
    arriving: AtomicUsize,
}

impl Guard {
    /// Fails if a setting is malformed, or names something that the endpoint's handler does not have.
    pub fn new(endpoint: Endpoint, config: HttpConfig) -> Result<Self, Error> {
        let config = config.completed()?;
        config.paths.validate()?;
        if let Some(auth) = &config.auth {
            auth.validate()?;
            endpoint.require(auth.names.iter().cloned())?;
        }
        let public_prefix =
            config.public_url.as_ref().and_then(|url| config.paths.public_prefix(url));
        Ok(Self(Arc::new(Shared {
            sites: Sites::new(&config)?,
            auth: config.auth.clone().map(Arc::new),
            endpoint,
            config,
            public_prefix,
            arriving: 0.into(),
        })))
    }

    /// Refuses a request from a wrong site, answers a preflight, or else has `inner` answer.
    pub async fn run<B, F>(
        &self,
        request: Request<B>,
        inner: impl FnOnce(Request<B>) -> F,
    ) -> Response<Body>
    where
        F: Future<Output = Result<Response<Body>, Rejection>>,
    {
        let refuse = |rejection: Rejection| {
            self.0.endpoint.refused(rejection.kind());
            rejection.into_response()
        };
        if let Some(response) = self.metadata(&request) {
            return response;
        }
        let origin = request.headers().get(ORIGIN).cloned();
        if let Err(rejection) =
            self.check_host(&request).and_then(|()| self.0.sites.check_origin(&request))
        {
            return refuse(rejection);
        }
        let mut response = match *request.method() {
            Method::OPTIONS => cors::preflight(request.headers()),
            _ => inner(request).await.unwrap_or_else(refuse),
        };
        if let Some(origin) = origin {
            if self.config().allow_credentials && self.0.sites.lists(&origin) {
                cors::allow_credentials(response.headers_mut());
            }
            cors::allow(origin, response.headers_mut());
        }
        response
    }

    /// The answer to a request for [`Auth::metadata`](crate::auth::Auth::metadata), which is public and so passes no check.
    pub fn metadata<B>(&self, request: &Request<B>) -> Option<Response<Body>> {
        let document = self.config().auth.as_ref()?.document(request.uri().path())?;
        let mut response = match *request.method() {
            Method::OPTIONS => cors::preflight(request.headers()),
            _ => Body::json(StatusCode::OK, document),
        };
        cors::allow(HeaderValue::from_static("*"), response.headers_mut());
        Some(response)
    }

    /// The `Host` check alone, which keeps any page or route safe from DNS rebinding.
    pub fn check_host<B>(&self, request: &Request<B>) -> Result<(), Rejection> {
        self.0.sites.check_host(request)
    }

    /// Checks the request's key and puts its [`Caller`] among the extensions. If keys are asked for
    /// and the request has none, it is refused unless it is `optional`. Give a response that is a stream to
    /// [`Access::limit`].
    pub async fn authenticate(
        &self,
        request: &mut Parts,
        optional: bool,
    ) -> Result<Access, Rejection> {
        let Some(auth) = &self.0.auth else {
            if request.extensions.get().is_some_and(Caller::is_revoked) {
                return Err(Rejection::revoked());
            }
            return Ok(Access::of(request, None));
        };
        // Boxed, so that it adds nothing to the future of a server with no keys.
        match Box::pin(auth.identify(request)).await? {
            Some((caller, key)) => {
                request.extensions.insert(caller);
                Ok(Access::of(request, Some((auth.clone(), key))))
            }
            None if optional => Ok(Access::default()),
            None => Err(auth.demand()),
        }
    }

    /// Checks the scopes of the requests in `message`, and counts them against the caller's rate; with
    /// none it counts the opening of a stream. Answers and notifications are free, so that a limited
    /// caller can finish its calls.
    pub fn admit(&self, request: &Parts, message: Option<&Message>) -> Result<(), Rejection> {
        let mut requests = message.is_none().into();
        for message in message.into_iter().flat_map(Message::members) {
            let Message::Request(_, call) = message else { continue };
            if let Some(auth) = &self.config().auth
                && let Some(caller) = request.extensions.get()
            {
                auth.authorize(caller, Some(call))?;
            }
            requests += 1;
        }
        let Some(limit) = &self.config().rate_limit else { return Ok(()) };
        limit
            .take(identity(request), requests)
            .map_err(|(wait, reason)| Rejection::too_many(reason, wait))
    }

    /// Which endpoint a path of this server is, with or without a slash at its end.
    pub fn route(&self, path: &str) -> Option<Route> {
        self.config().paths.route(path)
    }

    /// An endpoint's path on this server.
    pub fn path(&self, route: Route) -> &str {
        Some(self.config().paths.get(route)).filter(|path| !path.is_empty()).unwrap_or("/")
    }

    /// How the client that made `request` reaches an endpoint: by its whole path if the prefix in
    /// front of this server is known, and otherwise by a relative one.
    pub fn link(&self, route: Route, request: &Parts) -> String {
        let paths = &self.config().paths;
        match self.0.public_prefix.clone().or_else(|| paths.prefix(request)) {
            Some(prefix) => prefix + self.path(route),
            None => paths.relative(route, request),
        }
    }

    /// The endpoint behind this guard.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// See [`HttpConfig::read_timeout`].
    pub fn read_timeout(&self) -> Duration {
        self.config().read_timeout
    }

    /// See [`HttpConfig::max_sessions`].
    pub fn max_sessions(&self) -> usize {
        self.config().max_sessions
    }

    /// See [`HttpConfig::keyless_messages`].
    pub fn keyless_messages(&self) -> bool {
        self.config().keyless_messages
    }

    /// See [`HttpConfig::shared_path`].
    pub fn shared_path(&self) -> bool {
        self.config().shared_path
    }

    /// The span that a call is to run in, which is the application's around this request.
    pub fn span_for_call(&self) -> Span {
        if self.config().calls_in_place { Span::none() } else { Span::current() }
    }

    pub(crate) fn config(&self) -> &HttpConfig {
        &self.0.config
    }
}

/// The identity of the request's caller, which must equal that of any session that it uses.
pub fn identity(request: &Parts) -> Option<&str> {
    request.extensions.get().map(Caller::id)
}

/// The value of a query parameter, whose name may be in any letter case. A `+` stays a `+`, because
/// keys and ids have no spaces and people paste them unescaped.
pub fn query<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    percent_encoding::percent_decode_str(value).decode_utf8().ok()
}
