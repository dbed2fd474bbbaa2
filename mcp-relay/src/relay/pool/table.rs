//! The table of a relay's connections: who uses each, which one suits a caller, and which one makes room.
//!
//! One lock guards the whole table, and is never held while waiting. A connection is stopped for idleness or to make
//! room only under that lock, so that it cannot be lent out at the same moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, futures::Notified},
    time::Instant,
};

use crate::relay::{
    connection::Connection,
    followers::Followers,
    need::{Group, Need, Usage},
};

/// For how long after a request a child with tasks counts as busy.
const BETWEEN_POLLS: Duration = Duration::from_secs(60);
/// How many connections a group opens at once. A burst of quick calls is over before many could start.
const MAX_OPENING: usize = 4;

/// Every connection of a relay and its clones.
#[derive(Default)]
pub(crate) struct Table {
    /// A group is here only while it has a connection, or is opening one.
    groups: Mutex<BTreeMap<Group, GroupConnections>>,
    /// Signals that a connection or a vacancy may have come free.
    changed: Notify,
}

/// The connections of one group of callers.
#[derive(Default)]
struct GroupConnections {
    /// Oldest first, so that calls which follow each other find the same server state.
    entries: Vec<Entry>,
    /// How many more are being opened.
    opening: usize,
    followers: Arc<Followers>,
}

/// A connection, and the leases that there are on it.
struct Entry {
    connection: Arc<Connection>,
    calls: usize,
    listeners: usize,
    /// Whether one of the calls must be alone.
    is_held_alone: bool,
    last_used: Instant,
}

/// A caller's use of a connection, which keeps the connection from being closed for idleness.
pub(crate) struct Lease {
    pub(crate) connection: Arc<Connection>,
    table: Arc<Table>,
    usage: Usage,
}

/// What came of looking for a connection.
pub(super) enum Search {
    Found(Lease),
    /// The searcher is to open a connection, and must call [`Table::finish_opening`] however that ends.
    Open {
        vacancy: OwnedSemaphorePermit,
        followers: Arc<Followers>,
    },
    /// A connection is being opened, or closed to make room.
    Wait,
    /// The relay has as many connections as it may, and none can make room.
    Full,
}

impl Table {
    /// Completes when a connection or a vacancy may have come free since this call.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Looks for a connection that suits `need`. If there is none and the searcher `may_open` one, it takes one of the
    /// `vacancies`, or has a connection closed to make room.
    pub(super) fn search(
        self: &Arc<Self>,
        need: &Need,
        may_open: bool,
        vacancies: &Arc<Semaphore>,
    ) -> Search {
        let mut groups = self.groups.lock();
        let mut has_connection = false;
        let mut opening = 0;
        if let Some(group) = groups.get_mut(&need.group) {
            if let Some(entry) = group.entries.iter_mut().find(|entry| entry.suits(need)) {
                return Search::Found(entry.lend(self, need.usage));
            }
            has_connection = group.entries.iter().any(|entry| !entry.connection.is_closing());
            opening = group.opening;
        }
        // A group's first connection may turn out to serve all its callers.
        let max_opening = if has_connection { MAX_OPENING } else { 1 };
        if !may_open || opening >= max_opening {
            return Search::Wait;
        }
        let Ok(vacancy) = vacancies.clone().try_acquire_owned() else {
            let may_lose_state = !has_connection;
            return if make_room(&groups, may_lose_state) { Search::Wait } else { Search::Full };
        };
        let group = groups.entry(need.group.clone()).or_default();
        group.opening += 1;
        Search::Open { vacancy, followers: group.followers.clone() }
    }

    /// Ends what [`Search::Open`] began. If a connection has been `opened`, it is added and a lease on it returned.
    pub(super) fn finish_opening<E>(
        self: &Arc<Self>,
        group: &Group,
        opened: impl FnOnce() -> Result<Arc<Connection>, E>,
    ) -> Result<Lease, E> {
        self.edit(group, |group| {
            group.opening -= 1;
            // This runs under the lock, so that whoever hears of the connection finds it in the table.
            let entry = group.entries.push_mut(Entry::new(opened()?));
            Ok(entry.lend(self, Usage::Listening))
        })
    }

    /// Forgets a connection that has closed, and gives back its vacancy.
    pub(super) fn remove(&self, connection: &Connection, vacancy: OwnedSemaphorePermit) {
        self.edit(&connection.group, |group| {
            group.entries.retain(|entry| !entry.is_for(connection));
            drop(vacancy);
        });
    }

    /// The connections of `group` that are not closing.
    pub(crate) fn connections(&self, group: &Group) -> Vec<Arc<Connection>> {
        let groups = self.groups.lock();
        let Some(group) = groups.get(group) else { return Vec::new() };
        let open = group.entries.iter().filter(|entry| !entry.connection.is_closing());
        open.map(|entry| entry.connection.clone()).collect()
    }

    pub(crate) fn all_connections(&self) -> Vec<Arc<Connection>> {
        all_entries(&self.groups.lock()).map(|entry| entry.connection.clone()).collect()
    }

    pub(super) fn has_calls(&self, connection: &Connection) -> bool {
        self.with_entry(connection, |entry| entry.calls > 0).unwrap_or_default()
    }

