//! Requests to one server: tokens, redirects, limits, and errors that name their cause.

use std::{
    borrow::Cow,
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, HeaderValue, Method,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST, LOCATION, WWW_AUTHENTICATE},
};
use mcp_core::{Endpoint, Error, ErrorKind, exchange::WireLog, secrets::Secrets};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{
    Challenge, Download, HttpClientConfig, TokenSource, address,
    sending::{failure, limited},
    tokens::Tokens,
};
use crate::{guard::is_loopback, headers::SESSION_ID};

const MAX_REDIRECTS: usize = 5;
/// How often one request is repeated with a new DPoP nonce.
const MAX_NONCES: usize = 3;
const MAX_FETCHED: usize = 1 << 20;

/// A URL, and the client that reaches it. Clones share connections and cookies. It is shown without
/// its password, its query and any part of its path that may be a key.
#[derive(Clone)]
pub struct Remote {
    url: Url,
    socket: Option<Arc<Path>>,
    client: reqwest::Client,
    pub(super) config: Arc<HttpClientConfig>,
    fixed: Arc<HeaderMap>,
    /// A client with no proxy and no socket, made when it is first needed.
    direct: Arc<OnceLock<reqwest::Client>>,
    tokens: Option<Arc<Tokens>>,
    pub(super) log: Option<WireLog>,
    /// The keys in the URL and the headers, which a server may repeat in a refusal.
    pub(super) keys: Secrets,
}

/// What a 401 means for a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Alone,
    InSession,
    /// One before it was refused, and getting another token has been tried.
    Unwelcome,
}

pub(super) struct Refused {
    pub(super) error: Error,
    /// Whether it came with `WWW-Authenticate`.
    pub(super) has_challenge: bool,
    /// Whether it is a JSON-RPC response with an id, as from a handler that has read the request.
    pub(super) has_id: bool,
}

impl From<Error> for Refused {
    /// A token that could not be had was asked for by a challenge.
    fn from(error: Error) -> Self {
        Self { error, has_challenge: true, has_id: false }
    }
}

impl Remote {
    /// Fails if the URL or a setting is malformed. On Unix, `unix:///run/server.sock#/mcp` is the path
    /// `/mcp` behind that socket.
    pub fn new(url: &str, config: HttpClientConfig) -> Result<Self, Error> {
        let (url, socket) = address::parse(url)?;
        let (mut fixed, tokens) = (config.fixed_headers()?, config.tokens.clone().map(Tokens::new));
        // The Python SDK takes no loopback name without a port.
        if socket.is_some() {
            fixed.entry(HOST).or_insert(HeaderValue::from_static("localhost:80"));
        }
        Ok(Self {
            keys: keys_in(&url, &fixed),
            url,
            client: config.build(socket.as_deref())?,
            socket,
            config: Arc::new(config),
            fixed: fixed.into(),
            direct: Arc::default(),
            tokens,
            log: None,
        })
    }

    /// The same server, with its tokens taken from `source`.
    #[must_use]
    pub fn with_tokens(&self, source: impl TokenSource) -> Self {
        Self { tokens: Some(Tokens::new(Arc::new(source))), ..self.clone() }
    }

    /// The same server, for a session of `local`, whose [wire log](Endpoint::wire_log) then gets the
    /// refusals, and hides the headers, the tokens and the secret parts of the URL.
    #[must_use]
    pub fn for_endpoint(&self, local: &Endpoint) -> Self {
        if let Some(log) = local.wire_log() {
            for value in self
                .fixed
                .values()
                .filter(|value| value.is_sensitive())
                .filter_map(|value| value.to_str().ok())
            {
                // With and without its scheme, such as `Bearer`.
                log.hide(value.rsplit(' ').next().unwrap_or(value));
                log.hide(value);
            }
            Secrets::found_in_path(self.url.as_str()).iter().for_each(|key| log.hide(key));
            self.url.query_pairs().for_each(|(_, value)| log.hide(&value));
            log.hide(
                &percent_decode_str(self.url.password().unwrap_or_default()).decode_utf8_lossy(),
            );
        }
        Self { log: local.wire_log().cloned(), ..self.clone() }
    }

    /// See [`Transport::identity`](mcp_core::Transport::identity).
    pub async fn identity(&self) -> Option<u64> {
        match &self.tokens {
            // It may add credentials that we never see.
            _ if self.config.own_client.is_some() => None,
            Some(tokens) => tokens.identity().await,
            None => Some(0),
        }
    }

