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

use parking_lot::Mutex;

/// A call is found after between one and two of these.
const INTERVAL: Duration = Duration::from_millis(10);
/// How long the thread stays when there is nothing to watch.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) trait Watched: Send + Sync {
    /// Steps in if the same call is running as at the last check. Says whether to check again.
    fn check(self: Arc<Self>) -> bool;
}

pub(crate) struct Watchdog {
    added: Vec<Weak<dyn Watched>>,
    thread: Option<thread::Thread>,
}

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { added: Vec::new(), thread: None });

impl Watchdog {
    pub(crate) fn watch(session: Weak<dyn Watched>, runtime: &Handle) {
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

/// The polls of an endpoint's handlers. The worker that polls for IO runs what that wakes, and if this
/// blocks, tokio's other workers sleep on. So one is woken each time that polls stop coming.
#[derive(Default)]
pub(super) struct Polls {
    runtime: Mutex<Option<Handle>>,
    is_recent: AtomicBool,
    is_watched: AtomicBool,
}

impl Polls {
    pub(super) fn note(self: &Arc<Self>) {
        // Read first, since every worker comes here for every call.
        if !self.is_recent.load(SeqCst) {
            self.is_recent.store(true, SeqCst);
        }
        if !self.is_watched.load(SeqCst)
            && !self.is_watched.swap(true, SeqCst)
            && let Ok(runtime) = Handle::try_current()
        {
            *self.runtime.lock() = Some(runtime.clone());
            Watchdog::watch(Arc::downgrade(self) as _, &runtime);
        }
    }
}

impl Watched for Polls {
    fn check(self: Arc<Self>) -> bool {
        if self.is_recent.swap(false, SeqCst) {
            return true;
        }
        let runtime = self.runtime.lock().clone();
        self.is_watched.store(false, SeqCst);
        runtime.inspect(|runtime| drop(runtime.spawn(async {})));
        // A poll that began just now has seen that it is watched.
        self.is_recent.load(SeqCst) && !self.is_watched.swap(true, SeqCst)
    }
}
