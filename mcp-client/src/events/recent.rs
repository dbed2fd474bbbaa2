//! Remembering the latest ids, so that a repeat can be told from something new.

use std::{
    collections::{HashSet, VecDeque},
    hash::{BuildHasher, RandomState},
};

/// How many ids are remembered.
const MAX_IDS: usize = 10_000;

/// The latest ids. Only a hash of each is kept, so that long ids take no more memory. Its key is random, so a peer
/// cannot choose ids that have the same hash.
#[derive(Debug, Default)]
pub(super) struct RecentIds {
    hasher: RandomState,
    hashes: HashSet<u64>,
    oldest_first: VecDeque<u64>,
}

impl RecentIds {
    pub(super) fn contains(&self, id: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one(id))
    }

    /// Remembers `id`, and says whether it is new.
    pub(super) fn insert(&mut self, id: &str) -> bool {
        let hash = self.hasher.hash_one(id);
        if !self.hashes.insert(hash) {
            return false;
        }
        if self.oldest_first.len() == MAX_IDS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.hashes.remove(&oldest);
        }
        self.oldest_first.push_back(hash);
        true
    }
}
