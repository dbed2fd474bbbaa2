//! The latest emitted events of one [`Emitter`](super::Emitter), which all its subscribers read.
//!
//! There is no queue for each subscriber. A subscriber has only a [`Position`], so one that is slow costs nothing and
//! holds nobody up. If its position has left the history, it has a gap.

use std::{collections::VecDeque, fmt, str::FromStr, sync::Arc};

use mcp_core::{Error, random, wire::json};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::events::occurrence::{Occurrence, Record};

/// How many bytes a history keeps until a server gives it a share of the budget.
const BYTES_WHILE_UNSERVED: usize = 1 << 20;
/// How many entries one look at the history gives.
const ENTRIES_AT_ONCE: usize = 256;
/// What an entry takes besides its event.
const OVERHEAD: usize = 256;

/// Names one entry. As text it is a cursor, which clients store, so later releases must read it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// Rises from entry to entry, by one or more.
    pub(super) number: u64,
    /// Is random, and tells the entry from one with the same number in a history that has been lost.
    pub(super) nonce: u64,
}

impl Position {
    pub(super) fn new(number: u64) -> Self {
        Self { number, nonce: random::number() }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.number, self.nonce)
    }
}

impl FromStr for Position {
    type Err = ();

    fn from_str(cursor: &str) -> Result<Self, ()> {
        let (number, nonce) = cursor.trim().split_once('-').ok_or(())?;
        Ok(Self {
            number: number.parse().map_err(drop)?,
            nonce: u64::from_str_radix(nonce, 16).map_err(drop)?,
        })
    }
}

/// An event, with its payload as subscribers' filters see it.
pub(super) struct Parsed<P> {
    pub(super) record: Record,
    payload: P,
}

impl<P: DeserializeOwned> Parsed<P> {
    /// The payload is always read back from its JSON, so that a filter sees the same on every replica.
    pub(super) fn new(record: Record) -> Result<Self, Error> {
        match json::parse(record.data.get()) {
            Ok(payload) => Ok(Self { record, payload }),
            Err(error) => {
                Err(Error::other(format!("An event's payload cannot be read back: {error}")))
            }
        }
    }
}

/// One place in a history.
pub(super) struct Entry<P> {
    pub(super) position: Position,
    /// The position as text.
    pub(super) cursor: Arc<str>,
    /// An entry with no event is a *marker*, which says that events before it may be lost. A history begins with one.
    pub(super) event: Option<(Arc<Occurrence>, P)>,
}

impl<P> Entry<P> {
    pub(super) fn new(position: Position, event: Option<Parsed<P>>) -> Arc<Self> {
        let cursor: Arc<str> = position.to_string().into();
        let event = event
            .map(|event| (Arc::new(Occurrence::new(event.record, cursor.clone())), event.payload));
        Arc::new(Self { position, cursor, event })
    }

    /// About how much memory it takes. The parsed payload is taken to need twice its JSON.
    fn size(&self) -> usize {
        OVERHEAD + self.event.as_ref().map_or(0, |(occurrence, _)| 3 * occurrence.size())
    }
}

/// How many bytes a history may keep.
pub(super) enum Room {
    /// The author has set this.
    Set(usize),
    /// An equal share of this many bytes. Each history that shares them holds a clone, and so does the budget.
    Shared(Arc<SharedBytes>),
    Unserved,
}

/// The bytes that all the histories under one budget may keep together.
pub(super) struct SharedBytes(pub(super) usize);

impl Room {
    fn bytes(&self) -> usize {
        match self {
            Self::Set(bytes) => *bytes,
            Self::Shared(all) => all.0 / (Arc::strong_count(all) - 1).max(1),
            Self::Unserved => BYTES_WHILE_UNSERVED,
        }
    }
}

/// The entries in order. The newest is kept whatever its size.
pub(super) struct History<P> {
    kept: Mutex<Kept<P>>,
    /// Wakes the subscribers.
    grown: watch::Sender<()>,
}

