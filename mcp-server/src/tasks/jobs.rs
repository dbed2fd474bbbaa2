//! Tasks that stand for work which runs elsewhere.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use mcp_core::async_trait;
use tokio::time::{Instant, sleep};

use super::{
    Rule, Tasks,
    ledger::{KEPT, Share},
    methods,
    record::{Record, State, TaskId, brief},
    tool::takes_tasks,
};
use mcp_core::{
    BoxError, Context, Error, ErrorKind, Method, RawJson, Reply, Request,
    exchange::Quoted,
    protocol::{CallToolResult, InputRequest, Progress},
};

/// How many polls in a row may fail before a plain call does.
const MAX_FAILURES: u32 = 10;

/// Tells of work that runs elsewhere, as in a job queue: see [`Tasks::elsewhere`].
///
/// Such a task outlives the process that made it, as long as its record is in a store. For a caller
/// without the extension, the server polls, and the call ends with the job. `job` is always an id
/// that the tool has returned to this caller. The text of an error reaches the caller.
///
/// ```
/// use mcp_transports::{
///     BoxError, Context, Server, async_trait,
///     protocol::{CallToolResult, Content},
///     tasks::{JobStatus, Jobs, Tasks},
/// };
///
/// struct RenderFarm;
///
/// #[async_trait]
/// impl Jobs for RenderFarm {
///     async fn status(&self, job: &str, _: &Context) -> Result<JobStatus, BoxError> {
///         Ok(match std::fs::read_to_string(format!("rendered/{job}.txt")) {
///             Ok(text) => JobStatus::Completed(CallToolResult::new([Content::text(text)])),
///             Err(_) => JobStatus::Working(None),
///         })
///     }
/// }
///
/// let server = Server::new("s", "1").tool("render", "Render the film", |_, ()| async { "job-17" });
/// let handler = Tasks::new(server).elsewhere("render", RenderFarm);
/// ```
#[async_trait]
pub trait Jobs: Send + Sync + 'static {
    /// How the job stands. It is asked at every poll, also after the job has ended.
    async fn status(&self, job: &str, cx: &Context) -> Result<JobStatus, BoxError>;

    /// Asks the job to stop. By default it goes on, as its status then shows.
    async fn cancel(&self, _job: &str, _cx: &Context) -> Result<(), BoxError> {
        Ok(())
    }

    /// Takes answers to [`JobStatus::InputRequired`], as the caller sent them. It must ignore a key that
    /// is not open. By default it refuses them, so a job that asks needs this.
    async fn answer(
        &self,
        _job: &str,
        _answers: BTreeMap<String, RawJson>,
        _cx: &Context,
    ) -> Result<(), BoxError> {
        Err(Error::invalid_params("No answer is taken, because the server has no Jobs::answer")
            .into())
    }
}

/// How a job stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum JobStatus {
    /// It is waiting or running, and may know how far it has come.
    Working(Option<Progress>),
    /// It waits for answers. No key may be used twice in its life.
    InputRequired(BTreeMap<String, InputRequest>),
    /// It has ended. [`CallToolResult::error`] makes a failure that the model reads.
    Completed(CallToolResult),
    /// It has ended with a JSON-RPC error.
    Failed(Error),
    /// It was stopped.
    Cancelled,
}

impl JobStatus {
    fn has_ended(&self) -> bool {
        !matches!(self, Self::Working(_) | Self::InputRequired(_))
    }
}

/// Cancels a job whose plain call is given up.
struct Awaited(Option<(Arc<dyn Jobs>, String, Context)>);

impl Drop for Awaited {
    fn drop(&mut self) {
        if let Some((jobs, job, cx)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                if let Err(error) = jobs.cancel(&job, &cx).await {
                    tracing::warn!("the job {} was not cancelled: {error}", Quoted(&job));
                }
            });
        }
    }
}

