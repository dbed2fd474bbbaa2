//! Timeouts that do not count the time for which a person is waited for.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout};

/// The output of `work`, unless it takes longer than `limit` since it began or since the last
/// pause. See [`Transport::last_pause`](crate::Transport::last_pause).
pub async fn patiently<T>(
    limit: Duration,
    last_pause: impl Fn() -> Option<std::time::Instant>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut work, mut wait) = (pin!(work), limit);
    while !wait.is_zero() {
        if let Ok(output) = timeout(wait, &mut work).await {
            return Some(output);
        }
        wait = limit.saturating_sub(Instant::from_std(last_pause()?).elapsed());
    }
    None
}
