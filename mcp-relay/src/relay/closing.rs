//! Whether a relay has been closed. Whatever may wait for long must stop waiting when that happens.

use mcp_core::{Error, ErrorKind};
use tokio_util::sync::CancellationToken;

/// The signal that closes a relay. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Closing(CancellationToken);

impl Closing {
    /// Closes the relay, and so stops every connection.
    pub(super) fn begin(&self) {
        self.0.cancel();
    }

    pub(super) fn has_begun(&self) -> bool {
        self.0.is_cancelled()
    }

    /// A token for stopping one connection. Closing the relay cancels it too.
    pub(super) fn stop_token(&self) -> CancellationToken {
        self.0.child_token()
    }

    /// Fails if the relay is closed.
    pub(super) fn check(&self) -> Result<(), Error> {
        if self.has_begun() { Err(closed()) } else { Ok(()) }
    }

    /// The outcome of `work`, or an error if the relay is closed first.
    pub(super) async fn unless_closed<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let outcome = self.0.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(closed()))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "The relay is closed")
}
