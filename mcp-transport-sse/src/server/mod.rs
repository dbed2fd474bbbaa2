//! The legacy SSE server.

mod inlet;
mod receipts;
mod replicas;
mod sessions;

use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{Method, Request, Response, StatusCode, request::Parts};
use mcp_core::Caller;
use mcp_transport_http::{
    Body, Route, StreamableHttp,
    guard::{self, Guard, Rejection, SessionId},
};

use self::{
    inlet::{Verdict, unknown},
    sessions::Sessions,
};

/// The legacy SSE server, as a tower service. Mount it at both of its paths: it tells the two apart
/// by the method. Clones share their sessions.
///
/// With [`shared_path`](mcp_transport_http::HttpConfig::shared_path), mount it at the path of
/// Streamable HTTP too, whose requests it then passes on.
///
/// It has the limits and the guard of the server that it is made from. A session ends with its
/// stream, and a POST for it then gets 404.
///
/// ```
/// # use mcp_transports::{Endpoint, Server, http::{HttpConfig, StreamableHttp}};
/// # let mcp = StreamableHttp::new(Endpoint::new(Server::new("notes", "1.0.0"))?, HttpConfig::new())?;
/// let sse = mcp_transports::sse::LegacySse::new(mcp);
/// let app: axum::Router = axum::Router::new().route_service("/sse", sse.clone()).route_service("/messages", sse);
/// # Ok::<_, mcp_transports::Error>(())
/// ```
#[doc(alias("HTTP+SSE", "Server-Sent Events"))]
#[derive(Clone)]
pub struct LegacySse {
    streamable: StreamableHttp,
    sessions: Arc<Sessions>,
}

impl LegacySse {
    /// Serves the endpoint of `streamable` under the same settings.
    pub fn new(streamable: StreamableHttp) -> Self {
        Self { sessions: Sessions::new(streamable.guard()), streamable }
    }

    fn guard(&self) -> &Guard {
        self.streamable.guard()
    }

    /// Answers one request. The tower service is this and nothing more.
    pub async fn handle<B: http_body::Body>(&self, request: Request<B>) -> Response<Body> {
        if self.guard().shared_path() && !is_legacy(&request) {
            return self.streamable.handle(request).await;
        }
        self.guard().run(request, |request| self.route(request)).await
    }

    async fn route<B: http_body::Body>(
        &self,
        request: Request<B>,
    ) -> Result<Response<Body>, Rejection> {
        let (mut request, body) = request.into_parts();
        let (guard, id) = (self.guard(), guard::query(&request.uri, "sessionId"));
        match (&request.method, id.map(|id| SessionId::parse(id.as_bytes()))) {
            (&Method::GET, None) => {
                let access = guard.authenticate(&mut request, false).await?;
                guard.admit(&request, None)?;
                Ok(access.limit(self.sessions.open(guard, request).await?))
            }
            (&Method::POST, Some(id)) => {
                guard.authenticate(&mut request, guard.keyless_messages()).await?;
                self.post(id, request, body).await
            }
            // 405 is what makes a client that tries Streamable HTTP first fall back to this.
            (_, id) => Err(Rejection::method(
                if id.is_some() { "POST" } else { "GET" },
                format!(
                    "This is a legacy SSE endpoint: GET {}, then POST to the address in its first event, with its sessionId. \
                     Point a Streamable HTTP client at {}, or switch it to SSE (mcp-remote: --transport sse-only)",
                    guard.link(Route::Sse, &request),
                    guard.link(Route::Mcp, &request),
                ),
            )),
        }
    }

    async fn post(
        &self,
        id: Option<SessionId>,
        mut request: Parts,
        body: impl http_body::Body,
    ) -> Result<Response<Body>, Rejection> {
        let guard = self.guard();
        let id = id.ok_or_else(unknown)?;
        let (inlet, replica) = (self.sessions.find(id), self.sessions.replica.as_ref());
        let record = match replica.filter(|_| inlet.is_none()) {
            Some(replica) => replica.find(id).await?,
            None => None,
        };
        let owner = match (&inlet, &record) {
            (Some(inlet), _) => inlet.owner.clone(),
            (_, Some(record)) => record.owner.as_deref().map(Caller::new),
            _ => return Err(unknown()),
        };
        if guard.keyless_messages()
            && let (None, Some(owner)) = (request.extensions.get::<Caller>(), &owner)
        {
            request.extensions.insert(owner.clone());
        }
        // Another caller learns nothing, not even that the session exists.
        if guard::identity(&request) != owner.as_ref().map(Caller::id) {
            return Err(unknown());
        }
        let message = guard.read(&request.headers, body).await.and_then(|message| {
            guard.admit(&request, Some(&message)).map_err(|it| it.with_id(message.request_id()))?;
            Ok(message)
        });
        let verdict = match (replica.zip(record), inlet, message) {
            (Some((replica, record)), _, message) => {
                replica.pass_on(id, &record, &message?, &request.headers).await?
            }
            (_, None, _) => Verdict::Unknown,
            (_, _, Ok(message)) if inlet::is_too_late(&message, guard.endpoint()) => {
                Verdict::Stopping
            }
            (_, Some(inlet), Ok(message)) => {
                inlet
                    .post(message, request.headers, request.extensions, guard.span_for_call())
                    .check()?;
                inlet.caught_up().await;
                Verdict::Accepted
            }
            (_, Some(inlet), Err(rejection)) => {
                // Some clients ignore a POST's status, and wait for the reply on the stream.
                if rejection.refusal().id().is_some() && !rejection.is_challenge() {
                    inlet.refuse(rejection.refusal());
                }
                return Err(rejection);
            }
        };
        verdict.check().map(|()| Body::status(StatusCode::ACCEPTED))
    }
}

/// Whether a request at a path of both transports is ours. A Streamable HTTP client's GET names its
/// session or its revision.
fn is_legacy<B>(request: &Request<B>) -> bool {
    let has_query = |name| guard::query(request.uri(), name).is_some();
    let has_header = |name| request.headers().contains_key(name);
    has_query("sessionId")
        || request.method() == Method::GET
            && !(has_header("mcp-session-id")
                || has_header("mcp-protocol-version")
                || has_query("session_id"))
}

impl<B> tower_service::Service<Request<B>> for LegacySse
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

impl fmt::Debug for LegacySse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LegacySse").field(&self.streamable).finish()
    }
}
