//! The time of day, as tokens tell it.

use std::time::{Duration, SystemTime};

/// The time since 1970.
pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
