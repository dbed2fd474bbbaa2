//! The program's own service, for the paths that are not ours.
//!
//! Its bodies are boxed in both directions, so that none of hyper's types appears in a public signature.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use mcp_core::{BoxError, Error, ErrorKind};
use tower_service::Service;

use super::received::Received;

/// The body of the requests that [`Serve::fallback`](crate::Serve::fallback) passes on.
#[derive(Debug)]
pub struct FallbackBody(UnsyncBoxBody<Bytes, Error>);

impl Body for FallbackBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// A tower service, with its type erased.
pub(super) type Fallback =
    Box<dyn Fn(Request<Received>) -> BoxFuture<'static, Response<FallbackBody>> + Send + Sync>;

/// Makes a [`Fallback`] that gives each request to a clone of `service`.
pub(super) fn erase<S, B>(service: S) -> Fallback
where
    S: Service<Request<FallbackBody>, Response = Response<B>, Error = Infallible>,
    S: Clone + Send + Sync + 'static,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Box::new(move |request| {
        let mut service = service.clone();
        let request = request.map(boxed);
        Box::pin(async move {
            let Ok(()) = poll_fn(|cx| service.poll_ready(cx)).await;
            let Ok(response) = service.call(request).await;
            response.map(boxed)
        })
    })
}

fn boxed(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> FallbackBody {
    let body =
        body.map_err(|error| Error::new(ErrorKind::Io, "The body broke off").with_source(error));
    FallbackBody(body.boxed_unsync())
}
