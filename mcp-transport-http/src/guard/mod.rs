//! What the HTTP servers have in common: the checks that every request passes before it is read as
//! MCP. The servers apply these checks by themselves; this module is for a transport of your own.
//!
//! A transport answers each request within [`Guard::run`], which checks `Host` and `Origin` (`sites`) and sees to CORS
//! (`cors`). There it calls [`Guard::authenticate`], then [`Guard::read`] if there is a body (`read`), and then
//! [`Guard::admit`]. It shows a message to [`Access::extend_to_webhooks`] before it passes it on.

mod cors;
mod read;
mod session_id;
mod sites;

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::ORIGIN, request::Parts};
use mcp_core::{Caller, Endpoint, Error, exchange::Message};
use tracing::Span;

pub use self::session_id::SessionId;
use self::{read::BodyReader, sites::Sites};
use crate::{
    auth::{Access, Auth, CheckedKey},
    body::Body,
    config::HttpConfig,
    paths::Route,
};
pub use crate::{host::is_loopback, query::query, rejection::Rejection};

/// `Host` and `Origin` checks, CORS, credentials, and the limits on a caller and on a body, in front
/// of one endpoint. Clones share the limits.
#[derive(Clone, Debug)]
pub struct Guard(Arc<GuardInner>);

#[derive(Debug)]
struct GuardInner {
    endpoint: Endpoint,
    config: HttpConfig,
    /// The `auth` of `config`, which open streams share in order to check their keys again.
    auth: Option<Arc<Auth>>,
    sites: Sites,
    bodies: BodyReader,
    /// The path of `public_url`, which clients see in front of this server's paths.
    public_prefix: Option<String>,
}

impl Guard {
    /// Fails if a setting is malformed, or names something that the endpoint's handler does not have.
    pub fn new(endpoint: Endpoint, config: HttpConfig) -> Result<Self, Error> {
        let config = config.with_environment_once()?;
        config.paths.validate()?;
        if let Some(auth) = &config.auth {
            auth.validate()?;
            endpoint.require(auth.names())?;
        }
        let public_prefix =
            config.public_url.as_ref().and_then(|url| config.paths.public_prefix(url));
        Ok(Self(Arc::new(GuardInner {
            sites: Sites::new(&config)?,
            auth: config.auth.clone().map(Arc::new),
            bodies: BodyReader::new(endpoint.clone(), &config),
            endpoint,
            config,
            public_prefix,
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
        if let Some(response) = self.metadata(&request) {
            return response;
        }
        let origin = request.headers().get(ORIGIN).cloned();
        if let Err(rejection) = self.check_site(&request) {
            return self.refuse(rejection);
        }
        let mut response = match *request.method() {
            Method::OPTIONS => cors::preflight(request.headers()),
            _ => inner(request).await.unwrap_or_else(|rejection| self.refuse(rejection)),
        };
        if let Some(origin) = origin {
            if self.config().allow_credentials && self.0.sites.lists_origin(&origin) {
                cors::allow_credentials(response.headers_mut());
            }
            cors::allow(origin, response.headers_mut());
        }
        response
    }

    fn check_site<B>(&self, request: &Request<B>) -> Result<(), Rejection> {
        self.0.sites.check_host(request)?;
        self.0.sites.check_origin(request)
    }

    /// Tells the endpoint's observers of a refusal, and returns the response that tells the caller.
    fn refuse(&self, rejection: Rejection) -> Response<Body> {
        self.0.endpoint.refused(rejection.kind());
        rejection.into_response()
    }

    /// The answer to a request for [`Auth::metadata`], which is public and so passes no check.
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
                Ok(Access::of(request, Some(CheckedKey { auth: auth.clone(), key })))
            }
            None if optional => Ok(Access::default()),
            None => Err(auth.missing_key()),
        }
    }

    /// The message in a POST's body, which must be JSON, within `max_body_size` and `read_timeout`.
    pub fn read(
        &self,
        request: &Parts,
        body: impl http_body::Body,
    ) -> impl Future<Output = Result<Message, Rejection>> {
        // An `async fn` would hold a second copy of its arguments.
        self.0.bodies.read(request, body)
    }

    /// Checks the scopes of the requests in `message`, and counts them against the caller's rate. With
    /// no message it counts the opening of a stream. Answers and notifications are free, so that a limited
    /// caller can finish its calls.
    pub fn admit(&self, request: &Parts, message: Option<&Message>) -> Result<(), Rejection> {
        let count = match message {
            Some(message) => self.authorize_requests(request, message)?,
            None => 1,
        };
        match &self.config().rate_limit {
            Some(limit) => limit.take(identity(request), count),
            None => Ok(()),
        }
    }

    /// Checks the scopes of each request in `message`, and returns how many requests there are.
    fn authorize_requests(&self, request: &Parts, message: &Message) -> Result<u32, Rejection> {
        let mut count = 0;
        for member in message.members() {
            let Message::Request(_, call) = member else { continue };
            if let Some(auth) = &self.config().auth
                && let Some(caller) = request.extensions.get()
            {
                auth.authorize(caller, Some(call))?;
            }
            count += 1;
        }
        Ok(count)
    }

    /// Which endpoint a path of this server is, with or without a slash at its end.
    pub fn route(&self, path: &str) -> Option<Route> {
        self.config().paths.route(path)
    }

    /// An endpoint's path on this server.
    pub fn path(&self, route: Route) -> &str {
        match self.config().paths.get(route) {
            "" => "/",
            path => path,
        }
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

    /// [`HttpConfig::max_sessions`], if that is set.
    pub fn max_sessions(&self) -> Option<usize> {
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

    /// The span that a call is to run in, which is the application's around this request. With
    /// [`HttpConfig::calls_in_place`] there is none.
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