impl Tasks {
    pub(super) async fn submit(
        &self,
        jobs: &Arc<dyn Jobs>,
        request: Request,
        cx: Context,
    ) -> Result<Reply, Error> {
        let tool = request.name().unwrap_or_default().into_owned();
        let share = takes_tasks(&cx).then(|| self.engine().admit(&cx, KEPT)).transpose()?;
        let reply = cx.nest("next", request, |request, cx| self.next.call(request, cx)).await?;
        let job = match reply.parse::<CallToolResult>() {
            Ok(result) if !result.failed() => result.text(),
            _ => return Ok(reply),
        };
        let mut awaited = Awaited(Some((jobs.clone(), job.clone(), cx.clone())));
        let following = async {
            // The job is under way, so if no task can be made, the call waits for it.
            match self.make_for_job(share, &tool, &job, &cx).await {
                Some(reply) => Ok(reply),
                None => self.wait(&**jobs, &job, &mut awaited, &cx).await,
            }
        };
        // The tool writes, so this call is not dropped when it is cancelled.
        let reply = tokio::select! {
            biased;
            () = cx.ended() => return Err(Error::new(ErrorKind::Cancelled, "The call was cancelled")),
            outcome = following => outcome?,
        };
        awaited.0 = None;
        Ok(reply)
    }

    async fn make_for_job(
        &self,
        share: Option<Share>,
        tool: &str,
        job: &str,
        cx: &Context,
    ) -> Option<Reply> {
        let (mut share, engine, id) = (share?, self.engine(), TaskId::random().ok()?);
        let record = engine.new_record(cx, State::Elsewhere { tool: tool.into(), job: job.into() });
        share.resize(KEPT + record.state.size()).then_some(())?;
        engine.create(id, &record).await.ok()?;
        share.task = Some(id);
        self.created(id, record).ok()
    }

    /// Polls a job for a caller that cannot.
    async fn wait(
        &self,
        jobs: &dyn Jobs,
        job: &str,
        awaited: &mut Awaited,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let (began, mut failures, mut answered) = (Instant::now(), 0, BTreeSet::new());
        while began.elapsed() < self.settings.time_to_live {
            let status = jobs.status(job, cx).await;
            failures = if status.is_ok() { 0 } else { failures + 1 };
            if status.as_ref().is_ok_and(JobStatus::has_ended) {
                awaited.0 = None;
            }
            match status {
                Err(error) if failures == MAX_FAILURES => return Err(error.into()),
                Ok(JobStatus::Working(Some(progress))) => cx.progress(progress).await,
                Ok(JobStatus::InputRequired(mut questions)) => {
                    questions.retain(|key, _| answered.insert(key.clone()));
                    let answers = cx.ask_all(questions).await?;
                    if !answers.is_empty() {
                        jobs.answer(job, answers, cx).await?;
                    }
                }
                Ok(JobStatus::Completed(result)) => return Reply::new(&result),
                Ok(JobStatus::Failed(error)) => return Err(error),
                Ok(JobStatus::Cancelled) => return Err(Error::other("The job was cancelled")),
                Ok(JobStatus::Working(None)) | Err(_) => {}
            }
            sleep(self.settings.poll_interval).await;
        }
        let limit = self.settings.time_to_live;
        Err(Error::other(format!("The job had not ended after {limit:?} (time_to_live)")))
    }

    pub(super) async fn serve_job(
        &self,
        id: TaskId,
        mut record: Record,
        (tool, job): (&str, &str),
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let Some(Rule::Elsewhere(jobs)) = self.rules.get(tool) else {
            return Err(Error::other(format!(
                "This server has no jobs for the tool {}",
                Quoted(tool)
            )));
        };
        match *request.method() {
            Method::TASKS_UPDATE | Method::TASKS_CANCEL
                if jobs.status(job, cx).await.is_ok_and(|it| it.has_ended()) => {}
            Method::TASKS_UPDATE => jobs.answer(job, methods::answers(request)?, cx).await?,
            Method::TASKS_CANCEL => jobs.cancel(job, cx).await?,
            _ => {
                record.state = match jobs.status(job, cx).await? {
                    JobStatus::Working(progress) => {
                        record.progress = progress.as_ref().map(brief);
                        State::Working
                    }
                    JobStatus::InputRequired(questions) => State::asking(1, questions),
                    JobStatus::Completed(result) => State::ended(Reply::new(&result)),
                    JobStatus::Failed(error) => State::failed(&error),
                    JobStatus::Cancelled => State::Cancelled,
                };
                record.seen_now();
                return methods::reply(&record.into_task(id, &self.settings)?);
            }
        }
        Ok(Reply::empty())
    }
}
