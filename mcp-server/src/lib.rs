//! Servers of the Model Context Protocol, made of plain async functions. Most programs use this crate through
//! `mcp-transports`.
//!
//! - [`Server`] is the handler that routes a request to a typed tool, prompt or resource.
//! - [`tasks::Tasks`] is a handler around another, which lets long calls outlive their connections.
//!
//! Both use only the public API of `mcp_core`, so a handler of your own can do all that they do.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod server;
pub mod tasks;
#[cfg(feature = "testing")]
pub mod testing;

pub use self::server::{Json, PromptOutput, ResourceOutput, Server, ToolCall, ToolOutput};
