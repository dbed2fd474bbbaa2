//! How far a legacy handshake has come.
//!
//! A session in which no `initialize` has come has no steps left, so nothing waits for a modern caller.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use tokio::sync::Notify;

/// The step in which we answer `initialize`.
const ANSWERING: u8 = 1;
/// The step in which the client sends `notifications/initialized`. Any message counts, as some clients leave it out.
const AWAITING_CLIENT: u8 = 2;

/// Lets a session wait for the end of its handshake. The two steps can end in either order.
#[derive(Default)]
pub(super) struct HandshakeProgress {
    /// One bit for each step that is still to come.
    steps: AtomicU8,
    changed: Notify,
}

impl HandshakeProgress {
    /// Notes that an `initialize` has come. With `awaits_client`, the handshake lasts until the client's next message.
    pub(super) fn begin(&self, awaits_client: bool) {
        let steps = if awaits_client { ANSWERING | AWAITING_CLIENT } else { ANSWERING };
        self.steps.store(steps, SeqCst);
    }

    /// Notes that `initialize` has its outcome.
    pub(super) fn note_answer(&self) {
        self.complete(ANSWERING);
    }

    /// Notes that a message has come from the client.
    pub(super) fn note_message(&self) {
        if self.steps.load(SeqCst) & AWAITING_CLIENT != 0 {
            self.complete(AWAITING_CLIENT);
        }
    }

    fn complete(&self, step: u8) {
        self.steps.fetch_and(!step, SeqCst);
        self.changed.notify_waiters();
    }

    /// Waits until no step is left.
    pub(super) async fn completed(&self) {
        loop {
            // Register before looking, so that no change is missed.
            let changed = self.changed.notified();
            if self.steps.load(SeqCst) == 0 {
                return;
            }
            changed.await;
        }
    }
}
