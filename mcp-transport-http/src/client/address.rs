//! Where a server is: a URL, which may be reached through a Unix socket.
//!
//! An address that a server names is followed only within that server's origin, since it would get our credentials.

use std::{borrow::Cow, fmt::Display, path::Path, sync::Arc};

use mcp_core::{Error, ErrorKind};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::host::is_loopback;

/// The URL of a request, and the way to its server.
#[derive(Clone)]
pub(super) struct Address {
    /// Behind a socket, its origin is `http://localhost`.
    pub(super) url: Url,
    pub(super) socket: Option<Arc<Path>>,
}

impl Address {
    /// Reads an HTTP or HTTPS URL, or `unix://SOCKET#PATH`.
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let url = Url::parse(text.trim()).map_err(bad_url)?;
        match url.scheme() {
            "http" | "https" => Ok(Self { url, socket: None }),
            "unix" => Self::behind_socket(&url),
            _ => Err(bad_url("it must start with http:// or https://, or unix:// for a socket")),
        }
    }

    fn behind_socket(url: &Url) -> Result<Self, Error> {
        if url.has_host() || url.query().is_some() || !url.path().starts_with('/') {
            return Err(bad_url("a socket is written as unix:///run/server.sock#/mcp"));
        }
        let socket = percent_decode_str(url.path()).decode_utf8().map_err(bad_url)?;
        let path = url.fragment().unwrap_or_default().trim_start_matches('/');
        let url = Url::parse(&format!("http://localhost/{path}")).map_err(bad_url)?;
        Ok(Self { url, socket: Some(Path::new(&*socket).into()) })
    }

    pub(super) fn has_origin_of(&self, url: &Url) -> bool {
        self.url.origin() == url.origin()
    }

    /// The address that a `reference` from the server leads to. The caller must check its origin.
    pub(super) fn resolve(&self, reference: &str) -> Result<Self, Error> {
        let mut reference = Cow::from(reference.trim());
        // Some servers escape the colons of a whole URL.
        if reference.starts_with("http%3A") || reference.starts_with("https%3A") {
            reference = reference.replace("%3A", ":").into();
        }
        let named = self
            .url
            .join(&reference)
            .map_err(|error| Error::other(format!("The server named a bad address: {error}")))?;
        if self.has_origin_of(&named) || !self.is_view_from_behind_a_proxy(&named) {
            return Ok(Self { url: named, socket: self.socket.clone() });
        }
        let mut resolved = self.clone();
        resolved.url.set_path(named.path());
        resolved.url.set_query(named.query());
        Ok(resolved)
    }

    /// Whether `url` is how this server may name itself: by the address that it listens on, or without
    /// the TLS that a proxy has added. Only the path and the query of such a URL are used.
    fn is_view_from_behind_a_proxy(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let our_host = self.url.host_str().unwrap_or_default();
        let is_wildcard = matches!(host, "0.0.0.0" | "[::]");
        // If we reach the server on loopback too, another port is another server.
        let is_other_local_server =
            is_loopback(our_host) && self.socket.is_none() && url.port() != self.url.port();
        let is_own_loopback = is_loopback(host) && !is_other_local_server;
        let lacks_tls = host == our_host && url.scheme() == "http" && self.url.scheme() == "https";
        is_wildcard || is_own_loopback || lacks_tls
    }
}

fn bad_url(reason: impl Display) -> Error {
    Error::new(ErrorKind::Config, format!("Bad URL: {reason}"))
}
