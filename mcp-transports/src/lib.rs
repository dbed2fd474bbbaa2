//! Write a tool once, and serve every MCP host, old or new, over stdio and HTTP.
//!
//! ```
//! use mcp_transports::{Client, Context, Endpoint, Error, Server, memory::InMemory};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Greet {
//!     /// Who to greet.
//!     name: String,
//! }
//!
//! async fn greet(_: Context, args: Greet) -> String {
//!     format!("Hello, {}!", args.name)
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Error> {
//!     let server = Server::new("greeter", "1.0.0").tool("greet", "Greet someone", greet);
//!     // `mcp_transports::serve(server).await` serves it on stdio, or over HTTP when a port is
//!     // given. A test calls it in memory:
//!     let client = Client::connect(InMemory::new(Endpoint::new(server)?)).await?;
//!     let result = client.call_tool("greet", serde_json::json!({"name": "Ada"})).await?;
//!     assert_eq!(result.text(), "Hello, Ada!");
//!     Ok(())
//! }
//! ```
//!
//! # Where to start
//!
//! | To | See |
//! |---|---|
//! | write tools, resources and prompts | [`Server`], and [`Context`] within them |
//! | serve them on stdio, Streamable HTTP and legacy SSE | [`serve()`], or [`Serve`] for settings |
//! | ask the user or the model: elicitation, sampling, roots (MRTR) | [`ask`] |
//! | let a long call outlive its connection | [`tasks`] |
//! | mount a server in axum or hyper | [`http::StreamableHttp`] |
//! | ask for a key or an access token | [`http::auth`], [`oauth::ResourceServer`] |
//! | call a server | [`connect()`], which gives a [`Client`] |
//! | call all those of a host's file | [`HostFile`] and [`Hub`] |
//! | make a proxy or a gateway | [`Relay`], [`Merged`] and [`Handler::around`] |
//! | add a transport | [`Transport`] |
//!
//! *Modern* means revision 2026-07-28, which has no handshake, and *legacy* the four before it.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `serve`, the default | [`serve()`] and [`Serve`], with `stdio`, `http`, `sse` and `metrics` |
//! | `stdio`, `http`, `sse` | the modules of those names |
//! | `metrics` | [`Metrics`], for Prometheus |
//! | `validate` | checks of schema rules, such as ranges and patterns, that a type cannot express |
//! | `tls` | HTTPS in `serve`, with `--tls-cert` and `--tls-key` |
//! | `client` | [`connect()`], [`Hub`], child processes, and the HTTP clients with TLS |
//! | `oauth-client`, `oauth-server` | the [`oauth`] module, for logging in and for protecting a server |
//! | `otel` | [`Telemetry`], for OpenTelemetry |
//! | `redis` | [`RedisStore`], which `serve` uses if `MCP_REDIS_URL` is set |
//! | `testing` | the [`testing`] module: a context for unit tests, and contract tests for the traits |
// A link to what a feature adds leads nowhere without that feature.
#![cfg_attr(
    not(all(
        feature = "oauth-client",
        feature = "oauth-server",
        feature = "otel",
        feature = "redis",
        feature = "serve",
        feature = "testing"
    )),
    allow(rustdoc::broken_intra_doc_links)
)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "client")]
mod connect;
#[cfg(feature = "client")]
mod host_file;
#[cfg(feature = "client")]
mod hub;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "serve")]
mod serve;
#[cfg(feature = "otel")]
mod telemetry;

#[doc(inline)]
pub use mcp_core::*;
#[cfg(any(feature = "oauth-client", feature = "oauth-server"))]
#[doc(inline)]
pub use mcp_http_auth as oauth;
#[cfg(feature = "redis")]
#[doc(inline)]
pub use mcp_store_redis::RedisStore;
#[cfg(feature = "http")]
#[doc(inline)]
pub use mcp_transport_http as http;
#[cfg(feature = "sse")]
#[doc(inline)]
pub use mcp_transport_sse as sse;
#[cfg(feature = "stdio")]
#[doc(inline)]
pub use mcp_transport_stdio as stdio;

#[cfg(feature = "metrics")]
pub use self::metrics::Metrics;
#[cfg(feature = "serve")]
pub use self::serve::{FallbackBody, LogWriter, Mounts, Options, Serve, serve};
#[cfg(feature = "otel")]
pub use self::telemetry::Telemetry;
#[cfg(feature = "client")]
pub use self::{
    connect::{Connect, Strategy, connect},
    host_file::{HostFile, ServerEntry},
    hub::{Hub, HubEvent, Route},
};
