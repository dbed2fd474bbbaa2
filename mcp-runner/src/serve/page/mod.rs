//! The test page, whose files are compiled in.

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION},
};
use mcp_transport_http::Body;

const SECURITY_POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

/// A page for trying a server in a browser.
#[derive(Clone, Copy)]
pub(super) struct TestPage {
    /// The files are reached only through this pointer, so the linker leaves their text out of a program that never
    /// asks for the page.
    file: fn(&str) -> Option<Response<Body>>,
}

impl TestPage {
    pub(super) fn new() -> Self {
        Self { file }
    }

    /// The response for `path`, if that belongs to a page in `folder`. The folder has no slash at its end.
    pub(super) fn answer(self, folder: &str, path: &str) -> Option<Response<Body>> {
        match path.strip_prefix(folder)? {
            "" => redirect_into(folder),
            within_folder => (self.file)(within_folder),
        }
    }
}

/// Sends a browser from `/folder` to `/folder/`, since the page's links are relative.
fn redirect_into(folder: &str) -> Option<Response<Body>> {
    let name = folder.rsplit('/').next()?;
    let location = HeaderValue::try_from(format!("./{name}/")).ok()?;
    let mut response = Body::status(StatusCode::TEMPORARY_REDIRECT);
    response.headers_mut().insert(LOCATION, location);
    Some(response)
}

fn file(path: &str) -> Option<Response<Body>> {
    const SCRIPT: &str = "text/javascript";
    let (content_type, text) = match path {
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
    let mut response = Response::new(Bytes::from(text).into());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(SECURITY_POLICY));
    Some(response)
}
