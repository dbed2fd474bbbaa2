//! One connection of HTTP/1.1.
//!
//! hyper has two buffers of 8 KiB for a connection, which would be most of an idle stream's memory. So once it has
//! sent the start of an event stream, we write the rest, and then give the connection to hyper anew.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Version, header::CONNECTION};
use http_body::{Body as _, Frame};
use http_body_util::Either;
use hyper::{body::Incoming, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use mcp_core::BoxError;
use mcp_transport_http::Body;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::{
    chunks, connections::MAX_HEADER_BYTES, received::Received, routes::Routes, stream::Opened,
};

/// hyper's buffers grow up to about this.
const MAX_BUFFER: usize = 128 * 1024;

/// What hyper's side of a connection shares with ours.
struct Shared {
    routes: Arc<Routes>,
    /// Whether a stream has ended and no request has followed. hyper would take stray bytes for a first
    /// request, which it waits for at shutdown.
    is_idle: AtomicBool,
    /// Whether hyper has a [`Lent`].
    has_stream: AtomicBool,
    /// Whether it has written all that this has yielded.
    is_flushed: Arc<AtomicBool>,
    returned: Mutex<Option<Body>>,
}

/// An event stream, which comes back to us if hyper drops it with nothing left to write.
struct Lent(Body, Arc<Shared>);

impl Lent {
    fn new(body: Body, shared: Arc<Shared>) -> Self {
        shared.has_stream.store(true, Relaxed);
        shared.is_flushed.store(false, Relaxed);
        Self(body, shared)
    }
}

impl http_body::Body for Lent {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let frame = std::task::ready!(Pin::new(&mut self.0).poll_frame(task));
        self.1.is_flushed.store(false, Relaxed);
        Poll::Ready(frame)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Self(body, shared) = self;
        shared.has_stream.store(false, Relaxed);
        if shared.is_flushed.load(Relaxed) {
            *shared.returned.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(std::mem::take(body));
        }
    }
}

/// `on_request` is told of each request.
pub(super) async fn serve(
    mut stream: Opened,
    routes: &Arc<Routes>,
    mut on_request: impl Fn() + Send,
    stopping: &CancellationToken,
) -> Result<(), BoxError> {
    let mut is_after_stream = false;
    loop {
        // Boxed, or an idle stream would keep room for it.
        let answering =
            Box::pin(answer(stream, is_after_stream, routes, &mut on_request, stopping));
        let Some((returned, events)) = answering.await? else { return Ok(()) };
        (stream, is_after_stream) = (returned, true);
        chunks::write(&mut stream, events).await?;
    }
}

/// Has hyper answer requests, until the connection ends or an event stream is under way.
async fn answer(
    stream: Opened,
    is_after_stream: bool,
    routes: &Arc<Routes>,
    on_request: &mut (impl Fn() + Send),
    stopping: &CancellationToken,
) -> Result<Option<(Opened, Body)>, BoxError> {
    let shared = Arc::new(Shared {
        routes: routes.clone(),
        is_idle: is_after_stream.into(),
        has_stream: false.into(),
        is_flushed: stream.is_flushed.clone(),
        returned: Mutex::default(),
    });
    let ours = shared.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        on_request();
        ours.is_idle.store(false, Relaxed);
        let (shared, is_usual) = (ours.clone(), is_usual(&request));
        let request = request.map(Received::on_http1);
        // Boxed, or an idle connection would keep room for it.
        Box::pin(async move {
            let response = shared.routes.handle(request).await;
            Ok::<_, Infallible>(response.map(|body| match body {
                Either::Left(events) if is_usual && events.size_hint().exact().is_none() => {
                    Either::Right(Lent::new(events, shared))
                }
                other => Either::Left(other),
            }))
        })
    });
    let mut connection = builder(routes).serve_connection(TokioIo::new(stream), service);
    // A child, so that connections do not wait for each other's lock.
    let mut stop = Some(Box::pin(stopping.child_token().cancelled_owned()));
    let has_ended = poll_fn(|task| {
        if stop.take_if(|stop| stop.poll_unpin(task).is_ready()).is_some() {
            if shared.is_idle.load(Relaxed) {
                return Poll::Ready(Ok(false));
            }
            Pin::new(&mut connection).graceful_shutdown();
        }
        match connection.poll_unpin(task) {
            Poll::Pending if shared.has_stream.load(Relaxed) && shared.is_flushed.load(Relaxed) => {
                Poll::Ready(Ok(false))
            }
            polled => polled.map_ok(|()| true),
        }
    });
    if has_ended.await? {
        return Ok(None);
    }
    let parts = connection.into_parts();
    let mut stream = parts.io.into_inner();
    if shared.is_idle.load(Relaxed) {
        stream.shutdown().await?;
        return Ok(None);
    }
    stream.put_back(&parts.read_buf);
    let events = shared.returned.lock().unwrap_or_else(PoisonError::into_inner).take();
    Ok(events.map(|events| (stream, events)))
}

fn builder(routes: &Routes) -> Builder {
    let mut http = Builder::new();
    // hyper adds it to the time of day, which panics on overflow.
    let read_timeout = routes.mcp.guard().read_timeout().min(Duration::from_secs(u32::MAX.into()));
    // A response is copied and sent in one piece, which for all but huge ones costs less than gathering.
    http.writev(false)
        .timer(TokioTimer::new())
        .header_read_timeout(read_timeout)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(MAX_BUFFER);
    http
}

/// Whether a stream that answers `request` is sent in chunks, after the request's last byte has been read, on a
/// connection that then takes another. Any other stays with hyper.
fn is_usual(request: &Request<Incoming>) -> bool {
    let is_read_whole = match (request.method(), request.body().size_hint().exact()) {
        (&Method::GET, length) => length == Some(0),
        // Its stream is the answer to the message in it.
        (&Method::POST, length) => length.is_some(),
        _ => false,
    };
    let mut options = request.headers().get_all(CONNECTION).iter();
    is_read_whole
        && request.version() == Version::HTTP_11
        && options.all(|it| it.as_bytes().eq_ignore_ascii_case(b"keep-alive"))
}
