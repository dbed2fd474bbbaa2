//! Reading and comparing the names of hosts and origins. Letter case and a dot at the end make no difference.

use std::net::IpAddr;

/// Whether the host of a URL, with no port, is this machine: `localhost` or a loopback address.
pub fn is_loopback(host: &str) -> bool {
    let address = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || address.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

/// `name[:port]`, where the name may be an IPv6 address in brackets.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    /// Without brackets.
    name: &'a str,
    port: Option<u16>,
}

impl<'a> Host<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':') {
            // A colon within brackets belongs to an IPv6 address.
            Some((name, port)) if !text.ends_with(']') => (name, Some(port.parse().ok()?)),
            _ => (text, None),
        };
        if let Some(bracketed) = name.strip_prefix('[') {
            let address = bracketed.strip_suffix(']')?;
            address.parse::<IpAddr>().ok()?;
            return Some(Self { name: address, port });
        }
        let name = name.trim_end_matches('.');
        if name.is_empty() || !name.bytes().all(is_name_byte) {
            return None;
        }
        Some(Self { name, port })
    }

    pub(crate) fn is_loopback(self) -> bool {
        is_loopback(self.name)
    }

    /// Whether this entry of a list allows the host that a request has `given`. With no port it allows any port.
    pub(crate) fn covers(self, given: Host) -> bool {
        let covers_port = match (self.port, given.port) {
            (None, _) => true,
            (Some(listed), Some(given)) => listed == given,
            // Clients leave a default port out.
            (Some(listed), None) => matches!(listed, 80 | 443),
        };
        covers_port && self.name.eq_ignore_ascii_case(given.name)
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._".contains(&byte)
}

/// `scheme://host`, with the scheme's default port filled in.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    scheme: &'a str,
    host: Host<'a>,
}

impl<'a> Origin<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (scheme, host) = text.trim_end_matches('/').split_once("://")?;
        if scheme.is_empty() {
            return None;
        }
        let mut host = Host::parse(host)?;
        host.port = host.port.or(default_port(scheme));
        Some(Self { scheme, host })
    }

    pub(crate) fn is_loopback(self) -> bool {
        self.host.is_loopback()
    }

    pub(crate) fn equals(self, other: Origin) -> bool {
        self.scheme.eq_ignore_ascii_case(other.scheme)
            && self.host.name.eq_ignore_ascii_case(other.host.name)
            && self.host.port == other.host.port
    }
}

fn default_port(scheme: &str) -> Option<u16> {
    if scheme.eq_ignore_ascii_case("http") {
        Some(80)
    } else if scheme.eq_ignore_ascii_case("https") {
        Some(443)
    } else {
        None
    }
}
