//! Telling a peer that reads slowly from one that has stopped.
//!
//! A sink stays pending until a whole frame is out, however long that takes. But it asks to be
//! polled again each time that it can write more, and that is a sign of life.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
    time::Duration,
};

use futures::task::AtomicWaker;
use tokio::time::{Sleep, sleep};

/// Measures for how long a sink has been *still*: pending, and without waking its task.
pub(super) struct WriteTimer {
    wakeups: Arc<Wakeups>,
    /// Leads to `wakeups`. The sink is polled with it.
    waker: Waker,
    /// The write timeout. It is set while the sink is not taking anything.
    timeout: Option<Pin<Box<Sleep>>>,
    /// The current second of [`Self::has_second_passed`].
    second: Option<Pin<Box<Sleep>>>,
}

/// A waker that notes each wake-up, and passes it on.
#[derive(Default)]
struct Wakeups {
    /// Whether there has been a wake-up since the timer last looked.
    seen: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Wakeups {
    fn wake(self: Arc<Self>) {
        self.seen.store(true, Relaxed);
        self.task.wake();
    }
}

impl WriteTimer {
    pub(super) fn new() -> Self {
        let wakeups = Arc::new(Wakeups::default());
        Self { waker: wakeups.clone().into(), wakeups, timeout: None, second: None }
    }

    /// Passes the sink's wake-ups on to `task`.
    pub(super) fn register(&self, task: &Context<'_>) {
        self.wakeups.task.register(task.waker());
    }

    /// The context to poll the sink with, once the task is [registered](Self::register).
    pub(super) fn sink_context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Notes that the sink has made progress.
    pub(super) fn clear(&mut self) {
        self.timeout = None;
        self.second = None;
    }

    /// True once in each second for which the sink has been still.
    pub(super) fn has_second_passed(&mut self, task: &mut Context<'_>) -> bool {
        let second = self.second.get_or_insert_with(|| Box::pin(sleep(Duration::from_secs(1))));
        let has_passed = second.as_mut().poll(task).is_ready();
        if has_passed {
            self.second = None;
            // The next second starts only when this is called again.
            task.waker().wake_by_ref();
        }
        has_passed
    }

    /// Notes that the sink is pending, and says whether it has been still for `limit`.
    pub(super) fn is_over(&mut self, limit: Duration, task: &mut Context<'_>) -> bool {
        if self.wakeups.seen.swap(false, Relaxed) {
            self.clear();
        }
        let timeout = self.timeout.get_or_insert_with(|| Box::pin(sleep(limit)));
        timeout.as_mut().poll(task).is_ready()
    }
}
