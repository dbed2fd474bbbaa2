//! A client of the Model Context Protocol. Most programs use this crate through `mcp-transports`.
//!
//! A [`Client`] makes typed calls to a server of any revision, over any [`Transport`](mcp_core::Transport).
//! [`ClientConfig`] has its settings, and the callbacks that answer a server's questions. A [`Call`] is one
//! request, which can be given its own timeout, metadata and progress callback before it is awaited.

// Three loops try again, and each has its own waits: `sender/resend` for a request and the connection that it needs,
// `connection/crashes` for a child that keeps dying, and `subscriptions/supervisor` for what the client follows.

// The modules stand in layers, from the bottom up. A module imports only from its own layer and from those
// before it.

// Settings, and what users read.
mod call_info;
mod config;
mod questions;
mod server_info;
mod state;

// What the client remembers. None of these sends anything.
mod cache;
mod call_settings;
mod changes;
mod in_progress;
mod mirrored;
mod task_listener;
mod tool_schemas;

// Writing requests and reading results.
mod meta;
mod result;
#[cfg(feature = "skills")]
mod skill_file;
mod trace;

// The connection, and what the server sends on it unasked.
mod busy;
mod connection;
mod inbox;

// One request, until it has a reply that asks nothing.
mod rounds;
mod sender;

// Work that takes several requests.
mod cache_policy;
mod call_runner;
mod lists;
mod subscriptions;
mod tasks;

// The public handles.
mod call;
mod client;

// What is built on those handles.
pub mod events;

#[cfg(feature = "skills")]
pub use self::skill_file::{SkillFile, SkillMismatch};
pub use self::{
    call::{Call, Started},
    call_info::CallInfo,
    client::Client,
    config::ClientConfig,
    server_info::ServerInfo,
    state::ConnectionState,
};
