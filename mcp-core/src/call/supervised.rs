//! A tool at work, and the only places at which it is stopped.
//!
//! Once its call is cancelled, or whatever was awaiting it has let go, a tool that writes is *stopping*. Each
//! branch of it that comes to `progress` or `ask` then stays there, and the tool is dropped when no branch is
//! left that could go on. So no branch is cut between two writes because another has reported progress.

use std::{
    cell::Cell,
    fmt,
    future::{pending, poll_fn},
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll, Wake, Waker},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::timeout;

use super::{Context, ask::Replay};
use crate::wire::{BoxError, Error, ErrorCode, ErrorKind, Quoted, Reply};

type Outcome = Result<Reply, BoxError>;
type Work = BoxFuture<'static, Outcome>;

tokio::task_local! {
    /// Set while a tool that is stopping is polled. It notes whether a branch has come to a stop.
    static HAS_COME_TO_STOP: Cell<bool>;
}

pub(super) fn is_stopping() -> bool {
    HAS_COME_TO_STOP.try_with(|_| ()).is_ok()
}

/// What [`Context::supervise`] must know of a function. By default it may write, and it waits for answers.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Conduct {
    is_read_only: bool,
    is_stateless: bool,
}

impl Conduct {
    /// Whether it changes nothing, and so can be dropped anywhere.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// Whether it is [run again for each round](crate::Server::stateless) of questions.
    pub fn stateless(self, is_stateless: bool) -> Self {
        Self { is_stateless, ..self }
    }
}

/// A function at work, made by [`Context::supervise`]. If this is dropped before a function that writes has
/// ended, that one is stopped as for a cancellation, on a task of its own.
#[must_use = "the function runs only while this is polled"]
pub struct Supervised {
    cx: Context,
    is_read_only: bool,
    stage: Stage,
}

enum Stage {
    Running(Work),
    /// The function within [`stop_gently`].
    Stopping(Work),
    Ended,
}

impl Context {
    /// Starts a function as [`Server`](crate::Server) does a tool: a cancellation stops it only where
    /// [`Context::is_cancelled`] says, and then, like a panic, becomes its error. It is for a handler of your own
    /// that writes.
    #[inline]
    pub fn supervise(
        mut self,
        conduct: Conduct,
        start: impl FnOnce(Context) -> Result<BoxFuture<'static, Result<Reply, BoxError>>, Error>,
    ) -> Result<Supervised, Error> {
        if self.has_ended_early() {
            tracing::info!("{} was cancelled before it began", Subject(&self));
            return Err(self.cancellation_error());
        }
        self.check_round()?;
        let is_first_tool = !self.cancellation().has_started_tool.swap(true, Relaxed);
        self.layer.replay =
            if conduct.is_stateless { Some(Replay::new(&self, is_first_tool)?) } else { None };
        let started = catch_unwind(AssertUnwindSafe(|| start(self.clone())));
        let work = started.unwrap_or_else(|_| Err(self.panicked()))?;
        if !conduct.is_read_only {
            self.finish_when_cancelled();
        }
        Ok(Supervised { cx: self, is_read_only: conduct.is_read_only, stage: Stage::Running(work) })
    }

    /// Never returns to a tool that is stopping. Any other code goes on, since nothing would ever drop it.
    pub(super) async fn stop_if_cancelled(&self) {
        if self.has_ended_early() && !is_stopping() {
            // Whatever polls the call has yet to see that.
            tokio::task::yield_now().await;
        }
        if HAS_COME_TO_STOP.try_with(|flag| flag.set(true)).is_ok() {
            pending::<()>().await;
        }
    }

    /// Fails the call, and stops the handler here. A tool that is stopping already may have a call that goes
    /// on without it.
    pub(super) async fn stop_with(&self, failure: Error) {
        if !is_stopping() {
            self.fail(failure);
        }
        self.stop_if_cancelled().await;
    }

    /// Resolves once there is no use in waiting for the caller any longer.
    pub(super) async fn interrupted(&self) {
        // A tool is polled as soon as it is stopping, so that needs no waker.
        let stopping = poll_fn(|_| if is_stopping() { Poll::Ready(()) } else { Poll::Pending });
        tokio::select! {
            () = stopping => {}
            () = self.ended() => {}
        }
    }

    /// What middleware is told of a tool that was stopped.
    fn cancellation_error(&self) -> Error {
        Error::new(ErrorKind::Cancelled, self.reason_for_stopping().to_string())
    }

    /// The panic's own text may hold secrets, so only the panic hook gets it.
    pub(crate) fn panicked(&self) -> Error {
        let request = self.given();
        let name = request.name().unwrap_or(request.method().as_str().into());
        let message = format!("The handler of {} panicked; see the server's log", Quoted(&name));
        tracing::error!("{message}");
        Error::protocol(ErrorCode::INTERNAL_ERROR, message)
    }
}

