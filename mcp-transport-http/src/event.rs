//! Writing event streams, for a transport of your own.

use std::task::Poll;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{
    HeaderValue, Response,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use mcp_core::{Endpoint, exchange::Held};
use tokio::time::sleep;

use crate::{Body, guard::Guard};

/// How long a client should wait before it reconnects.
const RETRY_MS: u32 = 1000;
const COMMENT: Bytes = Bytes::from_static(b":\n\n");
const MESSAGE: &[u8] = b"event: message\ndata: ";
const END: Bytes = Bytes::from_static(b"\n\n");

/// The event that carries one frame, after any other lines that it has.
#[deprecated(note = "use `Event::new` and `write`, which count a large frame against the limits")]
pub fn message(lines: &str, frame: &[u8]) -> Bytes {
    whole(lines, frame)
}

fn whole(lines: &str, frame: &[u8]) -> Bytes {
    [lines.as_bytes(), MESSAGE, frame, &END].concat().into()
}

/// An event that has yet to be written. A large one counts against `max_call_bytes` until then.
#[derive(Debug)]
pub struct Event {
    /// All of it, or what comes before the held frame.
    start: Bytes,
    frame: Option<Box<Held>>,
}

impl Event {
    /// The event that carries `frame`.
    pub fn new(frame: Bytes, endpoint: &Endpoint) -> Self {
        Self::after("", frame, endpoint)
    }

    fn after(lines: &str, frame: Bytes, endpoint: &Endpoint) -> Self {
        if frame.len() <= Held::PIECE {
            return Self { start: whole(lines, &frame), frame: None };
        }
        let start = [lines.as_bytes(), MESSAGE].concat().into();
        Self { start, frame: Some(Box::new(endpoint.hold(frame))) }
    }

    /// The event that gives a client an id to resume from before there is any message.
    pub(crate) fn priming(stream: u64) -> Self {
        Self { start: format!("id: {stream}-0\nretry: {RETRY_MS}\ndata:\n\n").into(), frame: None }
    }

    /// The event that carries one frame of a stream that can be resumed.
    pub(crate) fn numbered(stream: u64, number: u64, frame: Bytes, endpoint: &Endpoint) -> Self {
        Self::after(&format!("id: {stream}-{number}\n"), frame, endpoint)
    }
}

/// The bytes of `events`, for [`response`]. They end within an event that was dropped for going unread.
pub fn write(mut events: impl Stream<Item = Event> + Unpin) -> impl Stream<Item = Bytes> + Unpin {
    let mut held: Option<Box<Held>> = None;
    stream::poll_fn(move |task| {
        if let Some(piece) = held.as_mut().and_then(Iterator::next) {
            return Poll::Ready(Some(piece));
        }
        if let Some(frame) = held.take() {
            return Poll::Ready((frame.remaining() == 0).then_some(END));
        }
        events.poll_next_unpin(task).map(|event| {
            let Event { start, frame } = event?;
            held = frame;
            Some(start)
        })
    })
}

/// A response that sends `events`, and a comment in every `keep_alive`. Some clients and proxies
/// wait for a first byte, so it opens at once: with `first`, or else with a comment.
pub fn response(
    first: Option<Bytes>,
    events: impl Stream<Item = Bytes> + Send + Unpin + 'static,
    guard: &Guard,
) -> Response<Body> {
    let keep_alive = guard.config().keep_alive;
    let mut events = events.fuse();
    let mut timer = Box::pin(sleep(keep_alive));
    let rest = stream::poll_fn(move |task| {
        if let Poll::Ready(event) = events.poll_next_unpin(task) {
            return Poll::Ready(event);
        }
        std::task::ready!(timer.as_mut().poll(task));
        timer.set(sleep(keep_alive));
        Poll::Ready(Some(COMMENT))
    });
    let mut response =
        Response::new(Body::stream(stream::iter([first.unwrap_or(COMMENT)]).chain(rest)));
    let headers = response.headers_mut();
    // hyper may keep the map for as long as the stream lasts.
    headers.reserve(3);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
