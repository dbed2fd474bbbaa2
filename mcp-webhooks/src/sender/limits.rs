//! How many posts may be under way, and how many connections may be kept between them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use url::{Origin, Url};

use super::turns::{Turn, Turns};

/// Each post may have a lookup on one of tokio's 512 blocking threads, so this leaves half of them to others.
const MAX_POSTS: usize = 256;
const MAX_POSTS_OF_A_CALLER: usize = 32;

/// Connections are kept to this many origins. A post to any other has a connection for itself alone.
const MAX_KEPT_ORIGINS: usize = 64;
pub(super) const MAX_IDLE_FOR_AN_ORIGIN: usize = 8;
pub(super) const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Leave to make one post. It is held until both the post and its lookup of the host have ended.
pub(super) struct Slot {
    _of_caller: Turn,
    _of_all: Option<OwnedSemaphorePermit>,
}

pub(super) struct Slots {
    of_callers: Turns,
    of_all: Arc<Semaphore>,
}

impl Slots {
    pub(super) fn new() -> Self {
        Self {
            of_callers: Turns::new(MAX_POSTS_OF_A_CALLER),
            of_all: Arc::new(Semaphore::new(MAX_POSTS)),
        }
    }

    pub(super) async fn wait_for(&self, caller_id: &str) -> Slot {
        // The caller's own turn comes first, so that its backlog never stands in line before another caller's post.
        let of_caller = self.of_callers.wait_for(caller_id).await;
        // The semaphore is never closed.
        let of_all = self.of_all.clone().acquire_owned().await.ok();
        Slot { _of_caller: of_caller, _of_all: of_all }
    }
}

/// The origins to which connections are kept, with the time of the last post to each.
#[derive(Default)]
pub(super) struct KeptOrigins(Mutex<HashMap<Origin, Instant>>);

impl KeptOrigins {
    /// Notes a post to `url`, and says whether its connection may be kept.
    pub(super) fn admit(&self, url: &Url) -> bool {
        let origin = url.origin();
        let mut kept = self.0.lock();
        if !kept.contains_key(&origin) {
            // The pool looks for idle connections once in each timeout, so one may last for two.
            kept.retain(|_, last_post| last_post.elapsed() < 2 * IDLE_CONNECTION_TIMEOUT);
            if kept.len() >= MAX_KEPT_ORIGINS {
                return false;
            }
        }
        kept.insert(origin, Instant::now());
        true
    }
}
