//! A handler that passes everything on to another server, whatever the era of either side.
//!
//! A *caller* is a legacy session, or one call that has no session. Whatever comes from upstream has
//! one caller as its owner, so a connection is shared only as far as that owner can still be told.

mod changes;
mod connection;
mod errors;
mod forward;
mod inbound;
mod mailbox;
mod marks;
mod owners;
mod pool;
mod roots;
mod tasks;
mod translate;
mod turns;

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use mcp_core::async_trait;
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use self::{
    forward::Forwarded,
    marks::Marks,
    owners::Owners,
    pool::{Pools, Usage},
    translate::Params,
};
use mcp_client::{Client, ClientConfig};
use mcp_core::{
    Caller, Context, EndpointHandle, Error, ErrorKind, Handler, Method, Notification, Reply,
    Request, exchange::Quoted,
};
use parking_lot::Mutex;

type Connect =
    dyn Fn(ClientConfig, &Context) -> BoxFuture<'static, Result<Client, Error>> + Send + Sync;

type Separate = dyn Fn(&Context) -> String + Send + Sync;

/// Which servers are given callers' roots.
#[derive(Clone, Copy, PartialEq)]
enum RootsGoTo {
    Nobody,
    /// A child gets none from a caller over HTTP, since its files are those of this machine.
    WhereHarmless,
    Everybody,
}

/// Passes requests on to a server, and its progress, logs, changes and questions back, each to the
/// caller that it is for. Unknown methods and members pass through. Put [`Handler::around`] in front
/// of it to make a gateway.
///
/// A caller keeps its revision if the server has that, and is translated otherwise.
///
/// | Caller | Server | Connection |
/// |---|---|---|
/// | a legacy session | any | its own; each ends with the other |
/// | a call with no session | modern | one for each identity |
/// | a call with no session | legacy | one to itself while it can be asked or takes logs, which the next call of that identity reuses |
///
/// [Tasks](mcp_core::tasks) pass through, and stay with the identity that made them. For a caller that has
/// none, the relay waits for the task and returns its result.
///
/// A failure of the connection may tell of a child's stderr, so it is logged, and the caller gets a
/// plain error. The server's own errors pass as they are. It logs in the `tracing` span that it was made in.
///
/// ```
/// use mcp_transports::{Client, Endpoint, Relay, Server, memory::InMemory};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_transports::Error> {
/// let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
/// let transport = InMemory::new(Endpoint::new(server)?);
/// let relay = Relay::new(move |config| Client::connect_with(vec![Box::new(transport.clone())], config));
///
/// let client = Client::connect(InMemory::new(Endpoint::new(relay)?)).await?;
/// assert_eq!(client.call_tool("now", ()).await?.text(), "noon");
/// # Ok(())
/// # }
/// ```
#[doc(alias("proxy", "bridge"))]
#[derive(Clone)]
#[must_use]
pub struct Relay {
    connect: Arc<Connect>,
    max_connections: u32,
    /// A permit for each connection that may still be opened.
    vacancies: Arc<Semaphore>,
    idle_timeout: Option<Duration>,
    is_local: bool,
    is_part: bool,
    roots_go_to: RootsGoTo,
    separate: Option<Arc<Separate>>,
    /// In which it was made, and so logs.
    span: Span,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    pools: Pools,
    owners: Owners,
    marks: Marks,
    /// That of the endpoint in front.
    answer_timeout: OnceLock<Duration>,
    closed: CancellationToken,
    /// The failure that was logged last, and when.
    logged: Mutex<Option<(String, Instant)>>,
}

