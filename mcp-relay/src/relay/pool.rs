//! Which connection a caller may use, and making room for another.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit},
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use super::{Relay, RootsGoTo, Shared, changes::Followers, connection::Connection};
use mcp_core::{
    Context, Error, ErrorCode, ErrorKind, ProtocolVersion, RawJson, protocol::ClientCapabilities,
};
use parking_lot::Mutex;

/// How long a call waits for room.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// For how long after a request a child with tasks counts as busy.
const BETWEEN_POLLS: Duration = Duration::from_secs(60);
/// How many connections a pool opens at once. A burst of quick calls is over before many could start.
const MAX_OPENING: usize = 4;

/// Whose connections a pool holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Session(u64),
    Calls { identity: Option<String>, separation: Option<String>, revision: ProtocolVersion },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    /// It causes nothing upstream, and only keeps the connection open.
    Listening,
    /// It takes no question and no log.
    Shared,
    /// A legacy server's questions and logs name no call, so it must be the only one there.
    Alone,
}

/// What a caller wants of a connection.
pub(super) struct Need {
    pub(super) key: Key,
    pub(super) usage: Usage,
    /// What a legacy server must have been told of a caller with no session.
    pub(super) capabilities: ClientCapabilities,
    pub(super) roots: Option<RawJson>,
}

impl Relay {
    /// What the server is told that the caller can do.
    pub(super) fn declared(&self, cx: &Context) -> ClientCapabilities {
        let mut declared = cx.client_capabilities();
        declared.roots.take_if(|_| self.roots_go_to == RootsGoTo::Nobody);
        declared
    }

    pub(super) fn need(&self, cx: &Context, usage: Usage) -> Need {
        let revision = cx.protocol_version();
        let key = match cx.session() {
            Some(session) => Key::Session(session.info().number()),
            None => self.key_of_calls(cx, revision),
        };
        // With no session a legacy caller cannot be asked, whatever it declares.
        let capabilities =
            if revision.is_modern() { self.declared(cx) } else { ClientCapabilities::new() };
        Need { key, usage, capabilities, roots: None }
    }

    fn key_of_calls(&self, cx: &Context, revision: ProtocolVersion) -> Key {
        Key::Calls {
            identity: cx.caller().map(|caller| caller.id().to_owned()),
            separation: self.separate.as_ref().map(|separate| separate(cx)),
            revision,
        }
    }

    /// For a legacy caller's call that only the modern era can serve.
    pub(super) fn modern_need(&self, cx: &Context) -> Need {
        let key = self.key_of_calls(cx, ProtocolVersion::V2026_07_28);
        Need { key, usage: Usage::Shared, capabilities: ClientCapabilities::new(), roots: None }
    }
}

#[derive(Default)]
pub(super) struct Pools {
    table: Mutex<BTreeMap<Key, Pool>>,
    /// Signals that a connection or a vacancy may have come free.
    changed: Notify,
}

#[derive(Default)]
struct Pool {
    /// Oldest first, so that calls which follow each other find the same server state.
    entries: Vec<Entry>,
    opening: usize,
    followers: Arc<Followers>,
}

struct Entry {
    connection: Arc<Connection>,
    calls: usize,
    listeners: usize,
    is_held_alone: bool,
    last_used: Instant,
}

impl Entry {
    fn admits(&self, need: &Need) -> bool {
        let connection = &*self.connection;
        // Even one that is closing: the session is about to end, and must not get another.
        if matches!(need.key, Key::Session(_)) {
            return true;
        }
        if connection.stop.is_cancelled() {
            return false;
        }
        if connection.is_modern() || need.usage == Usage::Listening {
            return true;
        }
        let (inbound, is_alone) = (&connection.inbound, need.usage == Usage::Alone);
        if connection.capabilities != need.capabilities {
            return false;
        }
        if inbound.serves_one_person() {
            return need.roots.is_none() || inbound.roots.suit(need.roots.as_ref());
        }
        let is_free = if is_alone {
            self.calls == 0 && !inbound.has_stray_call()
        } else {
            !self.is_held_alone
        };
        is_free && inbound.roots.suit(need.roots.as_ref())
    }

