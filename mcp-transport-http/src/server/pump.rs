//! Legacy calls that run on a task of their own, so that they outlive their connections.

use std::{future::poll_fn, task::Poll, time::Duration};

use futures::StreamExt;
use mcp_core::exchange::Exchange;
use tokio::time::sleep;

use super::{
    replay::{Demand, Recorder},
    sessions::Lease,
};

/// Runs `exchange` into its log, no faster than that is read. It is cancelled once it has had no
/// reader for `time_limit`.
pub(super) fn spawn(
    mut exchange: Exchange,
    recorder: Option<Recorder>,
    lease: Option<Lease>,
    time_limit: Duration,
) {
    let mut alone = None;
    let work = poll_fn(move |task| {
        let _held = &lease;
        loop {
            let unlogged = Demand { has_reader: false, has_room: true };
            let demand = recorder.as_ref().map_or(unlogged, |recorder| recorder.demand(task));
            if demand.has_reader {
                alone = None;
            } else if alone
                .get_or_insert_with(|| Box::pin(sleep(time_limit)))
                .as_mut()
                .poll(task)
                .is_ready()
            {
                tracing::warn!(
                    "cancelled a call whose client was away for {time_limit:?} (abandon_timeout)"
                );
                return Poll::Ready(());
            }
            if !demand.has_room {
                return Poll::Pending;
            }
            match std::task::ready!(exchange.poll_next_unpin(task)) {
                Some(item) => recorder.iter().for_each(|recorder| recorder.append(item.frame())),
                None => return Poll::Ready(()),
            }
        }
    });
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
