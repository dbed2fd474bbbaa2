//! How far a legacy handshake has come.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use tokio::sync::Notify;

const ANSWERING: u8 = 1;
/// Any message counts for `notifications/initialized`, which some clients leave out.
const AWAITING_CLIENT: u8 = 2;

#[derive(Default)]
pub(in crate::endpoint) struct HandshakeProgress {
    /// The steps that are still to come.
    steps: AtomicU8,
    changed: Notify,
}

impl HandshakeProgress {
    pub(in crate::endpoint) fn begin(&self, awaits_client: bool) {
        self.steps
            .store(if awaits_client { ANSWERING | AWAITING_CLIENT } else { ANSWERING }, SeqCst);
    }

    pub(in crate::endpoint) fn note_answer(&self) {
        self.complete(ANSWERING);
    }

    pub(in crate::endpoint) fn note_message(&self) {
        if self.steps.load(SeqCst) & AWAITING_CLIENT != 0 {
            self.complete(AWAITING_CLIENT);
        }
    }

    fn complete(&self, step: u8) {
        self.steps.fetch_and(!step, SeqCst);
        self.changed.notify_waiters();
    }

    pub(in crate::endpoint) async fn completed(&self) {
        loop {
            let changed = self.changed.notified();
            if self.steps.load(SeqCst) == 0 {
                return;
            }
            changed.await;
        }
    }
}
