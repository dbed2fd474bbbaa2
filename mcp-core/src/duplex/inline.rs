//! Which calls may start on the reader's own task.
//!
//! A spawn costs more than a quick call, but a call that computes or blocks there would hold up the
//! connection until [the watchdog](crate::endpoint::watchdog) steps in. So each tool gets a task until it has
//! shown that it soon returns or waits.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use fnv::FnvHasher;

use crate::{endpoint::exchange::Exchange, wire::Method};
use parking_lot::Mutex;

const QUICK: Duration = Duration::from_micros(100);
/// How many quick starts in a row earn a place on the reader.
const PROOF: i32 = 32;
/// A slow start adds one to the proof for each microsecond that it took, up to this many.
const MAX_PENALTY: u128 = 1_000_000;
const MAX_TRACKED: usize = 1024;

#[derive(Default)]
pub(super) struct InlineScores {
    scores: Mutex<BTreeMap<u64, i32>>,
    /// The key that was scored last, if it is trusted. A run of calls to one tool then takes no lock.
    trusted: AtomicU64,
}

impl InlineScores {
    /// Tells calls apart by method, tool and rough size. What has no key always starts on the
    /// reader: it needs no handler, or is a notification or `initialize`, whose order matters.
    pub(super) fn key(exchange: &Exchange) -> Option<u64> {
        if exchange.is_batch() {
            return Some(UNPREDICTABLE);
        }
        let cx = exchange.context().filter(|cx| cx.request_id().is_some())?;
        let request = Some(cx.received()).filter(|it| *it.method() != Method::INITIALIZE)?;
        let mut hasher = FnvHasher::default();
        // Nearly all are of that method, whose name would take longer to hash than the tool's.
        if *request.method() != Method::TOOLS_CALL {
            request.method().as_str().hash(&mut hasher);
        }
        (request.name().unwrap_or_default(), request.size() > 16 * 1024).hash(&mut hasher);
        Some(hasher.finish())
    }

    pub(super) fn is_quick(&self, key: u64) -> bool {
        let is_proven = || self.scores.lock().get(&key).is_some_and(|score| *score >= PROOF);
        key != UNPREDICTABLE && (self.trusted.load(Relaxed) == key || is_proven())
    }

    pub(super) fn record(&self, key: u64, took: Duration) {
        if took <= QUICK && self.trusted.load(Relaxed) == key {
            return;
        }
        let mut scores = self.scores.lock();
        if scores.len() >= MAX_TRACKED {
            scores.clear();
        }
        let score = scores.entry(key).or_default();
        *score = if took <= QUICK {
            PROOF.min(*score + 1)
        } else {
            (*score).min(-(took.as_micros().min(MAX_PENALTY) as i32))
        };
        self.trusted.store(if *score >= PROOF { key } else { UNPREDICTABLE }, Relaxed);
    }
}

const UNPREDICTABLE: u64 = 0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_is_earned_by_quick_starts_and_lost_by_a_slow_one() {
        let scores = InlineScores::default();
        let run = |times, took| (0..times).for_each(|_| scores.record(1, took));
        run(PROOF - 1, QUICK);
        assert!(!scores.is_quick(1));
        run(1, QUICK);
        assert!(scores.is_quick(1) && !scores.is_quick(2));
        run(1, Duration::from_millis(1));
        run(1000, QUICK);
        assert!(!scores.is_quick(1));
        run(PROOF, QUICK);
        assert!(scores.is_quick(1));
    }
}
