//! A handler that passes everything on to another server, whatever the era of either side.
//!
//! A *caller* is a legacy session, or one call that has no session. Whatever comes from upstream has
//! one caller as its owner, so a connection is shared only as far as that owner can still be told.
//!
//! A call goes through these steps, and none of their modules knows [`Relay`]:
//!
//! 1. [`params`] takes the request apart, and refuses what a server might misread.
//! 2. [`call_lease`] gets a [`connection`] from the [`pool`].
//! 3. [`upstream_call`] sends the request as [`translate`] writes it, and passes on what arrives in its [`mailbox`].
//! 4. [`replies`] turns the outcome into the caller's reply, and [`errors`] decides what it is told of a failure.

mod call_lease;
mod capabilities;
mod closing;
mod connection;
mod errors;
mod followers;
mod listen;
mod mailbox;
mod marks;
mod need;
mod params;
mod pool;
mod replies;
mod task_owners;
mod translate;
mod upstream_call;

use std::{fmt, sync::Arc, time::Duration};

use futures::FutureExt;
use mcp_client::{Client, ClientConfig};
use mcp_core::{
    Caller, Context, EndpointHandle, Error, ErrorCode, Handler, Method, Notification, Reply,
    Request, async_trait, exchange::Quoted, protocol::ClientCapabilities,
};
use serde::Deserialize;
use tracing::Span;

use self::{
    call_lease::lease_for_call,
    closing::Closing,
    connection::{OptionalFeature, RootsGoTo},
    errors::Failures,
    marks::Marks,
    need::Usage,
    params::Params,
    pool::{Connector, Pool},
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
/// | a call with no session | legacy | one to itself while it can be asked or takes logs, which the next call of that identity reuses |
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
    /// closed when the caller is [revoked](Caller::revocable).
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
            span,
        }
    }

    /// How many connections there can be: 32 by default, and at most 65,535.
    ///
    /// At the cap, an idle connection is closed to make room. One that a session or a child's tasks would end with is
    /// closed only if no other can be. If none is idle, a new session is refused, and any other call waits up to 30
    /// seconds.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.pool.set_max_connections(connections);
        self
    }

    /// Closes a connection that has had no call, modern listener, followed resource or child's task for this
    /// long, and ends its session. A session on stdio is left alone, as its host would not start another.
    ///
    /// By default a session's connection lasts as long as the session, and any other for 10 idle minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.pool.idle_timeout = Some(timeout);
        self
    }

    /// Says that every caller is the person who runs this process, as on its own stdio. Errors then tell
    /// all that is known, and modern calls share one session of a legacy server on Streamable HTTP.
    pub fn local(mut self) -> Self {
        self.pool.connector.make_local();
        self.replies.failures.reveal_causes();
        self
    }

    /// Says that this is one part of a [`Merged`](crate::Merged) server, whose sessions must outlast it. When a
    /// session's connection is lost, another is made, and the session hears that everything has changed. The server
    /// is not asked for resources, prompts or tasks that it has not declared, which may crash an old one.
    pub fn into_part(mut self) -> Self {
        self.pool.connector.is_part = true;
        self
    }

    /// Keeps callers' roots from the server, whatever it is. By default they are kept only from a child process,
    /// and only if their caller has come over HTTP to a relay that is not [local](Relay::local).
    pub fn hide_roots(mut self) -> Self {
        self.pool.connector.roots_go_to = RootsGoTo::Nobody;
        self
    }

    /// Gives callers' roots to a child process too. One that serves files may take them in place of the folders
    /// that it was started with, and so give a caller any file on this machine.
    pub fn pass_roots(mut self) -> Self {
        self.pool.connector.roots_go_to = RootsGoTo::Everybody;
        self
    }

    /// Lets calls of one identity share a connection only if `key` gives the same for them. It is for
    /// [connections](Relay::for_callers) that are made from more than the identity, such as from a header. A legacy
    /// session keeps the connection that it has.
    pub fn separate_by(mut self, key: impl Fn(&Context) -> String + Send + Sync + 'static) -> Self {
        self.pool.separate = Some(Arc::new(key));
        self
    }

    /// How many connections there are now, with those that are being opened or closed.
    pub fn connections(&self) -> usize {
        self.pool.connection_count()
    }

    /// Closes the connections of the callers that `has_lost_access` accepts, and ends their legacy sessions.
    pub fn disconnect(&self, has_lost_access: impl Fn(&Caller) -> bool) {
        for connection in self.pool.table().all_connections() {
            if connection.caller.as_ref().is_some_and(&has_lost_access) {
                connection.stop.cancel();
            }
        }
    }

    /// Closes every connection, for all clones, and waits until that is done.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// Passes one request on, and returns the reply for its caller.
    async fn pass(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        if let Some(reply) = cx.trial_reply() {
            return reply;
        }
        if matches!(*request.method(), Method::DISCOVER | Method::LISTEN) {
            return Box::pin(self.discover_or_listen(&request, &cx)).await;
        }
        if self.pool.connector.is_part
            && let Some(feature) = OptionalFeature::of(request.method())
        {
            let lease = self.pool.lease(&self.pool.need(&cx, Usage::Listening), &cx).await?;
            if !lease.connection.declares(feature) {
                return Err(Error::method_not_found(request.method()));
            }
        }
        let params = Params::of(&request)?;
        if let Some(id) = params.task_id()? {
            self.replies.task_owners.check(&id, &cx)?;
        }
        let lease = lease_for_call(&self.pool, &params, &cx).await?;
        self.marks.check(&request, &lease.connection, &self.replies.failures, &cx).await?;

        // Such a call could have become a task, had its caller not kept its legacy revision.
        let is_legacy_tool_call = *request.method() == Method::TOOLS_CALL
            && !cx.protocol_version().is_modern()
            && !lease.connection.is_modern();
        let outcome = match UpstreamCall::start(lease, params.clone(), &cx).await {
            Ok(call) => self.replies.finish(call, &params, &cx).await,
            Err(error) => Err(error),
        };
        if *request.method() == Method::TOOLS_LIST
            && let Ok(page) = &outcome
        {
            self.marks.note_page(page, &cx);
        }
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

    /// Makes a legacy caller's call again on a modern connection, where it can be a task. If the server has no tasks
    /// there either, the `refusal` stands.
    async fn pass_as_modern(
        &self,
        params: &Params,
        refusal: Error,
        cx: &Context,
    ) -> Result<Reply, Error> {
        // The caller's own connection must not be closed to make room for the modern one.
        let _own = self.pool.lease(&self.pool.need(cx, Usage::Listening), cx).await?;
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
        let lease = self.pool.lease(&self.pool.need(cx, Usage::Listening), cx).await?;
        if cx.protocol_version().is_modern() && lease.connection.is_modern() {
            let mut params = Params::of(request)?;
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
        let sets_level = *notification.method() == Method::SET_LOG_LEVEL;
        if sets_level && cx.session().is_none() {
            return Ok(());
        }
        let is_about_roots = *notification.method() == Method::ROOTS_CHANGED;
        if is_about_roots && self.pool.connector.roots_go_to == RootsGoTo::Nobody {
            return Ok(());
        }
        let lease = self.pool.lease(&self.pool.need(cx, Usage::Shared), cx).await?;
        if is_about_roots && lease.connection.inbound.hides_roots() {
            return Ok(());
        }
        if sets_level {
            return lease.connection.set_log_level(&notification).await;
        }
        lease.connection.client.notify(notification).await
    }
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
            .field("max_connections", &self.pool.max_connections())
            .finish_non_exhaustive()
    }
}
