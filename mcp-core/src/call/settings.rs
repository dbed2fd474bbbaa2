//! What all the calls of one endpoint have in common.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    Handler,
    ask::{Sealer, StateKey},
};

const MAX_TRIAL_READS: usize = 1000;

pub(crate) struct CallSettings {
    /// The endpoint's, for trial reads.
    pub(crate) handler: Option<Weak<dyn Handler>>,
    pub(crate) sealer: Sealer,
    pub(crate) answer_timeout: Duration,
    pub(crate) grace_period: Duration,
    /// Cancelled once the endpoint is stopping, and no answer can reach it any more.
    pub(crate) answers_end: CancellationToken,
    /// A permit for each trial read that may run, since one change starts one for each of its listeners.
    pub(crate) trial_reads: Semaphore,
    /// Each call that goes on with no request holds a clone, so that a shutdown can wait for it.
    unattended: Arc<()>,
}

impl CallSettings {
    pub(crate) fn new(
        handler: Option<&Arc<dyn Handler>>,
        state_keys: Vec<StateKey>,
        answer_timeout: Duration,
        grace_period: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            handler: handler.map(Arc::downgrade),
            sealer: Sealer::new(state_keys, answer_timeout),
            answer_timeout,
            grace_period,
            answers_end: CancellationToken::new(),
            trial_reads: Semaphore::new(MAX_TRIAL_READS),
            unattended: Arc::default(),
        })
    }

    /// Counts a call as going on with no request, until the value is dropped.
    pub(crate) fn count_unattended(&self) -> impl Send + use<> {
        self.unattended.clone()
    }

    pub(crate) fn has_unattended_calls(&self) -> bool {
        Arc::strong_count(&self.unattended) > 1
    }
}
