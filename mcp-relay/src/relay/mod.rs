//! A handler that passes everything on to another server, whatever the era of either side.
//!
//! A *caller* is a legacy session, or one call that has no session. Whatever comes from upstream has
//! one caller as its owner, so a connection is shared only as far as that owner can still be told.
//!
//! A call goes through these steps, and none of their modules knows [`Relay`]:
//!
//! 1. [`params`] takes the request apart, and refuses what a server might misread.
//! 2. [`call_lease`] gets a [`connection`] from the [`pool`], unless it has one of the [`losses`] to tell of.
//! 3. [`upstream_call`] sends the request as [`translate`] writes it, and passes on what arrives in its [`mailbox`].
//!    [`call_pace`] and [`waiting_outcome`] keep what arrives within the memory budget.
//! 4. [`replies`] turns the outcome into the caller's reply, and [`errors`] decides what it is told of a failure.
//!
//! The [`catalog`] answers lists for callers that have no connection. `settings` has the methods that build a relay,
//! and `oversight` those that watch and stop it.

mod call_lease;
mod call_pace;
mod capabilities;
mod catalog;
mod closing;
mod connection;
mod errors;
mod followers;
mod listen;
mod losses;
mod mailbox;
mod marks;
mod need;
mod oversight;
mod params;
mod pool;
mod replies;
mod settings;
mod slots;
mod task_owners;
mod translate;
mod upstream_call;
mod waiting_outcome;

use std::{fmt, sync::Arc};

use futures::FutureExt;
use mcp_client::{Client, ClientConfig};
use mcp_core::{
    Context, EndpointHandle, Error, ErrorCode, Handler, Method, Notification, Reply, Request,
    async_trait,
    exchange::Quoted,
    protocol::{ClientCapabilities, LogLevel, SubscriptionFilter},
};
use serde::Deserialize;
use tracing::Span;

