//! The HTTP+SSE transport of MCP 2024-11-05, which many hosts still use. A client opens an event
//! stream with GET, is told where to POST, and gets every reply on the stream.
//!
//! [`LegacySse`] goes beside a [`StreamableHttp`](mcp_transport_http::StreamableHttp) and shares
//! its endpoint, its guard and its credentials. The `client` feature adds `LegacySseClient`.
//!
//! ```
//! use mcp_transports::{Endpoint, Server};
//! use mcp_transports::http::{HttpConfig, StreamableHttp};
//! use mcp_transports::sse::LegacySse;
//!
//! let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
//! let mcp = StreamableHttp::new(Endpoint::new(server)?, HttpConfig::new())?;
//! let sse = LegacySse::new(mcp.clone());
//! let app: axum::Router = axum::Router::new()
//!     .nest_service("/mcp", mcp)
//!     .route_service("/sse", sse.clone())
//!     .route_service("/messages", sse);
//! # Ok::<_, mcp_transports::Error>(())
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "client")]
mod client;
mod server;

#[cfg(feature = "client")]
pub use self::client::LegacySseClient;
pub use self::server::LegacySse;