    /// Stops a connection if it has been idle for `timeout`. Returns how long it takes at least until it has been.
    pub(super) fn stop_if_idle(&self, connection: &Connection, timeout: Duration) -> Duration {
        let time_left = self.with_entry(connection, |entry| {
            if connection.followers.follow_any_resource() || connection.tasks.need_the_connection()
            {
                return timeout;
            }
            let Some(idle_since) = entry.idle_since() else { return timeout };
            let time_left = timeout.saturating_sub(idle_since.elapsed());
            if time_left.is_zero() {
                connection.stop.cancel();
            }
            time_left
        });
        time_left.unwrap_or(timeout)
    }

    /// Runs `work` under the lock, unless the connection has been removed.
    fn with_entry<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut groups = self.groups.lock();
        let entries = &mut groups.get_mut(&connection.group)?.entries;
        entries.iter_mut().find(|entry| entry.is_for(connection)).map(work)
    }

    /// Runs `work` under the lock, forgets the group if that leaves it empty, and wakes those who wait for a change.
    fn edit<T>(&self, group: &Group, work: impl FnOnce(&mut GroupConnections) -> T) -> T {
        let mut groups = self.groups.lock();
        let connections = groups.entry(group.clone()).or_default();
        let outcome = work(connections);
        if connections.entries.is_empty() && connections.opening == 0 {
            groups.remove(group);
        }
        drop(groups);
        self.changed.notify_waiters();
        outcome
    }
}

fn all_entries(groups: &BTreeMap<Group, GroupConnections>) -> impl Iterator<Item = &Entry> {
    groups.values().flat_map(|group| &group.entries)
}

/// Stops the connection that will be missed least, unless one is closing already. Returns whether room is on its way.
///
/// That is the connection that has been idle longest. One with state comes last, and only if `may_lose_state`.
fn make_room(groups: &BTreeMap<Group, GroupConnections>, may_lose_state: bool) -> bool {
    if all_entries(groups).any(|entry| entry.connection.is_closing()) {
        return true;
    }
    let least_missed = all_entries(groups)
        .filter(|entry| entry.idle_since().is_some())
        .filter(|entry| may_lose_state || !entry.has_state())
        .min_by_key(|entry| (entry.has_state(), entry.last_used));
    let Some(entry) = least_missed else { return false };
    entry.connection.stop.cancel();
    true
}

impl Entry {
    fn new(connection: Arc<Connection>) -> Self {
        Self { connection, calls: 0, listeners: 0, is_held_alone: false, last_used: Instant::now() }
    }

    fn is_for(&self, connection: &Connection) -> bool {
        std::ptr::eq(&*self.connection, connection)
    }

    /// Whether a caller of this connection's group can use it now.
    fn suits(&self, need: &Need) -> bool {
        let connection = &*self.connection;
        // A session gets its connection even if that is closing: it is about to end too, and must not get another.
        if need.group.is_session() {
            return true;
        }
        if connection.is_closing() {
            return false;
        }
        if connection.is_modern() || need.usage == Usage::Listening {
            return true;
        }
        if connection.capabilities != need.capabilities {
            return false;
        }
        let inbound = &connection.inbound;
        if inbound.serves_one_person() {
            return need.roots.is_none() || inbound.roots.suit(need.roots.as_ref());
        }
        let is_free = if need.usage == Usage::Alone {
            self.calls == 0 && !inbound.calls.has_stray()
        } else {
            !self.is_held_alone
        };
        is_free && inbound.roots.suit(need.roots.as_ref())
    }

    /// Whether a session or a task would end with the connection.
    fn has_state(&self) -> bool {
        self.connection.group.is_session() || self.connection.tasks.need_the_connection()
    }

    /// Since when the connection has been idle, if it is and may be closed for that.
    fn idle_since(&self) -> Option<Instant> {
        let connection = &self.connection;
        if self.calls + self.listeners > 0 || connection.serves_stdio_session {
            return None;
        }
        if connection.tasks.need_the_connection() && self.last_used.elapsed() < BETWEEN_POLLS {
            return None;
        }
        Some(self.last_used)
    }

    fn lend(&mut self, table: &Arc<Table>, usage: Usage) -> Lease {
        match usage {
            Usage::Listening => self.listeners += 1,
            Usage::Shared => self.calls += 1,
            Usage::Alone => {
                self.calls += 1;
                self.is_held_alone = true;
            }
        }
        Lease { connection: self.connection.clone(), table: table.clone(), usage }
    }

    /// Undoes [`Entry::lend`].
    fn take_back(&mut self, usage: Usage) {
        match usage {
            Usage::Listening => self.listeners -= 1,
            Usage::Shared => self.calls -= 1,
            Usage::Alone => {
                self.calls -= 1;
                self.is_held_alone = false;
            }
        }
        self.last_used = Instant::now();
        // Beside a stray call, no call that must be alone can use the connection again.
        let is_spent = usage == Usage::Alone && self.connection.inbound.calls.has_stray();
        if is_spent && self.idle_since().is_some() {
            self.connection.stop.cancel();
        }
    }
}

impl Lease {
    /// The table that the connection is in.
    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.table
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.table.with_entry(&self.connection, |entry| entry.take_back(self.usage));
        self.table.changed.notify_waiters();
    }
}
