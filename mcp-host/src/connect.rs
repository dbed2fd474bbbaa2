//! Connecting to a server by its URL or its command line.

use std::{fmt, str::FromStr, sync::Arc};

use mcp_client::{Client, ClientConfig};
use mcp_core::{Error, ErrorKind, Transport, exchange::Quoted};
use mcp_transport_http::client::{HttpClientConfig, Remote, StreamableHttpClient};
use mcp_transport_sse::LegacySseClient;
use mcp_transport_stdio::ChildProcess;

use crate::ServerEntry;

/// Connects to the server at a URL, or starts the one that a command line names, whatever transport
/// and revision it has. [`Connect`] does the same with settings.
///
/// What is not a URL is run as a program, so never pass on a stranger's text.
///
/// Needs the feature `client`. It fails if the program is not found, if nothing answers at the URL,
/// or after two minutes with no handshake. The error tells of each transport that was tried, and
/// has the end of a child's stderr.
///
/// ```no_run
/// # async fn run() -> Result<(), mcp_transports::Error> {
/// let client = mcp_transports::connect("http://127.0.0.1:8000/mcp").await?;
/// let result = client.call_tool("echo", serde_json::json!({"text": "hello"})).await?;
/// assert_eq!(result.text(), "hello");
/// # Ok(())
/// # }
/// ```
pub async fn connect(target: &str) -> Result<Client, Error> {
    Box::pin(Connect::new().to(target)).await
}

/// Which HTTP transports are tried, and in what order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// `http-first`: Streamable HTTP, then legacy SSE.
    #[default]
    HttpFirst,
    /// `sse-first`: legacy SSE, then Streamable HTTP.
    SseFirst,
    /// `http-only`.
    HttpOnly,
    /// `sse-only`.
    SseOnly,
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().replace('_', "-").as_str() {
            "http-first" => Ok(Self::HttpFirst),
            "sse-first" => Ok(Self::SseFirst),
            "http-only" => Ok(Self::HttpOnly),
            "sse-only" => Ok(Self::SseOnly),
            _ => Err(Error::new(
                ErrorKind::Config,
                format!("{} is not http-first, sse-first, http-only or sse-only", Quoted(name)),
            )),
        }
    }
}

/// [`connect`], with settings.
///
/// Needs the feature `client`.
///
/// ```no_run
/// use std::time::Duration;
/// use mcp_transports::{ClientConfig, Connect, http::client::HttpClientConfig};
///
/// # async fn run(key: String) -> Result<(), mcp_transports::Error> {
/// let client = Connect::new()
///     .client(ClientConfig::new().timeout(Duration::from_secs(10)))
///     .http(HttpClientConfig::new().header("X-Api-Key", key))
///     .to("https://notes.example/mcp")
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Connect {
    client: ClientConfig,
    http: HttpClientConfig,
    strategy: Strategy,
    child: Vec<Adjust>,
    #[cfg(feature = "oauth")]
    oauth: Option<mcp_http_auth::OAuthConfig>,
    #[cfg(feature = "otel")]
    telemetry: Option<mcp_otel::Telemetry>,
}

#[derive(Clone)]
struct Adjust(Arc<dyn Fn(ChildProcess) -> ChildProcess + Send + Sync>);

impl fmt::Debug for Adjust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

pub(crate) enum Target {
    Child(ChildProcess),
    Url { url: String, headers: Vec<(String, String)>, strategy: Option<Strategy> },
}

impl Target {
    pub(crate) fn parse(target: &str) -> Result<Self, Error> {
        let first_word = target.split_whitespace().next().unwrap_or_default();
        if first_word.contains("://") {
            return Ok(Self::Url { url: target.to_owned(), headers: Vec::new(), strategy: None });
        }
        let has_port = |(_, rest): (&str, &str)| {
            rest.split('/').next().is_some_and(|port| port.parse::<u16>().is_ok())
        };
        if first_word.split_once(':').is_some_and(has_port) {
            let message = "Bad URL: it must start with http:// or https://";
            return Err(Error::new(ErrorKind::Config, message));
        }
        ChildProcess::parse(target).map(Self::Child)
    }
}

