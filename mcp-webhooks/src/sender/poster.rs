//! One signed POST to a subscriber's URL.
//!
//! Every connection goes to an address that has just been checked: no proxy is used, and no redirect is followed. The
//! subscriber learns only the category of a failure, so it cannot use the server to read what another host says.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use http::{StatusCode, header::CONTENT_TYPE};
use mcp_core::{BoxError, Error, ErrorCode, random};
use mcp_transport_http::client::TrustedRoots;
use reqwest::{
    Client, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use serde::Serialize;
use tokio::time::timeout;
use url::{Host, Url};

use super::{
    addresses::AllowedAddresses,
    limits::{IDLE_CONNECTION_TIMEOUT, KeptOrigins, MAX_IDLE_FOR_AN_ORIGIN, Slot},
    settings::{NETWORKS_VARIABLE, Resolver, Settings},
};
use crate::delivery::{MESSAGE_ID, SIGNATURE, SUBSCRIPTION_ID, Secret, TIMESTAMP};

/// How long one attempt may take, from looking up the host to the end of the response.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long the author's resolver may keep a slot. The system's has timeouts of its own.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(30);
/// No more is read of a response. Only the answer to a verification has anything to say.
const MAX_RESPONSE: usize = 16 << 10;

tokio::task_local! {
    /// The slot of the post that is being made, for its lookup. The HTTP client tells a resolver only the host.
    static SLOT: Arc<Slot>;
}

/// A body, with the `webhook-id` that all its attempts have.
pub(super) struct Message {
    pub(super) id: String,
    pub(super) body: Vec<u8>,
}

impl Message {
    pub(super) fn new(id: String, body: &impl Serialize) -> Result<Self, Error> {
        Ok(Self { id, body: serde_json::to_vec(body)? })
    }

    /// A new id for a message of this `kind`.
    pub(super) fn random_id(kind: &str) -> Result<String, Error> {
        Ok(format!("msg_{kind}_{}", random::hex::<16>()?))
    }
}

/// Where a subscription's messages go, and what they are signed with.
#[derive(Clone)]
pub(super) struct Destination {
    pub(super) subscription_id: String,
    pub(super) url: Url,
    pub(super) secrets: Vec<Secret>,
}

/// Why an attempt has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    /// The host is unknown, refuses, or is not allowed. Telling those apart would show which private names exist.
    Connection,
    Timeout,
    Tls,
    Status(StatusCode),
    Challenge,
}

impl Failure {
    /// The specification's name for it.
    pub(super) fn category(self) -> &'static str {
        match self {
            Self::Connection => "connection_refused",
            Self::Timeout => "timeout",
            Self::Tls => "tls_error",
            Self::Status(status) if status.is_server_error() => "http_5xx",
            Self::Status(_) => "http_4xx",
            Self::Challenge => "challenge_failed",
        }
    }

    /// Whether the receiver has said that it does not want this message again.
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Status(StatusCode::GONE | StatusCode::PAYLOAD_TOO_LARGE))
    }

    /// Whether the receiver may be saying that it does not know the subscription's id yet.
    pub(super) fn is_too_early(self) -> bool {
        matches!(self, Self::Status(StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_EARLY))
    }

    /// The refusal of a subscription whose verification has failed in this way.
    pub(super) fn refusal(self) -> Error {
        #[derive(Serialize)]
        struct Reason {
            reason: &'static str,
        }

        let message = match self {
            Self::Connection => &format!(
                "cannot be reached, or its address is neither public nor in the server's {NETWORKS_VARIABLE}"
            ),
            Self::Timeout => "has not answered in time",
            Self::Tls => "has no TLS that the server trusts",
            Self::Status(_) | Self::Challenge => "has not sent the challenge back",
        };
        Error::protocol(ErrorCode::CALLBACK_ENDPOINT_ERROR, format!("The webhook's URL {message}"))
            .with_data(&Reason { reason: self.category() })
    }

    fn of(error: reqwest::Error) -> Self {
        let error = error.without_url();
        tracing::debug!("a webhook cannot be reached: {error:?}");
        if error.is_timeout() {
            Self::Timeout
        } else if is_about_tls(&error) {
            Self::Tls
        } else {
            Self::Connection
        }
    }
}

fn is_about_tls(error: &(dyn std::error::Error + 'static)) -> bool {
    // The `source` of an IO error skips the error that it wraps.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    match wrapped {
        Some(wrapped) => is_about_tls(wrapped),
        None => error.is::<rustls::Error>() || error.source().is_some_and(is_about_tls),
    }
}

/// Resolves a host for each new connection, and refuses it unless all its addresses are allowed.
#[derive(Clone)]
struct Guard {
    allowed: Arc<AllowedAddresses>,
    resolver: Option<Arc<Resolver>>,
}

