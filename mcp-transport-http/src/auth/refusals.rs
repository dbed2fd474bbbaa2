//! Logging refused keys, at a rate that a flood of them cannot raise.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use http::request::Parts;
use mcp_core::{Caller, exchange::Quoted};
use tokio::time::Instant;

const LINES_IN_A_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct RefusalLog(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    period_began: Option<Instant>,
    logged: u32,
    /// Since the last line.
    unlogged: u64,
}

impl RefusalLog {
    /// `caller` is known if the key is good, but not for this.
    pub(super) fn note(&self, request: &Parts, caller: Option<&Caller>, reason: &str) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if counts.period_began.is_none_or(|began| began.elapsed() >= PERIOD) {
            counts.period_began = Some(Instant::now());
            counts.logged = 0;
        }
        if counts.logged == LINES_IN_A_PERIOD {
            counts.unlogged += 1;
            return;
        }
        counts.logged += 1;
        let unlogged_before = Some(std::mem::take(&mut counts.unlogged)).filter(|count| *count > 0);
        let is_last = counts.logged == LINES_IN_A_PERIOD;
        drop(counts);

        let path = Quoted(request.uri.path());
        let caller = caller.map(Caller::id);
        let more = if is_last { "; more in this minute are only counted" } else { "" };
        tracing::warn!(caller, %path, unlogged_before, "a token was refused: {reason}{more}");
    }
}
