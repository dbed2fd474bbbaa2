//! Flags and environment variables.

use std::{env, net::IpAddr};

use mcp_core::{EndpointConfig, Error, ErrorKind, ProtocolVersion, exchange::Quoted};
use mcp_transport_http::{HttpConfig, environment::switch, guard::is_loopback};

/// The flags of every server. A flag beats its environment variable, and an empty value is unset.
///
/// To have flags of your own too, flatten this into your parser and give it to
/// [`Serve::options`](crate::Serve::options). `Options::default()` reads the environment alone.
///
/// ```
/// #[derive(clap::Parser)]
/// struct Flags {
///     #[arg(long)]
///     database: String,
///     #[command(flatten)]
///     mcp: mcp_transports::Options,
/// }
/// ```
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[command(
    after_help = "From the environment only: MCP_REDIS_URL, MCP_REDIS_PREFIX, MCP_STATE_KEY, and RUST_LOG or LOG_LEVEL"
)]
#[group(id = "mcp")]
pub struct Options {
    /// Serve HTTP on this port, or on a free one for 0 (env: MCP_PORT, PORT)
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    port: Option<String>,
    /// The address to listen on; 127.0.0.1 by default (env: MCP_HOST, or HOST if that is an address)
    #[arg(long, value_name = "ADDR")]
    host: Option<String>,
    /// stdio, http or sse; by default http if a port is given, else stdio (env: MCP_TRANSPORT)
    #[arg(long, value_name = "T")]
    transport: Option<String>,
    /// Issue no sessions to legacy clients (env: MCP_STATELESS)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    stateless: Option<String>,
    /// Serve only these revisions, comma-separated (env: MCP_PROTOCOLS)
    #[arg(long, value_name = "LIST")]
    protocols: Vec<String>,
    /// The web origins that may call, besides loopback (env: MCP_ALLOWED_ORIGINS)
    #[arg(long, value_name = "LIST")]
    allowed_origins: Vec<String>,
    /// Let the listed origins send cookies (env: MCP_ALLOW_CREDENTIALS)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_credentials: Option<String>,
    /// The Host headers to accept, besides loopback (env: MCP_ALLOWED_HOSTS)
    #[arg(long, value_name = "LIST")]
    allowed_hosts: Vec<String>,
    /// The address that clients see behind a proxy (env: MCP_PUBLIC_URL)
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Serve HTTPS with the certificates in this PEM file, which may be renewed (env: MCP_TLS_CERT)
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The PEM file with their private key (env: MCP_TLS_KEY)
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Serve /metrics; by default only when listening on loopback (env: MCP_METRICS)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    metrics: Option<String>,
    /// Serve legacy SSE on GET and Streamable HTTP on POST at one path (env: MCP_SHARED_PATH)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shared_path: Option<String>,
    /// Take ?session_id= in place of the Mcp-Session-Id header (env: MCP_SESSION_QUERY)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    session_query: Option<String>,
    #[arg(skip)]
    prefers_http: bool,
}

/// Where to listen.
pub(super) struct Address {
    pub(super) host: Setting,
    pub(super) port: u16,
    /// The transport that was asked for. Both are served either way.
    pub(super) transport: &'static str,
}

pub(super) struct TlsFiles {
    pub(super) certificate: Setting,
    pub(super) key: Setting,
}

/// A value, and the flag or variable that it came from.
pub(super) struct Setting {
    pub(super) value: String,
    source: &'static str,
}

impl Setting {
    /// The first of `variables` that is set.
    pub(super) fn from_env(variables: &[&'static str]) -> Option<Self> {
        variables.iter().find_map(|name| Self::new(name, &env::var_os(name)?.to_string_lossy()))
    }

    fn new(source: &'static str, value: &str) -> Option<Self> {
        let value = value.trim();
        (!value.is_empty()).then(|| Self { value: value.to_owned(), source })
    }

    /// A list flag may be repeated.
    fn find(flag: &'static str, given: &[String], variables: &[&'static str]) -> Option<Self> {
        Self::new(flag, &given.join(",")).or_else(|| Self::from_env(variables))
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub(super) fn bad(&self, reason: impl std::fmt::Display) -> Error {
        let message = format!("Bad value {} for {}: {reason}", Quoted(&self.value), self.source);
        Error::new(ErrorKind::Config, message)
    }
}

impl Options {
    /// Serves HTTP at this address, as `--host` and `--port` do.
    #[must_use]
    pub fn listen(mut self, address: std::net::SocketAddr) -> Self {
        (self.host, self.port) = (Some(address.ip().to_string()), Some(address.port().to_string()));
        self.transport = Some("http".into());
        self
    }

    /// Serves HTTPS from these PEM files, as `--tls-cert` and `--tls-key` do. That needs the `tls` feature.
    #[doc(alias = "HTTPS")]
    #[must_use]
    pub fn tls(mut self, certificate: impl Into<String>, key: impl Into<String>) -> Self {
        (self.tls_cert, self.tls_key) = (Some(certificate.into()), Some(key.into()));
        self
    }

    /// Serves HTTP on port 8000, and not stdio, when neither a port nor a transport is given.
    #[must_use]
    pub fn http_by_default(mut self) -> Self {
        self.prefers_http = true;
        self
    }

    /// Whether these options, with the environment, choose stdio.
    pub fn is_stdio(&self) -> Result<bool, Error> {
        self.address().map(|address| address.is_none())
    }

