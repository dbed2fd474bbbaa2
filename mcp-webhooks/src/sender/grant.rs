//! How long a subscription lasts with no refresh.
//!
//! A grant is long only if the subscription will be delivered for that long, whatever happens to this process.
//! Otherwise it is the subscriber's refresh that brings it back, so that must come soon.

use std::time::{Duration, SystemTime};

const SHORTEST_GRANT: Duration = Duration::from_secs(1);
const SHORT_GRANT: Duration = Duration::from_secs(120);
const DEFAULT_LONG_GRANT: Duration = Duration::from_secs(3600);
pub(super) const LONGEST_GRANT: Duration = Duration::from_secs(24 * 3600);
/// How long a subscriber has to bring a new key, if its key is about to expire.
const TIME_FOR_A_NEW_KEY: Duration = Duration::from_secs(5);

pub(super) fn grant(
    suggested_ms: Option<i64>,
    outlasts_process: bool,
    key_expiry: Option<SystemTime>,
) -> Duration {
    let longest = if outlasts_process { LONGEST_GRANT } else { SHORT_GRANT };
    let wanted = match suggested_ms {
        Some(milliseconds) => Duration::from_millis(milliseconds.max(0).unsigned_abs()),
        None => DEFAULT_LONG_GRANT,
    };
    let grant = wanted.clamp(SHORTEST_GRANT, longest);
    let Some(expiry) = key_expiry else { return grant };
    let time_left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    grant.min(time_left.max(TIME_FOR_A_NEW_KEY))
}
