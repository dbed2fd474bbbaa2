//! A semaphore for each name, which takes memory only while someone has a turn or waits for one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// By default, each name has one turn at a time. Clones share the turns.
#[derive(Clone)]
pub(super) struct Turns {
    at_once: usize,
    locks: Arc<Mutex<HashMap<String, Lock>>>,
}

struct Lock {
    semaphore: Arc<Semaphore>,
    users: usize,
}

/// One user of a lock. Dropping it lets the next one in.
pub(super) struct Turn {
    turns: Turns,
    name: String,
    permit: Option<OwnedSemaphorePermit>,
}

impl Default for Turns {
    fn default() -> Self {
        Self::new(1)
    }
}

impl Turns {
    /// Gives each name this many turns at once.
    pub(super) fn new(at_once: usize) -> Self {
        Self { at_once, locks: Arc::default() }
    }

    pub(super) async fn wait_for(&self, name: &str) -> Turn {
        let semaphore = self.add_user(name);
        // It is made before the wait, so that a user who gives up is counted out too.
        let mut turn = Turn { turns: self.clone(), name: name.to_owned(), permit: None };
        // The semaphore is never closed.
        turn.permit = semaphore.acquire_owned().await.ok();
        turn
    }

    fn add_user(&self, name: &str) -> Arc<Semaphore> {
        let mut locks = self.locks.lock();
        let lock = locks.entry(name.to_owned()).or_insert_with(|| Lock {
            semaphore: Arc::new(Semaphore::new(self.at_once)),
            users: 0,
        });
        lock.users += 1;
        lock.semaphore.clone()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut locks = self.turns.locks.lock();
        let Some(lock) = locks.get_mut(&self.name) else { return };
        lock.users -= 1;
        if lock.users == 0 {
            locks.remove(&self.name);
        }
    }
}
