//! The handler that a program serves, as opposed to those that it mounts.

use mcp_core::{EndpointConfig, Handler};

/// The main handler, with the settings that hold for it on every transport.
pub(super) struct MainHandler {
    pub(super) handler: Box<dyn Handler>,
    pub(super) config: EndpointConfig,
    /// See [`Serve::name_in_store`](crate::Serve::name_in_store).
    pub(super) name_in_store: Option<String>,
}