impl Relay {
    /// `connect` makes a connection with the settings that it is given, to which it may add timeouts or
    /// a revision, but no callbacks for questions and no handler.
    pub fn new<Fut>(connect: impl Fn(ClientConfig) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Client, Error>> + Send + 'static,
    {
        Self::for_callers(move |config, _| connect(config))
    }

    /// [`Relay::new`], where `connect` also gets the call that a connection is made for, so that each caller can
    /// have a login or a folder of their own. That connection serves no other [identity](Context::caller), and is
    /// closed when the caller is [revoked](mcp_core::Caller::revocable).
    pub fn for_callers<Fut>(
        connect: impl Fn(ClientConfig, &Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Client, Error>> + Send + 'static,
    {
        Self {
            connect: Arc::new(move |config, cx| connect(config, cx).boxed()),
            max_connections: 32,
            vacancies: Arc::new(Semaphore::new(32)),
            idle_timeout: None,
            is_local: false,
            is_part: false,
            roots_go_to: RootsGoTo::WhereHarmless,
            separate: None,
            span: Span::current(),
            shared: Arc::default(),
        }
    }

    /// How many connections there can be: 32 by default, and at most 65,535.
    ///
    /// At the cap an idle one makes room, and a session's or a child with tasks only if no other can, since
    /// those end with it. With none idle a new session is refused, and any other call waits up to 30 seconds.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections.min(u16::MAX.into()) as u32;
        self.vacancies = Arc::new(Semaphore::new(self.max_connections as usize));
        self
    }

    /// Closes a connection that has had no call, modern listener, followed resource or child's task for this
    /// long, and ends its session. A session on stdio is left alone, as its host would not start another.
    ///
    /// By default a session's connection lasts as long as the session, and any other for 10 idle minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// Says that every caller is the person who runs this process, as on its own stdio. Errors then tell
    /// all that is known, and modern calls share one session of a legacy server on Streamable HTTP.
    pub fn local(mut self) -> Self {
        self.is_local = true;
        self
    }

    /// Says that this is one part of a [`Merged`](crate::Merged) server, whose sessions must outlast it. When a
    /// session's connection is lost, another is made, and the session hears that everything has changed. The server
    /// is not asked for resources, prompts or tasks that it has not declared, which may crash an old one.
    pub fn into_part(mut self) -> Self {
        self.is_part = true;
        self
    }

    /// Keeps callers' roots from the server, whatever it is. By default they are kept only from a child process,
    /// and only if their caller has come over HTTP to a relay that is not [local](Relay::local).
    pub fn hide_roots(mut self) -> Self {
        self.roots_go_to = RootsGoTo::Nobody;
        self
    }

    /// Gives callers' roots to a child process too. One that serves files may take them in place of the folders
    /// that it was started with, and so give a caller any file on this machine.
    pub fn pass_roots(mut self) -> Self {
        self.roots_go_to = RootsGoTo::Everybody;
        self
    }

    /// Lets calls of one identity share a connection only if `key` gives the same for them. It is for
    /// [connections](Relay::for_callers) that are made from more than the identity, such as from a header. A legacy
    /// session keeps the connection that it has.
    pub fn separate_by(mut self, key: impl Fn(&Context) -> String + Send + Sync + 'static) -> Self {
        self.separate = Some(Arc::new(key));
        self
    }

    /// How many connections there are now, with those that are being opened or closed.
    pub fn connections(&self) -> usize {
        self.max_connections as usize - self.vacancies.available_permits()
    }

    /// Closes the connections of the callers that `has_lost_access` accepts, and ends their legacy sessions.
    pub fn disconnect(&self, has_lost_access: impl Fn(&Caller) -> bool) {
        for connection in self.shared.pools.all_connections() {
            if connection.caller.as_ref().is_some_and(&has_lost_access) {
                connection.stop.cancel();
            }
        }
    }

    /// Closes every connection, for all clones, and waits until that is done.
    pub async fn close(&self) {
        self.shared.closed.cancel();
        let _all = self.vacancies.acquire_many(self.max_connections).await;
        self.vacancies.close();
    }

    fn answer_timeout(&self) -> Duration {
        self.shared.answer_timeout.get().copied().unwrap_or(Duration::from_secs(600))
    }

    /// Waits for a caller's answer, unless the relay is closed first.
    async fn unless_closed<T>(
        &self,
        asking: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let outcome = self.shared.closed.run_until_cancelled(asking).await;
        outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Closed, "The relay is closed")))
    }

    async fn pass(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        if let Some(reply) = cx.trial_reply() {
            return reply;
        }
        if matches!(*request.method(), Method::DISCOVER | Method::LISTEN) {
            return Box::pin(self.describe_or_listen(&request, &cx)).await;
        }
        if self.is_part && is_optional(request.method()) {
            let lease = self.lease(&self.need(&cx, Usage::Listening), &cx).await?;
            if !lease.connection.declares(request.method()) {
                return Err(Error::method_not_found(request.method()));
            }
        }
        let params = Params::of(&request)?;
        if let Some(id) = params.task_id()? {
            self.shared.owners.check(&id, &cx)?;
        }
        let lease = self.lease_for_call(&params, &cx).await?;
        self.shared.marks.check(&request, self, &lease.connection, &cx).await?;
        let may_need_a_task = tasks::is_out_of_reach(params.method(), &lease.connection, &cx);
        let outcome = match Forwarded::start(lease, params.clone(), &cx).await {
            Ok(call) => self.finish(call, &params, &cx).await,
            Err(error) => Err(error),
        };
        if let (&Method::TOOLS_LIST, Ok(page)) = (request.method(), &outcome) {
            self.shared.marks.note_page(page, &cx);
        }
        match outcome {
            // A legacy call has a state only in the later rounds of one that went this way.
            Err(refusal)
                if may_need_a_task && (tasks::are_required(&refusal) || params.has_state()) =>
            {
                Box::pin(self.pass_as_modern(&params, refusal, &cx)).await
            }
            outcome => outcome,
        }
    }

    async fn describe_or_listen(&self, request: &Request, cx: &Context) -> Result<Reply, Error> {
        let lease = self.lease(&self.need(cx, Usage::Listening), cx).await?;
        if cx.protocol_version().is_modern() && lease.connection.is_modern() {
            let mut params = Params::of(request)?;
            params.keep_tasks(|id| self.shared.owners.check(id, cx).is_ok())?;
            return self
                .finish(Forwarded::start(lease, params.clone(), cx).await?, &params, cx)
                .await;
        }
        if *request.method() == Method::DISCOVER {
            return translate::discovery(&lease.connection, cx);
        }
        self.listen(lease, request, cx).await
    }

    async fn pass_notification(
        &self,
        notification: Notification,
        cx: &Context,
    ) -> Result<(), Error> {
        let sets_level = *notification.method() == Method::SET_LOG_LEVEL;
        let is_of_roots = *notification.method() == Method::ROOTS_CHANGED;
        // A call with no id has passed no middleware, and some servers would run it all the same.
        if translate::is_judged(notification.method()) {
            return Err(Error::invalid_request("A request needs an id"));
        }
        let is_hidden = is_of_roots && self.roots_go_to == RootsGoTo::Nobody;
        if sets_level && cx.session().is_none() || is_hidden {
            return Ok(());
        }
        let lease = self.lease(&self.need(cx, Usage::Shared), cx).await?;
        if is_of_roots && lease.connection.inbound.hides_roots() {
            return Ok(());
        }
        if sets_level {
            return lease.connection.set_log_level(&notification).await;
        }
        lease.connection.client.notify(notification).await
    }
}

fn is_optional(method: &Method) -> bool {
    let name = method.as_str();
    name.starts_with("resources/") || name.starts_with("prompts/") || name == "tasks/list"
}

#[async_trait]
impl Handler for Relay {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        cx.nest("relay", request, |request, cx| self.pass(request, cx)).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        if let Err(error) = self.pass_notification(notification, &cx).await {
            tracing::warn!(parent: &self.span, "a notification was not passed on: {}", Quoted(&error.to_string()));
        }
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.shared.answer_timeout.get_or_init(|| endpoint.answer_timeout());
        Ok(())
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay")
            .field("max_connections", &self.max_connections)
            .finish_non_exhaustive()
    }
}
