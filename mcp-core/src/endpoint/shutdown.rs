//! Stopping an endpoint: first its calls have the grace period, and then those that were cancelled.

use std::{sync::Arc, time::Duration};

use futures::future::{join, join_all};
use tokio::time::{sleep, timeout};

use super::Endpoint;

/// How long middleware may take to see that a tool was dropped at the end of its grace period.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How long a call may take to be dropped once it is told. One that is not has a connection of the application's.
const TO_BE_DROPPED: Duration = Duration::from_millis(100);

/// Polled, so that finishing a call never has to signal anyone.
async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(10)).await;
    }
}

impl Endpoint {
    /// Stops gently: idle streams and duplex sessions end, and running calls get the grace period. Then it
    /// goes on as [`Endpoint::cancel_calls`], and so returns when no call is left or all have had their time.
    pub async fn shutdown(&self) {
        let shutdown = &self.0.shutdown;
        let drained =
            until(|| self.0.admission.is_idle() && Arc::strong_count(&shutdown.delays) == 1);
        let _ = timeout(self.grace_period(), join(self.begin_shutdown(), drained)).await;
        self.cancel_calls().await;
    }

    /// Stops with no grace: it cancels tasks, calls that wait for an answer, and those of sessions. A modern call
    /// over HTTP is cancelled by closing its connection. It returns when they, and all calls that were cancelled before, have
    /// [stopped](crate::Context::is_cancelled).
    pub async fn cancel_calls(&self) {
        self.0.shutdown.cancelling.cancel();
        self.0.calls.answers_end.cancel();
        let stopped = async {
            self.begin_shutdown().await;
            // Those that have just been told are dropped on other tasks, and are counted only then.
            let _ = timeout(TO_BE_DROPPED, until(|| self.0.admission.is_idle())).await;
            until(|| !self.0.calls.has_unattended_calls()).await;
        };
        let _ = timeout(self.grace_period().saturating_add(LAST_WORDS), stopped).await;
    }

    /// Tells everything that the endpoint is stopping, and returns the work that was left for that moment.
    fn begin_shutdown(&self) -> impl Future<Output = ()> + use<> {
        let shutdown = &self.0.shutdown;
        let wound_down = (!self.is_stopping()).then(|| shutdown.wound_down.clone().drop_guard());
        shutdown.stopping.cancel();
        // With replicas an answer can still come through another.
        if self.store().is_none() {
            self.0.calls.answers_end.cancel();
        }
        // With the delay, a second caller waits for the work that the first has taken.
        let delay = self.delay_shutdown();
        let work = std::mem::take(&mut *shutdown.work.lock());
        async move {
            join_all(work).await;
            drop((delay, wound_down));
        }
    }

    /// Whether [`Endpoint::shutdown`] has been called.
    pub fn is_stopping(&self) -> bool {
        self.0.shutdown.stopping.is_cancelled()
    }

    /// Resolves when a shutdown has no more time for running calls. Whatever runs one with no connection must
    /// then drop it.
    pub fn cancelling(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.shutdown.cancelling.clone().cancelled_owned()
    }

    /// Makes [`Endpoint::shutdown`] wait for the value to be dropped, as it does for a call.
    pub fn delay_shutdown(&self) -> impl Send + Sync + use<> {
        self.0.shutdown.delays.clone()
    }

    /// Has [`Endpoint::shutdown`] run `work`, for as long as the grace period lasts.
    pub fn on_shutdown(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.shutdown.work.lock().push(Box::pin(work));
    }
}