impl Supervised {
    fn poll_running(&mut self, task: &mut task::Context<'_>) -> Poll<Outcome> {
        let Stage::Running(work) = &mut self.stage else { return Poll::Pending };
        match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(task))) {
            Ok(Poll::Ready(outcome)) => {
                if outcome.is_ok() {
                    tracing::debug!("{} has finished", Subject(&self.cx));
                }
                Poll::Ready(outcome)
            }
            Ok(Poll::Pending) => match &self.cx.layer.replay {
                Some(replay) => replay.poll_end(&self.cx, task).map(|error| Err(error.into())),
                None => Poll::Pending,
            },
            Err(_) => Poll::Ready(Err(self.cx.panicked().into())),
        }
    }

    /// Takes the function out, to be stopped. One that only reads is dropped here.
    fn take_for_stopping(&mut self) -> Option<Work> {
        match mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Running(_) if self.is_read_only => {
                if self.cx.has_ended_early() {
                    log_stop(&self.cx);
                }
                None
            }
            Stage::Running(work) => {
                Some(stop_gently(Unfinished(Some(self.cx.clone())), self.cx.clone(), work).boxed())
            }
            Stage::Stopping(work) => Some(work),
            Stage::Ended => None,
        }
    }
}

impl Future for Supervised {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Outcome> {
        if matches!(self.stage, Stage::Running(_)) && self.cx.has_ended_early() {
            match self.take_for_stopping() {
                Some(work) => self.stage = Stage::Stopping(work),
                None => return Poll::Ready(Err(self.cx.cancellation_error().into())),
            }
        }
        let outcome = task::ready!(match &mut self.stage {
            Stage::Stopping(work) => work.as_mut().poll(task),
            _ => self.poll_running(task),
        });
        self.stage = Stage::Ended;
        Poll::Ready(outcome)
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        let Some(work) = self.take_for_stopping() else { return };
        let cx = self.cx.clone();
        self.cx.finish_apart(async move {
            // No server is left to report it.
            if let Err(error) = work.await.map_err(Error::from)
                && error.kind() != ErrorKind::Cancelled
            {
                let cause = format!("{error:?}");
                tracing::warn!("{} failed after it was given up: {}", Subject(&cx), Quoted(&cause));
            }
        });
    }
}

impl fmt::Debug for Supervised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Supervised").field(&self.cx).finish()
    }
}

/// Runs a function that writes to its end or its next stop, and logs which it was.
async fn stop_gently(mut unfinished: Unfinished, cx: Context, mut work: Work) -> Outcome {
    let mut has_come_to_stop = false;
    let last_steps = poll_fn(|task| poll_stopping(&mut work, &mut has_come_to_stop, task));
    let last_steps = AssertUnwindSafe(last_steps).catch_unwind();
    let ending = timeout(cx.settings().grace_period, last_steps).await;
    unfinished.0 = None;
    match ending {
        Ok(Ok(Some(outcome))) => {
            if outcome.is_ok() {
                tracing::warn!("{} has finished, but its caller had given up", Subject(&cx));
            }
            return outcome;
        }
        Ok(Ok(None)) => log_stop(&cx),
        Ok(Err(_)) => return Err(cx.panicked().into()),
        Err(_) => tracing::warn!(
            "{} was cancelled, and was dropped where it stood after {:?} (grace_period)",
            Subject(&cx),
            cx.settings().grace_period
        ),
    }
    Err(cx.cancellation_error().into())
}

/// The function's outcome, or `None` once all its branches have come to a stop.
///
/// A branch that can go on has either kept the waker or used it. So each poll gets a waker of its own, and
/// then shows whether there is such a branch.
fn poll_stopping(
    work: &mut Work,
    has_come_to_stop: &mut bool,
    task: &task::Context<'_>,
) -> Poll<Option<Outcome>> {
    let watched = Arc::new(WatchedWaker { inner: task.waker().clone(), was_used: false.into() });
    let polled = HAS_COME_TO_STOP.sync_scope(Cell::new(false), || {
        let waker = Waker::from(watched.clone());
        let polled = work.as_mut().poll(&mut task::Context::from_waker(&waker));
        *has_come_to_stop |= HAS_COME_TO_STOP.with(Cell::get);
        polled
    });
    let can_go_on = Arc::into_inner(watched).is_none_or(|watched| watched.was_used.into_inner());
    match polled {
        Poll::Pending if *has_come_to_stop && !can_go_on => Poll::Ready(None),
        polled => polled.map(Some),
    }
}

struct WatchedWaker {
    inner: Waker,
    was_used: AtomicBool,
}

impl Wake for WatchedWaker {
    fn wake(self: Arc<Self>) {
        self.was_used.store(true, Relaxed);
        self.inner.wake_by_ref();
    }
}

/// Tells the log of a function that is dropped while it is stopping, which only the runtime's end does.
struct Unfinished(Option<Context>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(cx) = &self.0 {
            tracing::warn!("{} was dropped where it stood, as the server stopped", Subject(cx));
        }
    }
}

fn log_stop(cx: &Context) {
    tracing::info!("{} was stopped: {}", Subject(cx), Quoted(cx.reason_for_stopping().message()));
}

/// Names a call in the log.
struct Subject<'a>(&'a Context);

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let request = self.0.given();
        match request.name() {
            Some(name) => write!(f, "{:?} of {}", request.method(), Quoted(&name)),
            None => write!(f, "{:?}", request.method()),
        }
    }
}
