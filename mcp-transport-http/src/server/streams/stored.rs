//! The log's back end in a store. A stream has two keys there: its origin, and its events.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::stream;
use mcp_core::{
    Error, Id,
    retry::Backoff,
    store::{self, Store},
};
use tokio::time::{Instant, interval, interval_at, sleep};

use super::{
    Cursor, Key, Recorder,
    pump::{Source, Step, warn_abandoned},
};
use crate::server::{
    replicas::{
        Replica,
        records::{self, Origin},
    },
    sessions::Lease,
};

const RETRY: Duration = Duration::from_secs(1);

/// Makes this replica the source of the session's own stream. If it goes on from a stream that was
/// `lost`, that must still be the session's own, and the client is first told that everything has changed.
pub(in crate::server) async fn own_stream(
    lease: Lease,
    lost: Option<u32>,
) -> Result<Cursor, Error> {
    let (recorder, cursor) = lease.open_stream();
    let Some((replica, copy)) = lease.shared() else { return Ok(cursor) };
    let stream = recorder.key.1 as u32;
    let had_another = lease.listen_on(replica, stream, lost).await?;
    // A client that was given no id could not have resumed.
    if lost.is_some() || had_another && !lease.is_primed() {
        lease.peer().report_everything();
    }
    let (peer, mut known, ending) = (lease.peer().clone(), copy.subscribe(), lease.peer().ending());
    let over = async move {
        tokio::select! {
            _ = known.wait_for(|known| known.listening != Some(stream)) => {}
            () = ending => {}
        }
    };
    let frames = stream::poll_fn(move |task| peer.poll_outgoing(task));
    let source = Source::new(frames, replica.config.abandon_timeout);
    tokio::spawn(write(lease, recorder, source, Vec::new(), over));
    Ok(cursor)
}

/// Writes a stream until it ends or is `over`. One that owes no `requests` is the session's own.
pub(super) async fn write(
    lease: Lease,
    recorder: Recorder,
    source: Source,
    requests: Vec<Id>,
    over: impl Future<Output = ()>,
) {
    let Some((replica, _)) = lease.shared() else { return };
    let _delay = replica.endpoint.delay_shutdown();
    let keys = records::stream_keys(lease.id(), recorder.key.1 as u32);
    let mut writer =
        Writer { lease: &lease, replica, recorder, keys, numbers: (0, 0), is_whole: true };
    writer.run(source, requests, over).await;
    writer.finish().await;
}

/// Takes a finished stream out of the store. If that fails, it expires.
pub(super) fn remove(store: Arc<dyn Store>, (session, stream): Key) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn(async move {
        for key in records::stream_keys(session, stream as u32) {
            let _ = store.remove(&key).await;
        }
    });
}

struct Writer<'a> {
    lease: &'a Lease,
    replica: &'a Replica,
    recorder: Recorder,
    /// Of the origin and of the events.
    keys: [String; 2],
    /// Of the newest event, and of the oldest that is kept.
    numbers: (u64, u64),
    /// Whether the store has taken every event so far.
    is_whole: bool,
}

impl Writer<'_> {
    async fn run(&mut self, mut source: Source, requests: Vec<Id>, over: impl Future<Output = ()>) {
        let (store, lifetime) = (&self.replica.store, self.replica.config.abandon_timeout);
        let is_own = requests.is_empty();
        let origin =
            store::encode(&Origin { replica: self.replica.id, requests }).unwrap_or_default();
        self.is_whole = store.swap(&self.keys[0], None, &origin, lifetime).await.is_ok();
        if self.lease.is_primed() {
            self.recorder.prime();
        }
        let mut upkeep = interval_at(Instant::now() + self.replica.upkeep(), self.replica.upkeep());
        let (mut over, mut retry, mut is_withdrawn) = (pin!(over), interval(RETRY), false);
        loop {
            tokio::select! {
                biased;
                () = &mut over => break,
                // A client that comes back must not wait on a log that has stopped.
                _ = retry.tick(), if !self.is_whole && !is_withdrawn => {
                    is_withdrawn = store.remove(&self.keys[0]).await.is_ok();
                    retry.reset();
                }
                _ = upkeep.tick() => {
                    let _ = store.load(&self.keys[0], Some(lifetime)).await;
                    self.lease.reload().await;
                    upkeep.reset();
                }
                step = source.next(&self.recorder) => match step {
                    Step::Frame(frame) => {
                        self.numbers = self.recorder.append(&frame);
                        self.store(&frame).await;
                    }
                    Step::Cleared => drop(store.remove(&self.keys[1]).await),
                    Step::Ended => break,
                    Step::Abandoned => {
                        if !is_own {
                            warn_abandoned(lifetime);
                        }
                        // A client that comes back learns of this from the origin's absence.
                        self.is_whole = false;
                        break;
                    }
                },
            }
        }
    }

    async fn finish(mut self) {
        let Replica { store, endpoint, config, .. } = self.replica;
        self.numbers.0 += 1;
        self.store(&[]).await;
        if self.is_whole {
            return drop(store.load(&self.keys[0], Some(config.abandon_timeout)).await);
        }
        self.recorder.discard();
        while store.remove(&self.keys[0]).await.is_err() && !endpoint.is_stopping() {
            sleep(RETRY).await;
        }
    }

    async fn store(&mut self, frame: &[u8]) {
        let Replica { store, endpoint, config, .. } = self.replica;
        let ((number, keep_from), lifetime) = (self.numbers, config.abandon_timeout);
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        while self.is_whole
            && store.append(&self.keys[1], number, frame, keep_from, lifetime).await.is_err()
        {
            // A client that is still connected need not wait for the store to come back.
            self.is_whole = !self.recorder.is_read_here()
                && began.elapsed() < lifetime
                && !endpoint.is_stopping();
            if backoff.failures() > 3 {
                backoff = Backoff::default();
            }
            if self.is_whole {
                backoff.wait(Duration::ZERO).await;
            }
        }
        if self.is_whole && self.recorder.note_stored(number) {
            self.replica.tell_appended(self.recorder.key, number).await;
        }
    }
}
