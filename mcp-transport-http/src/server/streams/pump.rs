//! Legacy calls that run on a task of their own, so that they outlive their connections.

use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use bytes::Bytes;
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use mcp_core::{
    Id,
    exchange::{Exchange, Outgoing},
};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::{Cursor, Recorder, stored};
use crate::{guard::Guard, server::sessions::Lease};

/// A stream's frames, taken no faster than they are read.
pub(super) struct Source {
    frames: BoxStream<'static, Bytes>,
    time_limit: Duration,
    /// Since when there has been no reader, and the end of that time.
    alone: Option<(Instant, Pin<Box<Sleep>>)>,
}

pub(super) enum Step {
    Frame(Bytes),
    /// The log has dropped all the events so far.
    Cleared,
    Ended,
    /// It has had no reader for the time limit.
    Abandoned,
}

impl Source {
    pub(super) fn new(
        frames: impl Stream<Item = Bytes> + Send + 'static,
        time_limit: Duration,
    ) -> Self {
        Self { frames: frames.boxed(), time_limit, alone: None }
    }

    pub(super) async fn next(&mut self, recorder: &Recorder) -> Step {
        poll_fn(|task| {
            let Some(demand) = recorder.demand(task) else { return Poll::Ready(Step::Ended) };
            if demand.was_cleared {
                return Poll::Ready(Step::Cleared);
            }
            self.alone.take_if(|(since, _)| Some(*since) != demand.alone_since);
            if let Some(since) = demand.alone_since {
                let timer =
                    || (since, Box::pin(sleep(self.time_limit.saturating_sub(since.elapsed()))));
                if self.alone.get_or_insert_with(timer).1.as_mut().poll(task).is_ready() {
                    return Poll::Ready(Step::Abandoned);
                }
            }
            if !demand.has_room {
                return Poll::Pending;
            }
            self.frames.poll_next_unpin(task).map(|frame| frame.map_or(Step::Ended, Step::Frame))
        })
        .await
    }
}

/// Writes `first` and the rest of a call to a new stream, which owes `requests` their responses.
pub(in crate::server) fn call_stream(
    lease: Lease,
    first: Option<Outgoing>,
    rest: Option<Exchange>,
    requests: Vec<Id>,
    guard: &Guard,
) -> Cursor {
    let ((recorder, cursor), first) = (lease.open_stream(), first.map(Outgoing::into_frame));
    let time_limit = guard.config().abandon_timeout;
    let is_over = rest.is_none();
    let rest = stream::iter(rest).flatten().take_until(guard.endpoint().cancelling());
    let rest = rest.map(Outgoing::into_frame);
    if lease.shared().is_some() {
        let source = Source::new(stream::iter(first).chain(rest), time_limit);
        tokio::spawn(stored::write(lease, recorder, source, requests, std::future::pending()));
        return cursor;
    }
    if lease.is_primed() {
        recorder.prime();
    }
    first.map(|frame| recorder.append(&frame));
    if !is_over {
        tokio::spawn(write(lease, recorder, Source::new(rest, time_limit)));
    }
    cursor
}

async fn write(_lease: Lease, recorder: Recorder, mut source: Source) {
    loop {
        match source.next(&recorder).await {
            Step::Frame(frame) => drop(recorder.append(&frame)),
            Step::Cleared => {}
            Step::Ended => return,
            Step::Abandoned => {
                warn_abandoned(source.time_limit);
                return recorder.discard();
            }
        }
    }
}

/// Runs a call that has no stream, and so no reader, for up to the `abandon_timeout`.
pub(in crate::server) fn run_unread(exchange: Exchange, lease: Option<Lease>, guard: &Guard) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    let time_limit = guard.config().abandon_timeout;
    let cancelling = guard.endpoint().cancelling();
    runtime.spawn(async move {
        if timeout(time_limit, exchange.take_until(cancelling).count()).await.is_err() {
            warn_abandoned(time_limit);
        }
        drop(lease);
    });
}

pub(super) fn warn_abandoned(time_limit: Duration) {
    tracing::warn!("cancelled a call whose client was away for {time_limit:?} (abandon_timeout)");
}
