//! Requests to authorization servers, which go over HTTPS or stay on this machine.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{
    Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, LOCATION},
};
use mcp_core::{Error, ErrorKind, exchange::Quoted};
use mcp_transport_http::client::Remote;
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 3;

#[derive(Clone)]
pub(crate) struct Fetcher {
    remote: Remote,
    /// The address that we were given, from which all the others are learnt.
    pub(crate) home: Url,
    /// Whether its origin may be used although it is plain HTTP.
    pub(crate) trusts_home: bool,
    /// An address that the user has given, and so no stranger has.
    pub(crate) given: Option<Url>,
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(mcp_transport_http::guard::is_loopback)
}

pub(crate) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

pub(crate) fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500..)
}

pub(crate) fn misconfigured(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// `/.well-known/NAME`, between the host and the path of `url`.
pub(crate) fn well_known(url: &Url, name: &str) -> String {
    let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    format!("{origin}/.well-known/{name}{path}")
}

impl Fetcher {
    pub(crate) fn new(remote: Remote) -> Result<Self, Error> {
        // Shown without its password and query, as a resource's name must be.
        Ok(Self {
            home: Url::parse(&remote.bare_url()).map_err(Error::other)?,
            remote,
            trusts_home: false,
            given: None,
        })
    }

    /// An address that may be used. Only a server on this machine may point to plain HTTP on it, or a
    /// stranger could make us call local services.
    pub(crate) fn check(&self, address: &str) -> Result<Url, Error> {
        let url = Url::parse(address).ok().filter(|url| {
            url.scheme() == "https"
                || is_secure(url) && (is_loopback(&self.home) || self.given.as_ref() == Some(url))
                || self.trusts_home && url.origin() == self.home.origin()
        });
        url.ok_or_else(|| {
            misconfigured(format!(
                "{} is refused: OAuth needs HTTPS, unless all is on loopback",
                Quoted(address)
            ))
        })
    }

    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        let url = self.check(&request.uri().to_string())?;
        let slow = |_| Error::new(ErrorKind::Timeout, format!("no answer came in {TIMEOUT:?}"));
        let outcome = tokio::time::timeout(TIMEOUT, self.remote.fetch(request)).await;
        outcome.map_err(slow).flatten().map_err(|error| {
            let message = format!("{}{}: {error}", url.origin().ascii_serialization(), url.path());
            error.reworded(message)
        })
    }

    /// The JSON document at `address`, or `None` if something else or nothing is there. A server
    /// that is in trouble is an error, so that a weaker fallback is not taken for it.
    pub(crate) async fn document<T: DeserializeOwned>(
        &self,
        address: &str,
    ) -> Result<Option<T>, Error> {
        let mut url = self.check(address)?;
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::get(url.as_str()).header(ACCEPT, "application/json");
            let response = self.send(request.body(Vec::new()).map_err(Error::other)?).await?;
            let location =
                response.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            match (response.status(), location) {
                (StatusCode::OK, _) => return Ok(serde_json::from_slice(response.body()).ok()),
                (status, Some(location)) if status.is_redirection() => url = location,
                (status, _) if is_passing(status) => {
                    return Err(Error::other(format!("{} answered {status}", Quoted(address))));
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// POSTs a form, with these headers, for an answer in JSON.
    pub(crate) async fn post(
        &self,
        url: &Url,
        headers: &[(&str, String)],
        form: &[(&str, String)],
    ) -> Result<Response<Vec<u8>>, Error> {
        let request = Request::post(url.as_str())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, value));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.send(request.body(body.into_bytes()).map_err(Error::other)?).await
    }
}

/// The header with which a client gives its secret.
pub(crate) fn basic(id: &str, secret: &str) -> (&'static str, String) {
    let [id, secret] =
        [id, secret].map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>());
    ("authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))))
}
