//! Tasks: the typed calls, and waiting for one with the callbacks.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use tokio::time::{Instant, timeout};

use super::{
    Call, Client,
    call::{Settings, TaskRole},
    rounds::Rounds,
};
use mcp_core::{
    Error, ErrorKind, Method, RawJson, Request,
    protocol::{CallToolResult, Task, TaskParams},
    schema::waiting::{CANCEL_TIMEOUT, Waiting},
};

/// What has come of [`Call::start`].
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is matched at once")]
pub enum Started {
    /// The server has made no task, and this is the result.
    Finished(CallToolResult),
    /// The call goes on as this task.
    Task(Task),
}

/// Cancels a task whose call is given up.
struct Unfinished<'a>(&'a Client, Option<String>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.1.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // One that cannot be reached ends with its time to live.
            runtime.spawn(timeout(CANCEL_TIMEOUT, self.0.cancel_task(&id)));
        }
    }
}

impl Client {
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
        self.request(Method::TASKS_GET, TaskParams::new(id)).with_task(TaskRole::Waiter)
    }

    /// Asks the server to stop a task. One that has ended stays as it is. The future can be spawned, and
    /// [`Client::close`] then gives it five seconds.
    pub fn cancel_task(&self, id: &str) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let call = self.request::<RawJson>(Method::TASKS_CANCEL, TaskParams::new(id));
        let before_closing = self.shared.cancelling.clone().try_read_owned();
        async move {
            let _before_closing = before_closing;
            call.await.map(drop)
        }
    }

    /// The task's result.
    pub(super) async fn wait(
        &self,
        task: Task,
        request: &Request,
        settings: &Settings,
    ) -> Result<RawJson, Error> {
        let (inbox, id) = (&self.shared.inbox, task.task_id.clone());
        let mut unfinished =
            Unfinished(self, (settings.task == TaskRole::Maker).then(|| id.clone()));
        let (mut waiting, mut rounds) = (Waiting::after(&task), Rounds::default());
        let (mut clock, mut states) = (Clock::new(self, settings), pin!(self.follow_task(task)));
        loop {
            let task = clock.limit(states.next(), unfinished.1.is_some()).await?;
            let task = task.ok_or_else(|| Error::other("The task has ended with no outcome"))??;
            if let Some(progress) = waiting.progress(&task) {
                clock.changed = Instant::now();
                settings.on_progress.as_ref().inspect(|callback| callback(progress));
            }
            if let Some(outcome) = task.outcome() {
                unfinished.1 = None;
                return outcome;
            }
            let questions = waiting.questions(&task);
            if !questions.is_empty() {
                let (asked, call) = (Instant::now(), settings.info(request));
                let ended = async {
                    // Someone else may answer or cancel meanwhile.
                    while let Some(task) = states.next().await {
                        if let Some(outcome) =
                            task.map_or_else(|error| Some(Err(error)), |it| it.outcome())
                        {
                            return Some(outcome);
                        }
                    }
                    None
                };
                tokio::select! {
                    biased;
                    answers = rounds.answer(questions, inbox, &call, settings) => waiting.answer(answers?),
                    Some(outcome) = ended => {
                        unfinished.1.take_if(|_| outcome.is_ok());
                        return outcome;
                    }
                }
                (clock.began, clock.changed) = (clock.began + asked.elapsed(), Instant::now());
            }
            let update = async |params| self.request(Method::TASKS_UPDATE, params).await;
            waiting.send_answers(&task, update).await?;
        }
    }
}

/// The two limits on a wait. Time in a callback counts for neither.
struct Clock {
    began: Instant,
    changed: Instant,
    whole: Duration,
    unchanged: Duration,
}

impl Clock {
    fn new(client: &Client, settings: &Settings) -> Self {
        let whole =
            client.shared.inbox.config.max_timeout.max(settings.timeout.unwrap_or_default());
        let unchanged = settings.timeout.unwrap_or(Duration::MAX);
        Self { began: Instant::now(), changed: Instant::now(), whole, unchanged }
    }

    async fn limit<T>(&self, work: impl Future<Output = T>, cancels: bool) -> Result<T, Error> {
        let (left, time, setting) = Ord::min(
            (self.whole.saturating_sub(self.began.elapsed()), self.whole, "max_timeout"),
            (self.unchanged.saturating_sub(self.changed.elapsed()), self.unchanged, "timeout"),
        );
        timeout(left, work).await.map_err(|_| {
            let fate = if cancels { "so it was cancelled" } else { "and it goes on" };
            let message = format!("No result of the task came in {time:?} ({setting}), {fate}");
            Error::new(ErrorKind::Timeout, message)
        })
    }
}
