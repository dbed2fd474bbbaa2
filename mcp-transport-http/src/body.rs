//! Response bodies.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body::{Frame, SizeHint};
use mcp_core::{Endpoint, exchange::Held};

/// The body of a response: nothing, JSON, or an event stream.
#[derive(Default)]
pub struct Body(Kind);

#[derive(Default)]
enum Kind {
    #[default]
    Empty,
    Whole(Bytes),
    Held(Held),
    Stream(BoxStream<'static, Bytes>),
}

impl Body {
    pub(crate) fn stream(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Self {
        Self(Kind::Stream(chunks.boxed()))
    }

    /// Ends a stream when `end` comes. Any other body is as good as sent.
    pub(crate) fn until(self, end: impl Future<Output = ()> + Send + 'static) -> Self {
        match self.0 {
            Kind::Stream(chunks) => Self::stream(chunks.take_until(end)),
            whole => Self(whole),
        }
    }

    /// A response with no body.
    pub fn status(status: StatusCode) -> Response<Self> {
        let mut response = Response::new(Self::default());
        *response.status_mut() = status;
        response
    }

    /// A response whose body is `json`.
    pub fn json(status: StatusCode, json: Bytes) -> Response<Self> {
        let mut response = Self::status(status).map(|_| json.into());
        response
            .headers_mut()
            .insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        response
    }

    /// The same for a result, which if it is large counts against the endpoint's limit until it is sent.
    pub(crate) fn result(status: StatusCode, json: Bytes, endpoint: &Endpoint) -> Response<Self> {
        if json.len() <= Held::PIECE {
            return Self::json(status, json);
        }
        Self::json(status, Bytes::new()).map(|_| Self(Kind::Held(endpoint.hold(json))))
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Whole(bytes))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = match &mut self.0 {
            Kind::Empty => None,
            Kind::Whole(bytes) => {
                let bytes = std::mem::take(bytes);
                self.0 = Kind::Empty;
                Some(bytes)
            }
            // One that is dropped falls short of its length, which closes the connection.
            Kind::Held(pieces) => pieces.next(),
            Kind::Stream(chunks) => std::task::ready!(chunks.poll_next_unpin(cx)),
        };
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Held(pieces) => pieces.remaining() == 0,
            other => matches!(other, Kind::Empty),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Empty => SizeHint::with_exact(0),
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Held(pieces) => SizeHint::with_exact(pieces.remaining() as u64),
            Kind::Stream(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
