//! The table of streams, with the two ends of each.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, stream};
use mcp_core::Endpoint;
use tokio::time::Instant;

use super::{
    Key, ended,
    events::{Events, Reader, cost, wake},
    ledger::{Entry, Ledger},
    stored, unknown,
};
use crate::{
    HttpConfig,
    event::Event,
    guard::{Rejection, SessionId},
};

/// How far a writer may run ahead of a reader that is connected here.
const WINDOW: usize = 64 * 1024;

pub(in crate::server) struct Log {
    /// If it has a store, that is the back end.
    endpoint: Endpoint,
    pub(super) stream_limit: usize,
    total_limit: usize,
    abandon_timeout: Duration,
    callers: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Boxed, since half of the places in a tree are empty.
    streams: BTreeMap<Key, Box<Events>>,
    ledger: Ledger,
    /// Counts up, for stream numbers and for ages.
    clock: u64,
}

/// What a stream's writer should know before it makes another event.
pub(super) struct Demand {
    /// When there last was a sign of a reader, unless one is connected here.
    pub(super) alone_since: Option<Instant>,
    pub(super) has_room: bool,
    pub(super) was_cleared: bool,
}

/// The writing end of one stream. Dropping it marks the stream's end.
pub(in crate::server) struct Recorder {
    log: Arc<Log>,
    pub(super) key: Key,
}

/// The place in a stream of a reader that is connected here.
pub(in crate::server) struct Cursor {
    log: Arc<Log>,
    key: Key,
    turn: u64,
}

