//! Logging refused keys, at a rate that a flood of them cannot raise.

use std::time::Duration;

use http::request::Parts;
use mcp_core::{Caller, exchange::Quoted};
use parking_lot::Mutex;
use tokio::time::Instant;

const LINES_IN_A_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);

/// Logs the first few refusals of each period, and only counts the others.
#[derive(Default)]
pub(super) struct RefusalLog(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    period_began: Option<Instant>,
    /// The lines of this period.
    logged: u32,
    /// The refusals since the last line.
    unlogged: u64,
}

impl RefusalLog {
    /// Logs or counts one refusal. `caller` is given if the key is good, but may not be used on this server.
    pub(super) fn note(&self, request: &Parts, caller: Option<&Caller>, reason: &str) {
        let mut counts = self.0.lock();
        if counts.period_began.is_none_or(|began| began.elapsed() >= PERIOD) {
            counts.period_began = Some(Instant::now());
            counts.logged = 0;
        }
        if counts.logged == LINES_IN_A_PERIOD {
            counts.unlogged += 1;
            return;
        }
        counts.logged += 1;
        let unlogged = std::mem::take(&mut counts.unlogged);
        let is_last = counts.logged == LINES_IN_A_PERIOD;
        drop(counts);

        let path = Quoted(request.uri.path());
        let caller = caller.map(Caller::id);
        let unlogged_before = (unlogged > 0).then_some(unlogged);
        let more = if is_last { "; more in this minute are only counted" } else { "" };
        tracing::warn!(caller, %path, unlogged_before, "a token was refused: {reason}{more}");
    }
}
