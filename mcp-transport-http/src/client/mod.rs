//! The Streamable HTTP client, and the HTTP that it shares with the legacy SSE client. Needs
//! the feature `client`.
//!
//! A [`Remote`] is a server with its settings and credentials. Sending a request to it gives a [`Download`], which
//! is read whole or as [`Events`]. [`StreamableHttpClient`] builds MCP sessions on those.
//!
//! | Private modules | Job |
//! |---|---|
//! | `session` | one MCP session: its requests, its streams and our answers to the server |
//! | `send`, `upload`, `tokens` | one request with its body, through its redirects and its renewals of the token |
//! | `refusal`, `forgotten` | the error for a refusal, and whether it means that the server has lost the session |
//! | `download`, `response`, `events`, `event_parser` | reading a body, whole or as events |
//! | `remote`, `address`, `config`, `cookies`, `network`, `tls` | the server, the settings, and the HTTP client below |

mod address;
mod config;
mod cookies;
mod download;
mod event_parser;
mod events;
mod forgotten;
mod network;
mod refusal;
mod remote;
mod response;
mod send;
mod session;
mod tls;
mod tokens;
mod upload;

use std::{sync::Arc, time::Instant};

use mcp_core::{Endpoint, Error, Session, Transport, async_trait};

use self::session::ClientSession;
pub use self::{
    config::HttpClientConfig,
    download::Download,
    event_parser::Event,
    events::Events,
    remote::Remote,
    tls::TrustedRoots,
    tokens::{Challenge, TokenSource},
};

/// The transport to a Streamable HTTP server of either era.
///
/// Needs the feature `client`. `connect` tries this and then legacy SSE, so most programs never
/// name it.
///
/// ```no_run
/// use mcp_transports::{Client, http::client::{HttpClientConfig, Remote, StreamableHttpClient}};
///
/// # async fn run() -> Result<(), mcp_transports::Error> {
/// let remote = Remote::new("https://notes.example/mcp", HttpClientConfig::new())?;
/// let client = Client::connect(StreamableHttpClient::new(remote)).await?;
/// # Ok(())
/// # }
/// ```
#[doc(alias = "Streamable HTTP")]
#[derive(Clone, Debug)]
pub struct StreamableHttpClient(Remote);

impl StreamableHttpClient {
    /// Speaks to the MCP endpoint at `remote`.
    pub fn new(remote: Remote) -> Self {
        Self(remote)
    }
}

#[async_trait]
impl Transport for StreamableHttpClient {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        Ok(Arc::new(ClientSession::new(self.0.for_endpoint(&local), local)))
    }

    fn describe(&self) -> String {
        format!("Streamable HTTP at {}", self.0)
    }

    fn last_pause(&self) -> Option<Instant> {
        self.0.last_pause()
    }

    async fn identity(&self) -> Option<u64> {
        self.0.identity().await
    }
}
