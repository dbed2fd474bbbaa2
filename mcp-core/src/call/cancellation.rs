//! What a call remembers about its early end: why it has failed, and which work must still finish.
//!
//! A *leftover* is a part of a call that was given up, as by a timeout in middleware, and that is finishing on a
//! task of its own. A call counts against the endpoint's limits until its last leftover has ended.

use std::{
    mem,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

use crate::wire::{Error, ErrorKind};

/// The part of a call that matters only if the call, or a part of it, is given up.
#[derive(Default)]
pub(super) struct Cancellation {
    /// Whether the handler of a cancelled call is to be polled to its end, and not dropped.
    must_finish: AtomicBool,
    /// Allocated on first use, since most calls end well.
    record: OnceLock<Box<Mutex<EarlyEnd>>>,
}

/// What has gone wrong in a call so far.
#[derive(Default)]
struct EarlyEnd {
    /// The first error that the call was failed with.
    failure: Option<Error>,
    /// The tasks of the leftovers that nobody has yet waited for.
    leftovers: Vec<JoinHandle<()>>,
    /// Whether there has ever been a leftover. It stays true when `leftovers` is emptied.
    had_leftovers: bool,
}

impl Cancellation {
    fn record(&self) -> MutexGuard<'_, EarlyEnd> {
        self.record.get_or_init(Box::default).lock()
    }

    /// The record, without allocating or locking for a call that has none.
    #[inline]
    fn record_if_any(&self) -> Option<MutexGuard<'_, EarlyEnd>> {
        Some(self.record.get()?.lock())
    }

    /// Says that the call's handler must not be dropped when the call is cancelled.
    pub(super) fn require_finishing(&self) {
        self.must_finish.store(true, Relaxed);
    }

    pub(super) fn must_finish(&self) -> bool {
        self.must_finish.load(Relaxed)
    }

    /// Records why the call has failed, unless an earlier failure is recorded.
    pub(super) fn note_failure(&self, error: Error) {
        self.record().failure.get_or_insert(error);
    }

    /// The recorded failure, or else an error that says that the call was cancelled.
    pub(super) fn reason(&self) -> Error {
        let failure = self.record_if_any().and_then(|record| record.failure.clone());
        failure.unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "The call was cancelled"))
    }

    /// Adds the task of a leftover, and forgets the leftovers that have ended.
    pub(super) fn add_leftover(&self, task: JoinHandle<()>) {
        let mut record = self.record();
        record.leftovers.retain(|earlier| !earlier.is_finished());
        record.leftovers.push(task);
        record.had_leftovers = true;
    }

    /// Whether there are leftovers that nobody has yet waited for.
    #[inline]
    pub(super) fn has_leftovers(&self) -> bool {
        self.record_if_any().is_some_and(|record| !record.leftovers.is_empty())
    }

    /// Whether any part of the call has ever been given up.
    pub(super) fn had_leftovers(&self) -> bool {
        self.record_if_any().is_some_and(|record| record.had_leftovers)
    }

    /// Takes the leftovers' tasks, for the caller to wait for.
    pub(super) fn take_leftovers(&self) -> Vec<JoinHandle<()>> {
        mem::take(&mut self.record().leftovers)
    }
}
