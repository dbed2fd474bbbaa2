//! The Model Context Protocol without sockets, HTTP or processes. Most programs use it through the
//! `mcp-transports` crate; depend on it directly to write a transport.
//!
//! - A [`Handler`] answers requests, in the newest revision only. Its [`Context`] tells the handler who calls,
//!   and lets it [`ask`] the client.
//! - An [`Endpoint`] puts a handler in front of callers of every revision.
//! - A [`Transport`] connects an endpoint to a peer, which gives a [`Session`].
//! - [`duplex`] makes a session of any stream and sink of frames, and [`exchange`] has the parts
//!   for a transport that carries each request separately.
//! - A [`Store`](store::Store) holds what replicas share.
//!
//! ```
//! use mcp_transports::{Client, Endpoint, Server, memory::InMemory};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), mcp_transports::Error> {
//! let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
//! let client = Client::connect(InMemory::new(Endpoint::new(server)?)).await?;
//! assert_eq!(client.list_tools().await?[0].name, "now");
//! # Ok(())
//! # }
//! ```
//!
//! The other public modules hold rules that several crates of this SDK need, each written once.
//!
//! *Modern* means revision 2026-07-28, which has no handshake and puts metadata on every request. *Legacy* means the
//! four revisions before it, which begin a session with `initialize`.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod apps;
pub mod budget;
mod call;
mod caller;
pub mod duplex;
mod endpoint;
pub mod listeners;
pub mod lists;
pub mod memory;
pub mod naming;
mod outbox;
pub mod random;
pub mod retry;
pub mod schema;
pub mod secrets;
mod session;
pub mod skills;
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;
pub mod uri_template;
pub mod wire;

pub use async_trait::async_trait;

pub use self::{
    call::{Around, Context, EndpointHandle, Handler, Offer, Outline, ask, routing},
    caller::{Caller, Revocation},
    endpoint::{Endpoint, EndpointConfig, Observer, exchange},
    lists::OfferKind,
    schema::protocol,
    session::{
        CallOptions, ServerAddress, Session, SessionInfo, TransportKind, transport::Transport,
    },
    wire::{
        BoxError, Change, Error, ErrorCode, ErrorKind, Id, Method, Notification, ProtocolVersion,
        RawJson, Reply, Request, ResultType,
    },
};
