//! A queue of frames on their way to the peer, bounded in bytes.
//!
//! Each session has an outbox, and so has each call. Frames leave in the order in which they were queued. An
//! outbox ends only once, so the first [`End`] that it is given is the one that everybody sees.

use std::{
    collections::VecDeque,
    fmt,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::wire::{Error, ErrorKind};

/// Senders wait while this many bytes are queued.
const CAPACITY: usize = 64 * 1024;
/// [`Outbox::offer`] drops its frame while this many frames are queued.
const MAX_FRAMES_FOR_OFFER: usize = 4096;

/// Why nothing more can be sent. Every end but `Finished` discards the frames that are still queued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    /// The work is done. What is queued still goes out.
    Finished,
    /// The peer no longer wants anything.
    Cancelled,
    /// This side gave up, and the peer must be told.
    Aborted,
    /// The call has failed while its handler was running, and the peer is told why.
    Failed,
}

/// Something that has an [`Outbox`], such as a call. It lets a session send on a call's stream without knowing
/// what a call is.
pub(crate) trait OutboxOwner: fmt::Debug + Send + Sync {
    fn outbox(&self) -> &Outbox;
}

/// A queue with many senders and one reader.
#[derive(Default)]
pub(crate) struct Outbox {
    queue: Mutex<Queue>,
    /// Wakes one task that waits for room, which then wakes the next. A session may have thousands of senders, of
    /// which only a few fit each time.
    has_room: Notify,
    /// Wakes the tasks that wait for the end.
    has_ended: Notify,
    /// Whether the queue may have changed since it was made. A quick call sends nothing, and so its reader takes no
    /// lock.
    is_used: AtomicBool,
    /// The size of the queued responses. It is changed only under the lock, and read without the lock.
    response_bytes: AtomicUsize,
}

/// What the lock of an [`Outbox`] protects.
#[derive(Default)]
struct Queue {
    frames: VecDeque<QueuedFrame>,
    /// The size of all of `frames`.
    bytes: usize,
    end: Option<End>,
    /// The reader's waker, while the reader waits for a frame.
    reader: Option<Waker>,
    /// Whether anyone has ever waited for room or for the end. For most calls nobody does.
    is_awaited: bool,
}

/// An encoded message that waits for the reader.
struct QueuedFrame {
    frame: Bytes,
    /// Whether the frame counts in [`Outbox::response_bytes`].
    is_response: bool,
}

impl Queue {
    fn push(&mut self, queued: QueuedFrame) {
        self.push_unnoticed(queued);
        self.wake_reader();
    }

    fn push_unnoticed(&mut self, queued: QueuedFrame) {
        // A listener's queue lives long, and most never hold more than the acknowledgement.
        if self.frames.capacity() == 0 {
            self.frames.reserve_exact(1);
        }
        self.bytes += queued.frame.len();
        self.frames.push_back(queued);
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Outbox {
    /// Locks the queue, and notes that the reader can no longer assume that it is empty.
    fn lock_for_change(&self) -> MutexGuard<'_, Queue> {
        self.is_used.store(true, Relaxed);
        self.queue.lock()
    }

    /// Queues a request or a notification, waiting for room. It fails once the outbox has ended.
    pub(crate) async fn send(&self, frame: Bytes) -> Result<(), Error> {
        self.send_if(frame, || true).await
    }

    /// Like [`Self::send`], but drops the frame unless `is_wanted` says yes. That function is called under the
    /// lock once there is room, so no other frame can come between its decision and this frame.
    pub(crate) async fn send_if(
        &self,
        frame: Bytes,
        is_wanted: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        let mut queue = self.lock_with_room().await?;
        if is_wanted() {
            queue.push(QueuedFrame { frame, is_response: false });
        }
        Ok(())
    }

    /// Like [`Self::send`], but lets other tasks run before the reader is woken. If they send too, as all subscribers of
    /// one event do, their frames leave in one write.
    pub(crate) async fn send_with_others(&self, frame: Bytes) -> Result<(), Error> {
        let is_first = {
            let mut queue = self.lock_with_room().await?;
            queue.push_unnoticed(QueuedFrame { frame, is_response: false });
            queue.frames.len() == 1
        };
        if is_first {
            tokio::task::yield_now().await;
            self.wake_reader();
        }
        Ok(())
    }

    /// Waits until a frame could be queued at once, or the outbox has ended. Another sender may then still be first.
    pub(crate) async fn room(&self) {
        drop(self.lock_with_room().await);
    }

    /// Locks the queue once it has room. It fails once the outbox has ended.
    async fn lock_with_room(&self) -> Result<MutexGuard<'_, Queue>, Error> {
        let mut has_waited = false;
        loop {
            // Made before looking at the queue, so that its end is not missed.
            let has_room = self.has_room.notified();
            {
                let mut queue = self.lock_for_change();
                if queue.end.is_some() {
                    let message = "Nothing can be sent: the call or its connection has ended";
                    return Err(Error::new(ErrorKind::Closed, message));
                }
                if queue.bytes < CAPACITY {
                    if has_waited {
                        self.has_room.notify_one();
                    }
                    return Ok(queue);
                }
                queue.is_awaited = true;
            }
            has_room.await;
            has_waited = true;
        }
    }

