//! Which `Host` and `Origin` headers are accepted.

use std::net::IpAddr;

use http::{
    HeaderValue, Request, StatusCode, Uri,
    header::{HOST, ORIGIN},
};
use mcp_core::{Error, ErrorKind, exchange::Quoted};

use super::Rejection;
use crate::HttpConfig;

/// Both lists have been checked. `None` allows all.
#[derive(Debug)]
pub(super) struct Sites {
    origins: Option<Vec<String>>,
    hosts: Option<Vec<String>>,
}

/// `name[:port]`, where the name may be an IPv6 address in brackets.
#[derive(Clone, Copy)]
struct Host<'a> {
    name: &'a str,
    port: Option<u16>,
}

#[derive(Clone, Copy)]
struct Origin<'a> {
    scheme: &'a str,
    host: Host<'a>,
}

/// Whether the host of a URL, with no port, is this machine: `localhost` or a loopback address.
pub fn is_loopback(host: &str) -> bool {
    let address = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || address.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

impl<'a> Host<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().ok()?)),
            None => (text, None),
        };
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        match name.strip_prefix('[') {
            Some(rest) => {
                rest.strip_suffix(']').filter(|address| address.parse::<IpAddr>().is_ok())
            }
            None => Some(name.trim_end_matches('.')).filter(|name| name.bytes().all(is_name)),
        }
        .filter(|name| !name.is_empty())
        .map(|name| Self { name, port })
    }

    fn covers(self, other: Host) -> bool {
        // Clients leave a default port out.
        let same_port = |port| other.port.map_or(matches!(port, 80 | 443), |other| other == port);
        self.name.eq_ignore_ascii_case(other.name) && self.port.is_none_or(same_port)
    }
}

impl<'a> Origin<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (scheme, host) = text.trim_end_matches('/').split_once("://")?;
        let mut host = Host::parse(host)?;
        let is = |name: &str| scheme.eq_ignore_ascii_case(name);
        host.port = host.port.or(is("http").then_some(80)).or(is("https").then_some(443));
        (!scheme.is_empty()).then_some(Self { scheme, host })
    }

    fn equals(self, other: Origin) -> bool {
        self.scheme.eq_ignore_ascii_case(other.scheme)
            && self.host.name.eq_ignore_ascii_case(other.host.name)
            && self.host.port == other.host.port
    }
}

impl Sites {
    pub(super) fn new(config: &HttpConfig) -> Result<Self, Error> {
        let (mut origins, mut hosts) =
            (config.allowed_origins.clone(), config.allowed_hosts.clone());
        if let Some(url) = &config.public_url {
            let (origin, host) = (url.trim().parse::<Uri>().ok())
                .filter(|url| {
                    matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none()
                })
                .and_then(|url| {
                    Some((
                        format!("{}://{}", url.scheme()?, url.authority()?),
                        url.host()?.to_owned(),
                    ))
                })
                .filter(|(origin, _)| Origin::parse(origin).is_some())
                .ok_or_else(|| {
                    malformed(url, "public_url (MCP_PUBLIC_URL)", "https://example.com/tools")
                })?;
            origins.push(origin);
            hosts.push(host);
        }
        if config.allow_credentials
            && config.allowed_origins.iter().any(|origin| origin.trim() == "*")
        {
            let message = format!(
                "allow_credentials would let any site act as the user; replace * in {ORIGINS} with a list"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Self {
            origins: checked(&origins, |text| Origin::parse(text).is_some())
                .map_err(|bad| malformed(bad, ORIGINS, "https://app.example"))?,
            hosts: checked(&hosts, |text| Host::parse(text).is_some())
                .map_err(|bad| malformed(bad, HOSTS, "mcp.example or mcp.example:8443"))?,
        })
    }

    pub(super) fn check_host<B>(&self, request: &Request<B>) -> Result<(), Rejection> {
        let Some(allowed) = &self.hosts else { return Ok(()) };
        let listed =
            |host| allowed.iter().filter_map(|text| Host::parse(text)).any(|it| it.covers(host));
        // HTTP/2 has the name in the URI. Browsers always give one, so a request with none is safe.
        let authority = request.uri().authority().map(|authority| authority.as_str().as_bytes());
        let given = request.headers().get_all(HOST).iter().map(|value| value.as_bytes());
        given.chain(authority).try_for_each(|value| {
            let host = str::from_utf8(value).ok().and_then(Host::parse);
            if host.is_some_and(|host| is_loopback(host.name) || listed(host)) {
                Ok(())
            } else {
                Err(forbidden("Host", value, HOSTS))
            }
        })
    }

    pub(super) fn lists(&self, origin: &HeaderValue) -> bool {
        let mut listed = self.origins.iter().flatten().filter_map(|text| Origin::parse(text));
        origin
            .to_str()
            .ok()
            .and_then(Origin::parse)
            .is_some_and(|origin| listed.any(|it| it.equals(origin)))
    }

    pub(super) fn check_origin<B>(&self, request: &Request<B>) -> Result<(), Rejection> {
        if self.origins.is_none() {
            return Ok(());
        }
        request.headers().get_all(ORIGIN).iter().try_for_each(|value| {
            let origin = value.to_str().ok().and_then(Origin::parse);
            if origin.is_some_and(|origin| is_loopback(origin.host.name)) || self.lists(value) {
                Ok(())
            } else if value == "null" {
                // Any site can make a browser send this one, so it cannot be listed.
                Err(Rejection::new(
                    StatusCode::FORBIDDEN,
                    "Origin \"null\" comes from a file or a sandboxed frame, which allowed_origins cannot list; serve the page over HTTP",
                ))
            } else {
                Err(forbidden("Origin", value.as_bytes(), ORIGINS))
            }
        })
    }
}

const ORIGINS: &str = "allowed_origins, or to MCP_ALLOWED_ORIGINS, which replaces that";
const HOSTS: &str = "allowed_hosts, or to MCP_ALLOWED_HOSTS, which replaces that";

fn checked(list: &[String], is_valid: fn(&str) -> bool) -> Result<Option<Vec<String>>, &str> {
    let entries = || list.iter().map(|entry| entry.trim());
    match entries().find(|entry| *entry != "*" && !is_valid(entry)) {
        Some(bad) => Err(bad),
        None => Ok(entries().map(|entry| (entry != "*").then(|| entry.to_owned())).collect()),
    }
}

fn malformed(value: &str, setting: &str, example: &str) -> Error {
    // What comes before an `@` may be a password.
    let message = if value.contains('@') {
        format!("Bad value in {setting}: leave out the user name and password")
    } else {
        format!("Bad value {} in {setting}: write it like {example}", Quoted(value))
    };
    Error::new(ErrorKind::Config, message)
}

fn forbidden(header: &str, value: &[u8], setting: &str) -> Rejection {
    let value = String::from_utf8_lossy(value);
    let message = format!("{header} {} is not allowed; add it to {setting}", Quoted(&value));
    Rejection::new(StatusCode::FORBIDDEN, message)
}
