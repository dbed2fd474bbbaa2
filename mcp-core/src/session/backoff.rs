//! Waiting between attempts.

use std::time::Duration;

/// Waits that double from 100 ms to 30 s. Each is cut by up to half at random, so that the clients
/// of a restarted server do not all return at once.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Waits after a failure, and for at least as long as the peer asked.
    pub async fn wait(&mut self, at_least: Duration) {
        let full = Duration::from_millis(100 << self.failures.min(9)).min(Duration::from_secs(30));
        let jitter = f64::from(getrandom::u32().unwrap_or_default() % 1000) / 2000.0;
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(full.mul_f64(1.0 - jitter).max(at_least)).await;
    }

    /// How many waits there have been.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}
