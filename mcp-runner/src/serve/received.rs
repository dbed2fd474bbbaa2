//! The body of a request, on either version of HTTP.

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

/// How long the rest of a body that nobody wants is read and thrown away.
const DRAIN: Duration = Duration::from_secs(1);

pub(super) struct Received {
    /// Present until this is dropped.
    body: Option<Incoming>,
    is_drained: bool,
}

impl Received {
    pub(super) fn on_http1(body: Incoming) -> Self {
        Self { body: Some(body), is_drained: false }
    }

    /// An answer that comes before the body's end would reset the stream, and curl then loses a 401.
    pub(super) fn on_http2(body: Incoming) -> Self {
        Self { body: Some(body), is_drained: true }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if let Some(mut rest) = self.body.take_if(|it| self.is_drained && !it.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            let drain = async move { while let Some(Ok(_)) = rest.frame().await {} };
            runtime.spawn(timeout(DRAIN, drain));
        }
    }
}

impl Body for Received {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(task))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
