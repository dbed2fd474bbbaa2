//! Which `Host` and `Origin` headers are accepted.
//!
//! Loopback is always accepted. Any other name must be listed, which is what stops DNS rebinding.

use http::{
    HeaderValue, Request, StatusCode, Uri,
    header::{HOST, ORIGIN},
};
use mcp_core::{Error, ErrorKind, exchange::Quoted};

use crate::{
    config::HttpConfig,
    host::{Host, Origin},
    rejection::Rejection,
};

/// The settings, as an error names them.
const ORIGINS: &str = "allowed_origins, or to MCP_ALLOWED_ORIGINS, which replaces that";
const HOSTS: &str = "allowed_hosts, or to MCP_ALLOWED_HOSTS, which replaces that";

/// The origins and hosts that are accepted besides loopback. Every entry is well formed, and `None` allows all.
#[derive(Debug)]
pub(super) struct Sites {
    origins: Option<Vec<String>>,
    hosts: Option<Vec<String>>,
}

impl Sites {
    /// Fails if an entry is malformed, or if credentials are allowed for every origin.
    pub(super) fn new(config: &HttpConfig) -> Result<Self, Error> {
        let mut origins = config.allowed_origins.clone();
        let mut hosts = config.allowed_hosts.clone();
        if let Some(url) = &config.public_url {
            let Some((origin, host)) = origin_and_host(url) else {
                let example = "https://example.com/tools";
                return Err(malformed(url, "public_url (MCP_PUBLIC_URL)", example));
            };
            origins.push(origin);
            hosts.push(host);
        }
        let allows_any_origin = config.allowed_origins.iter().any(|origin| origin.trim() == "*");
        if config.allow_credentials && allows_any_origin {
            let message = format!(
                "allow_credentials would let any site act as the user; replace * in {ORIGINS} with a list"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let origins = checked(&origins, |text| Origin::parse(text).is_some())
            .map_err(|bad| malformed(bad, ORIGINS, "https://app.example"))?;
        let hosts = checked(&hosts, |text| Host::parse(text).is_some())
            .map_err(|bad| malformed(bad, HOSTS, "mcp.example or mcp.example:8443"))?;
        Ok(Self { origins, hosts })
    }

    /// Checks every name that the request gives for this server. Browsers always give one, so a request
    /// with none is safe.
    pub(super) fn check_host<B>(&self, request: &Request<B>) -> Result<(), Rejection> {
        if self.hosts.is_none() {
            return Ok(());
        }
        let in_headers = request.headers().get_all(HOST).iter().map(HeaderValue::as_bytes);
        // HTTP/2 has the name in the URI.
        let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
        for value in in_headers.chain(in_uri) {
            let host = str::from_utf8(value).ok().and_then(Host::parse);
            if !host.is_some_and(|host| host.is_loopback() || self.lists_host(host)) {
                return Err(forbidden("Host", value, HOSTS));
            }
        }
        Ok(())
    }

    /// Checks every `Origin` header of the request.
    pub(super) fn check_origin<B>(&self, request: &Request<B>) -> Result<(), Rejection> {
        if self.origins.is_none() {
            return Ok(());
        }
        for value in request.headers().get_all(ORIGIN) {
            if parse_origin(value).is_some_and(Origin::is_loopback) || self.lists_origin(value) {
                continue;
            }
            // Any site can make a browser send `null`, so that cannot be listed.
            if value == "null" {
                let message = "Origin \"null\" comes from a file or a sandboxed frame, which allowed_origins \
                               cannot list; serve the page over HTTP";
                return Err(Rejection::new(StatusCode::FORBIDDEN, message));
            }
            return Err(forbidden("Origin", value.as_bytes(), ORIGINS));
        }
        Ok(())
    }

    /// Whether the origin is listed by name, and not merely let in by `*` or as loopback.
    pub(super) fn lists_origin(&self, value: &HeaderValue) -> bool {
        let Some(origin) = parse_origin(value) else { return false };
        let mut listed = self.origins.iter().flatten().filter_map(|text| Origin::parse(text));
        listed.any(|entry| entry.equals(origin))
    }

    fn lists_host(&self, host: Host) -> bool {
        let mut listed = self.hosts.iter().flatten().filter_map(|text| Host::parse(text));
        listed.any(|entry| entry.covers(host))
    }
}

fn parse_origin(value: &HeaderValue) -> Option<Origin<'_>> {
    Origin::parse(value.to_str().ok()?)
}

/// The origin and the host's name of a public URL, which must be HTTP or HTTPS and have no query.
fn origin_and_host(url: &str) -> Option<(String, String)> {
    let url: Uri = url.trim().parse().ok()?;
    let scheme = url.scheme_str()?;
    if !matches!(scheme, "http" | "https") || url.query().is_some() {
        return None;
    }
    let origin = format!("{scheme}://{}", url.authority()?);
    Origin::parse(&origin)?;
    Some((origin, url.host()?.to_owned()))
}

/// The trimmed entries of a setting, or `None` if `*` is among them. The error is the first malformed entry.
fn checked(list: &[String], is_valid: fn(&str) -> bool) -> Result<Option<Vec<String>>, &str> {
    let mut entries = Vec::new();
    let mut allows_all = false;
    for entry in list {
        match entry.trim() {
            "*" => allows_all = true,
            entry if is_valid(entry) => entries.push(entry.to_owned()),
            bad => return Err(bad),
        }
    }
    Ok(if allows_all { None } else { Some(entries) })
}

/// The error that stops start-up for a bad `value` in `setting`.
fn malformed(value: &str, setting: &str, example: &str) -> Error {
    // What comes before an `@` may be a password.
    let message = if value.contains('@') {
        format!("Bad value in {setting}: leave out the user name and password")
    } else {
        format!("Bad value {} in {setting}: write it like {example}", Quoted(value))
    };
    Error::new(ErrorKind::Config, message)
}

/// The 403 for a `header` whose `value` is not listed in `setting`.
fn forbidden(header: &str, value: &[u8], setting: &str) -> Rejection {
    let value = String::from_utf8_lossy(value);
    let message = format!("{header} {} is not allowed; add it to {setting}", Quoted(&value));
    Rejection::new(StatusCode::FORBIDDEN, message)
}
