//! Keeping logs apart on a modern server's stdio, where they name no call.
//!
//! A second connection would be a second process, with none of the first one's state. So a call that takes
//! logs has the connection to itself, and the others wait. Nobody waits long: after that, calls run
//! together, and a log that could be another call's is dropped.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock},
    time::{Instant, timeout},
};

/// How long a call may keep others waiting.
const MAX_HOLD: Duration = Duration::from_secs(5);
/// How long a call waits for its turn before it runs without one.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// The queue of one connection's calls. A call that takes logs locks it for writing, and any other for reading.
#[derive(Default)]
pub(crate) struct Turns(Arc<RwLock<()>>);

/// One call's turn, which lasts until it is dropped. It has neither guard if the call has waited in vain.
pub(crate) struct Turn {
    _shared: Option<OwnedRwLockReadGuard<()>>,
    _alone: Option<OwnedRwLockWriteGuard<()>>,
    /// When the call must drop its turn, even if it is still running.
    pub(crate) ends: Instant,
}

impl Turns {
    /// Waits until a call may run.
    pub(crate) async fn take(&self, takes_logs: bool) -> Turn {
        if takes_logs {
            let guard = timeout(MAX_WAIT, self.0.clone().write_owned()).await.ok();
            Turn { _shared: None, _alone: guard, ends: Instant::now() + MAX_HOLD }
        } else {
            let guard = timeout(MAX_WAIT, self.0.clone().read_owned()).await.ok();
            Turn { _shared: guard, _alone: None, ends: Instant::now() + MAX_HOLD }
        }
    }
}