impl Guard {
    fn allows(&self, address: IpAddr) -> bool {
        let is_allowed = self.allowed.contains(address);
        if !is_allowed {
            tracing::info!("no webhook is sent to {address}, which {NETWORKS_VARIABLE} lacks");
        }
        is_allowed
    }

    /// An address in the URL itself never comes to the resolver. Parsing has given it one spelling.
    fn allows_host_of(&self, url: &Url) -> bool {
        match url.host() {
            Some(Host::Domain(_)) => true,
            Some(Host::Ipv4(address)) => self.allows(address.into()),
            Some(Host::Ipv6(address)) => self.allows(address.into()),
            None => false,
        }
    }

    async fn look_up(self, host: String) -> Result<Addrs, BoxError> {
        let addresses: Vec<IpAddr> = match &self.resolver {
            Some(resolver) => timeout(RESOLVER_TIMEOUT, resolver(host)).await??,
            None => tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect(),
        };
        if !addresses.iter().all(|address| self.allows(*address)) {
            return Err("the address is not allowed".into());
        }
        // Port 0 stands for the port of the URL.
        Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))))
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        // A lookup by the system cannot be stopped when its post times out, so it keeps the slot until it ends.
        let slot = SLOT.try_with(Arc::clone).ok();
        let lookup = self.clone().look_up(name.as_str().to_owned());
        let task = tokio::spawn(async move {
            let _slot = slot;
            lookup.await
        });
        Box::pin(async { task.await? })
    }
}

/// Two HTTP clients, which differ in what they do with a connection after its post.
struct Clients {
    keeping: Client,
    closing: Client,
}

/// What makes the posts of one handler.
pub(super) struct Poster {
    guard: Guard,
    roots: TrustedRoots,
    /// Made for the first post, since they read the system's certificates.
    clients: OnceLock<Result<Clients, BoxError>>,
    kept_origins: KeptOrigins,
}

impl Poster {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let guard = Guard {
            allowed: Arc::new(settings.allowed_addresses()?),
            resolver: settings.resolver.clone(),
        };
        Ok(Self {
            guard,
            roots: settings.trusted_roots()?,
            clients: OnceLock::new(),
            kept_origins: KeptOrigins::default(),
        })
    }

    /// Makes one attempt, and returns the start of the body of a 2xx response.
    pub(super) async fn post(
        &self,
        to: &Destination,
        message: Message,
        slot: Slot,
    ) -> Result<Vec<u8>, Failure> {
        SLOT.scope(Arc::new(slot), self.send(to, message)).await
    }

    async fn send(&self, to: &Destination, message: Message) -> Result<Vec<u8>, Failure> {
        if !self.guard.allows_host_of(&to.url) {
            return Err(Failure::Connection);
        }
        let Ok(clients) = self.clients.get_or_init(|| self.new_clients().inspect_err(log_unusable))
        else {
            return Err(Failure::Tls);
        };
        let client =
            if self.kept_origins.admit(&to.url) { &clients.keeping } else { &clients.closing };
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        let signatures: Vec<_> = to
            .secrets
            .iter()
            .map(|secret| secret.sign(&message.id, &timestamp, &message.body))
            .collect();
        let request = client
            .post(to.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header(&MESSAGE_ID, message.id)
            .header(&TIMESTAMP, timestamp)
            .header(&SIGNATURE, signatures.join(" "))
            .header(&SUBSCRIPTION_ID, &to.subscription_id)
            .body(message.body);
        let response = request.send().await.map_err(Failure::of)?;
        if !response.status().is_success() {
            return Err(Failure::Status(response.status()));
        }
        Ok(start_of_body(response).await)
    }

    fn new_clients(&self) -> Result<Clients, BoxError> {
        Ok(Clients {
            keeping: self.new_client(MAX_IDLE_FOR_AN_ORIGIN)?,
            closing: self.new_client(0)?,
        })
    }

    fn new_client(&self, max_idle: usize) -> Result<Client, BoxError> {
        let builder = Client::builder()
            .tls_backend_preconfigured(self.roots.tls_settings()?)
            .dns_resolver(self.guard.clone())
            .no_proxy()
            .redirect(Policy::none())
            .https_only(true)
            // With HTTP/2, one subscriber's slow URL could use up the streams of another's at the same host.
            .http1_only()
            .no_gzip()
            .no_deflate()
            .no_brotli()
            .no_zstd()
            .timeout(TIMEOUT)
            .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT)
            .pool_max_idle_per_host(max_idle)
            .user_agent(concat!("mcp-transports/", env!("CARGO_PKG_VERSION")));
        Ok(builder.build()?)
    }
}

fn log_unusable(error: &BoxError) {
    tracing::error!("no webhook can be sent, since TLS cannot be set up: {error}");
}

/// As much of the body as comes in time. The status has said that the message is accepted, whatever follows it.
async fn start_of_body(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await
        && body.len() + chunk.len() <= MAX_RESPONSE
    {
        body.extend(chunk);
    }
    body
}
