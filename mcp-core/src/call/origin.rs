//! Who makes a call, and in which revision. None of this changes while the call runs.

use std::sync::Arc;

use super::Envelope;
use crate::{
    schema::protocol::LogLevel,
    session::Session,
    wire::{ProtocolVersion, RawJson},
};

/// All that is known of a call's sender, apart from the request itself.
pub(crate) struct Origin {
    pub(crate) negotiated: Negotiated,
    pub(crate) envelope: Envelope,
}

/// The terms of a call. They come from a modern request's `_meta`, or from a legacy session's earlier requests.
#[derive(Clone)]
pub(crate) struct Negotiated {
    pub(crate) version: ProtocolVersion,
    /// Only a legacy client that has sent `initialize` has a handshake.
    pub(crate) handshake: Option<Arc<Handshake>>,
    /// The least level of log message that the caller has asked for.
    pub(crate) log_level: Option<LogLevel>,
}

/// What a legacy client said of itself in `initialize`.
pub(crate) struct Handshake {
    pub(crate) capabilities: RawJson,
    /// The `clientInfo`.
    pub(crate) client: Option<RawJson>,
    /// The session that `initialize` has begun. A stateless server has none.
    pub(crate) session: Option<Box<dyn WeakSession>>,
}

/// Leads to a session without keeping it alive. A session holds its calls, so a call must not hold its session.
pub(crate) trait WeakSession: Send + Sync {
    /// The session, unless it has been dropped.
    fn upgrade(&self) -> Option<Arc<dyn Session>>;
}

impl Negotiated {
    /// A revision, with no handshake and no log level.
    pub(crate) fn bare(version: ProtocolVersion) -> Self {
        Self { version, handshake: None, log_level: None }
    }

    /// The session of a legacy caller, while that session exists.
    pub(super) fn session(&self) -> Option<Arc<dyn Session>> {
        let handshake = self.handshake.as_ref()?;
        handshake.session.as_ref()?.upgrade()
    }

    /// The least level at which [`Context::log`](crate::Context::log) sends a message, or `None` if it sends none.
    pub(crate) fn least_logged(&self) -> Option<LogLevel> {
        match self.log_level {
            Some(level) => Some(level),
            None if self.version.is_modern() => None,
            None => Some(LogLevel::Info),
        }
    }

    /// Whether a ready-made log notification of this level may go to the caller. A legacy caller that has set no
    /// level takes them all, and a modern one takes none.
    pub(super) fn accepts_log(&self, level: LogLevel) -> bool {
        match self.log_level {
            Some(least) => level >= least,
            None => !self.version.is_modern(),
        }
    }
}