    fn idle_since(&self) -> Option<Instant> {
        let is_idle = self.calls + self.listeners == 0 && self.connection.may_close_when_idle();
        let is_polled =
            || self.connection.holds_tasks() && self.last_used.elapsed() < BETWEEN_POLLS;
        (is_idle && !is_polled()).then_some(self.last_used)
    }

    fn lend(&mut self, shared: &Arc<Shared>, usage: Usage) -> Lease {
        match usage {
            Usage::Listening => self.listeners += 1,
            Usage::Shared => self.calls += 1,
            Usage::Alone => (self.calls, self.is_held_alone) = (self.calls + 1, true),
        }
        Lease { connection: self.connection.clone(), shared: shared.clone(), usage }
    }
}

/// A caller's use of a connection, which keeps that from being closed for idleness.
pub(super) struct Lease {
    pub(super) connection: Arc<Connection>,
    shared: Arc<Shared>,
    usage: Usage,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let pools = &self.shared.pools;
        pools.with_entry(&self.connection, |entry| {
            match self.usage {
                Usage::Listening => entry.listeners -= 1,
                Usage::Shared => entry.calls -= 1,
                Usage::Alone => (entry.calls, entry.is_held_alone) = (entry.calls - 1, false),
            }
            entry.last_used = Instant::now();
            // No call like this one can use it again.
            let is_spent = self.usage == Usage::Alone && self.connection.inbound.has_stray_call();
            if is_spent && entry.idle_since().is_some() {
                self.connection.stop.cancel();
            }
        });
        pools.changed.notify_waiters();
    }
}

impl Pools {
    fn with_entry<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut table = self.table.lock();
        let mut entries = table.get_mut(&connection.key)?.entries.iter_mut();
        entries.find(|entry| std::ptr::eq(&*entry.connection, connection)).map(work)
    }

    /// The pool's connections that are not closing.
    pub(super) fn connections(&self, key: &Key) -> Vec<Arc<Connection>> {
        let table = self.table.lock();
        let entries = table.get(key).into_iter().flat_map(|pool| &pool.entries);
        entries.map(|it| it.connection.clone()).filter(|it| !it.stop.is_cancelled()).collect()
    }

    pub(super) fn all_connections(&self) -> Vec<Arc<Connection>> {
        let table = self.table.lock();
        table.values().flat_map(|pool| &pool.entries).map(|it| it.connection.clone()).collect()
    }

    pub(super) fn has_calls(&self, connection: &Connection) -> bool {
        self.with_entry(connection, |entry| entry.calls > 0).unwrap_or_default()
    }

    /// Has a connection closed if it has been idle for `timeout`. Otherwise says how long to wait.
    pub(super) fn close_if_idle(&self, connection: &Connection, timeout: Duration) -> Duration {
        let idle_for = self.with_entry(connection, |entry| {
            let is_unneeded = connection.followers.is_empty() && !connection.holds_tasks();
            let idle_for = entry.idle_since().filter(|_| is_unneeded)?.elapsed();
            if idle_for >= timeout {
                connection.stop.cancel();
            }
            Some(idle_for)
        });
        timeout.saturating_sub(idle_for.flatten().unwrap_or_default())
    }

    /// Forgets a connection that has closed, and gives back its vacancy.
    pub(super) fn remove(&self, connection: &Connection, vacancy: OwnedSemaphorePermit) {
        self.edit(&connection.key, |pool| {
            pool.entries.retain(|entry| !std::ptr::eq(&*entry.connection, connection));
            drop(vacancy);
        });
    }

    fn edit<T>(&self, key: &Key, work: impl FnOnce(&mut Pool) -> T) -> T {
        let mut table = self.table.lock();
        let pool = table.entry(key.clone()).or_default();
        let outcome = work(pool);
        if pool.entries.is_empty() && pool.opening == 0 {
            table.remove(key);
        }
        drop(table);
        self.changed.notify_waiters();
        outcome
    }
}

/// Has the connection closed that will be missed least, unless one is closing already. Says whether
/// room is on its way.
fn make_room(table: &BTreeMap<Key, Pool>, may_lose_state: bool) -> bool {
    let entries = || table.values().flat_map(|pool| &pool.entries);
    if entries().any(|entry| entry.connection.stop.is_cancelled()) {
        return true;
    }
    let idle = entries().filter_map(|entry| {
        let has_state =
            matches!(entry.connection.key, Key::Session(_)) || entry.connection.holds_tasks();
        Some((has_state, entry.idle_since()?, &entry.connection))
    });
    idle.filter(|(has_state, ..)| may_lose_state || !has_state)
        .min_by_key(|(has_state, since, _)| (*has_state, *since))
        .map(|(.., connection)| connection.stop.cancel())
        .is_some()
}

