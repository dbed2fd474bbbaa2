//! A client of the Model Context Protocol. Most programs use this crate through `mcp-transports`.
//!
//! A [`Client`] makes typed calls to a server of any revision, over any [`Transport`](mcp_core::Transport).

mod client;

pub use self::client::{
    Call, CallInfo, Client, ClientConfig, ConnectionState, ServerInfo, Started,
};
