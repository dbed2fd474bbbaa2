//! The early end of a call: why it has ended, and the work that must still finish.
//!
//! The caller is never kept waiting for that work. It goes on in the background, with all the middleware
//! around it, and a shutdown waits for it.

use parking_lot::MutexGuard;
use std::{
    mem,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::future::BoxFuture;
use tokio::{runtime::Handle, task::JoinHandle, time::timeout};
use tracing::Instrument;

use super::{Context, outbox::End, supervised};
use crate::wire::{Error, ErrorKind, Reply};
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Cancellation {
    /// Whether the handler is to be polled to its end, and not dropped.
    must_finish: AtomicBool,
    pub(super) has_started_tool: AtomicBool,
    /// Most calls end well, and then this takes no memory of its own.
    aftermath: OnceLock<Box<Mutex<Aftermath>>>,
}

#[derive(Default)]
struct Aftermath {
    failure: Option<Error>,
    /// Parts of the call that were given up, as by a timeout, and are finishing on tasks of their own.
    leftovers: Vec<JoinHandle<()>>,
    had_leftovers: bool,
}

impl Context {
    fn aftermath(&self) -> MutexGuard<'_, Aftermath> {
        self.cancellation().aftermath.get_or_init(Box::default).lock()
    }

    #[inline]
    fn aftermath_if_any(&self) -> Option<MutexGuard<'_, Aftermath>> {
        Some(self.cancellation().aftermath.get()?.lock())
    }

    /// Whether nobody waits for this work any more: the call was cancelled, its connection has closed, or
    /// its time is over.
    ///
    /// A tool that is marked read-only is then dropped at once, as are prompts and resources. Any other tool
    /// goes on until it ends or comes to [`Context::progress`] or [`Context::ask`], for at most the
    /// `grace_period`. It can look here to stop sooner, and so can work in `spawn_blocking`.
    #[doc(alias("cancellation", "notifications/cancelled"))]
    pub fn is_cancelled(&self) -> bool {
        match self.output().outbox.end() {
            _ if supervised::is_stopping() => true,
            None => false,
            Some(End::Finished) => self.aftermath_if_any().is_some_and(|after| after.had_leftovers),
            Some(_) => true,
        }
    }

    /// Has this call's handler polled to its end if the call is cancelled from now on, for at most twice the
    /// `grace_period`. It is for middleware that must see how the call ends.
    pub fn finish_when_cancelled(&self) {
        self.cancellation().must_finish.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn has_ended_early(&self) -> bool {
        self.output().outbox.end().is_some_and(|end| end != End::Finished)
    }

    /// Ends the call with `error`, unless it has ended. Its handler is stopped as for a cancellation.
    pub(crate) fn fail(&self, error: Error) {
        if self.output().outbox.end().is_none() {
            self.aftermath().failure.get_or_insert(error);
            self.output().outbox.close(End::Failed);
        }
    }

    /// The error that the call has [failed](Self::fail) with, or else one that tells of its cancellation.
    pub(crate) fn reason_for_stopping(&self) -> Error {
        let failure = self.aftermath_if_any().and_then(|after| after.failure.clone());
        failure.unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "The call was cancelled"))
    }

    /// Runs a part of the call that was given up on a task of its own.
    pub(super) fn finish_apart(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Some(task) = self.spawn_unattended(work) {
            self.add_leftover(task);
        }
    }

    /// Keeps the call counted against the limits until `task` has ended.
    pub(crate) fn add_leftover(&self, task: JoinHandle<()>) {
        let mut after = self.aftermath();
        after.leftovers.retain(|earlier| !earlier.is_finished());
        after.leftovers.push(task);
        after.had_leftovers = true;
    }

    /// Drops the handler of a call that has ended early, unless it must finish, and then returns it.
    pub(crate) fn keep_if_unfinished<Work>(&self, work: Work) -> Option<Work> {
        self.cancellation().must_finish.load(Relaxed).then_some(work)
    }

    #[inline]
    pub(crate) fn has_leftovers(&self) -> bool {
        self.aftermath_if_any().is_some_and(|after| !after.leftovers.is_empty())
    }

    /// Runs what is left of an ended call on a task of its own, and holds on to `share` for that long.
    pub(crate) fn wind_down(
        &self,
        work: Option<BoxFuture<'static, Result<Reply, Error>>>,
        share: impl Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let cx = self.clone();
        self.spawn_unattended(async move {
            if let Some(work) = work {
                // The tool has one grace period, and the middleware around it another.
                let _ = timeout(cx.settings().grace_period.saturating_mul(2), work).await;
            }
            let leftovers = mem::take(&mut cx.aftermath().leftovers);
            for task in leftovers {
                let _ = task.await;
            }
            drop(share);
        })
    }

    /// With no runtime there is nothing to run it on, and `work` is dropped.
    fn spawn_unattended(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let counted = self.settings().count_unattended();
        let running = async move {
            work.await;
            drop(counted);
        };
        Some(Handle::try_current().ok()?.spawn(running.in_current_span()))
    }
}
