//! Output that its reader has yet to take.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::time::Instant;

use parking_lot::Mutex;

/// A reader that has taken nothing for this long gives way when memory is short.
const STALLED: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Unsent {
    bytes: AtomicUsize,
    frames: Mutex<Frames>,
}

/// Each held frame, by when a piece of it was last taken.
#[derive(Default)]
struct Frames {
    by_progress: BTreeMap<(Instant, u64), Bytes>,
    count: u64,
}

impl Unsent {
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Counts `new` bytes in place of `old`.
    pub(super) fn recount(&self, old: usize, new: usize) {
        self.bytes.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// Counts `new` bytes in place of those in `counted`, which several threads may do at once.
    pub(super) fn replace(&self, counted: &AtomicUsize, new: usize) {
        let _one_at_a_time = self.frames.lock();
        self.recount(counted.swap(new, Relaxed), new);
    }

    pub(super) fn hold(self: &Arc<Self>, frame: Bytes) -> Held {
        self.recount(0, frame.len());
        let (mut frames, remaining) = (self.frames.lock(), frame.len());
        frames.count += 1;
        let key = (Instant::now(), frames.count);
        frames.by_progress.insert(key, frame);
        Held { unsent: self.clone(), key, remaining }
    }

    /// Drops the frames whose readers have been still for longest, until at most `bytes` are left.
    /// Says whether that has come about.
    pub(super) fn shrink_to(&self, bytes: usize) -> bool {
        while self.bytes() > bytes {
            let mut frames = self.frames.lock();
            let stalled =
                frames.by_progress.first_entry().filter(|it| it.key().0.elapsed() >= STALLED);
            let Some(frame) = stalled.map(|entry| entry.remove()) else { return false };
            drop(frames);
            self.recount(frame.len(), 0);
            tracing::warn!(
                "dropped {} bytes that their caller does not read (max_call_bytes)",
                frame.len()
            );
        }
        true
    }
}

/// A large frame on its way out, from [`Endpoint::hold`](super::Endpoint::hold). Take each piece only
/// when the connection has room for it. Pieces are copies, so that no connection keeps the whole alive.
///
/// It counts against `max_call_bytes` until the last is taken. If memory is short and its reader has
/// stopped, it is dropped: the pieces then end while some bytes [remain](Held::remaining).
pub struct Held {
    unsent: Arc<Unsent>,
    key: (Instant, u64),
    remaining: usize,
}

impl Held {
    /// The size of a piece. A frame that is no larger need not be held.
    pub const PIECE: usize = 64 * 1024;

    /// How many of its bytes have not been taken.
    pub fn remaining(&self) -> usize {
        self.remaining
    }
}

impl Iterator for Held {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let mut frames = self.unsent.frames.lock();
        let frame = frames.by_progress.remove(&self.key)?;
        let (start, size) = (frame.len() - self.remaining, self.remaining.min(Self::PIECE));
        (self.remaining, self.key.0) = (self.remaining - size, Instant::now());
        if self.remaining == 0 {
            self.unsent.recount(frame.len(), 0);
        } else {
            frames.by_progress.insert(self.key, frame.clone());
        }
        drop(frames);
        Some(Bytes::copy_from_slice(&frame[start..][..size]))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let frame = self.unsent.frames.lock().by_progress.remove(&self.key);
        frame.inspect(|frame| self.unsent.recount(frame.len(), 0));
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
