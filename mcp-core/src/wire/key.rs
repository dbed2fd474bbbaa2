//! The keys of `_meta` that have a meaning here. All but the last are the specification's.

/// In a modern request: the revision that the client speaks.
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// In a modern request: what the client can do.
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// In a modern request: the client's name and version.
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
/// In a modern request: the least grave level of log message that the client wants.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
/// In a notification: the id of the open request that the notification belongs to.
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
/// In a modern result: the server's name and version.
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// In a task: how far it has come. This key is ours, since a task cannot send `notifications/progress`.
pub const TASK_PROGRESS: &str = "mcp-transports/progress";
