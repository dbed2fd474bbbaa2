//! Servers of the Model Context Protocol, made of plain async functions. Most programs use this crate through
//! `mcp-transports`.
//!
//! - [`Server`] is the handler that routes a request to a typed tool, prompt or resource.
//! - [`tasks::Tasks`] is a handler around another, which lets long calls outlive their connections.
//!
//! Both use only the public API of `mcp_core`, so a handler of your own can do all that they do.
#![cfg_attr(docsrs, feature(doc_cfg))]

// The public handlers. `Server` only builds and routes, and no module below knows it.
mod server;
pub mod tasks;
#[cfg(feature = "testing")]
pub mod testing;

// What a server offers.
mod apps;
mod completions;
mod custom_methods;
pub mod events;
mod prompts;
mod resources;
#[cfg(feature = "skills")]
mod skills;
mod tools;

// How its lists are kept, paged and announced, and how servers are joined.
mod catalog;
mod changes;
mod computed;
mod paging;
mod parts;
mod registry;

// What lies around a function while it runs.
mod arguments;
mod failures;
mod filters;
mod guards;
mod middleware;
mod output;
mod state;
mod work;

pub use self::{
    middleware::ToolCall,
    output::{Json, PromptOutput, ResourceOutput, ToolOutput},
    server::Server,
};
