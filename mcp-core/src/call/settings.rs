//! What all the calls of one endpoint have in common.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::ask::{Sealer, StateKey};

pub(crate) struct CallSettings {
    pub(crate) sealer: Sealer,
    pub(crate) answer_timeout: Duration,
    pub(crate) grace_period: Duration,
    /// Cancelled once the endpoint is stopping, and no answer can reach it any more.
    pub(crate) answers_end: CancellationToken,
    /// Each call that goes on with no request holds a clone, so that a shutdown can wait for it.
    unattended: Arc<()>,
}

impl CallSettings {
    pub(crate) fn new(
        state_keys: Vec<StateKey>,
        answer_timeout: Duration,
        grace_period: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            sealer: Sealer::new(state_keys, answer_timeout),
            answer_timeout,
            grace_period,
            answers_end: CancellationToken::new(),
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