struct Kept<P> {
    entries: VecDeque<Arc<Entry<P>>>,
    /// The position just before `entries`.
    start: Position,
    bytes: usize,
    room: Room,
}

/// What follows a position.
pub(super) struct Following<P> {
    /// The position before `entries`. It is not the one that was asked for if that is no longer known.
    pub(super) start: Position,
    pub(super) entries: Vec<Arc<Entry<P>>>,
    /// Whether `entries` ends with the newest.
    pub(super) is_all: bool,
}

impl<P> History<P> {
    pub(super) fn new(room: Room) -> Self {
        let kept = Kept { entries: VecDeque::new(), start: Position::new(0), bytes: 0, room };
        let history = Self { kept: Mutex::new(kept), grown: watch::Sender::default() };
        history.extend([Entry::new(Position::new(1), None)]);
        history
    }

    /// Gives it a share of `all`, unless it has room of its own.
    pub(super) fn share(&self, all: Arc<SharedBytes>) {
        let mut kept = self.kept.lock();
        if let Room::Unserved = kept.room {
            kept.room = Room::Shared(all);
        }
    }

    /// The positions of the oldest and the newest entry. There are none only while a history is read from a store.
    pub(super) fn oldest(&self) -> Option<Position> {
        self.kept.lock().entries.front().map(|entry| entry.position)
    }

    pub(super) fn newest(&self) -> Option<Position> {
        self.kept.lock().entries.back().map(|entry| entry.position)
    }

    pub(super) fn contains(&self, position: Position) -> bool {
        self.kept.lock().index_after(position).is_some()
    }

    /// Adds `entries`, drops the oldest that no longer fit, and wakes the subscribers. The dropped ones are returned,
    /// since dropping a payload may run the author's code, which must not happen under a lock.
    pub(super) fn extend(
        &self,
        entries: impl IntoIterator<Item = Arc<Entry<P>>>,
    ) -> Vec<Arc<Entry<P>>> {
        let mut kept = self.kept.lock();
        for entry in entries {
            kept.bytes += entry.size();
            kept.entries.push_back(entry);
        }
        let mut dropped = Vec::new();
        while kept.bytes > kept.room.bytes()
            && kept.entries.len() > 1
            && let Some(oldest) = kept.entries.pop_front()
        {
            kept.bytes -= oldest.size();
            kept.start = oldest.position;
            dropped.push(oldest);
        }
        drop(kept);
        self.grown.send_replace(());
        dropped
    }

    /// Takes out all entries.
    pub(super) fn clear(&self) -> VecDeque<Arc<Entry<P>>> {
        let mut kept = self.kept.lock();
        kept.start = Position::new(0);
        kept.bytes = 0;
        std::mem::take(&mut kept.entries)
    }

    /// The first entries after `position`, or the oldest that there are if that position is not known.
    pub(super) fn after(&self, position: Position) -> Following<P> {
        let kept = self.kept.lock();
        let (start, index) = match kept.index_after(position) {
            Some(index) => (position, index),
            None => (kept.start, 0),
        };
        let entries: Vec<_> = kept.entries.range(index..).take(ENTRIES_AT_ONCE).cloned().collect();
        Following { start, is_all: index + entries.len() == kept.entries.len(), entries }
    }

    /// Is marked as changed each time that entries are added.
    pub(super) fn growth(&self) -> watch::Receiver<()> {
        self.grown.subscribe()
    }
}

impl<P> Kept<P> {
    /// The index of the entry that follows `position`, if that position is known.
    fn index_after(&self, position: Position) -> Option<usize> {
        if position == self.start {
            return Some(0);
        }
        let index = self
            .entries
            .binary_search_by_key(&position.number, |entry| entry.position.number)
            .ok()?;
        (self.entries[index].position == position).then_some(index + 1)
    }
}
