//! What a caller needs of a connection. Callers with different [`Group`]s never share a connection.

use mcp_core::{ProtocolVersion, RawJson, protocol::ClientCapabilities};

/// The callers that may share connections.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    /// The legacy session with this number. It has one connection to itself.
    Session(u64),
    /// Calls that have no session, and agree in all of these.
    Calls {
        identity: Option<String>,
        /// What the function given to `Relay::separate_by` returns for them.
        separation: Option<String>,
        revision: ProtocolVersion,
    },
}

impl Group {
    pub(super) fn is_session(&self) -> bool {
        matches!(self, Self::Session(_))
    }
}

/// How a caller uses a connection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    /// The caller causes nothing upstream, and only keeps the connection open.
    Listening,
    /// The call takes no question and no log, so others may run beside it.
    Shared,
    /// The call takes questions or logs. Those of a legacy server name no call, so there the call must be alone.
    Alone,
}

/// What a connection must be like to serve one caller.
pub(super) struct Need {
    pub(super) group: Group,
    pub(super) usage: Usage,
    /// What a legacy server must have been told about a caller that has no session.
    pub(super) capabilities: ClientCapabilities,
    /// The caller's roots, if it has been asked for them.
    pub(super) roots: Option<RawJson>,
}
