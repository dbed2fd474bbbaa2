//! The public handle of a client, and the one place where its parts are put together.
//!
//! Each method hands its work to the part that owns it. No part knows the handle.

mod skills;

use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::Stream;
use mcp_core::{
    CallOptions, Change, Error, Method, Notification, ProtocolVersion, Reply, Request, Transport,
    lists,
    protocol::{
        CallToolResult, CompleteParams, CompleteResult, EventType, GetPromptParams,
        GetPromptResult, JsonObject, Prompt, ReadResourceResult, Resource, ResourceParams,
        ResourceTemplate, Task, TaskParams, Tool,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    cache::{Cache, CacheKey},
    cache_policy::CachePolicy,
    call::Call,
    call_runner::CallRunner,
    call_settings::{CallSettings, TaskRole},
    changes::ChangeFeed,
    config::ClientConfig,
    connection::{ConnectionManager, StopOnDrop},
    in_progress::InProgress,
    inbox::Inbox,
    lists::Lists,
    mirrored::Mirrored,
    sender::Sender,
    server_info::ServerInfo,
    state::ConnectionState,
    subscriptions::Subscriptions,
    tasks::{LegacyTasks, Tasks},
    tool_schemas::ToolSchemas,
};

/// A connection to one server. Clones are cheap, share it, and can all make calls at once.
///
/// It finds out which revision the server speaks, and connects again when it must. A request is
/// sent again only if it changes nothing, or the server certainly did not take it. The connection ends when the last
/// clone is dropped, and no call or followed task still needs it. [`Client::close`] ends it gently.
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
    inner: Arc<ClientInner>,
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
        let inner = Box::pin(ClientInner::connect(transports, config)).await?;
        Ok(Self { inner: Arc::new(inner) })
    }

    /// The server, as of the latest connection.
    pub fn server(&self) -> ServerInfo {
        self.inner.connections.latest().server.clone()
    }

    /// The [session](ServerInfo::session) of the latest connection, which may have ended since.
    pub fn session(&self) -> Option<u64> {
        self.inner.connections.latest().server.session
    }

    /// The revision of the latest connection.
    pub fn protocol_version(&self) -> ProtocolVersion {
        self.inner.connections.latest().version()
    }

    /// All the server's tools. A malformed one is logged and left out.
    pub async fn list_tools(&self) -> Result<Vec<Tool>, Error> {
        self.inner.lists.tools().await
    }

    /// All the server's prompts.
    pub async fn list_prompts(&self) -> Result<Vec<Prompt>, Error> {
        self.inner.lists.get(&lists::PROMPTS).await
    }

    /// All the server's resources.
    pub async fn list_resources(&self) -> Result<Vec<Resource>, Error> {
        self.inner.lists.get(&lists::RESOURCES).await
    }

    /// All the server's resource templates.
    pub async fn list_resource_templates(&self) -> Result<Vec<ResourceTemplate>, Error> {
        self.inner.lists.get(&lists::TEMPLATES).await
    }

    /// All the server's event types. A server without the events extension has none.
    #[doc(alias = "events/list")]
    pub async fn list_events(&self) -> Result<Vec<EventType>, Error> {
        self.inner.lists.events().await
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
        let task_role =
            if self.inner.config.takes_tasks { TaskRole::MayBecomeTask } else { TaskRole::None };
        let settings = CallSettings { task_role, checks_output: true, ..CallSettings::default() };
        self.new_call(tool_request(name, arguments), settings)
    }

    /// Reads a resource, or gives the result that is [kept](ClientConfig::cache).
    pub fn read_resource(&self, uri: &str) -> Call<ReadResourceResult> {
        let request = Request::new(Method::RESOURCES_READ, &ResourceParams::new(uri));
        let cache_key = Some(CacheKey::Resource(uri.to_owned()));
        self.new_call(request, CallSettings { cache_key, ..CallSettings::default() })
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

    /// Calls any method, past the cache. Take the result as a [`RawJson`](mcp_core::RawJson) to get it as it was sent.
    pub fn request<T: DeserializeOwned>(
        &self,
        method: impl Into<Method>,
        params: impl Serialize,
    ) -> Call<T> {
        self.new_call(Request::new(method, &params), CallSettings::default())
    }

    /// Sends a request and returns its reply, whatever that is: questions are not answered, and only the
    /// `options` limit the time. It is for passing on someone else's request, whose progress token stays.
    ///
    /// A plain call of a tool that runs only as a task of 2025-11-25 is made as such a task, and waited for.
    pub async fn send(&self, request: &Request, options: CallOptions) -> Result<Reply, Error> {
        let settings = CallSettings { passed_on: Some(options), ..CallSettings::default() };
        Ok(self.inner.runner.send(request, &settings).await?.into_reply())
    }

    /// [`Client::send`], for a request that relies on what the server has remembered in this
    /// [session](ServerInfo::session). If that session has ended, the request fails as
    /// [`Unsent`](mcp_core::ErrorKind::Unsent), and is not sent in a new one.
    pub async fn send_in_session(
        &self,
        session: u64,
        request: &Request,
        options: CallOptions,
    ) -> Result<Reply, Error> {
        let settings = CallSettings {
            passed_on: Some(options),
            only_in_session: Some(session),
            ..CallSettings::default()
        };
        Ok(self.inner.runner.send(request, &settings).await?.into_reply())
    }

    /// Sends a notification.
    pub async fn notify(&self, notification: Notification) -> Result<(), Error> {
        let connection = self.inner.connections.get().await?;
        connection.session.notify(notification).await
    }

    /// Tells a legacy server that [`on_roots`](ClientConfig::on_roots) now gives something else. A modern
    /// server asks in each call that needs them, so it is sent nothing.
    pub async fn roots_changed(&self) -> Result<(), Error> {
        match self.inner.connections.alive() {
            Some(connection) if !connection.is_modern() => {
                connection.session.notify(Notification::new(Method::ROOTS_CHANGED, &())?).await
            }
            // With no connection there is nobody to tell: the server of the next one will not know the old roots.
            _ => Ok(()),
        }
    }

    /// Reads how a task stands.
    pub fn task(&self, id: &str) -> Call<Task> {
        self.request(Method::TASKS_GET, TaskParams::new(id))
    }

    /// Waits for a task that [`Call::start`] has returned, in any process, and has the callbacks answer
    /// its questions. The task goes on if this call is dropped or runs out of time.
    ///
    /// ```
    /// use mcp_transports::{Client, Endpoint, Server, Started, memory::InMemory, tasks::Tasks};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), mcp_transports::Error> {
    /// # let server = Server::new("s", "1").tool("report", "", |_, ()| async { "All is well" });
    /// # let transport = InMemory::new(Endpoint::new(Tasks::new(server).always("report"))?);
    /// let client = Client::connect(transport.clone()).await?;
    /// let result = match client.call_tool("report", ()).start().await? {
    ///     Started::Finished(result) => result,
    ///     Started::Task(task) => Client::connect(transport).await?.wait_for_task(&task.task_id).await?,
    /// };
    /// assert_eq!(result.text(), "All is well");
    /// # Ok(())
    /// # }
    /// ```
    pub fn wait_for_task(&self, id: &str) -> Call<CallToolResult> {
        let request = Request::new(Method::TASKS_GET, &TaskParams::new(id));
        self.new_call(
            request,
            CallSettings { task_role: TaskRole::WaitsForTask, ..CallSettings::default() },
        )
    }

    /// Gives `task`, and then the task as it stands after each poll or notification, until it has ended.
    /// Nothing is answered or cancelled. It fails when the server has forgotten the task, or has failed
    /// every poll for [`ClientConfig::timeout`].
    pub fn follow_task(
        &self,
        task: Task,
    ) -> impl Stream<Item = Result<Task, Error>> + Send + use<> {
        self.inner.tasks.follow(task)
    }

    /// Asks the server to stop a task. A task that has ended stays as it is. The future can be spawned, and
    /// [`Client::close`] then gives it five seconds.
    pub fn cancel_task(&self, id: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.inner.tasks.cancel(id)
    }

    /// The changes from now on: to the server's lists, and to the resources that are subscribed to.
    ///
    /// From here on the client reconnects by itself. Whenever changes may have been missed, because
    /// of that or because the stream was not read, it reports everything as changed.
    #[doc(alias("subscriptions/listen", "list_changed"))]
    pub async fn changes(
        &self,
    ) -> Result<impl Stream<Item = Change> + Send + Unpin + use<>, Error> {
        self.inner.subscriptions.changes().await
    }

    /// Has the changes of a resource come on [`Client::changes`]. A change may also name a part of the resource.
    /// It fails if the server refuses, or leaves the resource out of its acknowledgement.
    pub async fn subscribe(&self, uri: &str) -> Result<(), Error> {
        self.inner.subscriptions.subscribe(uri).await
    }

    /// Undoes [`Client::subscribe`].
    pub async fn unsubscribe(&self, uri: &str) -> Result<(), Error> {
        self.inner.subscriptions.unsubscribe(uri).await
    }

    /// Forgets the lists and resources that are [kept](ClientConfig::cache), so that the server
    /// is asked for them again.
    pub fn clear_cache(&self) {
        self.inner.cache.clear();
    }

    /// How the connection stands now.
    pub fn state(&self) -> ConnectionState {
        self.inner.connections.states().get()
    }

    /// The state as it is now, and then each that follows, until the client is closed or dropped. A
    /// reader that falls more than 16 behind misses the oldest.
    ///
    /// ```
    /// use futures::StreamExt;
    /// use mcp_transports::{Client, Endpoint, Server, memory::InMemory};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), mcp_transports::Error> {
    /// let client = Client::connect(InMemory::new(Endpoint::new(Server::new("s", "1"))?)).await?;
    /// let states = client.states().map(|state| state.to_string());
    /// client.close().await?;
    /// assert_eq!(states.collect::<Vec<_>>().await, ["ready", "closed"]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn states(&self) -> impl Stream<Item = ConnectionState> + Send + Unpin + use<> {
        self.inner.connections.states().watch()
    }

    /// Waits until the current connection has ended, and the server's state for it is gone.
    pub async fn disconnected(&self) {
        self.inner.connections.latest().ended().await;
    }

    /// Ends the connection and makes a new one, which starts a child again. It is for a server that is
    /// stuck, and for one that the client has [given up](ConnectionState::Failed) on. Calls in progress fail.
    pub async fn reconnect(&self) -> Result<(), Error> {
        self.inner.connections.replace().await
    }

    /// Ends the connection for all clones, and waits until a session is deleted or a child process
    /// is gone. Calls in progress fail.
    pub async fn close(&self) -> Result<(), Error> {
        self.inner.tasks.finish_cancellations().await;
        self.inner.connections.close().await
    }

    fn new_call<T>(&self, request: Result<Request, Error>, settings: CallSettings) -> Call<T> {
        Call::new(self.inner.runner.clone(), request, settings)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("server", &self.server()).finish_non_exhaustive()
    }
}

