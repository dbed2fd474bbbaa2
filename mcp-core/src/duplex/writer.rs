//! Moving a session's outgoing frames into its sink.
//!
//! The sink is flushed only when no frame is left, so frames that were queued together leave in one write.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::Sink;

use super::write_timer::WriteTimer;
use crate::{endpoint::exchange::Peer, wire::Error};

/// How many frames are written before other tasks get a turn.
const FRAMES_PER_TURN: usize = 256;

/// How far one turn of writing has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// Every frame is written and flushed.
    Flushed,
    /// The sink takes no more for now, and will wake the task.
    Blocked,
    /// There may be more to write, and the task has been woken to go on after others.
    Yielded,
}

/// The outgoing half of a session.
pub(super) struct Writer {
    sink: Pin<Box<dyn Sink<Bytes, Error = Error> + Send>>,
    timer: WriteTimer,
    has_unflushed_frames: bool,
}

impl Writer {
    pub(super) fn new(sink: impl Sink<Bytes, Error = Error> + Send + 'static) -> Self {
        Self { sink: Box::pin(sink), timer: WriteTimer::new(), has_unflushed_frames: false }
    }

    /// Writes as many of the peer's outgoing frames as the sink will take.
    pub(super) fn write(&mut self, peer: &Peer, task: &mut Context<'_>) -> Result<Progress, Error> {
        self.timer.register(task);
        // One round more than the frames, in which to flush them.
        for _ in 0..=FRAMES_PER_TURN {
            if self.sink.as_mut().poll_ready(&mut self.timer.sink_context())?.is_pending() {
                return Ok(Progress::Blocked);
            }
            let Poll::Ready(Some(frame)) = peer.poll_outgoing(task) else { return self.flush() };
            if let Some(log) = peer.endpoint().wire_log() {
                log.sent(&frame);
            }
            self.sink.as_mut().start_send(frame)?;
            self.has_unflushed_frames = true;
            self.timer.clear();
        }
        task.waker().wake_by_ref();
        Ok(Progress::Yielded)
    }

    fn flush(&mut self) -> Result<Progress, Error> {
        if self.has_unflushed_frames
            && self.sink.as_mut().poll_flush(&mut self.timer.sink_context())?.is_pending()
        {
            return Ok(Progress::Blocked);
        }
        self.has_unflushed_frames = false;
        self.timer.clear();
        Ok(Progress::Flushed)
    }

    /// The timer that tells for how long a blocked sink has been still.
    pub(super) fn timer(&mut self) -> &mut WriteTimer {
        &mut self.timer
    }

    pub(super) fn close(&mut self) -> impl Future<Output = Result<(), Error>> {
        poll_fn(|task| self.sink.as_mut().poll_close(task))
    }
}
