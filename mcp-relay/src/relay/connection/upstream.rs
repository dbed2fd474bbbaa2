//! The facts about a server that decide how its messages are passed on. They are read once, when it has connected.

use mcp_client::ServerInfo;
use mcp_core::{TransportKind, schema::waiting};

use crate::relay::capabilities::has_legacy_tasks;

/// The server at the other end of a connection. By default, nothing is true of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Upstream {
    pub(crate) is_modern: bool,
    /// Whether what a call causes comes on a stream of that call's own.
    pub(crate) has_streams: bool,
    /// Whether it has the tasks of 2025-11-25.
    pub(crate) has_legacy_tasks: bool,
    /// Whether it has the tasks of the modern era.
    pub(crate) has_tasks_extension: bool,
    /// Whether it is a child process of this one.
    pub(crate) is_child: bool,
}

impl Upstream {
    pub(crate) fn of(server: &ServerInfo) -> Self {
        let is_modern = server.protocol_version.is_modern();
        Self {
            is_modern,
            has_streams: server.transport_kind == TransportKind::StreamableHttp,
            has_legacy_tasks: has_legacy_tasks(&server.capabilities),
            has_tasks_extension: is_modern && waiting::has_tasks(&server.capabilities),
            is_child: server.process_id.is_some(),
        }
    }
}
