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
use parking_lot::Mutex;

use crate::{endpoint::exchange::Exchange, wire::Method};

/// The longest start that counts as quick.
const QUICK: Duration = Duration::from_micros(100);
/// How many quick starts in a row a kind of call needs before it starts on the reader.
const REQUIRED_SCORE: i32 = 32;
/// After a slow start, one more quick start is needed for each microsecond that it took, up to this many.
const MAX_PENALTY: u128 = 1_000_000;
/// With this many kinds of call, all scores are forgotten.
const MAX_TRACKED: usize = 1024;
/// A request of more bytes is of another kind than a small request to the same tool.
const LARGE_REQUEST: usize = 16 * 1024;

/// Calls that are expected to start equally quickly: a hash of their method, tool and rough size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallKind(u64);

impl CallKind {
    /// The kind of a batch, which never counts as quick.
    const UNPREDICTABLE: Self = Self(0);

    /// The kind of an exchange's call. An exchange with no kind always starts on the reader: it needs no handler,
    /// or is a notification or `initialize`, whose order matters.
    pub(super) fn of(exchange: &Exchange) -> Option<Self> {
        if exchange.is_batch() {
            return Some(Self::UNPREDICTABLE);
        }
        let cx = exchange.context()?;
        let request = cx.received();
        if cx.request_id().is_none() || *request.method() == Method::INITIALIZE {
            return None;
        }
        let mut hasher = FnvHasher::default();
        // Nearly all requests are `tools/call`, and that name would take longer to hash than the tool's.
        if *request.method() != Method::TOOLS_CALL {
            request.method().as_str().hash(&mut hasher);
        }
        request.name().unwrap_or_default().hash(&mut hasher);
        (request.size() > LARGE_REQUEST).hash(&mut hasher);
        Some(Self(hasher.finish()))
    }
}

/// How quickly each kind of call has started in one session.
#[derive(Default)]
pub(super) struct InlineScores {
    /// A quick start adds one to a score, and a slow start makes the score negative.
    scores: Mutex<BTreeMap<CallKind, i32>>,
    /// The kind that was scored last if it counts as quick, and otherwise [`CallKind::UNPREDICTABLE`]. A run of calls
    /// to one quick tool then takes no lock.
    last_quick: AtomicU64,
}

impl InlineScores {
    /// Whether calls of this kind may start on the reader.
    pub(super) fn is_quick(&self, kind: CallKind) -> bool {
        if kind == CallKind::UNPREDICTABLE {
            return false;
        }
        self.is_last_quick(kind)
            || self.scores.lock().get(&kind).is_some_and(|score| *score >= REQUIRED_SCORE)
    }

    /// Notes how long the first poll of a call took.
    pub(super) fn record(&self, kind: CallKind, took: Duration) {
        if took <= QUICK && self.is_last_quick(kind) {
            return;
        }
        let mut scores = self.scores.lock();
        if scores.len() >= MAX_TRACKED {
            scores.clear();
        }
        let score = scores.entry(kind).or_default();
        if took <= QUICK {
            *score = REQUIRED_SCORE.min(*score + 1);
        } else {
            let penalty = took.as_micros().min(MAX_PENALTY) as i32;
            *score = (*score).min(-penalty);
        }
        let last_quick = if *score >= REQUIRED_SCORE { kind } else { CallKind::UNPREDICTABLE };
        self.last_quick.store(last_quick.0, Relaxed);
    }

    fn is_last_quick(&self, kind: CallKind) -> bool {
        CallKind(self.last_quick.load(Relaxed)) == kind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOL: CallKind = CallKind(1);
    const OTHER_TOOL: CallKind = CallKind(2);

    fn record_starts(scores: &InlineScores, times: i32, took: Duration) {
        for _ in 0..times {
            scores.record(TOOL, took);
        }
    }

    #[test]
    fn trust_is_earned_by_quick_starts_and_lost_by_a_slow_one() {
        let scores = InlineScores::default();
        record_starts(&scores, REQUIRED_SCORE - 1, QUICK);
        assert!(!scores.is_quick(TOOL));
        record_starts(&scores, 1, QUICK);
        assert!(scores.is_quick(TOOL) && !scores.is_quick(OTHER_TOOL));
        record_starts(&scores, 1, Duration::from_millis(1));
        record_starts(&scores, 1000, QUICK);
        assert!(!scores.is_quick(TOOL));
        record_starts(&scores, REQUIRED_SCORE, QUICK);
        assert!(scores.is_quick(TOOL));
    }
}
