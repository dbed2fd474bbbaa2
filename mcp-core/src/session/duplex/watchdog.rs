//! Noticing a call that blocks its thread.
//!
//! That takes a thread. A timer would not do, since the worker that is blocked may be the one that
//! drives the runtime's timers. There is one for the process, and only while calls are being made.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use tokio::runtime::Handle;

use crate::lock::Lock;

/// A call is found after between one and two of these.
const INTERVAL: Duration = Duration::from_millis(10);
/// How long the thread stays when there is nothing to watch.
const LINGER: Duration = Duration::from_secs(10);

pub(super) trait Watched: Send + Sync {
    /// Steps in if the same call is running as at the last check. Says whether to check again.
    fn check(self: Arc<Self>) -> bool;
}

pub(super) struct Watchdog {
    added: Vec<Weak<dyn Watched>>,
    thread: Option<thread::Thread>,
}

static WATCHDOG: Lock<Watchdog> = Lock::new(Watchdog { added: Vec::new(), thread: None });

impl Watchdog {
    pub(super) fn watch(session: Weak<dyn Watched>, runtime: &Handle) {
        // With one thread there is no other to go on with the session.
        if runtime.metrics().num_workers() == 1 {
            return;
        }
        let mut watchdog = WATCHDOG.lock();
        watchdog.added.push(session);
        if let Some(thread) = &watchdog.thread {
            return thread.unpark();
        }
        match thread::Builder::new().name("mcp-watchdog".into()).spawn(run) {
            Ok(started) => watchdog.thread = Some(started.thread().clone()),
            Err(error) => {
                watchdog.added.clear();
                tracing::warn!("a tool that blocks will hold up its connection: {error}");
            }
        }
    }
}

fn run() {
    let mut watched: Vec<Weak<dyn Watched>> = Vec::new();
    loop {
        if watched.is_empty() && WATCHDOG.lock().added.is_empty() {
            thread::park_timeout(LINGER);
        }
        let mut watchdog = WATCHDOG.lock();
        watched.append(&mut watchdog.added);
        if watched.is_empty() {
            return watchdog.thread = None;
        }
        drop(watchdog);
        watched.retain(|session| session.upgrade().is_some_and(Watched::check));
        thread::sleep(INTERVAL);
    }
}

/// For the calls that have tasks of their own. The worker that polls for IO runs what that wakes, and
/// if this blocks, tokio's other workers sleep on. So one is woken each time that polls stop coming.
pub(super) struct Polls {
    runtime: Handle,
    is_recent: AtomicBool,
    is_watched: AtomicBool,
}

impl Polls {
    pub(super) fn new() -> Self {
        Self { runtime: Handle::current(), is_recent: false.into(), is_watched: false.into() }
    }

    pub(super) fn note(self: &Arc<Self>) {
        self.is_recent.store(true, SeqCst);
        if !self.is_watched.swap(true, SeqCst) {
            Watchdog::watch(Arc::downgrade(self) as _, &self.runtime);
        }
    }
}

impl Watched for Polls {
    fn check(self: Arc<Self>) -> bool {
        if self.is_recent.swap(false, SeqCst) {
            return true;
        }
        self.is_watched.store(false, SeqCst);
        self.runtime.spawn(async {});
        false
    }
}
