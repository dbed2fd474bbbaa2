//! The Streamable HTTP server.

mod accept;
mod answer;
mod listen;
mod post;
mod replicas;
mod sessions;
mod streams;

use std::{
    convert::Infallible,
    fmt,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{HeaderMap, Method, Request, Response, StatusCode, request::Parts};
use mcp_core::{Endpoint, Error, ProtocolVersion, SessionInfo};

use self::sessions::Sessions;
use crate::{
    Body, HttpConfig, Route,
    guard::{Guard, Rejection},
    headers,
};

/// The Streamable HTTP server, as a tower service that answers at whatever path it is mounted on.
/// Clones share their sessions.
///
/// To stop gently, call [`Endpoint::shutdown`] when the HTTP server begins its own shutdown; that
/// ends the idle streams which it would otherwise wait for.
///
/// It never fails as a service: a refusal is a status with a JSON-RPC error that names its setting
/// in [`HttpConfig`]. It reads no flags, and timeouts for headers and writes are up to your
/// listener. A call runs within the `tracing` span that its request came in, and on a task of its own, so it sees
/// none of your task-local values; pass those in the request's extensions.
///
/// ```
/// use mcp_transports::{Endpoint, Server, http::{HttpConfig, StreamableHttp}};
///
/// let mcp = StreamableHttp::new(Endpoint::new(Server::new("notes", "1.0.0"))?, HttpConfig::new())?;
/// let app: axum::Router = axum::Router::new().nest_service("/mcp", mcp);
/// # Ok::<_, mcp_transports::Error>(())
/// ```
#[doc(alias("Streamable HTTP", "StreamableHttpService", "axum"))]
#[derive(Clone)]
pub struct StreamableHttp(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    guard: Guard,
    /// Absent if the server is stateless or serves no legacy revision.
    sessions: Option<Arc<Sessions>>,
}

impl StreamableHttp {
    /// Serves `endpoint`. It fails if a setting is malformed.
    pub fn new(endpoint: Endpoint, config: HttpConfig) -> Result<Self, Error> {
        let config = config.with_environment_once()?;
        let has_legacy = endpoint.protocols().iter().any(|version| !version.is_modern());
        let sessions = (has_legacy && !config.stateless).then(|| Sessions::new(&endpoint, &config));
        Ok(Self(Arc::new(Shared {
            guard: Guard::new(endpoint.clone(), config)?,
            endpoint,
            sessions,
        })))
    }

    /// The guard in front of this server.
    pub fn guard(&self) -> &Guard {
        &self.0.guard
    }

    /// Answers one request. The tower service is this and nothing more.
    pub async fn handle<B: http_body::Body>(&self, request: Request<B>) -> Response<Body> {
        self.0.guard.run(request, |request| self.0.route(request)).await
    }
}

impl Shared {
    async fn route<B: http_body::Body>(
        &self,
        request: Request<B>,
    ) -> Result<Response<Body>, Rejection> {
        let (mut parts, body) = request.into_parts();
        let access = self.guard.authenticate(&mut parts, false).await?;
        if parts.method == Method::POST {
            // Pinned here, or this future would hold two copies of that one.
            let response = access.unless_ended(pin!(self.post(&mut parts, body, &access))).await?;
            return Ok(access.limit(response));
        }
        let is_modern = self.version(&parts.headers)?.is_some_and(ProtocolVersion::is_modern);
        match (self.sessions.as_ref().filter(|_| !is_modern), &parts.method) {
            (Some(sessions), &Method::GET) if sessions.is_named(&parts) => {
                Ok(access.limit(Box::pin(self.listen(sessions, parts)).await?))
            }
            (Some(sessions), &Method::DELETE) => {
                Box::pin(sessions.find(&parts).await?.delete()).await?;
                Ok(Body::status(StatusCode::OK))
            }
            // 405 is what makes a client that tries legacy SSE first fall back to this.
            (sessions, _) => Err(Rejection::method(
                if sessions.is_some() { "GET, POST, DELETE" } else { "POST" },
                format!(
                    "This is a Streamable HTTP endpoint: POST each message{}. Point a legacy SSE client at {} if \
                     that is served, or switch it to Streamable HTTP (mcp-remote: --transport http-only)",
                    if sessions.is_some() { ", and GET only with an Mcp-Session-Id" } else { "" },
                    self.guard.link(Route::Sse, &parts),
                ),
            )),
        }
    }

    /// The revision that the headers name, which must be one that is served.
    fn version(&self, headers: &HeaderMap) -> Result<Option<ProtocolVersion>, Error> {
        headers::version(headers)?.map(|date| self.endpoint.protocol(date)).transpose()
    }
}

fn session_info(request: &Parts) -> SessionInfo {
    SessionInfo::of_kind(mcp_core::TransportKind::StreamableHttp)
        .with_caller(request.extensions.get().cloned())
}

impl<B> tower_service::Service<Request<B>> for StreamableHttp
where
    B: http_body::Body + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let server = self.clone();
        Box::pin(async move { Ok(server.handle(request).await) })
    }
}

impl fmt::Debug for StreamableHttp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamableHttp")
            .field("config", self.0.guard.config())
            .finish_non_exhaustive()
    }
}
