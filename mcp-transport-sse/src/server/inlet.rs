//! Where a session's POSTs wait to be read. A message has its place at once or is refused, so a session
//! whose client has stopped reading holds up no other.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::{Stream, StreamExt, stream};
use http::{Extensions, HeaderMap, StatusCode};
use mcp_core::{
    Caller, Endpoint, Method,
    budget::{Gauge, Holder, Portion},
    duplex::Frame,
    exchange::{Envelope, Message, Refusal, size_of_headers},
};
use mcp_transport_http::guard::Rejection;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};
use tracing::Span;

use super::refusals::RejectedPost;

/// The bytes that may wait in one session.
const MAX_SESSION_BYTES: usize = 64 << 20;
/// With more than this waiting, a session is behind, and the answers to its POSTs are held back.
const BEHIND: usize = 64 * 1024;
/// What a message is taken to hold besides its text and headers.
const OVERHEAD: usize = 4096;

/// The way into one session.
#[derive(Clone)]
pub(super) struct Inlet {
    /// Who opened the session. Nobody else may post to it.
    pub(super) owner: Option<Caller>,
    frames: mpsc::UnboundedSender<(Frame, Share)>,
    backlog: Arc<Backlog>,
}

/// The bytes of the messages that have been posted and not yet read.
struct Backlog {
    /// Of this session.
    session: AtomicUsize,
    /// Of all sessions that are behind.
    total: Arc<Gauge>,
    /// Whose share of `total` the messages of this session take.
    holder: Holder,
    /// Signalled whenever this session reads a message.
    taken: Notify,
}

/// One message's part of a backlog, which is counted until the message has been read.
struct Share {
    backlog: Arc<Backlog>,
    bytes: usize,
    /// Present if the session was behind when the message came.
    of_total: Option<Portion>,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.backlog.session.fetch_sub(self.bytes, Relaxed);
        self.backlog.taken.notify_one();
    }
}

/// What became of a POST. Replicas tell each other, so every later release must read it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    /// The message is in the session's inlet.
    Accepted,
    /// There is no such session, or it has ended.
    Unknown,
    /// The server is shutting down, and takes no new request.
    Stopping,
    /// Too many bytes are waiting already.
    Full,
    /// The session's owner may not send it, for lack of scopes or at this rate.
    Rejected(Box<RejectedPost>),
}

impl Verdict {
    /// Turns any verdict but `Accepted` into the answer to the POST.
    pub(super) fn check(self) -> Result<(), Rejection> {
        match self {
            Self::Accepted => Ok(()),
            Self::Unknown => Err(unknown()),
            Self::Rejected(post) => Err(post.into_rejection()),
            Self::Stopping => {
                Err(Rejection::unavailable("The server is stopping; open a new stream"))
            }
            Self::Full => Err(Rejection::unavailable(
                "Too many messages are waiting; read the session's stream and try again, or raise --max-memory",
            )),
        }
    }
}

/// The answer for a session that does not exist, or is another caller's.
pub(super) fn unknown() -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, "The session is unknown or has ended; open a new stream")
}

/// A server that is stopping starts nothing new, but running calls still get answers and cancellations.
pub(super) fn is_too_late(message: &Message, endpoint: &Endpoint) -> bool {
    endpoint.is_stopping() && message.members().any(|member| member.request_id().is_some())
}

fn subscribes_to_webhook(message: &Message) -> bool {
    let Message::Request(_, request) = message else { return false };
    *request.method() == Method::EVENTS_SUBSCRIBE && request.is_modern()
}

impl Inlet {
    /// An inlet, and the messages that are posted to it. Those end when every clone of the inlet has been dropped.
    pub(super) fn new(
        owner: Option<Caller>,
        holder: Holder,
        total: Arc<Gauge>,
    ) -> (Self, impl Stream<Item = Frame>) {
        let (frames, mut waiting) = mpsc::unbounded_channel();
        let backlog =
            Arc::new(Backlog { session: AtomicUsize::new(0), total, holder, taken: Notify::new() });
        let posted =
            stream::poll_fn(move |task| waiting.poll_recv(task)).map(|(frame, _share)| frame);
        (Self { owner, frames, backlog }, posted)
    }

    /// Gives the session a message, with what its handler may know of the POST that brought it.
    pub(super) fn post(
        &self,
        message: Message,
        headers: HeaderMap,
        extensions: Extensions,
        span: Span,
    ) -> Verdict {
        // A webhook must end with its key, and a session's messages may come with no key, or through another replica.
        if message.members().any(subscribes_to_webhook) {
            let reason = "Legacy SSE has no webhooks; send events/subscribe over Streamable HTTP";
            let rejection = Rejection::new(StatusCode::BAD_REQUEST, reason);
            return self.refuse(rejection.with_id(message.request_id()).refusal());
        }
        let size = message.size() + size_of_headers(&headers);
        let envelope = Envelope::new().headers(headers).extensions(extensions).span(span);
        self.push(Frame::message(message, envelope), size)
    }

    /// Waits while the session is behind, to slow its client down.
    pub(super) async fn caught_up(self) {
        // A sender that is kept would keep the session from ending.
        let Self { backlog, frames, .. } = self;
        drop(frames);
        if backlog.session.load(Relaxed) <= BEHIND {
            return;
        }
        while backlog.session.load(Relaxed) > BEHIND {
            backlog.taken.notified().await;
        }
        // Other POSTs may be waiting too, and each wakes the next.
        backlog.taken.notify_one();
    }

    /// Has the session send `refusal` on its stream.
    pub(super) fn refuse(&self, refusal: &Refusal) -> Verdict {
        self.push(Frame::refused_already(refusal.clone()), refusal.encode().len())
    }

    fn push(&self, frame: Frame, size: usize) -> Verdict {
        // The bytes are counted first. If the message is refused, dropping the share takes them off again.
        let mut share =
            Share { backlog: self.backlog.clone(), bytes: size + OVERHEAD, of_total: None };
        let in_session = self.backlog.session.fetch_add(share.bytes, Relaxed);
        if in_session >= MAX_SESSION_BYTES {
            return Verdict::Full;
        }
        // A session that keeps up is served however far behind the others are.
        if in_session + size > BEHIND {
            share.of_total = self.backlog.total.take(share.bytes, Some(self.backlog.holder)).ok();
            if share.of_total.is_none() {
                return Verdict::Full;
            }
        }
        match self.frames.send((frame, share)) {
            Ok(()) => Verdict::Accepted,
            Err(_) => Verdict::Unknown,
        }
    }
}
