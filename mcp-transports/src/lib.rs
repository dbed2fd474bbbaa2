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
//! | offer events, or follow them | [`events`] |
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
//! | `skills` | [`Server::skills`], [`include_skills!`] and [`Client::read_skill`], with a YAML parser |
//! | `tls` | HTTPS in `serve`, with `--tls-cert` and `--tls-key` |
//! | `client` | [`connect()`], [`Hub`], child processes, and the HTTP clients with TLS |
//! | `oauth-client`, `oauth-server` | the [`oauth`] module, for logging in and for protecting a server |
//! | `webhooks` | the [`webhooks`] module, for delivering events to a URL and for receiving them there |
//! | `otel` | [`Telemetry`], for OpenTelemetry |
//! | `redis` | [`RedisStore`], which `serve` uses if `MCP_REDIS_URL` is set |
//! | `testing` | the [`testing`] module: a context for unit tests, and contract tests for the traits |
//!
//! This crate only lists names. The other parts from which our own transports are built, such as the guard, are in
//! the crates `mcp-transport-core` and `mcp-transport-http`.
// A link to what a feature adds leads nowhere without that feature.
#![cfg_attr(
    not(all(
        feature = "oauth-client",
        feature = "oauth-server",
        feature = "otel",
        feature = "redis",
        feature = "serve",
        feature = "skills",
        feature = "testing",
        feature = "webhooks"
    )),
    allow(rustdoc::broken_intra_doc_links)
)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[doc(inline)]
pub use mcp_client::{Call, CallInfo, Client, ClientConfig, ConnectionState, ServerInfo, Started};
#[cfg(feature = "skills")]
#[doc(inline)]
pub use mcp_client::{SkillFile, SkillMismatch};
#[doc(inline)]
pub use mcp_core::{
    Around, BoxError, CallOptions, Caller, Change, Context, Endpoint, EndpointConfig,
    EndpointHandle, Error, ErrorCode, ErrorKind, Handler, Id, Method, Notification, Observer,
    Offer, OfferKind, Outline, ProtocolVersion, RawJson, Reply, Request, ResultType, Revocation,
    ServerAddress, Session, SessionInfo, Transport, TransportKind, ask, async_trait, duplex,
    memory, protocol, secrets::Secrets, uri_template::UriPattern,
};
#[cfg(feature = "client")]
#[doc(inline)]
pub use mcp_host::{
    Connect, EntryLogin, HostFile, Hub, HubEvent, Route, ServerEntry, Strategy, connect,
};
#[cfg(feature = "skills")]
#[doc(inline)]
pub use mcp_macros::include_skills;
#[cfg(feature = "otel")]
#[doc(inline)]
pub use mcp_otel::Telemetry;
#[doc(inline)]
pub use mcp_relay::{Merged, Relay};
#[cfg(feature = "metrics")]
#[doc(inline)]
pub use mcp_runner::Metrics;
#[cfg(feature = "serve")]
#[doc(inline)]
pub use mcp_runner::{FallbackBody, LogWriter, Mounts, Options, Serve, serve};
#[doc(inline)]
pub use mcp_server::{Json, PromptOutput, ResourceOutput, Server, ToolCall, ToolOutput, tasks};
#[cfg(feature = "redis")]
#[doc(inline)]
pub use mcp_store_redis::RedisStore;

/// Events: offering them, and following them.
pub mod events {
    #[doc(inline)]
    pub use mcp_client::events::{Event, EventStream, Follow, Update, receiving};
    #[doc(inline)]
    pub use mcp_core::protocol::DeliveryMode;
    #[doc(inline)]
    pub use mcp_server::events::{Emitter, EventBatch, EventSource, NewEvent, ReadFrom};
}

/// Events by webhook: delivering them, and receiving them.
#[cfg(feature = "webhooks")]
pub mod webhooks {
    #[doc(inline)]
    pub use mcp_webhooks::{receiver::WebhookReceiver, sender::Webhooks};
}

/// The parts of a transport that carries each request separately, as HTTP does.
///
/// Read a frame with [`Endpoint::decode`]. Give a modern request to [`Endpoint::accept`], and any other message to
/// the [`Peer`](exchange::Peer) of its session. Either way you get an [`Exchange`](exchange::Exchange), whose items
/// are the frames to send back.
pub mod exchange {
    #[doc(inline)]
    pub use mcp_core::exchange::{
        Envelope, Exchange, Held, Message, Outgoing, Peer, Refusal, Skim, Snapshot, WireLog,
    };
}

/// Streamable HTTP: the server as a tower service, who may call it, and the client.
#[cfg(feature = "http")]
pub mod http {
    #[doc(inline)]
    pub use mcp_transport_http::{Body, HttpConfig, ResponseMode, StreamableHttp};

    /// Asking callers for a key or an access token.
    pub mod auth {
        #[doc(inline)]
        pub use mcp_transport_http::auth::{Auth, Key, Proof, ProofRefused, Source};
    }

    /// The client's transport, its settings, and where its tokens come from.
    #[cfg(feature = "client")]
    pub mod client {
        #[doc(inline)]
        pub use mcp_transport_http::client::{
            Challenge, HttpClientConfig, Remote, StreamableHttpClient, TokenSource,
        };
    }
}

/// OAuth: logging in to a server, and protecting one.
#[cfg(any(feature = "oauth-client", feature = "oauth-server"))]
pub mod oauth {
    #[cfg(feature = "oauth-client")]
    #[doc(inline)]
    pub use mcp_http_auth::{
        Credentials, DeviceCode, FileStore, Grant, MemoryTokenStore, OAuth, OAuthConfig,
        SigningKey, StoreKey, TokenStore,
    };
    #[cfg(feature = "oauth-server")]
    #[doc(inline)]
    pub use mcp_http_auth::{OpaqueToken, ResourceServer, Token};
}

/// The HTTP+SSE transport of 2024-11-05, which old hosts still use.
#[cfg(feature = "sse")]
pub mod sse {
    #[doc(inline)]
    pub use mcp_transport_sse::LegacySse;
    #[cfg(feature = "client")]
    #[doc(inline)]
    pub use mcp_transport_sse::LegacySseClient;
}

/// Messages as lines: on this process's own streams, on any pair of byte streams, or to a child process.
#[cfg(feature = "stdio")]
pub mod stdio {
    #[cfg(feature = "client")]
    #[doc(inline)]
    pub use mcp_transport_stdio::ChildProcess;
    #[doc(inline)]
    pub use mcp_transport_stdio::{Lines, Stdio};
}

/// The state that replicas share, and what an implementation of [`Store`](store::Store) needs.
pub mod store {
    #[doc(inline)]
    pub use mcp_core::store::{Fanout, MemoryStore, Store, unavailable};
}

/// A context for testing a tool alone, and the tests that every [`Transport`] and [`Store`](store::Store) must pass.
#[cfg(feature = "testing")]
pub mod testing {
    #[doc(inline)]
    pub use mcp_core::testing::{check_store, check_transport, endpoint};
    #[doc(inline)]
    pub use mcp_server::testing::context;
}
