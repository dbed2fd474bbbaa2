//! What a caller is told of a failure: all of the server's own error, and little of the relay's.
//!
//! The cause of a local failure may hold a child's stderr or an address. Those are for the operator, and go to the log.

use std::{sync::Arc, time::Duration};

use mcp_core::{Caller, Context, Error, ErrorCode, ErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Span;

use super::connection::Connection;

/// How long the same failure is not logged again.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// Turns failures into the errors that callers get, and logs what it keeps from them.
#[derive(Clone)]
pub(super) struct Failures {
    /// Whether every caller is the operator, from whom nothing is kept.
    reveals_causes: bool,
    span: Span,
    /// Clones share it, so that a failure is logged once between them.
    last_logged: Arc<Mutex<Option<Logged>>>,
}

/// A failure that has been logged.
struct Logged {
    text: String,
    at: Instant,
}

impl Failures {
    /// It logs in `span`.
    pub(super) fn new(span: Span) -> Self {
        Self { reveals_causes: false, span, last_logged: Arc::default() }
    }

    /// From now on, tells callers the cause of a failure instead of logging it.
    pub(super) fn reveal_causes(&mut self) {
        self.reveals_causes = true;
    }

    /// What a caller is told of a call that failed.
    pub(super) fn of_call(&self, error: Error, connection: &Connection, cx: &Context) -> Error {
        if let Some(sent) = sent_by_server(&error) {
            let is_same_era = connection.is_modern() == cx.protocol_version().is_modern();
            return if is_same_era { sent } else { for_the_other_era(sent) };
        }
        match error.kind() {
            // The relay itself has found fault with the request.
            ErrorKind::Protocol if error.code() == ErrorCode::INVALID_PARAMS => error,
            ErrorKind::Unsent | ErrorKind::Config => self.of_connecting(error, cx),
            _ => {
                let summary = "The server failed during the call, whose outcome is unknown";
                self.conceal(error, summary, cx)
            }
        }
    }

    /// What a caller is told when there is no connection.
    pub(super) fn of_connecting(&self, error: Error, cx: &Context) -> Error {
        // The function that connects has found that the caller's request lacks something.
        if error.kind() == ErrorKind::Protocol
            && error.code() == ErrorCode::INVALID_PARAMS
            && error.setting().is_some()
        {
            return error;
        }
        if !self.reveals_causes
            && error.status().is_none()
            && let Some(sent) = sent_by_server(&error)
        {
            self.log(&error, cx);
            return sent;
        }
        self.conceal(error, "The server could not be reached", cx)
    }

    /// An error of the relay's own in place of `error`. It says only `summary`, unless causes are revealed.
    fn conceal(&self, error: Error, summary: &str, cx: &Context) -> Error {
        let kind = match error.kind() {
            ErrorKind::Peer | ErrorKind::Protocol => ErrorKind::Other,
            local => local,
        };
        let mut told = if self.reveals_causes {
            Error::new(kind, error.to_string())
        } else {
            self.log(&error, cx);
            Error::new(kind, format!("{summary}; the operator's log has the cause"))
        };
        if let Some(status) = error.status() {
            told = told.with_status(status);
        }
        if let Some(setting) = error.setting() {
            told = told.with_setting(setting);
        }
        told
    }

    /// Logs `error`, but only once in [`REPEAT_AFTER`] while every call fails alike.
    fn log(&self, error: &Error, cx: &Context) {
        let text = error.to_string();
        let mut last_logged = self.last_logged.lock();
        if let Some(last) = &*last_logged
            && last.text == text
            && last.at.elapsed() < REPEAT_AFTER
        {
            return;
        }
        let caller = cx.caller().map(Caller::id);
        // That a server wants a login from one person, or refuses theirs, is no fault of the relay.
        if caller.is_some() && matches!(error.status(), Some(401 | 403)) {
            tracing::warn!(parent: &self.span, caller, "{text:?}");
        } else {
            tracing::error!(parent: &self.span, caller, "{text:?}");
        }
        *last_logged = Some(Logged { text, at: Instant::now() });
    }
}

/// The server's own error, unless it is about the relay's credentials, which are not the caller's.
fn sent_by_server(error: &Error) -> Option<Error> {
    if matches!(error.status(), Some(401 | 403 | 407)) {
        return None;
    }
    error.as_received()
}

/// The eras have different codes for a missing resource. So an error that may mean that is made the relay's own, and
/// the endpoint then picks the caller's code.
fn for_the_other_era(sent: Error) -> Error {
    if !matches!(sent.code(), ErrorCode::INVALID_PARAMS | ErrorCode::LEGACY_RESOURCE_NOT_FOUND) {
        return sent;
    }
    let own = Error::protocol(sent.code(), sent.to_string());
    match sent.data() {
        Some(data) => own.with_data(data),
        None => own,
    }
}