    /// Queues a small frame that may be lost, without waiting. It is dropped if the reader is far behind.
    pub(crate) fn offer(&self, frame: Bytes) {
        let mut queue = self.lock_for_change();
        if queue.end.is_none() && queue.frames.len() < MAX_FRAMES_FOR_OFFER {
            queue.push(QueuedFrame { frame, is_response: false });
        }
    }

    /// Queues a response without waiting for room. The caller must bound responses by [`Self::response_bytes`].
    pub(crate) fn respond(&self, frame: Bytes) {
        let mut queue = self.lock_for_change();
        if queue.end.is_none() {
            self.response_bytes.store(self.response_bytes() + frame.len(), Relaxed);
            queue.push(QueuedFrame { frame, is_response: true });
        }
    }

    /// The size of the responses that are queued.
    pub(crate) fn response_bytes(&self) -> usize {
        self.response_bytes.load(Relaxed)
    }

    /// The next frame, or the end once no frame is left.
    ///
    /// With a `task`, that task is woken when there is more. Without one, no task is woken, which spares a reader
    /// that is about to fill the queue from waking itself.
    pub(crate) fn poll_next(&self, task: Option<&mut Context<'_>>) -> Poll<Result<Bytes, End>> {
        if task.is_none() && !self.is_used.load(Relaxed) {
            return Poll::Pending;
        }
        let mut queue = self.lock_for_change();
        let Some(QueuedFrame { frame, is_response }) = queue.frames.pop_front() else {
            queue.reader = task.map(|task| task.waker().clone());
            return match queue.end {
                Some(end) => Poll::Ready(Err(end)),
                None => Poll::Pending,
            };
        };
        let was_full = queue.bytes >= CAPACITY;
        queue.bytes -= frame.len();
        if is_response {
            self.response_bytes.store(self.response_bytes() - frame.len(), Relaxed);
        }
        if was_full && queue.bytes < CAPACITY {
            self.has_room.notify_one();
        }
        Poll::Ready(Ok(frame))
    }

    /// Has the reader look at the call again, although there is no new frame.
    pub(crate) fn wake_reader(&self) {
        let reader = self.lock_for_change().reader.take();
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    /// Forgets the reader's waker. The reader calls this while it is awake, so that it is not woken in vain.
    pub(crate) fn disarm(&self) {
        self.queue.lock().reader = None;
    }

    /// Ends the outbox, unless it has ended already.
    pub(crate) fn close(&self, end: End) {
        self.close_and_check(end);
    }

    /// Like [`Self::close`]. Returns true if this call has ended the outbox and no frame is left to send.
    pub(crate) fn close_and_check(&self, end: End) -> bool {
        let mut queue = self.lock_for_change();
        if queue.end.is_some() {
            return false;
        }
        queue.end = Some(end);
        if end != End::Finished {
            queue.frames = VecDeque::new();
            self.response_bytes.store(0, Relaxed);
        }
        queue.wake_reader();
        if queue.is_awaited {
            self.has_room.notify_waiters();
            self.has_ended.notify_waiters();
        }
        queue.frames.is_empty()
    }

    /// How the outbox has ended, or `None` while it is open.
    #[inline]
    pub(crate) fn end(&self) -> Option<End> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        self.queue.lock().end
    }

    /// Waits until the outbox has ended.
    pub(crate) async fn ended(&self) -> End {
        loop {
            // Made before looking at the queue, so that no change is missed.
            let has_ended = self.has_ended.notified();
            {
                let mut queue = self.queue.lock();
                if let Some(end) = queue.end {
                    return end;
                }
                queue.is_awaited = true;
            }
            has_ended.await;
        }
    }
}
