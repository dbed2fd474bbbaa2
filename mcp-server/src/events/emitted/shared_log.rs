//! An emitter's events in the store, where all replicas add to one log. Each replica's history is a copy of its end.
//!
//! The log is the only truth, and its order is everyone's order, so a cursor is good on any replica. The bus only says
//! "look again".
//!
//! The store takes an entry only if its number is the highest, and does not say whether it has. So a writer reads its
//! entry back, and tries a higher number if another replica came first. Every read starts with the newest entry that
//! this replica knows. If that has gone, the store has lost or dropped entries, and the history is read anew.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::StreamExt;
use mcp_core::{
    Error,
    exchange::Quoted,
    retry::Backoff,
    store::{self, Heard, Store, Topic, unavailable},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{sync::Mutex, time::timeout};

use super::history::{Entry, History, Parsed, Position};
use crate::events::occurrence::Record;

/// How long the log lasts after its last entry.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The log is read this often even if the bus is silent, since a writer may die before it has told anyone.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// How many numbers a writer tries.
const MAX_ATTEMPTS: u32 = 24;

/// An entry as it is stored, under its number.
#[derive(Serialize, Deserialize)]
struct Stored {
    nonce: u64,
    /// A marker has none.
    event: Option<Record>,
}

/// One replica's access to the log.
pub(super) struct SharedLog<P> {
    store: Arc<dyn Store>,
    key: String,
    /// Tells of each new entry.
    topic: Topic<Position>,
    history: Arc<History<P>>,
    /// Only its holder reads or writes the log, and changes the history.
    turn: Mutex<Turn>,
    /// How many reads to the end of the log have begun.
    reads_begun: AtomicU64,
}

#[derive(Default)]
struct Turn {
    /// Which of the reads to the end was the last to succeed.
    last_read: u64,
    /// The number of this replica's newest entry, while that is missing from the log and the cause is not known.
    missing: Option<u64>,
    /// Whether the log is new or has lost entries, which subscribers on every replica must be told.
    needs_marker: bool,
}

impl<P: DeserializeOwned> SharedLog<P> {
    /// The log at `key`, for a `history` that is empty.
    pub(super) fn new(store: Arc<dyn Store>, key: String, history: Arc<History<P>>) -> Self {
        let topic = Topic::new(store.clone(), key.clone());
        Self { store, key, topic, history, turn: Mutex::default(), reads_begun: AtomicU64::new(0) }
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    /// Adds the `earlier` events, and then keeps the history current, until the future is dropped.
    pub(super) async fn follow(&self, earlier: Vec<Record>) {
        let mut news = self.topic.subscribe();
        for record in &earlier {
            let mut backoff = Backoff::default();
            while self.add(record).await.is_err() {
                backoff.wait(Duration::ZERO).await;
            }
        }
        drop(earlier);
        loop {
            match timeout(LOOK_INTERVAL, news.next()).await {
                Ok(Some(Heard::Message(position))) if self.history.contains(position) => continue,
                Ok(None) => return,
                Ok(Some(_)) | Err(_) => {}
            }
            // The store logs its own failures, and the next turn tries again.
            let _ = self.catch_up().await;
        }
    }

    /// Makes the history hold all that was in the log when this was called. Callers that wait together share one read.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        let begun_before = self.reads_begun.load(SeqCst);
        let mut turn = self.turn.lock().await;
        if turn.last_read > begun_before {
            return Ok(());
        }
        let read = self.reads_begun.fetch_add(1, SeqCst) + 1;
        self.read_on(&mut turn, None).await?;
        self.write_marker_if_needed(&mut turn).await?;
        turn.last_read = read;
        Ok(())
    }

    /// Adds an event to the log and to the history, and tells the other replicas.
    pub(super) async fn add(&self, record: &Record) -> Result<(), Error> {
        let mut turn = self.turn.lock().await;
        if self.history.newest().is_none() {
            self.read_on(&mut turn, None).await?;
        }
        self.write_marker_if_needed(&mut turn).await?;
        let position = self.write(&mut turn, Some(record)).await?;
        drop(turn);
        // The event is safe in the log, where the others find it soon even if they are not told.
        let _ = self.topic.publish(&position).await;
        Ok(())
    }

    async fn write_marker_if_needed(&self, turn: &mut Turn) -> Result<(), Error> {
        if turn.needs_marker {
            self.write(turn, None).await?;
            turn.needs_marker = false;
        }
        Ok(())
    }

    /// Writes an entry at the end of the log, and reads the log up to there.
    async fn write(&self, turn: &mut Turn, event: Option<&Record>) -> Result<Position, Error> {
        for attempt in 0..MAX_ATTEMPTS {
            let newest = self.history.newest();
            // A writer that has lost steps further each time, so that a busier replica cannot always come first.
            let position = Position::new(newest.map_or(0, |newest| newest.number) + (1 << attempt));
            let entry = store::encode(&Stored { nonce: position.nonce, event: event.cloned() })?;
            let keep_from = self.history.oldest().map_or(0, |oldest| oldest.number);
            self.store.append(&self.key, position.number, &entry, keep_from, LIFETIME).await?;
            if self.read_on(turn, Some(position)).await? {
                return Ok(position);
            }
            // Of the replicas that begin a log together, one marker is enough.
            if event.is_none()
                && newest.is_none()
                && let Some(first) = self.history.oldest()
            {
                return Ok(first);
            }
        }
        Err(unavailable("a log of events keeps changing"))
    }

    /// Copies new entries into the history, up to the end of the log or up to `wanted`. It says whether it met `wanted`.
    async fn read_on(&self, turn: &mut Turn, wanted: Option<Position>) -> Result<bool, Error> {
        loop {
            let newest = self.history.newest();
            let mut entries = self.read_page(newest.map_or(0, |newest| newest.number - 1)).await?;
            let first = entries.first().map(|entry| entry.position);
            match newest {
                Some(newest) if first == Some(newest) => drop(entries.remove(0)),
                Some(newest) => {
                    turn.missing = Some(newest.number);
                    self.history.clear();
                    continue;
                }
                None => {
                    // If the log begins after the missing entry, this replica has only fallen behind.
                    let missing = turn.missing.take();
                    turn.needs_marker |= first.is_none_or(|first| Some(first.number) <= missing);
                }
            }
            if entries.is_empty() {
                return Ok(false);
            }
            let has_wanted = entries.iter().any(|entry| Some(entry.position) == wanted);
            self.history.extend(entries);
            if has_wanted {
                return Ok(true);
            }
        }
    }

    /// The first few entries after the number `after`. An event that this release cannot read becomes a marker.
    async fn read_page(&self, after: u64) -> Result<Vec<Arc<Entry<P>>>, Error> {
        let mut entries = Vec::new();
        for (number, bytes) in self.store.read(&self.key, after).await? {
            let Stored { nonce, event } = store::decode(&bytes)?;
            let event = event.map(Parsed::new).transpose().unwrap_or_else(|error| {
                tracing::warn!("skipped another replica's event: {}", Quoted(&error.to_string()));
                None
            });
            entries.push(Entry::new(Position { number, nonce }, event));
        }
        Ok(entries)
    }
}