use self::{
    call_lease::lease_for_call,
    catalog::Catalog,
    closing::Closing,
    connection::{Connection, OptionalFeature, RootsGoTo},
    errors::Failures,
    marks::Marks,
    need::{Group, Usage},
    params::Params,
    pool::{Connector, Lease, Pool},
    replies::Replies,
    translate::Translator,
    upstream_call::UpstreamCall,
};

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
/// | a call of a [person](Relay::persons), with no session | legacy | one for each person |
/// | any other call with no session | legacy | one to itself while it can be asked or takes logs, which the next call of that identity reuses |
///
/// A legacy server may remember things from call to call. If it has answered a caller and then loses its connection,
/// that caller's session ends. If the caller has none, or its session [must go on](Relay::into_part), its next call
/// fails without running, and says why.
///
/// Tasks pass through, and stay with the identity that made them. For a caller that has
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
    pool: Pool,
    replies: Replies,
    marks: Arc<Marks>,
    catalog: Catalog,
    /// The pools of the relays that this one [has replaced](Relay::in_place_of), which may still have tasks.
    earlier_pools: Vec<Pool>,
    /// The span that the relay was made in, and logs in.
    span: Span,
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
        let span = Span::current();
        let closing = Closing::default();
        let failures = Failures::new(span.clone());
        let connector = Connector::new(
            Arc::new(move |config, cx| connect(config, cx).boxed()),
            failures.clone(),
            span.clone(),
        );
        Self {
            pool: Pool::new(connector, closing.clone(), span.clone()),
            replies: Replies::new(failures, closing),
            marks: Arc::default(),
            catalog: Catalog::default(),
            earlier_pools: Vec::new(),
            span,
        }
    }

    /// [`Relay::new`], where one connection serves all callers. It is for a server that keeps no state.
    ///
    /// The server is told nothing about a caller that lasts beyond a call. A legacy server can ask no questions, and
    /// any log that names no call is dropped.
    pub fn shared<Fut>(connect: impl Fn(ClientConfig) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Client, Error>> + Send + 'static,
    {
        let mut relay = Self::new(connect);
        relay.pool.is_shared = true;
        relay
    }

    /// Passes one request on, and returns the reply for its caller.
    async fn pass(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        if let Some(reply) = cx.trial_reply() {
            return reply;
        }
        if self.starts_lazily() && Catalog::is_about(request.method()) {
            return Box::pin(self.describe_lazily(request, cx)).await;
        }
        if *request.method() == Method::LISTEN
            && self.pool.connector.is_part
            && let Some(wanted) = listen::only_lists(&request)
        {
            return self.listen_to_lists(wanted, &request, &cx).await;
        }
        if matches!(*request.method(), Method::DISCOVER | Method::LISTEN) {
            return Box::pin(self.discover_or_listen(&request, &cx)).await;
        }
        Box::pin(self.pass_call(request, cx)).await
    }

    fn starts_lazily(&self) -> bool {
        self.pool.connector.is_part && self.pool.connector.connect_for_nobody.is_some()
    }

    /// Serves a list or `server/discover`, from the catalog unless the caller's own child must and can.
    async fn describe_lazily(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let outcome = match self.catalog.answer(&request, &self.pool, &cx).await {
            Some(outcome) => outcome,
            None if *request.method() == Method::DISCOVER => {
                self.discover_or_listen(&request, &cx).await
            }
            None => tokio::select! {
                outcome = self.pass_call(request.clone(), cx.clone()) => return outcome,
                outcome = self.catalog.stand_in_for_stuck_child(&request, &self.pool, &cx) => outcome,
            },
        };
        self.note_marks(&request, &outcome, &cx);
        outcome
    }

    /// Serves a merge's listener that wants only lists. There may be one for every host and part, so each is kept small.
    async fn listen_to_lists(
        &self,
        wanted: Box<SubscriptionFilter>,
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        if self.starts_lazily() {
            return Box::pin(self.catalog.listen(wanted, &self.pool, cx)).await;
        }
        let lease = Box::pin(self.lease_for(Usage::Listening, cx)).await?;
        Box::pin(listen::listen(lease, request, &self.replies.failures, cx)).await
    }

    async fn lease_for(&self, usage: Usage, cx: &Context) -> Result<Lease, Error> {
        self.pool.lease(&self.pool.need(cx, usage), cx).await
    }

    /// Passes on a request that needs a connection. One that stays open keeps that connection in use.
    async fn pass_call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let params = Params::of(&request, &cx)?;
        if let Some(id) = params.task_id()? {
            self.replies.task_owners.check(&id, &cx)?;
            if let Some(outcome) = Box::pin(self.pass_to_earlier_task(&params, &cx)).await {
                return outcome;
            }
        }
        let lease = lease_for_call(&self.pool, &params, &cx).await?;
        if self.server_lacks(request.method(), &lease.connection) {
            return Err(Error::method_not_found(request.method()));
        }
        if self.starts_lazily() {
            self.catalog.compare_once(&lease.connection, &self.pool, &cx);
        }
        self.marks.check(&request, &lease.connection, &self.replies.failures, &cx).await?;

        // Such a call could have become a task, had its caller not kept its legacy revision.
        let is_legacy_tool_call = *request.method() == Method::TOOLS_CALL
            && !cx.protocol_version().is_modern()
            && !lease.connection.is_modern();
        let outcome = match UpstreamCall::start(lease, params.clone(), &cx).await {
            Ok(call) => self.replies.finish(call, &params, &cx).await,
            Err(error) => Err(error),
        };
        self.note_marks(&request, &outcome, &cx);
        match outcome {
            // A legacy call has a state only in the later rounds of a call that was passed as a modern one.
            Err(refusal)
                if is_legacy_tool_call && (demands_tasks(&refusal) || params.has_state()) =>
            {
                Box::pin(self.pass_as_modern(&params, refusal, &cx)).await
            }
            outcome => outcome,
        }
    }

    /// Whether `method` is not to be sent, since the server of `connection` has not declared it. A merge sends each
    /// request to servers of every kind. Any other caller has seen the capabilities, and may know better than those.
    fn server_lacks(&self, method: &Method, connection: &Connection) -> bool {
        let Some(feature) = OptionalFeature::of(method) else { return false };
        let is_declared = || feature.is_among(&connection.client.server().capabilities);
        match feature {
            OptionalFeature::Events => !connection.is_modern() || !is_declared(),
            _ => self.pool.connector.is_part && !is_declared(),
        }
    }

    fn note_marks(&self, request: &Request, outcome: &Result<Reply, Error>, cx: &Context) {
        if let Ok(result) = outcome {
            self.marks.note_result(request.method(), result, cx);
        }
    }

    /// Passes a request about a task to the child of a relay that this one has replaced, if that knows the task.
    async fn pass_to_earlier_task(
        &self,
        params: &Params,
        cx: &Context,
    ) -> Option<Result<Reply, Error>> {
        for pool in &self.earlier_pools {
            let Some(lease) = pool.table().try_lease(&pool.need(cx, Usage::Shared)) else {
                continue;
            };
            if !lease.connection.tasks.need_the_connection() {
                continue;
            }
            let call = UpstreamCall::start(lease, params.clone(), cx).await.ok()?;
            match self.replies.finish(call, params, cx).await {
                Err(unknown) if unknown.code() == ErrorCode::INVALID_PARAMS => {}
                outcome => return Some(outcome),
            }
        }
        None
    }

    /// Makes a legacy caller's call again on a modern connection, where it can be a task. If the server has no tasks
    /// there either, the `refusal` stands.
    async fn pass_as_modern(
        &self,
        params: &Params,
        refusal: Error,
        cx: &Context,
    ) -> Result<Reply, Error> {
        // The caller's own connection must not be closed to make room for the modern one.
        let _own = self.lease_for(Usage::Shared, cx).await?;
        let lease = self.pool.lease(&self.pool.modern_need(cx), cx).await?;
        if !lease.connection.serves_tasks() {
            return Err(refusal);
        }
        let call = UpstreamCall::start(lease, params.clone(), cx).await?;
        self.replies.finish(call, params, cx).await
    }

    /// Serves `server/discover` and `subscriptions/listen`. They pass through only between modern peers. Otherwise
    /// the relay answers from what the connection knows.
    async fn discover_or_listen(&self, request: &Request, cx: &Context) -> Result<Reply, Error> {
        let usage =
            if request.method().stays_open() { Usage::Listening } else { Usage::Discovering };
        let lease = self.lease_for(usage, cx).await?;
        if cx.protocol_version().is_modern() && lease.connection.is_modern() {
            let mut params = Params::of(request, cx)?;
            params.keep_tasks(|id| self.replies.task_owners.check(id, cx).is_ok())?;
            let call = UpstreamCall::start(lease, params.clone(), cx).await?;
            return self.replies.finish(call, &params, cx).await;
        }
        if *request.method() == Method::DISCOVER {
            return Translator::new(&lease.connection, cx).discovery();
        }
        listen::listen(lease, request, &self.replies.failures, cx).await
    }

    /// Passes a caller's notification on, unless it is about something that is kept from the server.
    async fn pass_notification(
        &self,
        notification: Notification,
        cx: &Context,
    ) -> Result<(), Error> {
        // A call with no id has passed no middleware, and some servers would run it all the same.
        if params::is_judged(notification.method()) {
            return Err(Error::invalid_request("A request needs an id"));
        }
        let need = self.pool.need(cx, Usage::Shared);
        // What one caller says must not last in a server that all share, and is no reason to start a child.
        let is_unstarted = self.starts_lazily() && !self.pool.table().has_connection(&need.group);
        if need.group == Group::Everyone || is_unstarted {
            return Ok(());
        }
        let sets_level = *notification.method() == Method::SET_LOG_LEVEL;
        if sets_level && cx.session().is_none() {
            return Ok(());
        }
        let is_about_roots = *notification.method() == Method::ROOTS_CHANGED;
        if is_about_roots && self.pool.connector.roots_go_to == RootsGoTo::Nobody {
            return Ok(());
        }
        let lease = self.pool.lease(&need, cx).await?;
        if is_about_roots && lease.connection.inbound.hides_roots() {
            return Ok(());
        }
        if sets_level {
            let SetLevelParams { level } = notification.params()?;
            return lease.connection.set_log_level(level).await;
        }
        lease.connection.client.notify(notification).await
    }
}

/// The params of a session's `logging/setLevel`, which the endpoint hands on as a notification.
#[derive(Deserialize)]
struct SetLevelParams {
    level: LogLevel,
}

/// Whether `error` is a server's refusal to run a call except as a task.
fn demands_tasks(error: &Error) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        required_capabilities: ClientCapabilities,
    }
    if error.code() != ErrorCode::MISSING_CLIENT_CAPABILITY {
        return false;
    }
    let Some(data) = error.data() else { return false };
    data.parse::<Data>().is_ok_and(|data| data.required_capabilities.has_tasks())
}

#[async_trait]
impl Handler for Relay {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        cx.nest("relay", request, |request, cx| self.pass(request, cx)).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        if let Err(error) = self.pass_notification(notification, &cx).await {
            let cause = error.to_string();
            tracing::warn!(parent: &self.span, "a notification was not passed on: {}", Quoted(&cause));
        }
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.pool.connector.init_answer_timeout(endpoint.answer_timeout());
        Ok(())
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay")
            .field("max_connections", &self.pool.table().limit())
            .finish_non_exhaustive()
    }
}
