//! Keeping logs apart on a modern server's stdio, where they name no call.
//!
//! A second connection would be a second process, with none of the first one's state. So a call that takes
//! logs has the connection to itself, and the others wait. Nobody waits long: after that calls run
//! together, and a log that could be another's is dropped.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock},
    time::{Instant, timeout},
};

const MAX_HOLD: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Turns(Arc<RwLock<()>>);

pub(super) struct Turn {
    _shared: Option<OwnedRwLockReadGuard<()>>,
    _alone: Option<OwnedRwLockWriteGuard<()>>,
    pub(super) ends: Instant,
}

impl Turns {
    pub(super) async fn take(&self, takes_logs: bool) -> Turn {
        let (_shared, _alone) = if takes_logs {
            (None, timeout(MAX_WAIT, self.0.clone().write_owned()).await.ok())
        } else {
            (timeout(MAX_WAIT, self.0.clone().read_owned()).await.ok(), None)
        };
        Turn { _shared, _alone, ends: Instant::now() + MAX_HOLD }
    }
}
