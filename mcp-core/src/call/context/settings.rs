//! What all the calls of one endpoint have in common.
//!
//! A call may outlive its endpoint, and a handler may keep a context. So nothing here keeps the endpoint or its
//! handler alive.

use std::{sync::Arc, time::Duration};

use http::Extensions;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Semaphore, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::ReadJudge;
use crate::{
    budget::{Budget, Unsent},
    call::ask::{Sealer, StateKey},
};

/// How many trial reads may run at once in one endpoint. The `reading` module explains trial reads.
const MAX_TRIAL_READS: usize = 1000;

/// The settings, keys and counts that the calls of one endpoint share.
pub(crate) struct CallSettings {
    pub(crate) sealer: Sealer,
    /// How long a question waits for its answer.
    pub(crate) answer_timeout: Duration,
    /// How long a cancelled tool that writes may go on.
    pub(crate) grace_period: Duration,
    pub(crate) budget: Budget,
    /// The output that waits for its readers, with the gauge of the bytes of calls.
    pub(super) unsent: Arc<Unsent>,
    /// Cancelled once the endpoint is stopping, and no answer can reach it any more.
    pub(crate) answers_end: CancellationToken,
    /// Gives trial reads to the endpoint's handler. With no judge, every trial read fails.
    pub(super) judge_of_reads: Option<Box<dyn ReadJudge>>,
    /// A permit for each trial read that may run, since one change starts a read for each of its listeners.
    pub(super) trial_reads: Semaphore,
    /// Each call that goes on with no request holds a clone, so that a shutdown can wait for the call. Such a call
    /// waits for a modern caller's answers, or is finishing after it was given up.
    unattended: Arc<()>,
    /// The values of [`EndpointHandle::shared`](crate::EndpointHandle::shared).
    pub(crate) shared: Mutex<Extensions>,
}

impl CallSettings {
    /// The settings of a new endpoint. `judge_of_reads` must hold the endpoint's handler only weakly.
    pub(crate) fn new(
        judge_of_reads: Option<Box<dyn ReadJudge>>,
        state_keys: Vec<StateKey>,
        answer_timeout: Duration,
        grace_period: Duration,
        budget: Budget,
        unsent: Arc<Unsent>,
    ) -> Arc<Self> {
        Arc::new(Self {
            sealer: Sealer::new(state_keys, answer_timeout),
            answer_timeout,
            grace_period,
            budget,
            unsent,
            answers_end: CancellationToken::new(),
            judge_of_reads,
            trial_reads: Semaphore::new(MAX_TRIAL_READS),
            unattended: Arc::default(),
            shared: Mutex::default(),
        })
    }

    /// Counts a call as going on with no request, until the returned value is dropped.
    pub(crate) fn count_unattended(&self) -> impl Send + use<> {
        self.unattended.clone()
    }

    /// Whether any call is going on with no request.
    pub(crate) fn has_unattended_calls(&self) -> bool {
        Arc::strong_count(&self.unattended) > 1
    }

    /// Runs `work` on a task of its own, and counts it as unattended for that long. With no runtime there is
    /// nothing to run it on, so `work` is dropped and this returns `None`.
    pub(super) fn spawn_unattended(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let counted = self.count_unattended();
        let running = async move {
            work.await;
            drop(counted);
        };
        let runtime = Handle::try_current().ok()?;
        Some(runtime.spawn(running.in_current_span()))
    }
}
