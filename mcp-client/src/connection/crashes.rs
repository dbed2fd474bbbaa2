//! Counting a child's crashes: how long to wait before starting it again, and when to give up.
//!
//! Giving up is never for good. After a rest, a call may start the child once more.

use std::time::Duration;

use mcp_core::{Error, ErrorKind, retry::Backoff};
use tokio::time::Instant;

/// The wait before a child's second restart in a row. It doubles up to [`REST`].
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// How long calls fail at once after the client has given up.
const REST: Duration = Duration::from_secs(30);
/// The setting that the error names when the client has given up.
const MAX_RESTARTS: &str = "max_restarts";

/// Whether `error` says that the client has given up on its child.
pub(crate) fn is_given_up(error: &Error) -> bool {
    error.setting() == Some(MAX_RESTARTS)
}

/// The times in a row that a child has failed to start, or has ended before it was [stable](super::STABLE_AFTER).
#[derive(Default)]
pub(super) struct Crashes {
    count: u32,
    /// The earliest time at which the child may be started again.
    next_start: Option<Instant>,
    /// The error for the calls, once the client has given up.
    given_up: Option<Error>,
}

impl Crashes {
    /// Counts one more crash. Returns the error with which the client gives up, if it does.
    pub(super) fn add(&mut self, error: &Error, max_restarts: u32) -> Option<Error> {
        let restarts = self.count;
        self.count = restarts.saturating_add(1);
        let wait = if restarts >= max_restarts {
            self.given_up = Some(giving_up(restarts, error));
            REST
        } else {
            self.given_up = None;
            match restarts {
                0 => Duration::ZERO,
                _ => Backoff::doubled(FIRST_WAIT, restarts - 1, REST),
            }
        };
        self.next_start = Some(Instant::now() + wait);
        self.given_up.clone()
    }

    /// The time until which the next start must wait, if it must. It fails while the client rests after giving up.
    pub(super) fn next_start(&self) -> Result<Option<Instant>, Error> {
        let Some(time) = self.next_start else { return Ok(None) };
        if time <= Instant::now() {
            return Ok(None);
        }
        match &self.given_up {
            Some(error) => Err(error.clone()),
            None => Ok(Some(time)),
        }
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.given_up.is_some()
    }

    /// Notes that the child has started. The count stays, since the child may still end before it is stable.
    pub(super) fn note_start(&mut self) {
        self.given_up = None;
    }
}

fn giving_up(restarts: u32, last_error: &Error) -> Error {
    let message = format!(
        "The server keeps failing, so the client has given up after {restarts} restarts \
         ({MAX_RESTARTS}). {last_error}"
    );
    Error::new(ErrorKind::Unsent, message).with_setting(MAX_RESTARTS)
}
