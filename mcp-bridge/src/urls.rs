//! The URL that the bridge is given on its command line.

use mcp_transports::BoxError;
use url::Url;

pub fn parse(text: &str) -> Result<Url, BoxError> {
    match Url::parse(text.trim()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        _ => Err("The URL must start with http:// or https://, and have a host".into()),
    }
}

/// Whether `url` stays on this machine.
pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(mcp_transport_http::guard::is_loopback)
}