impl Log {
    pub(in crate::server) fn new(endpoint: &Endpoint, config: &HttpConfig) -> Arc<Self> {
        // Each replica numbers streams of the same sessions.
        let clock = endpoint.store().map_or(0, |_| (mcp_core::random::number() as u32).into());
        Arc::new(Self {
            endpoint: endpoint.clone(),
            stream_limit: config.max_stream_bytes.min(config.max_replay_bytes),
            total_limit: config.max_replay_bytes,
            abandon_timeout: config.abandon_timeout,
            callers: RandomState::new(),
            state: Mutex::new(State { clock, ..State::default() }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a stream, with its first reader.
    pub(in crate::server) fn open(
        self: &Arc<Self>,
        session: SessionId,
        owner: Option<&str>,
    ) -> (Recorder, Cursor) {
        let mut state = self.state();
        state.clock += 1;
        // A stored number has 32 bits.
        let number = self.endpoint.store().map_or(state.clock, |_| state.clock % (1 << 32));
        let key = (session, number);
        state.streams.insert(key, Box::new(Events::new(self.callers.hash_one(owner))));
        (Recorder { log: self.clone(), key }, Cursor { log: self.clone(), key, turn: 0 })
    }

    /// The place after the event `seen`, if all that follows it is in memory.
    pub(in crate::server) fn resume(
        self: &Arc<Self>,
        key: Key,
        seen: u64,
    ) -> Result<Cursor, Rejection> {
        let turn = self.state().change(key, |events| {
            if !(events.first_kept() - 1..=events.last).contains(&seen) {
                return Err(unknown());
            }
            if events.is_finished && seen == events.last {
                return Err(ended());
            }
            events.hand_to(Reader::Here, seen);
            Ok(events.turn)
        });
        Ok(Cursor { log: self.clone(), key, turn: turn.ok_or_else(unknown)?? })
    }

    /// Notes that a stream is being read from the store. If it is written here, returns the number of
    /// its last event there; to a follower that claims an event which never was, the highest of all.
    pub(in crate::server) fn note_follower(&self, key: Key, seen: Option<u64>) -> Option<u64> {
        self.state().change(key, |events| {
            if seen > Some(events.last) {
                return u64::MAX;
            }
            let reader = Reader::Following { heard: Instant::now(), is_paced: seen.is_some() };
            events.hand_to(reader, seen.unwrap_or(events.last));
            events.stored
        })
    }

    /// Drops the streams of a session that has ended. Those in a store outlast this replica's copy of it.
    pub(in crate::server) fn forget(&self, session: SessionId) {
        if self.endpoint.store().is_some() {
            return;
        }
        let mut state = self.state();
        let streams = state.streams.range((session, 0)..=(session, u64::MAX));
        for key in streams.map(|(key, _)| *key).collect::<Vec<_>>() {
            state.change(key, |events| events.is_orphan = true);
        }
    }

    /// Changes a stream for its writer, and then brings the log back within its limit.
    fn write<T>(&self, key: Key, change: impl FnOnce(&mut Events) -> T) -> Option<T> {
        let mut state = self.state();
        state.clock += 1;
        let age = state.clock;
        let outcome = state.change(key, |events| {
            (events.written, events.entry.age) = (Instant::now(), age);
            wake(&mut events.reading);
            change(events)
        })?;
        // A stream that is alone keeps its newest event, whatever the size.
        let own = |state: &State| state.streams.get(&key).map_or(0, |events| events.entry.bytes);
        while state.ledger.total() > self.total_limit.max(own(&state)) {
            let is_recent = |key: &Key| state.streams[key].written.elapsed() < self.abandon_timeout;
            let given_up = state.ledger.oldest_awaited().filter(|key| !is_recent(key));
            let Some(next) = given_up.or(state.ledger.next_to_go(self.total_limit)) else { break };
            // The store has let go of an old one by itself, and a writer clears its own.
            let store = self.endpoint.store().filter(|_| is_recent(&next));
            let is_gone = state.change(next, |events| {
                events.make_room();
                events.is_orphan
            });
            if let (Some(store), Some(true)) = (store, is_gone) {
                stored::remove(store.clone(), next);
            }
        }
        Some(outcome)
    }
}

impl State {
    /// Keeps the ledger in step, and removes a stream that is of no more use.
    fn change<T>(&mut self, key: Key, change: impl FnOnce(&mut Events) -> T) -> Option<T> {
        let events = self.streams.get_mut(&key)?;
        let (old, outcome) = (events.entry, change(events));
        events.entry = events.account();
        let mut new = events.entry;
        if events.is_spent() {
            self.streams.remove(&key);
            new = Entry { bytes: 0, ..new };
        }
        self.ledger.replace(key, old, new);
        Some(outcome)
    }
}

impl Recorder {
    fn with<T>(&self, look: impl FnOnce(&mut Events) -> T) -> Option<T> {
        self.log.state().streams.get_mut(&self.key).map(|events| look(events))
    }

    /// Gives the first reader an id to resume from. It must come before any frame.
    pub(in crate::server) fn prime(&self) {
        self.with(|events| {
            events.live.reserve_exact(1);
            events.live.push_back((0, 0, Event::priming(self.key.1)));
            wake(&mut events.reading);
        });
    }

    /// Makes a frame the next event. Returns its number, and that of the oldest to be kept.
    pub(in crate::server) fn append(&self, frame: &Bytes) -> (u64, u64) {
        let (Log { endpoint, stream_limit, .. }, cost) = (&*self.log, cost(frame));
        let kept = match endpoint.store() {
            Some(_) => Bytes::new(),
            // A small one may have much spare room.
            None if frame.len() <= WINDOW => Bytes::copy_from_slice(frame),
            None => frame.clone(),
        };
        let numbers = self.log.write(self.key, |events| {
            events.push(cost, kept, *stream_limit);
            if events.reader == Reader::Here {
                let event = Event::numbered(self.key.1, events.last, frame.clone(), endpoint);
                events.live.push_back((events.last, cost, event));
            }
            (events.last, events.first_kept())
        });
        numbers.unwrap_or_default()
    }

    /// The task is woken when the answer changes. With no reader here a writer may fill half of the
    /// stream's share; the other half is for what a dead connection took and lost.
    pub(super) fn demand(&self, task: &Context<'_>) -> Option<Demand> {
        self.with(|events| {
            events.writing = Some(task.waker().clone());
            let (share, was_cleared) =
                (self.log.stream_limit / 2, std::mem::take(&mut events.was_cleared));
            let (alone_since, limit) = match events.reader {
                Reader::Here => (None, share.min(WINDOW)),
                Reader::Away { since } | Reader::Following { heard: since, .. } => {
                    (Some(since), share)
                }
            };
            Demand { alone_since, has_room: events.unread <= limit, was_cleared }
        })
    }

    pub(super) fn is_read_here(&self) -> bool {
        self.with(|events| events.reader == Reader::Here) == Some(true)
    }

    /// Notes that the store has the event `number`, and says whether anyone reads from there.
    pub(super) fn note_stored(&self, number: u64) -> bool {
        let is_followed = self.with(|events| {
            events.stored = number;
            matches!(events.reader, Reader::Following { .. })
        });
        is_followed == Some(true)
    }

    /// Ends a stream that is not whole, so that nobody resumes it.
    pub(super) fn discard(self) {
        self.with(|events| events.is_orphan = true);
    }

    pub(in crate::server) fn is_read_by(&self, cursor: &Cursor) -> bool {
        self.key == cursor.key
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.log.write(self.key, |events| (events.is_finished, events.writing) = (true, None));
    }
}

impl Cursor {
    /// The next event. It ends with the stream, at a gap, and when a newer reader has come.
    pub(in crate::server) fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut state = self.log.state();
        let Some(events) = state.streams.get_mut(&self.key).filter(|it| it.turn == self.turn)
        else {
            return Poll::Ready(None);
        };
        let next = events.seen + 1;
        let replayed = |(cost, frame): &(usize, Bytes)| {
            (next, *cost, Event::numbered(self.key.1, next, frame.clone(), &self.log.endpoint))
        };
        let live = events.live.pop_front_if(|(number, ..)| *number <= next);
        let Some((number, cost, event)) = live.or_else(|| events.get(next).map(replayed)) else {
            if events.is_finished || events.seen < events.last {
                return Poll::Ready(None);
            }
            events.reading = Some(task.waker().clone());
            return Poll::Pending;
        };
        (events.seen, events.unread) = (number, events.unread.saturating_sub(cost));
        if events.unread == 0 {
            wake(&mut events.writing);
        }
        Poll::Ready(Some(event))
    }

    pub(in crate::server) fn into_stream(mut self) -> impl Stream<Item = Event> + Unpin {
        stream::poll_fn(move |task| self.poll_next(task))
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.log.state().change(self.key, |events| {
            if events.turn == self.turn {
                events.hand_to(Reader::Away { since: Instant::now() }, events.seen);
            }
        });
    }
}
