//! What a caller is told of a failure: all of the server's own error, and little of ours.

use std::time::Duration;

use tokio::time::Instant;

use super::{Relay, connection::Connection};
use mcp_core::{Caller, Context, Error, ErrorCode, ErrorKind};

const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// The server's own error, unless it is about our credentials, which are not the caller's.
fn sent_by_server(error: &Error) -> Option<Error> {
    error.as_received().filter(|_| !matches!(error.status(), Some(401 | 403 | 407)))
}

impl Relay {
    /// What a caller is told of a call that failed.
    pub(super) fn failure(&self, error: Error, connection: &Connection, cx: &Context) -> Error {
        if let Some(sent) = sent_by_server(&error) {
            // The eras have different codes for a missing resource, which the endpoint then picks.
            let may_differ = matches!(
                sent.code(),
                ErrorCode::INVALID_PARAMS | ErrorCode::LEGACY_RESOURCE_NOT_FOUND
            );
            if !may_differ || connection.is_modern() == cx.protocol_version().is_modern() {
                return sent;
            }
            let ours = Error::protocol(sent.code(), sent.to_string());
            return sent.data().into_iter().fold(ours, Error::with_data);
        }
        match error.kind() {
            // We have found fault with the request.
            ErrorKind::Protocol if error.code() == ErrorCode::INVALID_PARAMS => error,
            ErrorKind::Unsent | ErrorKind::Config => self.unreachable(error, cx),
            _ => self.conceal(
                error,
                "The server failed during the call, whose outcome is unknown",
                cx,
            ),
        }
    }

    /// What a caller is told when there is no connection.
    pub(super) fn unreachable(&self, error: Error, cx: &Context) -> Error {
        match sent_by_server(&error).filter(|_| error.status().is_none()) {
            Some(sent) if !self.is_local => {
                self.log(&error, cx);
                sent
            }
            _ => self.conceal(error, "The server could not be reached", cx),
        }
    }

    /// Once, while every call fails alike.
    fn log(&self, error: &Error, cx: &Context) {
        let (text, mut last) = (error.to_string(), self.shared.logged.lock());
        if last.as_ref().is_none_or(|(said, when)| *said != text || when.elapsed() >= REPEAT_AFTER)
        {
            let caller = cx.caller().map(Caller::id);
            tracing::error!(parent: &self.span, caller, "{text:?}");
            *last = Some((text, Instant::now()));
        }
    }

    /// The cause may hold a child's stderr or an address, which are for the operator.
    fn conceal(&self, error: Error, summary: &str, cx: &Context) -> Error {
        let kind = match error.kind() {
            ErrorKind::Peer | ErrorKind::Protocol => ErrorKind::Other,
            local => local,
        };
        let told = if self.is_local {
            Error::new(kind, error.to_string())
        } else {
            self.log(&error, cx);
            Error::new(kind, format!("{summary}; the operator's log has the cause"))
        };
        let told = error.status().into_iter().fold(told, Error::with_status);
        error.setting().into_iter().fold(told, Error::with_setting)
    }
}
