//! The test page, which is compiled in.

use http::{
    HeaderValue, Response,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
};
use mcp_transport_http::Body;

const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

/// Taken only by a program that wants the page, so that no other has its text.
pub(super) type Files = fn(&str) -> Option<Response<Body>>;

pub(super) fn file(path: &str) -> Option<Response<Body>> {
    const SCRIPT: &str = "text/javascript";
    let (format, text) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/page.css" => ("text/css", include_str!("page.css")),
        "/page.js" => (SCRIPT, include_str!("page.js")),
        "/calls.js" => (SCRIPT, include_str!("calls.js")),
        "/client.js" => (SCRIPT, include_str!("client.js")),
        "/dom.js" => (SCRIPT, include_str!("dom.js")),
        "/messages.js" => (SCRIPT, include_str!("messages.js")),
        "/questions.js" => (SCRIPT, include_str!("questions.js")),
        _ => return None,
    };
    let mut response = Response::new(bytes::Bytes::from(text).into());
    let headers = [(CONTENT_TYPE, format), (CONTENT_SECURITY_POLICY, POLICY)];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    Some(response)
}
