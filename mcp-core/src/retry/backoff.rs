//! Waiting between attempts.

use std::time::Duration;

use crate::random;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Waits that double from 100 ms to 30 s. Each is cut by up to half at random, so that the clients
/// of a restarted server do not all return at once.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// A wait that is `first` after no earlier failure, doubles with each one, and never exceeds `longest`.
    pub fn doubled(first: Duration, earlier_failures: u32, longest: Duration) -> Duration {
        first.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(longest)
    }

    /// Waits after a failure, and for at least as long as the peer asked.
    pub async fn wait(&mut self, at_least: Duration) {
        let full = Self::doubled(FIRST_WAIT, self.failures, LONGEST_WAIT);
        let cut = (random::number() % 1000) as f64 / 2000.0;
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(full.mul_f64(1.0 - cut).max(at_least)).await;
    }

    /// How many waits there have been.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}