impl Connect {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings and callbacks that hold on every transport.
    pub fn client(mut self, config: ClientConfig) -> Self {
        self.client = config;
        self
    }

    /// The settings for a URL.
    pub fn http(mut self, config: HttpClientConfig) -> Self {
        self.http = config;
        self
    }

    /// The settings for a command line. A second call adds to the first.
    ///
    /// ```
    /// let connect = mcp_transports::Connect::new()
    ///     .child(|child| child.env("LOG", "debug").on_stderr(|line| eprintln!("{line}")));
    /// ```
    pub fn child(
        mut self,
        adjust: impl Fn(ChildProcess) -> ChildProcess + Send + Sync + 'static,
    ) -> Self {
        self.child.push(Adjust(Arc::new(adjust)));
        self
    }

    /// The transports to try for a URL.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Logs in with OAuth if the server at a URL asks for it, unless that is on a Unix socket.
    ///
    /// Needs the feature `oauth-client`.
    #[cfg(feature = "oauth")]
    pub fn oauth(mut self, config: mcp_http_auth::OAuthConfig) -> Self {
        self.oauth = Some(config);
        self
    }

    /// Traces and measures every request, and passes the trace on to the server.
    ///
    /// Needs the feature `otel`.
    #[cfg(feature = "otel")]
    pub fn telemetry(mut self, telemetry: mcp_otel::Telemetry) -> Self {
        self.telemetry = Some(telemetry);
        self
    }

    /// Connects to a URL or a command line. It fails as [`connect`] does, or if a setting is malformed.
    pub async fn to(self, target: &str) -> Result<Client, Error> {
        // Boxed, since a debug build copies a future several times into each frame that awaits it.
        Box::pin(self.open(Target::parse(target)?)).await
    }

    /// Connects to one server of a [`HostFile`](crate::HostFile), also if it is disabled. It fails
    /// as [`Connect::to`] does, or with the entry's own [mistake](ServerEntry::error).
    pub async fn to_entry(self, entry: &ServerEntry) -> Result<Client, Error> {
        Box::pin(self.open(entry.target()?)).await
    }

    async fn open(self, target: Target) -> Result<Client, Error> {
        let observed = |transport: Box<dyn Transport>| -> Box<dyn Transport> {
            #[cfg(feature = "otel")]
            if let Some(telemetry) = &self.telemetry {
                return Box::new(telemetry.transport(transport));
            }
            transport
        };
        let (url, headers, strategy) = match target {
            Target::Url { url, headers, strategy } => (url, headers, strategy),
            Target::Child(child) => {
                let child = self.child.iter().fold(child, |child, adjust| adjust.0(child));
                return Client::connect_with(vec![observed(Box::new(child))], self.client).await;
            }
        };
        let http =
            headers.into_iter().fold(self.http, |http, (name, value)| http.header(name, value));
        let remote = Remote::new(&url, http)?;
        #[cfg(feature = "oauth")]
        let remote = match self.oauth.filter(|_| !remote.to_string().starts_with("unix:")) {
            Some(config) => remote.with_tokens(mcp_http_auth::OAuth::new(&remote, config)?),
            None => remote,
        };
        let http = observed(Box::new(StreamableHttpClient::new(remote.clone())));
        let sse = observed(Box::new(LegacySseClient::new(remote)));
        let (transports, other) = match strategy
            .filter(|_| self.strategy == Strategy::HttpFirst)
            .unwrap_or(self.strategy)
        {
            Strategy::HttpFirst => (vec![http, sse], None),
            Strategy::SseFirst => (vec![sse, http], None),
            Strategy::HttpOnly => (vec![http], Some("sse-only")),
            Strategy::SseOnly => (vec![sse], Some("http-only")),
        };
        Client::connect_with(transports, self.client).await.map_err(|error| match (other, error.status()) {
            (Some(other), Some(400 | 404 | 405 | 406)) => {
                let message = format!("{error}\nThe server may speak the other transport: try the strategy {other}.");
                error.reworded(message).with_setting("strategy")
            }
            _ => error,
        })
    }
}
