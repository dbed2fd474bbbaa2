//! The two limits on the wait for a task: on the whole wait, and on the time without a change.
//!
//! Time that is spent in a callback for a question counts for neither.

use std::time::Duration;

use mcp_core::{Error, ErrorKind};
use tokio::time::{Instant, timeout};

use crate::{
    call_settings::{CallSettings, TaskRole},
    config::ClientConfig,
};

/// Keeps the time of one call's wait for its task.
pub(super) struct WaitClock {
    /// When the wait began, moved on by the time that callbacks have taken.
    began: Instant,
    /// When the task last had progress or answers.
    changed: Instant,
    max_wait: Duration,
    /// Only a timeout of the call's own limits this.
    max_unchanged: Duration,
    /// Whether the task is cancelled when the time runs out.
    cancels: bool,
}

/// One of the two limits. Of two, the lesser is the one that is reached first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Limit {
    left: Duration,
    whole: Duration,
    /// The name of the setting that the limit comes from.
    setting: &'static str,
}

impl Limit {
    fn new(whole: Duration, since: Instant, setting: &'static str) -> Self {
        Self { left: whole.saturating_sub(since.elapsed()), whole, setting }
    }
}

impl WaitClock {
    pub(super) fn start(config: &ClientConfig, settings: &CallSettings) -> Self {
        let now = Instant::now();
        Self {
            began: now,
            changed: now,
            max_wait: config.max_timeout.max(settings.timeout.unwrap_or_default()),
            max_unchanged: settings.timeout.unwrap_or(Duration::MAX),
            cancels: settings.task_role == TaskRole::MayBecomeTask,
        }
    }

    pub(super) fn note_change(&mut self) {
        self.changed = Instant::now();
    }

    /// Notes that the callbacks have answered the questions which they were `asked` at that time.
    pub(super) fn note_answers(&mut self, asked: Instant) {
        self.began += asked.elapsed();
        self.note_change();
    }

    /// The output of `work`. It fails if either limit is reached first.
    pub(super) async fn limit<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let on_wait = Limit::new(self.max_wait, self.began, "max_timeout");
        let on_unchanged = Limit::new(self.max_unchanged, self.changed, "timeout");
        let Limit { left, whole, setting } = on_wait.min(on_unchanged);
        timeout(left, work).await.map_err(|_| {
            let fate = if self.cancels { "so it was cancelled" } else { "and it goes on" };
            let message = format!("No result of the task came in {whole:?} ({setting}), {fate}");
            Error::new(ErrorKind::Timeout, message)
        })
    }
}
