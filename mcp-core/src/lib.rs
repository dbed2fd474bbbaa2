//! The Model Context Protocol without sockets, HTTP or processes. Most programs use it through the
//! `mcp-transports` crate; depend on it directly to write a transport.
//!
//! - A [`Handler`] answers requests, in the newest revision only. [`Server`] is the
//!   handler that routes to typed tools, prompts and resources, any of which can [`ask`] the client.
//! - An [`Endpoint`] puts a handler in front of callers of every revision.
//! - A [`Transport`] connects an endpoint to a peer, which gives a [`Session`].
//! - A [`Client`] makes typed calls to a server of any revision, over any transport.
//! - [`tasks::Tasks`] is the handler that lets long calls outlive their connections.
//! - A [`Relay`] is the handler that passes everything on to another server.
//! - [`duplex`] makes a session of any stream and sink of frames, and [`exchange`] has the parts
//!   for a transport that carries each request separately.
//!
//! ```
//! use mcp_core::{Client, Endpoint, Server, memory::InMemory};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), mcp_core::Error> {
//! let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
//! let client = Client::connect(InMemory::new(Endpoint::new(server)?)).await?;
//! assert_eq!(client.list_tools().await?[0].name, "now");
//! # Ok(())
//! # }
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]

// The layers, from the lowest. Each imports only from those before it, and the last five use only
// the public parts of `call`, `endpoint` and `session`. `tests/layers` holds both rules.
mod lock;

mod wire;

mod schema;

mod call;

mod endpoint;

mod session;

mod client;
mod merged;
mod relay;
mod server;
pub mod tasks;

#[cfg(feature = "testing")]
pub mod testing;

pub use async_trait::async_trait;

pub use self::{
    call::{Around, CallOptions, Caller, Context, Handler, Revocation, Session, SessionInfo, ask},
    client::{Call, CallInfo, Client, ClientConfig, ConnectionState, ServerInfo, Started},
    endpoint::{Endpoint, EndpointConfig, Observer, exchange, store},
    merged::Merged,
    relay::Relay,
    schema::protocol,
    server::{Json, PromptOutput, ResourceOutput, Server, ToolCall, ToolOutput, UriPattern},
    session::{Backoff, Transport, duplex, memory},
    wire::{
        BoxError, Change, Error, ErrorCode, ErrorKind, Id, Method, Notification, ProtocolVersion,
        RawJson, Reply, Request,
    },
};
