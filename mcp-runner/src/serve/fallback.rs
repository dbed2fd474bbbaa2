//! The user's own service, for the paths that are not ours.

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

use super::received::Received;

/// The body of the requests that [`Serve::fallback`](crate::Serve::fallback) passes on.
#[derive(Debug)]
pub struct FallbackBody(UnsyncBoxBody<Bytes, Error>);

impl Body for FallbackBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(&mut self.0).poll_frame(task)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

pub(super) type Fallback =
    Box<dyn Fn(Request<Received>) -> BoxFuture<'static, Response<FallbackBody>> + Send + Sync>;

pub(super) fn erase<S, B>(service: S) -> Fallback
where
    S: tower_service::Service<Request<FallbackBody>, Response = Response<B>, Error = Infallible>,
    S: Clone + Send + Sync + 'static,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Box::new(move |request| {
        let (mut service, request) = (service.clone(), request.map(boxed));
        Box::pin(async move {
            let Ok(()) = poll_fn(|task| service.poll_ready(task)).await;
            let Ok(response) = service.call(request).await;
            response.map(boxed)
        })
    })
}

fn boxed(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> FallbackBody {
    let broken = |error| Error::new(ErrorKind::Io, "The body broke off").with_source(error);
    FallbackBody(body.map_err(broken).boxed_unsync())
}
