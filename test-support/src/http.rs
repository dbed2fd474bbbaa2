//! An HTTP client that opens a connection for each request.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use mcp_core::{Endpoint, Handler};
use mcp_transport_http::{Body, HttpConfig, StreamableHttp};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream},
    net::TcpStream,
    task::JoinSet,
};
use tower_service::Service;

use crate::{MODERN, VERSION_KEY, initialize, modern_with, notification, within};

#[derive(Clone)]
pub struct Http {
    target: Target,
    path: String,
    headers: HeaderMap,
    /// What a modern client puts in each request.
    capabilities: Option<Value>,
}

#[derive(Clone)]
enum Target {
    Socket(SocketAddr),
    /// Bare hyper over a pipe, which unlike a socket works with paused time.
    Pipe(Arc<dyn Fn() -> DuplexStream + Send + Sync>),
}

/// A request that has not been sent yet.
#[must_use]
pub struct Outbound(Target, Request<Full<Bytes>>);

/// Dropping it closes the connection.
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    unread: Vec<u8>,
    _connection: JoinSet<()>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Event {
    pub comment: bool,
    pub name: Option<String>,
    pub id: Option<String>,
    pub retry: Option<String>,
    pub data: Option<String>,
}

impl Http {
    pub fn at(address: SocketAddr) -> Self {
        Self::new(Target::Socket(address))
    }

    /// Serves an axum application on a free port.
    pub async fn to_app(app: axum::Router) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Self::at(listener.local_addr().unwrap());
        // A small write that waits for an acknowledgement waits for ages of paused time.
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, app).into_future());
        client
    }

    pub fn address(&self) -> SocketAddr {
        let Target::Socket(address) = self.target else { panic!("the server has no socket") };
        address
    }

    pub fn to(handler: impl Handler, config: HttpConfig) -> Self {
        Self::to_service(StreamableHttp::new(Endpoint::new(handler).unwrap(), config).unwrap())
    }

    pub fn to_service<S>(service: S) -> Self
    where
        S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Self::new(Target::Pipe(Arc::new(move || {
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            let service = TowerToHyperService::new(service.clone());
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(theirs), service));
            ours
        })))
    }

    fn new(target: Target) -> Self {
        let client =
            Self { target, path: "/mcp".into(), headers: HeaderMap::new(), capabilities: None };
        client.with("host", "localhost").with("accept", "application/json, text/event-stream")
    }

    /// A client that sends this header with every request.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    /// The same client, at the server of `other`.
    pub fn moved_to(&self, other: &Self) -> Self {
        Self { target: other.target.clone(), ..self.clone() }
    }

    pub fn path(&self, path: &str) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    /// A client of `revision`: with a session if the server gives one, or with metadata on each request.
    pub async fn speaking(&self, revision: &str) -> Self {
        self.speaking_with(revision, json!({})).await
    }

    pub async fn speaking_with(&self, revision: &str, capabilities: Value) -> Self {
        if revision == MODERN {
            return Self { capabilities: Some(capabilities), ..self.clone() };
        }
        let answer = self.post(initialize(revision, capabilities)).send().await;
        let mut client = self.with("mcp-protocol-version", revision);
        if let Some(id) = answer.header("mcp-session-id") {
            client = client.with("mcp-session-id", id);
        }
        let response = answer.response().await;
        assert_eq!(response["result"]["protocolVersion"], revision, "{response}");
        assert_eq!(
            client.post(notification("notifications/initialized", json!({}))).send().await.status,
            202
        );
        client
    }

    pub fn session_id(&self) -> &str {
        self.headers["mcp-session-id"].to_str().unwrap()
    }

    pub fn request(&self, method: &str) -> Outbound {
        let mut request =
            Request::builder().method(method).uri(&self.path).body(Full::default()).unwrap();
        *request.headers_mut() = self.headers.clone();
        Outbound(self.target.clone(), request)
    }

    pub fn post_raw(&self, body: impl Into<Bytes>) -> Outbound {
        let mut outbound = self.request("POST").header("content-type", "application/json");
        *outbound.1.body_mut() = Full::new(body.into());
        outbound
    }

    /// A POST, with the mirrored headers if the message is modern.
    pub fn post(&self, mut message: Value) -> Outbound {
        if let Some(capabilities) = &self.capabilities {
            message = modern_with(message, capabilities.clone());
        }
        let (mut outbound, params) = (self.post_raw(message.to_string()), &message["params"]);
        if let Some(revision) = params["_meta"][VERSION_KEY].as_str() {
            outbound = outbound.header("mcp-protocol-version", revision);
            outbound = outbound.header("mcp-method", message["method"].as_str().unwrap());
            if let Some(name) = ["name", "uri", "taskId"].iter().find_map(|it| params[it].as_str())
            {
                outbound = outbound.header("mcp-name", name);
            }
        }
        outbound
    }

    /// The response to a request, in whichever form it comes.
    pub async fn call(&self, message: Value) -> Value {
        self.post(message).send().await.response().await
    }

    pub async fn get(&self) -> Answer {
        self.request("GET").send().await
    }

    /// The rest of a stream after the event `id`.
    pub async fn resume(&self, id: &str) -> Answer {
        self.with("last-event-id", id).get().await
    }

    /// Opens a legacy SSE stream at `path`. Returns it, and a client that POSTs where it says.
    pub async fn sse(&self, path: &str) -> (Answer, Self) {
        let mut stream = self.path(path).get().await;
        assert_eq!(stream.status, 200);
        let first = stream.event().await.unwrap();
        assert_eq!(first.name.as_deref(), Some("endpoint"));
        let base: url::Url = format!("http://localhost{path}").parse().unwrap();
        let target = base.join(&first.data.unwrap()).unwrap();
        (stream, self.path(&target[url::Position::BeforePath..]))
    }

    /// A bare connection, for what a well-behaved client would not send.
    pub fn pipe(&self) -> DuplexStream {
        let Target::Pipe(open) = &self.target else { panic!("the server is not in this process") };
        open()
    }
}

