//! Whose each task is. The server sees one identity, the relay's, and so cannot keep the relay's callers apart.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::{BuildHasher, RandomState},
};

use mcp_core::{Caller, Context, Error};
use parking_lot::Mutex;

use crate::unknown::unknown_task;

/// How many tasks are remembered. An older task, or one made through another replica, is guarded by its id alone.
const MAX_TASKS: usize = 100_000;

/// The identity that has made each task.
#[derive(Default)]
pub(super) struct TaskOwners {
    hasher: RandomState,
    table: Mutex<OwnerTable>,
}

/// A task's id and its owner's identity, as keyed hashes, which have one size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ownership {
    task: u64,
    owner: u64,
}

#[derive(Default)]
struct OwnerTable {
    /// One id may have several owners: each identity may have a child of its own, and children may count alike.
    ownerships: BTreeSet<Ownership>,
    oldest_first: VecDeque<Ownership>,
}

impl TaskOwners {
    /// Notes that this caller has made the task `id`. A caller with no identity owns nothing.
    pub(super) fn note(&self, id: &str, cx: &Context) {
        if cx.caller().is_some() {
            let ownership = self.ownership(id, cx);
            self.table.lock().add(ownership);
        }
    }

    /// Refuses another identity's task as if it did not exist.
    pub(super) fn check(&self, id: &str, cx: &Context) -> Result<(), Error> {
        let claimed = self.ownership(id, cx);
        let table = self.table.lock();
        if table.has_owner(claimed.task) && !table.ownerships.contains(&claimed) {
            return Err(unknown_task(id));
        }
        Ok(())
    }

    fn ownership(&self, id: &str, cx: &Context) -> Ownership {
        let identity = cx.caller().map(Caller::id);
        Ownership { task: self.hasher.hash_one(id), owner: self.hasher.hash_one(identity) }
    }
}

impl OwnerTable {
    fn add(&mut self, ownership: Ownership) {
        if !self.ownerships.insert(ownership) {
            return;
        }
        self.oldest_first.push_back(ownership);
        if self.oldest_first.len() > MAX_TASKS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ownerships.remove(&oldest);
        }
    }

    fn has_owner(&self, task: u64) -> bool {
        let any_owner = Ownership { task, owner: 0 }..=Ownership { task, owner: u64::MAX };
        self.ownerships.range(any_owner).next().is_some()
    }
}
