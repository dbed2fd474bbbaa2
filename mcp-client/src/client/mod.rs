//! The client: typed calls to a server of any revision, over any transport.

mod cache;
mod call;
mod callbacks;
mod calls;
mod changes;
mod config;
mod connection;
mod deliver;
mod detect;
mod following;
mod handshake;
mod inbox;
mod lists;
mod meta;
mod outputs;
mod reconnect;
mod rounds;
mod state;
mod tasks;

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use self::{
    cache::Key,
    call::{Settings, TaskRole},
    connection::Connection,
    inbox::Inbox,
    reconnect::Connections,
};
pub use self::{
    call::{Call, CallInfo},
    config::ClientConfig,
    state::ConnectionState,
    tasks::Started,
};
use mcp_core::{
    CallOptions, Error, Method, Notification, ProtocolVersion, RawJson, Reply, Request, Transport,
    protocol::{
        CallToolResult, CompleteParams, CompleteResult, GetPromptParams, GetPromptResult,
        Implementation, JsonObject, ReadResourceResult, ResourceParams, ServerCapabilities,
    },
    schema::{Expected, Mirrors, waiting::CANCEL_TIMEOUT},
};
use parking_lot::Mutex;

/// A connection to one server. Clones are cheap, share it, and can all make calls at once.
///
/// It finds out which revision the server speaks, and connects again when it must. A request is
/// sent again only if it changes nothing, or the server certainly did not take it. Dropping the last clone ends
/// the connection; [`Client::close`] does so gently.
///
/// ```
/// use mcp_transports::{Client, Endpoint, Server, memory::InMemory};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_transports::Error> {
/// let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
/// let client = Client::connect(InMemory::new(Endpoint::new(server)?)).await?;
/// assert_eq!(client.call_tool("now", ()).await?.text(), "noon");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    _stop: Arc<Stop>,
}

/// Stops the client when its last clone is dropped.
struct Stop(Arc<Shared>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.stopped.cancel();
        self.0.connections.states.set(ConnectionState::Closed);
    }
}

struct Shared {
    inbox: Arc<Inbox>,
    connections: Arc<Connections>,
    /// The marked arguments of each tool, as last listed.
    mirrors: Mutex<BTreeMap<String, Mirrors>>,
    /// And their output schemas.
    outputs: Mutex<BTreeMap<String, Arc<Expected>>>,
    /// Shared by the cancellations of tasks that are on their way.
    cancelling: Arc<tokio::sync::RwLock<()>>,
    /// Set when the client is closed or dropped.
    stopped: CancellationToken,
}

impl Shared {
    /// A connection that is not known to be dead.
    async fn connection(&self) -> Result<Arc<Connection>, Error> {
        self.connections.get().await
    }
}

/// What was found at the other end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerInfo {
    /// The name of the transport that worked.
    pub transport: &'static str,
    /// Which of the specification's transports that is, if any.
    pub transport_kind: mcp_core::TransportKind,
    /// The revision in use.
    pub protocol_version: ProtocolVersion,
    /// What the server says it is.
    pub implementation: Option<Implementation>,
    /// What it can do.
    pub capabilities: ServerCapabilities,
    /// Its advice for the model.
    pub instructions: Option<String>,
    /// Its whole result of `server/discover` or `initialize`.
    pub result: RawJson,
    /// The id of its process, if it is our child.
    pub process_id: Option<u32>,
}

impl Client {
    /// Connects over one transport with the default settings.
    pub async fn connect(transport: impl Transport) -> Result<Self, Error> {
        Self::connect_with(vec![Box::new(transport)], ClientConfig::new()).await
    }

    /// Connects over the first of `transports` that the server speaks. If none does, the error tells
    /// of every attempt.
    pub async fn connect_with(
        transports: Vec<Box<dyn Transport>>,
        config: ClientConfig,
    ) -> Result<Self, Error> {
        let (inbox, stopped) = (Arc::new(Inbox::new(config)), CancellationToken::new());
        let connections =
            Box::pin(Connections::open(transports, inbox.clone(), stopped.clone())).await?;
        let (mirrors, outputs, cancelling) = Default::default();
        let shared = Arc::new(Shared { inbox, connections, mirrors, outputs, cancelling, stopped });
        Ok(Self { _stop: Arc::new(Stop(shared.clone())), shared })
    }

    /// The server, as of the latest connection.
    pub fn server(&self) -> ServerInfo {
        self.shared.connections.latest().server.clone()
    }

    /// The revision of the latest connection.
    pub fn protocol_version(&self) -> ProtocolVersion {
        self.shared.connections.latest().server.protocol_version
    }

