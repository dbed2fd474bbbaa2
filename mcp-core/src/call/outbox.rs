//! A queue of frames on their way to the peer, bounded in bytes.

use parking_lot::MutexGuard;
use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::wire::{Error, ErrorKind};
use parking_lot::Mutex;

/// Senders wait while this much is queued.
const CAPACITY: usize = 64 * 1024;

/// Why nothing more can be sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    /// What is queued still goes out.
    Finished,
    /// The peer no longer wants anything.
    Cancelled,
    /// This side gave up, and the peer must be told.
    Aborted,
    /// The call has failed while its handler was running, and the peer is told why.
    Failed,
}

/// Many senders, one reader.
#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    /// Signals room and the end to senders.
    changed: Notify,
    /// Whether the state has ever changed. A quick call's has not, and its reader takes no lock.
    is_used: AtomicBool,
    /// Changed only under the lock, and read without it.
    response_bytes: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Each frame, and whether it is a response.
    frames: VecDeque<(Bytes, bool)>,
    bytes: usize,
    end: Option<End>,
    reader: Option<Waker>,
    /// Whether anyone has ever waited for room or for the end. For most calls nobody does.
    is_awaited: bool,
}

impl State {
    fn push(&mut self, frame: Bytes, is_response: bool) {
        // A listener's queue lasts, and most never hold more than its acknowledgement.
        if self.frames.capacity() == 0 {
            self.frames.reserve_exact(1);
        }
        self.bytes += frame.len();
        self.frames.push_back((frame, is_response));
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Outbox {
    fn change(&self) -> MutexGuard<'_, State> {
        self.is_used.store(true, Relaxed);
        self.state.lock()
    }

    /// Queues a request or a notification, waiting for room.
    pub(crate) async fn send(&self, frame: Bytes) -> Result<(), Error> {
        self.send_if(frame, || true).await
    }

    /// The same, unless the frame is no longer `wanted` at the moment that it takes its place.
    pub(crate) async fn send_if(
        &self,
        frame: Bytes,
        wanted: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.change();
                if state.end.is_some() {
                    let message = "Nothing can be sent: the call or its connection has ended";
                    return Err(Error::new(ErrorKind::Closed, message));
                }
                if state.bytes < CAPACITY {
                    if wanted() {
                        state.push(frame, false);
                    }
                    return Ok(());
                }
                state.is_awaited = true;
            }
            changed.await;
        }
    }

    /// Queues a small frame that may be lost, unless the reader is far behind.
    pub(crate) fn offer(&self, frame: Bytes) {
        let mut state = self.change();
        if state.end.is_none() && state.frames.len() < 4096 {
            state.push(frame, false);
        }
    }

    /// Queues a response at once. The caller bounds these by [`Self::response_bytes`].
    pub(crate) fn respond(&self, frame: Bytes) {
        let mut state = self.change();
        if state.end.is_none() {
            self.response_bytes.store(self.response_bytes() + frame.len(), Relaxed);
            state.push(frame, true);
        }
    }

    pub(crate) fn response_bytes(&self) -> usize {
        self.response_bytes.load(Relaxed)
    }

    /// The next frame, or else the end. With a `cx`, its task is woken for more; without one, no
    /// task is, which spares a reader that is about to fill the queue from waking itself.
    pub(crate) fn poll_next(&self, cx: Option<&mut Context<'_>>) -> Poll<Result<Bytes, End>> {
        if cx.is_none() && !self.is_used.load(Relaxed) {
            return Poll::Pending;
        }
        let mut state = self.change();
        let Some((frame, is_response)) = state.frames.pop_front() else {
            state.reader = cx.map(|cx| cx.waker().clone());
            return state.end.map_or(Poll::Pending, |end| Poll::Ready(Err(end)));
        };
        let was_full = state.bytes >= CAPACITY;
        state.bytes -= frame.len();
        if is_response {
            self.response_bytes.store(self.response_bytes() - frame.len(), Relaxed);
        }
        if was_full && state.bytes < CAPACITY {
            self.changed.notify_waiters();
        }
        Poll::Ready(Ok(frame))
    }

    /// Has the reader look at the call again, although there is no new frame.
    pub(crate) fn wake_reader(&self) {
        let reader = self.change().reader.take();
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    /// Forgets the reader's waker, while the reader is awake.
    pub(crate) fn disarm(&self) {
        self.state.lock().reader = None;
    }

    /// Ends the queue, unless it has ended already.
    pub(crate) fn close(&self, end: End) {
        self.close_and_check(end);
    }

    /// The same, and says whether this has ended it with nothing left to send.
    pub(crate) fn close_and_check(&self, end: End) -> bool {
        let mut state = self.change();
        if state.end.is_some() {
            return false;
        }
        state.end = Some(end);
        if end != End::Finished {
            state.frames = VecDeque::new();
            self.response_bytes.store(0, Relaxed);
        }
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
        if state.is_awaited {
            self.changed.notify_waiters();
        }
        state.frames.is_empty()
    }

    #[inline]
    pub(crate) fn end(&self) -> Option<End> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        self.state.lock().end
    }

    pub(crate) async fn ended(&self) -> End {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state.lock();
                if let Some(end) = state.end {
                    return end;
                }
                state.is_awaited = true;
            }
            changed.await;
        }
    }
}
