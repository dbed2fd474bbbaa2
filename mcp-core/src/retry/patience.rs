//! Timeouts that do not count the time for which a person is waited for.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout};

/// The output of `work`, or `None` if it takes longer than `limit` since it began or since the last pause.
/// `last_pause` tells when a person was last waited for: see [`Transport::last_pause`](crate::Transport::last_pause).
pub async fn patiently<T>(
    limit: Duration,
    last_pause: impl Fn() -> Option<std::time::Instant>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    let mut wait = limit;
    while !wait.is_zero() {
        if let Ok(output) = timeout(wait, &mut work).await {
            return Some(output);
        }
        let since_pause = Instant::from_std(last_pause()?).elapsed();
        wait = limit.saturating_sub(since_pause);
    }
    None
}