    /// Calls a tool with arguments that serialize to an object, or with `()`. A tool that fails is
    /// still `Ok`: see [`CallToolResult::failed`]. If the server makes a task of the call, it waits for that.
    ///
    /// It fails with [`ErrorKind::Peer`](mcp_core::ErrorKind::Peer) if the server refuses the call, as
    /// for an unknown tool, with `Timeout` if it is silent for too long, and with `Closed` or `Io`
    /// if the call may have run.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// let result = client.call_tool("search", serde_json::json!({"words": "tides"})).await?;
    /// if result.failed() {
    ///     eprintln!("The tool says: {}", result.text());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "tools/call")]
    pub fn call_tool(&self, name: &str, arguments: impl Serialize) -> Call<CallToolResult> {
        #[derive(Serialize)]
        struct Params<'a, T> {
            name: &'a str,
            arguments: T,
        }
        let request = Request::new(Method::TOOLS_CALL, &Params { name, arguments });
        // Some servers refuse a call that has no arguments at all.
        let request = request.and_then(|request| match request.arguments() {
            Ok("{}") => {
                Request::new(Method::TOOLS_CALL, &Params { name, arguments: JsonObject::new() })
            }
            _ => Ok(request),
        });
        let role = if self.shared.inbox.config.tasks { TaskRole::Maker } else { TaskRole::None };
        Call::new(self, request).with_task(role).checking_output()
    }

    /// Reads a resource, or gives the result that is [kept](ClientConfig::cache).
    pub fn read_resource(&self, uri: &str) -> Call<ReadResourceResult> {
        self.request(Method::RESOURCES_READ, ResourceParams::new(uri))
            .cached_as(Key::Resource(uri.to_owned()))
    }

    /// Gets a prompt, with its arguments as names and values.
    pub fn get_prompt(&self, name: &str, arguments: &[(&str, &str)]) -> Call<GetPromptResult> {
        let arguments: BTreeMap<_, _> =
            arguments.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.request(Method::PROMPTS_GET, GetPromptParams::new(name).arguments(arguments))
    }

    /// Asks for values that complete an argument.
    pub fn complete(&self, params: CompleteParams) -> Call<CompleteResult> {
        self.request(Method::COMPLETE, params)
    }

    /// Calls any method, past the cache. Take the result as a [`RawJson`] to get it as it was sent.
    pub fn request<T: DeserializeOwned>(
        &self,
        method: impl Into<Method>,
        params: impl Serialize,
    ) -> Call<T> {
        Call::new(self, Request::new(method, &params))
    }

    /// Sends a request and returns its reply, whatever that is: questions are not answered, and only the
    /// `options` limit the time. It is for passing on someone else's request, whose progress token stays.
    pub async fn send(&self, request: &Request, options: CallOptions) -> Result<Reply, Error> {
        let settings = Settings { as_is: Some(options), ..Settings::default() };
        Ok(self.call(request, &settings).await?.0)
    }

    /// Waits until the current connection has ended, and the server's state for it is gone.
    pub async fn disconnected(&self) {
        let connection = self.shared.connections.latest();
        connection.retired.run_until_cancelled(connection.session.closed()).await;
    }

    /// Sends a notification.
    pub async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.shared.connection().await?.session.notify(notification).await
    }

    /// Tells a legacy server that [`on_roots`](ClientConfig::on_roots) now gives something else. A modern
    /// server asks in each call that needs them, so it is sent nothing.
    pub async fn roots_changed(&self) -> Result<(), Error> {
        // The server of the next connection will not know the old ones.
        match self.shared.connections.alive().filter(|connection| !connection.is_modern()) {
            Some(it) => it.session.notify(Notification::new(Method::ROOTS_CHANGED, &())?).await,
            None => Ok(()),
        }
    }

    /// Ends the connection and makes a new one, which starts a child again. It is for a server that is
    /// stuck, and for one that the client has [given up](ConnectionState::Failed) on. Calls in progress fail.
    pub async fn reconnect(&self) -> Result<(), Error> {
        self.shared.connections.replace().await
    }

    /// Ends the connection for all clones, and waits until a session is deleted or a child process
    /// is gone. Calls in progress fail.
    pub async fn close(&self) -> Result<(), Error> {
        let _ = tokio::time::timeout(CANCEL_TIMEOUT, self.shared.cancelling.write()).await;
        self.shared.stopped.cancel();
        self.shared.connections.close().await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("server", &self.server()).finish_non_exhaustive()
    }
}