/// What came of looking for a connection.
enum Search {
    Found(Lease),
    Open(OwnedSemaphorePermit, Arc<Followers>),
    /// A connection is being opened, or closed to make room.
    Wait,
    Full,
}

impl Relay {
    /// A connection for `need`: one that is there, or comes free, or is opened, whichever is first.
    pub(super) async fn lease(&self, need: &Need, cx: &Context) -> Result<Lease, Error> {
        let deadline = Instant::now() + MAX_WAIT;
        let mut opening: Option<JoinHandle<Result<Lease, Error>>> = None;
        // Keeps the one that we opened from making room before we have looked at it.
        let mut _opened = None;
        loop {
            let changed = self.shared.pools.changed.notified();
            if self.shared.closed.is_cancelled() {
                return Err(Error::new(ErrorKind::Closed, "The relay is closed"));
            }
            let is_full = match self.search(need, opening.is_none()) {
                Search::Found(lease) => return Ok(lease),
                Search::Open(vacancy, followers) => {
                    opening = Some(self.spawn_opening(need, cx, vacancy, followers));
                    false
                }
                Search::Wait => false,
                Search::Full if matches!(need.key, Key::Session(_)) => return Err(self.full()),
                Search::Full => true,
            };
            tokio::select! {
                biased;
                Some(outcome) = OptionFuture::from(opening.as_mut()) => {
                    opening = None;
                    _opened = Some(outcome.map_err(Error::other)??);
                }
                () = changed => _opened = None,
                () = sleep_until(deadline), if is_full => return Err(self.full()),
            }
        }
    }

    fn search(&self, need: &Need, may_open: bool) -> Search {
        let mut table = self.shared.pools.table.lock();
        let (mut has_any, mut opening) = (false, 0);
        if let Some(pool) = table.get_mut(&need.key) {
            if let Some(entry) = pool.entries.iter_mut().find(|entry| entry.admits(need)) {
                return Search::Found(entry.lend(&self.shared, need.usage));
            }
            has_any = pool.entries.iter().any(|entry| !entry.connection.stop.is_cancelled());
            opening = pool.opening;
        }
        // The first may turn out to serve all.
        if !may_open || opening >= if has_any { MAX_OPENING } else { 1 } {
            return Search::Wait;
        }
        let Ok(vacancy) = self.vacancies.clone().try_acquire_owned() else {
            return if make_room(&table, !has_any) { Search::Wait } else { Search::Full };
        };
        let pool = table.entry(need.key.clone()).or_default();
        pool.opening += 1;
        Search::Open(vacancy, pool.followers.clone())
    }

    /// On a task of its own, so that a slow start is not lost with the call that caused it.
    fn spawn_opening(
        &self,
        need: &Need,
        cx: &Context,
        vacancy: OwnedSemaphorePermit,
        followers: Arc<Followers>,
    ) -> JoinHandle<Result<Lease, Error>> {
        let (relay, key) = (self.clone(), need.key.clone());
        // Apart again, so that the count below is undone even if the user's `connect` panics.
        let connecting = tokio::spawn(self.open(need, cx, followers));
        tokio::spawn(async move {
            let outcome = connecting.await.map_err(Error::other).flatten();
            relay.shared.pools.edit(&key, |pool| {
                pool.opening -= 1;
                let (connection, duties) = outcome?;
                let connection = Arc::new(connection);
                tokio::spawn(relay.clone().supervise(connection.clone(), duties, vacancy));
                let last_used = Instant::now();
                let entry =
                    Entry { connection, calls: 0, listeners: 0, is_held_alone: false, last_used };
                Ok(pool.entries.push_mut(entry).lend(&relay.shared, Usage::Listening))
            })
        })
    }

    fn full(&self) -> Error {
        let message = format!(
            "All {} connections to the server are busy; try again later, or raise max_connections",
            self.max_connections
        );
        Error::protocol(ErrorCode::OVERLOADED, message).with_setting("max_connections")
    }
}
