//! The tasks of 2025-11-25 that one part has made. Each is known only to the session that it was made for.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
};

use mcp_core::Context;

/// How many of one part's tasks are remembered.
const MAX_TASKS: usize = 10_000;

/// One part's tasks in all sessions.
#[derive(Default)]
pub(super) struct SessionTasks {
    hasher: RandomState,
    /// For each task, a keyed hash of its session's number and its id.
    oldest_first: VecDeque<u64>,
}

impl SessionTasks {
    /// Notes that the part has made the task `id` for the session of `cx`, if there is one.
    pub(super) fn add(&mut self, id: &str, cx: &Context) {
        let Some(key) = self.key(id, cx) else { return };
        self.oldest_first.push_back(key);
        if self.oldest_first.len() > MAX_TASKS {
            self.oldest_first.pop_front();
        }
    }

    /// Whether the part has made the task `id` for the session of `cx`.
    pub(super) fn has(&self, id: &str, cx: &Context) -> bool {
        self.key(id, cx).is_some_and(|key| self.oldest_first.contains(&key))
    }

    fn key(&self, id: &str, cx: &Context) -> Option<u64> {
        let session_number = cx.session()?.info().number();
        Some(self.hasher.hash_one((session_number, id)))
    }
}
