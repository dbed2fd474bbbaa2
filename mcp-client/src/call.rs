//! A typed call, as its caller sets it up.
//!
//! Nothing is sent until the call is awaited, and a failure to build its request is told only then. The deadline is
//! kept here, around all else that the call does.

use std::{fmt, marker::PhantomData, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use mcp_core::{
    Error, ErrorKind, Method, Request,
    protocol::{CallToolResult, Progress, Task},
    retry::patiently,
    schema::waiting,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout_at};

use crate::{
    call_runner::CallRunner,
    call_settings::{CallSettings, TaskRole},
    connection::without_timeout,
    meta, result,
    sender::Outcome,
    trace,
};

/// A call that starts when it is awaited. Dropping its future cancels it on the server too.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
/// let result = client
///     .call_tool("build", ())
///     .timeout(Duration::from_secs(10))
///     .deadline(Instant::now() + Duration::from_secs(300))
///     .meta("example.com/conversation", 7)
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<T> {
    runner: Arc<CallRunner>,
    request: Result<Request, Error>,
    settings: CallSettings,
    result: PhantomData<fn() -> T>,
}

/// What has come of [`Call::start`].
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is matched at once")]
pub enum Started {
    /// The server has made no task, and this is the result.
    Finished(CallToolResult),
    /// The call goes on as this task.
    Task(Task),
}

impl<T> Call<T> {
    pub(crate) fn new(
        runner: Arc<CallRunner>,
        request: Result<Request, Error>,
        settings: CallSettings,
    ) -> Self {
        Self { runner, request, settings, result: PhantomData }
    }

    /// Replaces [`ClientConfig::timeout`](crate::ClientConfig::timeout) for this call, and also limits its
    /// wait for a new connection. If the call becomes a task, this is how long the task may go without a change.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Fails the call with [`ErrorKind::Timeout`] at this time and cancels it. Nothing extends that: not
    /// progress, a question, a login, a new connection or a task. The timeout holds too.
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        self.settings.deadline = Some(deadline.into());
        self
    }

    /// Takes the call's progress, in order and before its result. The callback must be quick.
    pub fn on_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.settings.on_progress = Some(Arc::new(callback));
        self
    }

    /// Sets an entry of the request's `_meta`, in each of its rounds. The result may depend on the
    /// entry, and so is neither taken from the cache nor kept. The client sets `progressToken` and the revision itself.
    pub fn meta(mut self, key: &str, value: impl Serialize) -> Self {
        self.request = self.request.and_then(|request| meta::with_entry(&request, key, &value));
        self.settings.cache_key = None;
        self
    }

    /// Makes the call a part of a W3C trace. Of `fields`, which may be all the headers of a request that
    /// you serve, it takes `traceparent`, `tracestate` and `baggage`. A malformed `traceparent` is left out
    /// with a warning.
    ///
    /// ```
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    /// client.call_tool("search", ()).trace_context([("traceparent", parent)]).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn trace_context(
        mut self,
        fields: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Self {
        self.request = self.request.and_then(|request| trace::with_context(request, fields));
        self
    }

    /// Attaches a value of your own, one for each type, which the callbacks for this call's questions find
    /// with [`CallInfo::extension`](crate::CallInfo::extension). It is not sent.
    pub fn extension(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
        self.settings.extensions.insert(value);
        self
    }

    /// Makes a call that stays open, and returns when it has ended. Its notifications come with `listener` attached.
    /// The timeout holds only until `confirmed` is ready.
    pub(crate) async fn keep_open(
        mut self,
        listener: impl Clone + Send + Sync + 'static,
        confirmed: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let request = self.request?;
        let timeout = self.settings.timeout.unwrap_or(self.runner.lists.config.timeout);
        self.settings.passed_on = Some(without_timeout().with_extension(listener));
        let mut open = Box::pin(self.runner.send(&request, &self.settings));
        let in_time = patiently(timeout, || self.runner.connections.last_pause(), confirmed);
        tokio::select! {
            biased;
            outcome = &mut open => return outcome.map(drop),
            confirmation = in_time => if confirmation.is_none() {
                let message = format!("{:?} was not confirmed in {timeout:?} (timeout)", request.method());
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        open.await.map(drop)
    }
}

impl Call<CallToolResult> {
    /// Makes the call, and if it becomes a task, returns the task and does not wait. The task goes on without this
    /// client: keep its id for [`Client::wait_for_task`](crate::Client::wait_for_task), here or in another process.
    pub async fn start(self) -> Result<Started, Error> {
        let request = self.request?;
        let starting = Box::pin(start(&self.runner, &request, &self.settings));
        by_deadline(&request, &self.settings, starting).await
    }
}

impl<T: DeserializeOwned + 'static> IntoFuture for Call<T> {
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'static, Result<T, Error>>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let request = self.request?;
            // Pinned here and passed by reference, the large future is held once and not copied into the next.
            let running = pin!(self.runner.result(&request, &self.settings));
            let json = by_deadline(&request, &self.settings, running).await?;
            // A call that waits for a task sends `tasks/get`, but its result is that of a tool.
            let is_waiter = self.settings.task_role == TaskRole::WaitsForTask;
            let method = if is_waiter { &Method::TOOLS_CALL } else { request.method() };
            result::read(method, &json)
        }
        .boxed()
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}

/// Sends a tool's call, and reads the task or the result that comes back.
async fn start(
    runner: &CallRunner,
    request: &Request,
    settings: &CallSettings,
) -> Result<Started, Error> {
    let outcome = runner.send(request, settings).await?;
    // A call that waits for a task sends `tasks/get`, whose result is the task itself.
    let is_task =
        matches!(outcome, Outcome::Task(_)) || settings.task_role == TaskRole::WaitsForTask;
    let reply = outcome.into_reply();
    if is_task {
        return waiting::read(reply.json()).map(Started::Task);
    }
    runner.check_output(request, reply.json()).await?;
    result::read(&Method::TOOLS_CALL, reply.json()).map(Started::Finished)
}

/// The outcome of `work`, unless the call's deadline comes first. Once the deadline has passed, `work` is not begun.
async fn by_deadline<T>(
    request: &Request,
    settings: &CallSettings,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let Some(deadline) = settings.deadline else { return work.await };
    let method = request.method();
    if deadline <= Instant::now() {
        let message = format!("The deadline has passed, so {method:?} was not sent");
        return Err(Error::new(ErrorKind::Timeout, message));
    }
    timeout_at(deadline, work).await.unwrap_or_else(|_| {
        let is_waiter = settings.task_role == TaskRole::WaitsForTask;
        let fate = if is_waiter { "and it goes on" } else { "so it was cancelled" };
        let message = format!("No result of {method:?} came by its deadline, {fate}");
        Err(Error::new(ErrorKind::Timeout, message))
    })
}