    /// See [`Transport::last_pause`](mcp_core::Transport::last_pause).
    pub fn last_pause(&self) -> Option<Instant> {
        self.tokens.as_ref()?.last_pause().map(Into::into)
    }

    /// The address that `reference` leads to. Another origin is refused, since it would get our
    /// credentials.
    pub fn join(&self, reference: &str) -> Result<Self, Error> {
        let mut reference = Cow::from(reference.trim());
        if ["http%3A", "https%3A"].iter().any(|start| reference.starts_with(start)) {
            reference = reference.replace("%3A", ":").into();
        }
        let mut url = self
            .url
            .join(&reference)
            .map_err(|error| Error::other(format!("The server named a bad address: {error}")))?;
        if url.origin() != self.url.origin() && self.is_view_from_behind_a_proxy(&url) {
            let inner = std::mem::replace(&mut url, self.url.clone());
            url.set_path(inner.path());
            url.set_query(inner.query());
        }
        let joined = Self { url, ..self.clone() };
        if joined.url.origin() != self.url.origin() {
            let message = format!(
                "The server points to {joined}, on another origin; if you trust that, connect to it directly"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(joined)
    }

    /// Whether `url` is how this server may name itself: by the address that it listens on, or without
    /// the TLS that a proxy has added. Only its path is then used.
    fn is_view_from_behind_a_proxy(&self, url: &Url) -> bool {
        let (host, ours) =
            (url.host_str().unwrap_or_default(), self.url.host_str().unwrap_or_default());
        matches!(host, "0.0.0.0" | "[::]")
            || is_loopback(host)
                && (!is_loopback(ours) || self.socket.is_some() || url.port() == self.url.port())
            || host == ours && (url.scheme(), self.url.scheme()) == ("http", "https")
    }

    /// See [`HttpClientConfig::connect_timeout`].
    pub fn connect_timeout(&self) -> Duration {
        self.config.connect_timeout
    }

    pub(super) fn max_message_size(&self) -> usize {
        self.config.max_message_size
    }

    /// Makes a request, with `json` as its body. Any status but 2xx is an error that has that status,
    /// and one that never reached the server has [`ErrorKind::Unsent`].
    pub async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        json: Option<Bytes>,
    ) -> Result<Download, Error> {
        self.send_as(Standing::Alone, method, headers, json).await.map_err(|refusal| refusal.error)
    }

    pub(super) async fn send_as(
        &self,
        standing: Standing,
        method: Method,
        mut headers: HeaderMap,
        json: Option<Bytes>,
    ) -> Result<Download, Refused> {
        if json.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let is_background = method != Method::POST && headers.contains_key(&SESSION_ID);
        let mut token = match &self.tokens {
            Some(tokens) => tokens.current().await?,
            None => None,
        };
        let (mut at, mut redirects, mut nonces, mut renewals) = (self.clone(), 0, 0, Vec::new());
        let mut is_renewed = false;
        loop {
            let mut request = self.client.request(method.clone(), at.url.clone());
            request = request.headers(self.fixed(token.is_some())).headers(headers.clone());
            if let Some((tokens, token)) = self.tokens.as_ref().zip(token.as_ref()) {
                self.log.as_ref().inspect(|log| log.hide_token(token));
                request = request.headers(tokens.present(token, &method, &at.bare_url())?);
            }
            request = json.iter().cloned().fold(request, reqwest::RequestBuilder::body);
            let response = self.execute(&self.client, request.build().map_err(failure)?).await?;
            let all =
                |name| response.headers().get_all(name).iter().filter_map(|it| it.to_str().ok());
            let status = response.status().as_u16();
            let has_nonce =
                self.tokens.as_ref().is_some_and(|it| it.note_nonce(response.headers()));
            let wants_nonce =
                || token.is_some() && all(WWW_AUTHENTICATE).any(|it| it.contains("use_dpop_nonce"));
            match (status, all(LOCATION).next(), &self.tokens) {
                (401, ..) if has_nonce && wants_nonce() => {
                    nonces += 1;
                    if nonces <= MAX_NONCES {
                        continue;
                    }
                }
                (200..=299, ..) => return Ok(Download { response, from: at }),
                (301..=303 | 307 | 308, Some(location), _) => {
                    (at, redirects) = (at.join(location)?, redirects + 1);
                    let mistake = if redirects > MAX_REDIRECTS {
                        format!("The server redirected more than {MAX_REDIRECTS} times")
                    } else if status < 307 && method != Method::GET {
                        // Following it would turn a POST into a GET.
                        format!("HTTP {status}: the server has moved to {at}; use that URL")
                    } else {
                        continue;
                    };
                    return Err(Error::new(ErrorKind::Config, mistake).into());
                }
                (401 | 403, _, Some(tokens)) => {
                    let header = all(WWW_AUTHENTICATE).collect::<Vec<_>>().join(", ");
                    let earlier = renewals.iter().filter(|earlier| **earlier == status).count();
                    // More likely a forgotten session than a bad token, and no reason for a login.
                    let is_doubtful =
                        standing == Standing::InSession && status == 401 && header.is_empty();
                    let is_background = is_background || is_doubtful;
                    let allowed = match status {
                        _ if standing == Standing::Unwelcome => 0,
                        401 if is_doubtful => usize::from(token.is_some()),
                        401 => tokens.source.renewals(),
                        _ => 2 * usize::from(header.contains("insufficient_scope")),
                    };
                    if earlier < allowed {
                        renewals.push(status);
                        let renewed =
                            tokens.renew(Challenge { status, token, header, is_background }).await;
                        token = if is_doubtful {
                            renewed.unwrap_or_default()
                        } else {
                            renewed.map_err(|error| self.without_keys(error))?
                        };
                        if token.is_some() {
                            is_renewed = true;
                            continue;
                        }
                    }
                }
                _ => {}
            }
            let mut refused = Download { response, from: at }.into_refusal().await;
            if is_renewed && renewals.contains(&status) {
                refused.error = super::download::despite_a_new_token(refused.error);
            }
            return Err(refused);
        }
    }

    /// Makes one request to any address, such as an authorization server's, under the same TLS and
    /// proxy settings. It has no token, and the fixed headers only on this server's own origin. No
    /// redirect is followed, the body may have 1 MiB, and plain HTTP is never shown to a proxy.
    pub async fn fetch(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>, Error> {
        let mut request = reqwest::Request::try_from(request).map_err(failure)?;
        if request.url().origin() == self.url.origin() {
            let own = std::mem::replace(request.headers_mut(), self.fixed(true));
            request.headers_mut().extend(own);
        }
        let client = match (request.url().scheme(), self.direct.get()) {
            ("https", _) if self.socket.is_none() => &self.client,
            (_, Some(direct)) => direct,
            (_, None) => {
                let direct = HttpClientConfig::clone(&self.config).proxy(None).build(None)?;
                self.direct.get_or_init(|| direct)
            }
        };
        let response = self.execute(client, request).await?;
        let (mut download, mut body) = (Download { response, from: self.clone() }, BytesMut::new());
        download.read(MAX_FETCHED, &mut body).await?;
        if body.len() > MAX_FETCHED {
            return Err(Error::other(format!("The answer is over {MAX_FETCHED} bytes")));
        }
        Ok(http::Response::from(download.response).map(|_| body.into()))
    }

    async fn execute(
        &self,
        ours: &reqwest::Client,
        request: reqwest::Request,
    ) -> Result<reqwest::Response, Error> {
        let sending = async {
            match &self.config.own_client {
                Some(theirs) => Box::pin(theirs.send(request)).await,
                None => ours.execute(request).await.map_err(failure),
            }
        };
        limited(self.config.headers_timeout, "headers_timeout", sending).await?
    }

    /// A login's errors name addresses that are made from ours.
    fn without_keys(&self, error: Error) -> Error {
        let message = self.keys.hide_in(&error.to_string());
        error.reworded(message)
    }

    /// The URL without its password and query. Its path may still hold a key.
    pub fn bare_url(&self) -> String {
        self.url.origin().ascii_serialization() + self.url.path()
    }

    fn fixed(&self, without_authorization: bool) -> HeaderMap {
        let mut headers = HeaderMap::clone(&self.fixed);
        if without_authorization {
            headers.remove(AUTHORIZATION);
        }
        headers
    }
}

fn keys_in(url: &Url, headers: &HeaderMap) -> Secrets {
    let keys = Secrets::new();
    let named = headers.iter().filter(|(name, _)| Secrets::is_name(name.as_str()));
    // Without a scheme, such as `Bearer`.
    let in_headers = named.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next());
    let in_url = [Secrets::found_in(&[url]), Secrets::found_in_path(url.as_str())].concat();
    for key in in_headers.chain(in_url.iter().map(String::as_str)).filter(|key| key.len() >= 8) {
        keys.add(key);
    }
    keys
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(socket) => write!(f, "unix://{}#{}", socket.display(), self.url.path()),
            None => f.write_str(&self.keys.hide_in(&self.bare_url())),
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Remote({self})")
    }
}
