//! A typed call, as its caller sets it up.

use std::{borrow::Cow, fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::Extensions;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout_at};

use super::{
    Client, Started,
    cache::{Fetch, Key, Lookup},
    calls::OnProgress,
    meta,
    rounds::ResultType,
};
use mcp_core::{
    CallOptions, Change, Error, ErrorCode, ErrorKind, Method, RawJson, Reply, Request,
    protocol::{CallToolResult, Progress},
    schema::{repair, waiting},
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
    client: Client,
    request: Result<Request, Error>,
    settings: Settings,
    result: PhantomData<fn() -> T>,
}

/// The call that a question is for, as a callback such as
/// [`on_form_with_call`](crate::ClientConfig::on_form_with_call) gets it.
#[derive(Clone, Debug)]
pub struct CallInfo {
    request: Request,
    extensions: Extensions,
}

impl CallInfo {
    /// The call's method and params.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The tool, the prompt or the URI that the call is about.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        self.request.name()
    }

    /// The `T` that was attached with [`Call::extension`].
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.extensions.get()
    }
}

#[derive(Default)]
pub(super) struct Settings {
    pub(super) timeout: Option<Duration>,
    pub(super) deadline: Option<Instant>,
    pub(super) on_progress: Option<OnProgress>,
    pub(super) extensions: Extensions,
    /// Set if any result is returned as it is, and its questions and progress are left to someone else.
    pub(super) as_is: Option<CallOptions>,
    pub(super) task: TaskRole,
    pub(super) checks_output: bool,
    /// Set if the result may come from the cache, and go there.
    pub(super) cached_as: Option<Key>,
}

impl Settings {
    pub(super) fn info(&self, request: &Request) -> CallInfo {
        CallInfo { request: request.clone(), extensions: self.extensions.clone() }
    }

    async fn by_deadline<T>(
        &self,
        request: &Request,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let Some(deadline) = self.deadline else { return work.await };
        let method = request.method();
        if deadline <= Instant::now() {
            let message = format!("The deadline has passed, so {method:?} was not sent");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        timeout_at(deadline, work).await.unwrap_or_else(|_| {
            let fate = if self.task == TaskRole::Waiter {
                "and it goes on"
            } else {
                "so it was cancelled"
            };
            let message = format!("No result of {method:?} came by its deadline, {fate}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }
}

/// What a call has to do with a task.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum TaskRole {
    #[default]
    None,
    /// It may become one, which ends with it.
    Maker,
    /// It waits for one that was made before, and that goes on without it.
    Waiter,
}

impl Client {
    pub(super) async fn call(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<(Reply, ResultType), Error> {
        let error = match self.shared.call(request, settings).await {
            Err(error) if *request.method() == Method::TOOLS_CALL => error,
            outcome => return outcome,
        };
        if matches!(error.code(), ErrorCode::HEADER_MISMATCH | ErrorCode::INVALID_PARAMS) {
            self.shared.inbox.cache.forget(&Change::Tools);
        }
        if error.code() != ErrorCode::HEADER_MISMATCH || error.status() != Some(400) {
            return Err(error);
        }
        // Refused before it ran, for want of a header that the tool's schema asks for.
        Box::pin(async {
            self.list_tools().await?;
            self.shared.call(request, settings).await
        })
        .await
    }

    /// The final result of a call: the one that is kept, or the server's, or that of its task.
    async fn result(&self, request: &Request, settings: &Settings) -> Result<RawJson, Error> {
        let wait = |task| Box::pin(self.wait(task, request, settings));
        if settings.task == TaskRole::Waiter
            && let Some(id) = request.task_id()
        {
            return wait(waiting::unseen(&id)).await;
        }
        let mut fetch = Fetch::default();
        if let Some(key) = &settings.cached_as {
            match Box::pin(self.look_up(key.clone())).await {
                Lookup::Kept(pages) => return Ok(pages[0].clone()),
                Lookup::Missing(missing) => fetch = missing,
            }
        }
        let result = match self.call(request, settings).await? {
            (reply, ResultType::Task) => wait(waiting::read(reply.json())?).await?,
            (reply, ResultType::Final) if settings.cached_as.is_some() => {
                fetch.add(reply.json());
                Box::pin(fetch.keep(self)).await;
                reply.json().clone()
            }
            (reply, _) => reply.json().clone(),
        };
        if settings.checks_output {
            self.check_output(&request.name().unwrap_or_default(), &result).await?;
        }
        Ok(result)
    }
}

impl<T> Call<T> {
    pub(super) fn new(client: &Client, request: Result<Request, Error>) -> Self {
        Self { client: client.clone(), request, settings: Settings::default(), result: PhantomData }
    }

    pub(super) fn checking_output(mut self) -> Self {
        self.settings.checks_output = true;
        self
    }

    pub(super) fn with_task(mut self, role: TaskRole) -> Self {
        self.settings.task = role;
        self
    }

    pub(super) fn cached_as(mut self, key: Key) -> Self {
        self.settings.cached_as = Some(key);
        self
    }

    /// Replaces [`ClientConfig::timeout`](crate::ClientConfig::timeout) for this call, and also limits its
    /// wait for a new connection. If it is a task, this is how long that may go without a change.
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

    /// Sets an entry of the request's `_meta`, in each of its rounds. The result may depend on it, so it
    /// is neither taken from the cache nor kept. The client sets `progressToken` and the revision itself.
    pub fn meta(mut self, key: &str, value: impl Serialize) -> Self {
        self.request = self.request.and_then(|it| meta::with_entry(&it, key, &value));
        self.settings.cached_as = None;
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
        self.request = self.request.and_then(|it| meta::with_trace(it, fields));
        self
    }

    /// Attaches a value of your own, one for each type, which the callbacks for this call's questions find
    /// with [`CallInfo::extension`]. It is not sent.
    pub fn extension(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
        self.settings.extensions.insert(value);
        self
    }
}

impl Call<CallToolResult> {
    /// Makes the call, and if it becomes a task, returns that and does not wait. The task goes on without
    /// this client: keep its id for [`Client::wait_for_task`], here or in another process.
    pub async fn start(self) -> Result<Started, Error> {
        let (client, request, settings) = (self.client, self.request?, self.settings);
        let starting = async {
            let (reply, found) = client.call(&request, &settings).await?;
            if found == ResultType::Task || settings.task == TaskRole::Waiter {
                return waiting::read(reply.json()).map(Started::Task);
            }
            client.check_output(&request.name().unwrap_or_default(), reply.json()).await?;
            read(&Method::TOOLS_CALL, reply.json()).map(Started::Finished)
        };
        settings.by_deadline(&request, Box::pin(starting)).await
    }
}

fn read<T: DeserializeOwned>(method: &Method, json: &RawJson) -> Result<T, Error> {
    let repaired = |error| repair(method, json).ok_or(error)?.parse();
    let result = json.parse().or_else(repaired);
    result.map_err(|error| Error::other(format!("The result of {method:?} is malformed: {error}")))
}

impl<T: DeserializeOwned + 'static> IntoFuture for Call<T> {
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'static, Result<T, Error>>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let (client, request, settings) = (self.client, self.request?, self.settings);
            let result = std::pin::pin!(client.result(&request, &settings));
            let result = settings.by_deadline(&request, result).await?;
            let is_a_tools = settings.task == TaskRole::Waiter;
            read(if is_a_tools { &Method::TOOLS_CALL } else { request.method() }, &result)
        }
        .boxed()
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}
