//! Putting one request on the network, with our HTTP client or the user's, and telling why that failed.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, header::ACCEPT_ENCODING};
use mcp_core::{BoxError, Error, ErrorKind};
use reqwest::{Body, Request, Response};

/// Compression makes proxies hold back events. A body that is compressed even so is read.
pub(super) const UNCOMPRESSED: HeaderValue = HeaderValue::from_static("identity");

type Outcome = BoxFuture<'static, Result<Response, BoxError>>;

/// See [`HttpClientConfig::client`](super::HttpClientConfig::client).
#[derive(Clone)]
pub(super) struct OwnClient(Arc<dyn Fn(http::Request<Bytes>) -> Outcome + Send + Sync>);

impl OwnClient {
    pub(super) fn new<B, Fut>(
        send: impl Fn(http::Request<Bytes>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<http::Response<B>, BoxError>> + Send + 'static,
        B: http_body::Body<Data: Into<Bytes>, Error: Into<BoxError>> + Send + Sync + 'static,
    {
        Self(Arc::new(move |request| {
            send(request).map(|response| Ok(response?.map(Body::wrap).into())).boxed()
        }))
    }

    pub(super) async fn send(&self, request: Request) -> Result<Response, Error> {
        let url = request.url().clone();
        let mut request = http::Request::<Body>::try_from(request).map_err(failure)?;
        request.headers_mut().entry(ACCEPT_ENCODING).or_insert(UNCOMPRESSED);
        let request =
            request.map(|body| Bytes::copy_from_slice(body.as_bytes().unwrap_or_default()));
        self.0(request).await.map_err(|error| {
            // A query may hold a key.
            let mut told = causes(&*error).replace(&format!("?{}", url.query().unwrap_or("?")), "");
            for key in mcp_core::secrets::Secrets::found_in_path(url.as_str()) {
                told = told.replace(&key, "[hidden]");
            }
            explained(told, chain(&*error).any(is_before_sending))
        })
    }
}

type Cause<'a> = &'a (dyn std::error::Error + 'static);

fn chain(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    std::iter::successors(Some(error), |error| error.source())
}

pub(super) fn causes(error: Cause<'_>) -> String {
    chain(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn is_before_sending(error: Cause<'_>) -> bool {
    error.downcast_ref().is_some_and(reqwest::Error::is_connect)
        || error.downcast_ref::<Error>().is_some_and(|it| it.kind() == ErrorKind::Unsent)
        || error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
}

/// The words of a failed handshake, what to do about it, and the setting for that. The first that fits counts.
const TLS_CURES: [(&str, &str, Option<&str>); 6] = [
    ("invalidcontenttype", "the server may have no TLS, so try http://", None),
    ("expired", "the server's certificate must be renewed, or a clock is wrong", None),
    ("not valid for name", "use a name that its certificate has", None),
    ("not valid yet", "a clock may be wrong", None),
    (
        "causedasendentity",
        "the server has an authority's certificate as its own; make it with basicConstraints=CA:FALSE",
        None,
    ),
    (
        "certificate",
        "if you trust its issuer, add that to root_certificates",
        Some("root_certificates"),
    ),
];

pub(super) fn failure(error: reqwest::Error) -> Error {
    let is_unsent = error.is_connect();
    let causes = causes(&error.without_url());
    let lowercase = causes.to_lowercase();
    match TLS_CURES.iter().find(|(words, ..)| is_unsent && lowercase.contains(words)) {
        Some((_, cure, setting)) => {
            let error = Error::new(ErrorKind::Unsent, format!("{causes}; {cure}"));
            setting.iter().copied().fold(error, Error::with_setting)
        }
        None => explained(causes, is_unsent),
    }
}

fn explained(causes: String, is_unsent: bool) -> Error {
    if is_unsent {
        Error::new(ErrorKind::Unsent, causes + "; check the URL, and that the server is running")
    } else {
        Error::new(ErrorKind::Io, causes)
    }
}

pub(super) async fn limited<T>(
    time_limit: Duration,
    setting: &'static str,
    work: impl Future<Output = T>,
) -> Result<T, Error> {
    tokio::time::timeout(time_limit, work).await.map_err(|_| {
        Error::new(ErrorKind::Io, format!("The server was silent for {time_limit:?} ({setting})"))
            .with_setting(setting)
    })
}
