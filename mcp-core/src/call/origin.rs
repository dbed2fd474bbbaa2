//! Who makes a call, and in which revision.

use std::sync::Arc;

use super::Envelope;
use crate::session::Session;
use crate::{
    schema::protocol::LogLevel,
    wire::{ProtocolVersion, RawJson},
};

/// All that is known of a call's sender apart from the request itself.
pub(crate) struct Origin {
    pub(crate) negotiated: Negotiated,
    pub(crate) envelope: Envelope,
}

/// What holds for a call: from a modern request's `_meta`, or from a legacy session's earlier requests.
#[derive(Clone)]
pub(crate) struct Negotiated {
    pub(crate) version: ProtocolVersion,
    pub(crate) handshake: Option<Arc<Handshake>>,
    /// The least level of log message that the caller has asked for.
    pub(crate) log_level: Option<LogLevel>,
}

/// What a client said of itself in `initialize`.
pub(crate) struct Handshake {
    pub(crate) capabilities: RawJson,
    pub(crate) client: Option<RawJson>,
    /// Absent on a stateless server.
    pub(crate) session: Option<Box<dyn WeakSession>>,
}

/// Leads to a session without keeping it alive, as a session holds its calls.
pub(crate) trait WeakSession: Send + Sync {
    fn upgrade(&self) -> Option<Arc<dyn Session>>;
}

impl Negotiated {
    /// A revision and nothing more.
    pub(crate) fn bare(version: ProtocolVersion) -> Self {
        Self { version, handshake: None, log_level: None }
    }

    /// The least level that is logged to the caller, if any is.
    pub(crate) fn least_logged(&self) -> Option<LogLevel> {
        self.log_level.or((!self.version.is_modern()).then_some(LogLevel::Info))
    }
}
