//! The protocol state of one session, with no IO.
//!
//! This file has the state, and the session's start and end.
//! A session ends once: from then on no request of ours is sent, and every call of the peer's is aborted.
//!
//! | Child | Holds |
//! |---|---|
//! | [`incoming`] | what the session does with each message |
//! | [`legacy_request`] | the start of a legacy request |
//! | [`handshake`] | how far `initialize` has come |
//! | [`following`] | the start of a legacy client's subscriptions |
//! | [`running`] | the peer's running requests, so that they can be cancelled |
//! | [`backlog`] | the count of responses that are still unsent |
//! | [`restore`] | carrying the session over to another replica |

mod backlog;
mod following;
mod handshake;
mod incoming;
mod legacy_request;
mod restore;
mod running;

use std::{
    fmt,
    sync::{Arc, Weak},
    task::{self, Poll},
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::{backlog::Backlog, handshake::HandshakeProgress, running::RunningRequests};
use super::{Exchange, call::CallRegistry, pending::Pending, subscriptions::Subscriptions};
use crate::{
    call::{Context, Envelope, Handshake, Negotiated, WeakSession},
    endpoint::{Endpoint, admission::Quota},
    outbox::{End, Outbox},
    session::{CallOptions, Session, SessionInfo},
    wire::{Error, Id, Notification, ProtocolVersion, RawJson, Refusal, Reply, Request, encode},
};

/// The other side of a session, as an [`Endpoint`] sees it: what was agreed, which of its requests
/// are running, and which of ours it has yet to answer.
///
/// A transport gives it every incoming message, sends what [`Peer::poll_outgoing`] yields, and
/// calls [`Peer::finish`] at the end. Clones share the state.
#[derive(Clone)]
pub struct Peer {
    inner: Arc<PeerInner>,
}

/// What the clones of a peer share.
struct PeerInner {
    endpoint: Endpoint,
    info: SessionInfo,
    state: Mutex<SessionState>,
    handshake_progress: HandshakeProgress,
    /// Our requests that the peer has yet to answer.
    pending: Pending,
    /// The frames that belong to no incoming message. In a duplex session, the frames of its exchanges too.
    outbox: Outbox,
    backlog: Backlog,
    subscriptions: Subscriptions,
    /// Cancelled when the endpoint shuts down or the session starts to end.
    ending: CancellationToken,
}

#[derive(Default)]
struct SessionState {
    /// What a legacy handshake has settled, if there has been one.
    negotiated: Option<Negotiated>,
    /// Whether this is only a stand-in for a session. See [`Peer::stateless`].
    is_stateless: bool,
    /// Whether observers know of the session.
    is_opened: bool,
    running: RunningRequests,
    /// How the session has ended, once it has.
    outcome: Option<Result<(), Error>>,
}

impl Peer {
    /// A new session of `endpoint`.
    pub fn new(endpoint: &Endpoint, info: SessionInfo) -> Self {
        let inner = PeerInner {
            endpoint: endpoint.clone(),
            info,
            state: Mutex::default(),
            handshake_progress: HandshakeProgress::default(),
            pending: Pending::default(),
            outbox: Outbox::default(),
            backlog: Backlog::default(),
            subscriptions: Subscriptions::default(),
            ending: endpoint.stopping_token(),
        };
        Self { inner: Arc::new(inner) }
    }

    /// A stand-in for the session of one legacy message, on a server that keeps none.
    pub fn stateless(endpoint: &Endpoint, info: SessionInfo, version: ProtocolVersion) -> Self {
        let peer = Self::new(endpoint, info);
        peer.set_negotiated(&Negotiated::bare(version));
        peer.inner.state.lock().is_stateless = true;
        peer
    }

    /// Tells the endpoint's observers of the session. [`Peer::finish`] then tells them of its end.
    pub fn open(&self) {
        self.inner.state.lock().is_opened = true;
        let session: Arc<dyn Session> = Arc::new(self.clone());
        self.endpoint().observers().tell(|observer| observer.session_opened(&session));
    }

    /// The next frame that belongs to no incoming message, or `None` once the session has ended.
    /// Only the task that polled last is woken.
    pub fn poll_outgoing(&self, task: &mut task::Context<'_>) -> Poll<Option<Bytes>> {
        match self.inner.outbox.poll_next(Some(task)) {
            Poll::Pending => self.inner.subscriptions.poll_next(task).map(Some),
            Poll::Ready(frame_or_end) => Poll::Ready(frame_or_end.ok()),
        }
    }

    /// Resolves when the endpoint shuts down or the session ends: the time to close idle streams.
    pub fn ending(&self) -> impl Future<Output = ()> + Send + use<> {
        self.inner.ending.clone().cancelled_owned()
    }

    /// Ends the session at once. Running calls are answered with an error, and
    /// [`Session::closed`] returns `outcome`. Only the first call has an effect.
    pub fn finish(&self, outcome: Result<(), Error>) {
        let was_opened = {
            let mut state = self.inner.state.lock();
            if state.outcome.is_some() {
                return;
            }
            self.inner.pending.close(outcome.as_ref().err());
            state.outcome = Some(outcome);
            state.is_opened
        };
        if was_opened {
            self.endpoint().observers().tell(|observer| observer.session_closed(&self.info()));
        }
        self.inner.ending.cancel();
        self.abort_calls();
        self.inner.outbox.close(End::Aborted);
        self.count_backlog();
        self.inner.subscriptions.clear();
    }

    /// Whether the session has ended.
    pub fn is_finished(&self) -> bool {
        self.inner.outbox.end().is_some()
    }
}

// What the duplex driver uses.
impl Peer {
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.inner.endpoint
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        &self.inner.outbox
    }

    /// The envelope for a message that brings nothing but the session's caller.
    pub(crate) fn envelope(&self) -> Envelope {
        let mut envelope = Envelope::new();
        if let Some(caller) = self.inner.info.caller() {
            envelope.extensions.insert(caller.clone());
        }
        envelope
    }

    /// Starts to end the session. Nothing more will be read, so our requests fail, but running calls go on.
    pub(crate) fn wind_down(&self) {
        self.inner.pending.close(None);
        self.inner.ending.cancel();
    }

    /// Stops every running request, each of which is then answered with an error.
    pub(crate) fn abort_calls(&self) {
        for cx in self.inner.state.lock().running.all() {
            cx.output().outbox.close(End::Aborted);
        }
    }

    /// Queues a response. It never waits: the reader pauses instead, while the session
    /// [is backed up](Self::is_backed_up).
    pub(crate) fn respond(&self, frame: Bytes) {
        self.outbox().respond(frame);
        self.count_backlog();
    }

    /// Tells the endpoint how many bytes of responses are queued now.
    pub(crate) fn count_backlog(&self) {
        self.inner.backlog.recount(self.outbox(), self.endpoint().admission().unsent());
    }

    /// Whether the session holds unsent responses while the endpoint's room for them is running out.
    pub(crate) fn is_in_the_way(&self) -> bool {
        backlog::is_in_the_way(self.outbox(), self.endpoint().admission())
    }

    /// Whether no more should be read until some responses are out.
    pub(crate) fn is_backed_up(&self) -> bool {
        backlog::is_backed_up(self.outbox(), self.endpoint().admission())
    }
}

