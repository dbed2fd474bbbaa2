//! Sending a message that nobody waits for, from code that cannot wait, such as a `Drop`.

use std::time::Duration;

use tokio::{runtime::Handle, time::timeout};

/// How long a message that nobody waits for may take.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(5);

/// Runs `sending` on a task of its own, for up to the [`TIME_LIMIT`]. With no runtime, nothing is sent.
pub(super) fn spawn(sending: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(async { timeout(TIME_LIMIT, sending).await });
    }
}
