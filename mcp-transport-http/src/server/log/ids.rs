//! How a stream and a place in it are named, and the refusals for a place that cannot be resumed.
//!
//! An event's id is `stream-number`. Number 0 is the start of a stream, and has no message.

use http::StatusCode;

use crate::guard::{Rejection, SessionId};

/// One stream of one session. The streams of a session sort next to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::server) struct StreamKey {
    pub(in crate::server) session: SessionId,
    /// With a store, it fits in 32 bits.
    pub(in crate::server) stream: u64,
}

/// The id of an event, as a client gives it back in `Last-Event-ID`.
#[derive(Clone, Copy)]
pub(in crate::server) struct EventId {
    pub(in crate::server) stream: u64,
    pub(in crate::server) number: u64,
}

impl EventId {
    pub(in crate::server) fn parse(header: &[u8]) -> Result<Self, Rejection> {
        if let Ok(text) = str::from_utf8(header)
            && let Some((stream, number)) = text.split_once('-')
            && let Ok(stream) = stream.parse()
            && let Ok(number) = number.parse()
        {
            return Ok(Self { stream, number });
        }
        Err(Rejection::new(StatusCode::BAD_REQUEST, "This Last-Event-ID is not one of ours"))
    }
}

/// Why a stream cannot be resumed after an event.
#[derive(Clone, Copy)]
pub(in crate::server) enum NotResumable {
    /// There is no such event, or some of the events after it are no longer kept.
    Unknown,
    /// The event was the stream's last.
    Ended,
}

impl From<NotResumable> for Rejection {
    fn from(reason: NotResumable) -> Self {
        let reason = match reason {
            NotResumable::Unknown => {
                "it is unknown, or later events were dropped (max_replay_bytes, max_stream_bytes)"
            }
            NotResumable::Ended => "its stream has ended",
        };
        Self::new(StatusCode::GONE, format!("This Last-Event-ID cannot be resumed: {reason}"))
    }
}