// What the peer's own modules use.
impl Peer {
    /// Admits a call. If it is a request, the peer can cancel it.
    fn start_call<F>(
        &self,
        cx: Context,
        make_work: impl FnOnce(Context) -> F,
    ) -> Result<Exchange, Refusal>
    where
        F: Future<Output = Result<Reply, Error>> + Send + 'static,
    {
        let session = if cx.request_id().is_some() { Some(self.as_registry()) } else { None };
        // An event belongs to a stream of ours, and must not be dropped because the peer has many calls open.
        let is_event = self.endpoint().is_client()
            && session.is_none()
            && cx.received().method().is_about_events();
        let quota = if is_event { Quota::Listen } else { Quota::Call };
        Exchange::start(self.endpoint(), session, cx, quota, make_work)
    }

    fn as_registry(&self) -> Arc<dyn CallRegistry> {
        self.inner.clone()
    }

    /// Cancels the running requests that have this id. They get no response.
    fn cancel_calls_with_id(&self, id: &Id) {
        for cx in self.inner.state.lock().running.with_id(id) {
            cx.output().outbox.close(End::Cancelled);
        }
    }

    /// What the session's calls will know of the client, with the way back to the session if there is a real one.
    fn new_handshake(&self, capabilities: RawJson, client: Option<RawJson>) -> Arc<Handshake> {
        let session: Option<Box<dyn WeakSession>> =
            if self.is_stateless() { None } else { Some(Box::new(Arc::downgrade(&self.inner))) };
        Arc::new(Handshake { capabilities, client, session })
    }

    fn handshake_progress(&self) -> &HandshakeProgress {
        &self.inner.handshake_progress
    }

    fn pending(&self) -> &Pending {
        &self.inner.pending
    }

    fn subscriptions(&self) -> &Subscriptions {
        &self.inner.subscriptions
    }

    fn is_stateless(&self) -> bool {
        self.inner.state.lock().is_stateless
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.inner.state.lock().negotiated.clone()
    }

    fn set_negotiated(&self, negotiated: &Negotiated) {
        self.inner.state.lock().negotiated = Some(negotiated.clone());
    }
}

impl CallRegistry for PeerInner {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn register(&self, id: &Id, cx: &Context) -> u64 {
        let mut state = self.state.lock();
        // `finish` aborts only the calls that it finds, so one that comes later is aborted here.
        if state.outcome.is_some() {
            cx.output().outbox.close(End::Aborted);
        }
        state.running.insert(id, cx)
    }

    fn unregister(&self, id: &Id, number: u64) {
        self.state.lock().running.remove(id, number);
    }
}

impl WeakSession for Weak<PeerInner> {
    fn upgrade(&self) -> Option<Arc<dyn Session>> {
        let inner = Weak::upgrade(self)?;
        Some(Arc::new(Peer { inner }))
    }
}

impl Drop for PeerInner {
    fn drop(&mut self) {
        self.backlog.release(self.endpoint.admission().unsent());
    }
}

#[async_trait]
impl Session for Peer {
    async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        self.inner.pending.request(&request, &options, self.outbox()).await
    }

    async fn initialized(&self) {
        self.inner.ending.run_until_cancelled(self.handshake_progress().completed()).await;
    }

    async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.inner.outbox.send(encode::notification(&notification)).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.finish(Ok(()));
        self.closed().await
    }

    async fn closed(&self) -> Result<(), Error> {
        self.inner.outbox.ended().await;
        match &self.inner.state.lock().outcome {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn info(&self) -> SessionInfo {
        let mut info = self.inner.info.clone();
        info.version = self.negotiated().map(|negotiated| negotiated.version);
        info
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.info()).finish()
    }
}
