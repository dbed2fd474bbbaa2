//! One connection of HTTP/2, with the time limits that HTTP/1.1 has for a connection held for each stream.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use http::{
    HeaderValue, Method, Request,
    header::{CONTENT_LENGTH, HOST},
};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Either;
use hyper::{body::Incoming, rt::Executor, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use mcp_core::retry::patiently;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    received::{MAX_HEADER_BYTES, Received},
    routes::Routes,
    stream::Opened,
};

const MAX_STREAMS: u32 = 1000;
/// Of what one stream has written and its client has not taken.
const MAX_UNSENT: usize = 64 * 1024;
/// With no time at all, a stream would not even begin.
const SHORTEST: Duration = Duration::from_millis(1);

tokio::task_local! {
    /// Since when the stream of this task has waited for its client to take more.
    static STALLED: std::cell::Cell<Option<Instant>>;
}

/// Runs each stream on a task, and knows whether there are any.
#[derive(Clone)]
struct Streams {
    activity: Arc<Mutex<Activity>>,
    write_timeout: Duration,
}

struct Activity {
    running: usize,
    last_end: Instant,
}

struct Running(Streams);

impl Drop for Running {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        *activity = Activity { running: activity.running - 1, last_end: Instant::now() };
    }
}

impl Streams {
    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The output of `work`, unless there has been no stream for `limit`.
    async fn unless_idle<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let last_stream = || {
            let activity = self.activity();
            Some(if activity.running == 0 { activity.last_end } else { Instant::now() }.into())
        };
        patiently(limit, last_stream, work).await
    }
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        self.activity().running += 1;
        let running = Running(self.clone());
        tokio::spawn(STALLED.scope(None.into(), async move {
            let last_flow =
                || Some(STALLED.with(|it| it.get()).unwrap_or_else(Instant::now).into());
            // Giving it up resets the stream, and the others go on.
            patiently(running.0.write_timeout, last_flow, stream).await;
            drop(running);
        }));
    }
}

/// hyper asks a body for more only when the client has room for it.
struct Watched<B>(B);

fn note_stall(since: Option<Instant>) {
    let _ = STALLED.try_with(|it| it.set(since));
}

impl<B: Body + Unpin> Body for Watched<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.0).poll_frame(task);
        note_stall(polled.is_ready().then(Instant::now));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// `on_request` is told of each request.
pub(super) async fn serve(
    stream: Opened,
    routes: Arc<Routes>,
    on_request: impl Fn(),
    stopping: &CancellationToken,
) -> hyper::Result<()> {
    let guard = routes.mcp.guard();
    let [read_timeout, write_timeout] =
        [guard.read_timeout(), guard.endpoint().write_timeout()].map(|it| it.max(SHORTEST));
    let activity = Arc::new(Mutex::new(Activity { running: 0, last_end: Instant::now() }));
    let streams = Streams { activity, write_timeout };
    let service = service_fn(move |mut request: Request<Incoming>| {
        on_request();
        let routes = routes.clone();
        Box::pin(async move {
            // For a tool or a route that reads it.
            if let Some(host) =
                request.uri().authority().and_then(|it| HeaderValue::from_str(it.as_str()).ok())
            {
                request.headers_mut().entry(HOST).or_insert(host);
            }
            let is_head = request.method() == Method::HEAD;
            let mut response = routes.handle(request.map(Received::on_http2)).await;
            // hyper leaves the body out only on HTTP/1.1.
            if is_head {
                let body = std::mem::replace(response.body_mut(), Either::Left(Default::default()));
                if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
                    response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
                }
            }
            note_stall(Some(Instant::now()));
            Ok::<_, Infallible>(response.map(Watched))
        })
    });
    let mut http = http2::Builder::new(streams.clone());
    http.timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_send_buf_size(MAX_UNSENT);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        outcome = streams.unless_idle(read_timeout, &mut connection) => {
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
        () = stopping.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    // The client must confirm that. Meanwhile it may have begun more streams, or not have taken the last.
    let last_wait = if stopping.is_cancelled() { Duration::from_secs(1) } else { write_timeout };
    streams.unless_idle(last_wait, connection).await.unwrap_or(Ok(()))
}
