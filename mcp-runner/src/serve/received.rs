//! What holds for a request on both versions of HTTP: the limit on its headers, and the type of its body.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{runtime::Handle, time::timeout};

/// The most that all the headers of one request may take.
pub(super) const MAX_HEADER_BYTES: usize = 64 * 1024;
/// For how long the rest of a body that nobody wants is read and thrown away.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The body of a request.
pub(super) struct Received {
    /// Present until this is dropped.
    body: Option<Incoming>,
    /// Whether the unread rest of the body is read and thrown away when this is dropped.
    drains_on_drop: bool,
}

impl Received {
    pub(super) fn on_http1(body: Incoming) -> Self {
        Self { body: Some(body), drains_on_drop: false }
    }

    /// The body is drained, since an answer that comes before its end would reset the stream, and curl then loses
    /// a 401.
    pub(super) fn on_http2(body: Incoming) -> Self {
        Self { body: Some(body), drains_on_drop: true }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if self.drains_on_drop
            && let Some(rest) = self.body.take()
            && !rest.is_end_stream()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(DRAIN_TIMEOUT, drain(rest)));
        }
    }
}

async fn drain(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}

impl Body for Received {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.body {
            Some(body) => Pin::new(body).poll_frame(cx),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