/// The parts of a client that its methods use. The `runner` and the `tasks` keep the client running, for its clones
/// and for the calls that outlast them.
struct ClientInner {
    config: Arc<ClientConfig>,
    connections: Arc<ConnectionManager>,
    cache: Arc<Cache>,
    subscriptions: Arc<Subscriptions>,
    lists: Arc<Lists>,
    tasks: Arc<Tasks>,
    runner: Arc<CallRunner>,
}

impl ClientInner {
    /// Makes the parts from the bottom up: those that take what the server sends, then the first connection, and
    /// then those that send requests.
    async fn connect(
        transports: Vec<Box<dyn Transport>>,
        config: ClientConfig,
    ) -> Result<Self, Error> {
        let config = Arc::new(config);
        let cache = Arc::new(Cache::default());
        let feed = Arc::new(ChangeFeed::new(cache.clone()));
        let in_progress = Arc::new(InProgress::default());
        let inbox = Arc::new(Inbox::new(config.clone(), in_progress.clone(), feed.clone()));

        let connections =
            ConnectionManager::open(transports, config.clone(), inbox, cache.clone()).await?;
        let keep_running = Arc::new(StopOnDrop(connections.clone()));

        let tool_schemas = Arc::new(ToolSchemas::default());
        let mirrored = Arc::new(Mirrored::default());
        let sender = Arc::new(Sender::new(
            config.clone(),
            connections.clone(),
            in_progress.clone(),
            mirrored.clone(),
        ));
        let subscriptions =
            Arc::new(Subscriptions::new(config.clone(), connections.clone(), sender.clone(), feed));
        let cache_policy = Arc::new(CachePolicy::new(
            config.caches,
            cache.clone(),
            connections.clone(),
            subscriptions.clone(),
        ));
        let lists = Arc::new(Lists {
            config: config.clone(),
            connections: connections.clone(),
            sender: sender.clone(),
            cache_policy: cache_policy.clone(),
            mirrored,
            tool_schemas: tool_schemas.clone(),
        });
        let tasks = Arc::new(Tasks::new(
            config.clone(),
            connections.clone(),
            sender.clone(),
            keep_running.clone(),
        ));
        let runner = Arc::new(CallRunner {
            connections: connections.clone(),
            sender,
            cache: cache.clone(),
            cache_policy,
            lists: lists.clone(),
            tasks: tasks.clone(),
            legacy_tasks: LegacyTasks { tasks: tasks.clone(), in_progress },
            tool_schemas,
            _keep_running: keep_running,
        });
        Ok(Self { config, connections, cache, subscriptions, lists, tasks, runner })
    }
}

/// The request that calls a tool.
fn tool_request(name: &str, arguments: impl Serialize) -> Result<Request, Error> {
    #[derive(Serialize)]
    struct Params<'a, T> {
        name: &'a str,
        arguments: T,
    }
    let request = Request::new(Method::TOOLS_CALL, &Params { name, arguments })?;
    // `()` is written as null, and some servers refuse a call that has no object for its arguments.
    // `arguments` gives `{}` for null too.
    if matches!(request.arguments(), Ok("{}")) {
        return Request::new(Method::TOOLS_CALL, &Params { name, arguments: JsonObject::new() });
    }
    Ok(request)
}
