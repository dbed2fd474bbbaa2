//! Where a session's POSTs wait to be read. A message has its place at once or is refused, so a session
//! whose client has stopped reading holds up no other.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::{Stream, stream};
use http::{Extensions, HeaderMap, StatusCode};
use mcp_core::{
    Caller, Endpoint,
    duplex::Frame,
    exchange::{Envelope, Message, Refusal},
};
use mcp_transport_http::guard::Rejection;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};
use tracing::Span;

/// The bytes that may wait in one session, and in all together.
const MAX_SESSION_BYTES: usize = 64 << 20;
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// With this much waiting, a session is behind.
const BEHIND: usize = 64 * 1024;
/// What a message is taken to hold besides its text and headers.
const OVERHEAD: usize = 4096;

#[derive(Clone)]
pub(super) struct Inlet {
    pub(super) owner: Option<Caller>,
    frames: mpsc::UnboundedSender<(Frame, Share)>,
    bytes: Arc<Bytes>,
}

struct Bytes {
    session: AtomicUsize,
    total: Arc<AtomicUsize>,
    taken: Notify,
}

/// One message's part of those.
struct Share(Arc<Bytes>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.session.fetch_sub(self.1, Relaxed);
        self.0.total.fetch_sub(self.1, Relaxed);
        self.0.taken.notify_one();
    }
}

/// What became of a POST. Replicas tell each other, so every later release must read it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Accepted,
    Unknown,
    Stopping,
    Full,
}

impl Verdict {
    pub(super) fn check(self) -> Result<(), Rejection> {
        match self {
            Self::Accepted => Ok(()),
            Self::Unknown => Err(unknown()),
            Self::Stopping => {
                Err(Rejection::unavailable("The server is stopping; open a new stream"))
            }
            Self::Full => Err(Rejection::unavailable(
                "Too many messages are waiting; read the session's stream, and try again",
            )),
        }
    }
}

pub(super) fn unknown() -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, "The session is unknown or has ended; open a new stream")
}

/// A server that is stopping starts nothing new, but running calls still get answers and cancellations.
pub(super) fn is_too_late(message: &Message, endpoint: &Endpoint) -> bool {
    endpoint.is_stopping() && message.members().any(|member| member.request_id().is_some())
}

impl Inlet {
    /// The stream ends when every clone has been dropped.
    pub(super) fn new(
        owner: Option<Caller>,
        total: Arc<AtomicUsize>,
    ) -> (Self, impl Stream<Item = Frame>) {
        let (frames, mut waiting) = mpsc::unbounded_channel();
        let bytes = Arc::new(Bytes { session: AtomicUsize::new(0), total, taken: Notify::new() });
        let taken = stream::poll_fn(move |task| {
            waiting.poll_recv(task).map(|next| next.map(|(frame, _share)| frame))
        });
        (Self { owner, frames, bytes }, taken)
    }

    pub(super) fn post(
        &self,
        message: Message,
        headers: HeaderMap,
        extensions: Extensions,
        span: Span,
    ) -> Verdict {
        let size = message.size() + headers.values().map(|value| value.len()).sum::<usize>();
        self.push(
            Frame::message(
                message,
                Envelope::new().headers(headers).extensions(extensions).span(span),
            ),
            size,
        )
    }

    /// Waits while the session is behind, to slow its client down.
    pub(super) async fn caught_up(self) {
        let Self { bytes, frames, .. } = self;
        drop(frames);
        if bytes.session.load(Relaxed) <= BEHIND {
            return;
        }
        while bytes.session.load(Relaxed) > BEHIND {
            bytes.taken.notified().await;
        }
        // For the next who waits.
        bytes.taken.notify_one();
    }

    pub(super) fn refuse(&self, refusal: &Refusal) {
        self.push(Frame::refused_already(refusal.clone()), refusal.encode().len());
    }

    fn push(&self, frame: Frame, size: usize) -> Verdict {
        let share = Share(self.bytes.clone(), size + OVERHEAD);
        let own = self.bytes.session.fetch_add(share.1, Relaxed);
        let total = self.bytes.total.fetch_add(share.1, Relaxed);
        // A session that keeps up is served however far behind the others are.
        if own >= MAX_SESSION_BYTES || total >= MAX_TOTAL_BYTES && own + size > BEHIND {
            return Verdict::Full;
        }
        self.frames.send((frame, share)).map_or(Verdict::Unknown, |()| Verdict::Accepted)
    }
}