impl Outbound {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().unwrap();
        self.1.headers_mut().insert(name, http::HeaderValue::from_bytes(value.as_bytes()).unwrap());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.1.headers_mut().remove(name);
        self
    }

    pub async fn send(self) -> Answer {
        match self.0 {
            Target::Socket(address) => {
                send(TcpStream::connect(address).await.unwrap(), self.1).await
            }
            Target::Pipe(open) => send(open(), self.1).await,
        }
    }
}

async fn send(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Answer {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(io)).await.unwrap();
    let mut _connection = JoinSet::new();
    _connection.spawn(async { drop(connection.await) });
    let (parts, body) = within(sender.send_request(request)).await.unwrap().into_parts();
    Answer {
        status: parts.status.as_u16(),
        headers: parts.headers,
        body,
        unread: Vec::new(),
        _connection,
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn is_stream(&self) -> bool {
        self.header("content-type") == Some("text/event-stream")
    }

    pub async fn text(self) -> String {
        String::from_utf8(within(self.body.collect()).await.unwrap().to_bytes().into()).unwrap()
    }

    /// The JSON body, or the last message of the stream.
    pub async fn response(mut self) -> Value {
        if self.is_stream() {
            return self.rest().await.pop().expect("an empty stream");
        }
        assert_eq!(self.header("content-type"), Some("application/json"), "status {}", self.status);
        serde_json::from_str(&self.text().await).unwrap()
    }

    /// Checks the status, the JSON-RPC error and that the message names the cause.
    pub async fn assert_refused(self, status: u16, code: i64, cause: &str) -> Value {
        let (actual, response) = (self.status, self.response().await);
        assert_eq!(actual, status, "{response}");
        crate::assert_error(&response, code, cause);
        response
    }

    pub async fn event(&mut self) -> Option<Event> {
        let mut searched = 0;
        let end = loop {
            if let Some(end) = self.unread[searched..].windows(2).position(|pair| pair == b"\n\n") {
                break searched + end;
            }
            searched = self.unread.len().saturating_sub(1);
            self.unread
                .extend_from_slice(&within(self.body.frame()).await?.unwrap().into_data().unwrap());
        };
        let block: Vec<u8> = self.unread.drain(..end + 2).collect();
        let mut event = Event::default();
        for line in str::from_utf8(&block[..end]).unwrap().split(['\r', '\n']) {
            let (field, value) =
                line.split_once(':').unwrap_or_else(|| panic!("bad line {line:?}"));
            let value = Some(value.strip_prefix(' ').unwrap_or(value).to_owned());
            match field {
                "" => event.comment = true,
                "event" => event.name = value,
                "id" => event.id = value,
                "retry" => event.retry = value,
                "data" => event.data = value,
                _ => panic!("bad line {line:?}"),
            }
        }
        Some(event)
    }

    /// The id of the priming event, which follows the opening comment.
    pub async fn priming(&mut self) -> String {
        assert!(self.event().await.unwrap().comment);
        let event = self.event().await.unwrap();
        assert_eq!((event.data.as_deref(), event.retry.as_deref()), (Some(""), Some("1000")));
        event.id.unwrap()
    }

    /// The next message and the id of its event.
    pub async fn numbered(&mut self) -> Option<(Option<String>, Value)> {
        within(async {
            loop {
                let Event { id, data, .. } = self.event().await?;
                if let Some(data) = data.filter(|data| !data.is_empty()) {
                    return Some((id, serde_json::from_str(&data).unwrap()));
                }
            }
        })
        .await
    }

    pub async fn next(&mut self) -> Value {
        self.numbered().await.expect("the stream has ended").1
    }

    /// Every message up to the end of the stream.
    pub async fn rest(&mut self) -> Vec<Value> {
        let mut messages = Vec::new();
        while let Some((_, message)) = self.numbered().await {
            messages.push(message);
        }
        messages
    }
}
