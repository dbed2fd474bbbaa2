//! A lock for each name, which takes memory only while someone has it or waits for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Lock>>);

#[derive(Default)]
struct Lock {
    mutex: Arc<AsyncMutex<()>>,
    users: usize,
}

/// One user of a lock. Dropping it lets the next one in.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    name: &'a str,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub(super) async fn wait_for<'a>(&'a self, name: &'a str) -> Turn<'a> {
        let mutex = self.add_user(name);
        // It is made before the wait, so that a user who gives up is counted out too.
        let mut turn = Turn { turns: self, name, guard: None };
        turn.guard = Some(mutex.lock_owned().await);
        turn
    }

    fn add_user(&self, name: &str) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock();
        let lock = locks.entry(name.to_owned()).or_default();
        lock.users += 1;
        lock.mutex.clone()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut locks = self.turns.0.lock();
        let Some(lock) = locks.get_mut(self.name) else { return };
        lock.users -= 1;
        if lock.users == 0 {
            locks.remove(self.name);
        }
    }
}