    /// The setting by which callers beyond this machine can reach the server, if there is one: an address to listen
    /// on, a public URL, a name that a proxy sends, or leave for every web page.
    pub fn exposure(&self) -> Result<Option<&'static str>, Error> {
        let Some(Address { host, .. }) = self.address()? else { return Ok(None) };
        let is_local_name = |name: &str| {
            let authority = name.parse::<http::uri::Authority>();
            is_loopback(name) || authority.is_ok_and(|authority| is_loopback(authority.host()))
        };
        let names = Setting::find("--allowed-hosts", &self.allowed_hosts, &["MCP_ALLOWED_HOSTS"]);
        let origins =
            Setting::find("--allowed-origins", &self.allowed_origins, &["MCP_ALLOWED_ORIGINS"]);
        let exposing = [
            Some(host).filter(|host| !is_local_name(&host.value)),
            self.public_url_setting(),
            names.filter(|names| !names.items().all(is_local_name)),
            origins.filter(|origins| origins.items().any(|origin| origin == "*")),
        ];
        Ok(exposing.into_iter().flatten().next().map(|setting| setting.source))
    }

    /// The value of `--public-url`, or of its variable.
    pub fn public_url(&self) -> Option<String> {
        self.public_url_setting().map(|setting| setting.value)
    }

    fn public_url_setting(&self) -> Option<Setting> {
        Setting::find("--public-url", self.public_url.as_slice(), &["MCP_PUBLIC_URL"])
    }

    /// The file of `--tls-key`, or of its variable.
    pub fn tls_key(&self) -> Result<Option<std::path::PathBuf>, Error> {
        Ok(self.tls_files()?.map(|files| files.key.value.into()))
    }

    pub(super) fn metrics(&self) -> Result<Option<bool>, Error> {
        let setting = Setting::find("--metrics", self.metrics.as_slice(), &["MCP_METRICS"]);
        setting
            .map(|setting| switch(&setting.value).map_err(|reason| setting.bad(reason)))
            .transpose()
    }

    pub(super) fn tls_files(&self) -> Result<Option<TlsFiles>, Error> {
        let certificate = Setting::find("--tls-cert", self.tls_cert.as_slice(), &["MCP_TLS_CERT"]);
        let key = Setting::find("--tls-key", self.tls_key.as_slice(), &["MCP_TLS_KEY"]);
        // An error would show it.
        if let Some(pem) = certificate.iter().chain(&key).find(|it| it.value.contains("-----BEGIN"))
        {
            let message =
                format!("Bad value for {}: give the name of a file, not its contents", pem.source);
            return Err(Error::new(ErrorKind::Config, message));
        }
        match (certificate, key) {
            (Some(certificate), Some(key)) => Ok(Some(TlsFiles { certificate, key })),
            (Some(alone), None) => Err(alone.bad("it needs --tls-key (MCP_TLS_KEY) too")),
            (None, Some(alone)) => Err(alone.bad("it needs --tls-cert (MCP_TLS_CERT) too")),
            (None, None) => Ok(None),
        }
    }

    /// Where to serve HTTP, or `None` for stdio.
    pub(super) fn address(&self) -> Result<Option<Address>, Error> {
        let port = Setting::find("--port", self.port.as_slice(), &["MCP_PORT", "PORT"]);
        let transport =
            match Setting::find("--transport", self.transport.as_slice(), &["MCP_TRANSPORT"]) {
                None if port.is_none() && !self.prefers_http => return Ok(None),
                None => "streamable_http",
                Some(name) => {
                    match name.value.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
                        "stdio" => return Ok(None),
                        "http" | "streamablehttp" => "streamable_http",
                        "sse" => "sse",
                        _ => return Err(name.bad("expected stdio, http or sse")),
                    }
                }
            };
        let parse = |port: Setting| {
            port.value.parse().map_err(|_| port.bad("expected a port from 0 to 65535"))
        };
        Ok(Some(Address {
            transport,
            port: port.map_or(Ok(8000), parse)?,
            host: Setting::find("--host", self.host.as_slice(), &["MCP_HOST"])
                .or_else(host_from_shell)
                .unwrap_or(Setting { value: "127.0.0.1".into(), source: "--host" }),
        }))
    }

    pub(super) fn endpoint(&self, mut config: EndpointConfig) -> Result<EndpointConfig, Error> {
        if let Some(list) = Setting::find("--protocols", &self.protocols, &["MCP_PROTOCOLS"]) {
            let versions: Result<Vec<ProtocolVersion>, _> = list.items().map(str::parse).collect();
            config = config.protocols(versions.map_err(|error| list.bad(error))?);
        }
        Ok(config)
    }

    pub(super) fn http(&self, config: HttpConfig) -> Result<HttpConfig, Error> {
        config.with_environment(|variable| {
            let (flag, given) = match variable {
                "MCP_STATELESS" => ("--stateless", self.stateless.as_slice()),
                "MCP_SHARED_PATH" => ("--shared-path", self.shared_path.as_slice()),
                "MCP_SESSION_QUERY" => ("--session-query", self.session_query.as_slice()),
                "MCP_ALLOW_CREDENTIALS" => {
                    ("--allow-credentials", self.allow_credentials.as_slice())
                }
                "MCP_ALLOWED_ORIGINS" => ("--allowed-origins", self.allowed_origins.as_slice()),
                "MCP_ALLOWED_HOSTS" => ("--allowed-hosts", self.allowed_hosts.as_slice()),
                "MCP_PUBLIC_URL" => ("--public-url", self.public_url.as_slice()),
                _ => return None,
            };
            Some((flag, given.join(",")))
        })
    }
}

/// Some shells set `HOST` to the machine's name, which must not take a server off loopback.
fn host_from_shell() -> Option<Setting> {
    Setting::from_env(&["HOST"]).filter(|host| {
        let name = host.value.trim_start_matches('[').trim_end_matches(']');
        name.parse::<IpAddr>().is_ok() || name.eq_ignore_ascii_case("localhost")
    })
}
