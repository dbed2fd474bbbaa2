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

pub(super) struct WriteTimer {
    wakeups: Arc<Wakeups>,
    waker: Waker,
    /// Set while the sink is not taking anything.
    timer: Option<Pin<Box<Sleep>>>,
    second: Option<Pin<Box<Sleep>>>,
}

#[derive(Default)]
struct Wakeups {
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
        Self { waker: wakeups.clone().into(), wakeups, timer: None, second: None }
    }

    /// Passes the sink's wake-ups on to `task`.
    pub(super) fn register(&self, task: &Context<'_>) {
        self.wakeups.task.register(task.waker());
    }

    /// The context to poll the sink with, once the task is [registered](Self::register).
    pub(super) fn watching(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    pub(super) fn clear(&mut self) {
        (self.timer, self.second) = (None, None);
    }

    /// True once in each second for which the sink has been still.
    pub(super) fn has_second_passed(&mut self, task: &mut Context<'_>) -> bool {
        let second = self.second.get_or_insert_with(|| Box::pin(sleep(Duration::from_secs(1))));
        let has_passed = second.as_mut().poll(task).is_ready();
        if has_passed {
            self.second = None;
            task.waker().wake_by_ref();
        }
        has_passed
    }

    /// Notes that the sink is pending, and says whether it has been still for `timeout`.
    pub(super) fn is_over(&mut self, timeout: Duration, task: &mut Context<'_>) -> bool {
        if self.wakeups.seen.swap(false, Relaxed) {
            self.clear();
        }
        self.timer.get_or_insert_with(|| Box::pin(sleep(timeout))).as_mut().poll(task).is_ready()
    }
}
