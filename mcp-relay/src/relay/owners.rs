//! Whose each task is. The server sees one identity, the relay's, and cannot keep its callers apart.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::{BuildHasher, RandomState},
};

use mcp_core::{Caller, Context, Error, exchange::Quoted};
use parking_lot::Mutex;

/// How many are remembered. An older task, or one made through another replica, is guarded by its id alone.
const MAX_TASKS: usize = 100_000;

/// Ids and identities are kept as keyed hashes, which have one size.
#[derive(Default)]
pub(super) struct Owners {
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// Pairs of a task and its owner. Each identity may have a child of its own, and those may count alike.
    owners: BTreeSet<(u64, u64)>,
    oldest_first: VecDeque<(u64, u64)>,
}

impl Owners {
    fn hashes(&self, id: &str, cx: &Context) -> (u64, u64) {
        (self.hasher.hash_one(id), self.hasher.hash_one(cx.caller().map(Caller::id)))
    }

    pub(super) fn note(&self, id: &str, cx: &Context) {
        let (pair, mut table) = (self.hashes(id, cx), self.table.lock());

        if cx.caller().is_none() || !table.owners.insert(pair) {
            return;
        }
        table.oldest_first.push_back(pair);
        if table.oldest_first.len() > MAX_TASKS {
            table.oldest_first.pop_front().map(|oldest| table.owners.remove(&oldest));
        }
    }

    /// Refuses another's task as one that does not exist.
    pub(super) fn check(&self, id: &str, cx: &Context) -> Result<(), Error> {
        let ((task, caller), table) = (self.hashes(id, cx), self.table.lock());
        let is_known = table.owners.range((task, 0)..=(task, u64::MAX)).next().is_some();
        if !is_known || table.owners.contains(&(task, caller)) {
            return Ok(());
        }
        Err(Error::invalid_params(format!("The task {} is unknown, or has expired", Quoted(id))))
    }
}
