//! The protocol state of one session, with no IO.

use std::{
    fmt,
    sync::{Arc, Weak},
    task::{self, Poll},
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::{
    Exchange, backlog::Backlog, batch, handshake::HandshakeProgress, pending::Pending,
    running::RunningCalls,
};
use crate::{
    call::{
        Context, Envelope, Negotiated, WeakSession,
        outbox::{End, Outbox},
    },
    endpoint::{Endpoint, Quota, legacy, modern, subscriptions::Subscriptions, withheld},
    schema::protocol::Cancelled,
    session::{CallOptions, Session, SessionInfo},
    wire::{
        Error, Id, Likeness, Message, Method, Notification, ProtocolVersion, Quoted, Refusal,
        Reply, Request, encode,
    },
};
use parking_lot::Mutex;

/// The other side of a session, as an [`Endpoint`] sees it: what was agreed, which of its requests
/// are running, and which of ours it has yet to answer.
///
/// A transport gives it every incoming message, sends what [`Peer::poll_outgoing`] yields, and
/// calls [`Peer::finish`] at the end. Clones share the state.
#[derive(Clone)]
pub struct Peer(Arc<Shared>);

impl WeakSession for Weak<Shared> {
    fn upgrade(&self) -> Option<Arc<dyn Session>> {
        Some(Arc::new(Peer(Weak::upgrade(self)?)))
    }
}

struct Shared {
    endpoint: Endpoint,
    info: SessionInfo,
    state: Mutex<State>,
    handshake: HandshakeProgress,
    pending: Pending,
    outbox: Outbox,
    backlog: Backlog,
    subscriptions: Subscriptions,
    /// Set when the endpoint shuts down or the session starts to end.
    ending: CancellationToken,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.endpoint.0.admission.unsent.recount(self.backlog.take(), 0);
    }
}

#[derive(Default)]
struct State {
    negotiated: Option<Negotiated>,
    stateless: bool,
    /// Whether observers know of the session.
    opened: bool,
    running: RunningCalls,
    outcome: Option<Result<(), Error>>,
}

impl Peer {
    /// A new session of `endpoint`.
    pub fn new(endpoint: &Endpoint, info: SessionInfo) -> Self {
        let (state, handshake, pending, outbox, backlog, subscriptions) = Default::default();
        let ending = endpoint.0.shutdown.stopping.child_token();
        let endpoint = endpoint.clone();
        Self(Arc::new(Shared {
            endpoint,
            info,
            state,
            handshake,
            pending,
            outbox,
            backlog,
            subscriptions,
            ending,
        }))
    }

    /// A stand-in for the session of one legacy message, on a server that keeps none.
    pub fn stateless(endpoint: &Endpoint, info: SessionInfo, version: ProtocolVersion) -> Self {
        let peer = Self::new(endpoint, info);
        peer.set_negotiated(&Negotiated::bare(version));
        peer.0.state.lock().stateless = true;
        peer
    }

    /// Tells the endpoint's observers of the session. [`Peer::finish`] then tells them of its end.
    pub fn open(&self) {
        self.0.state.lock().opened = true;
        let session: Arc<dyn Session> = Arc::new(self.clone());
        self.endpoint().observers().tell(|observer| observer.session_opened(&session));
    }

    /// Takes one message. Responses and cancellations have had their effect when this returns.
    pub fn accept(&self, message: Message, envelope: Envelope) -> Result<Exchange, Refusal> {
        let endpoint = self.endpoint();
        self.0.handshake.note_message();
        match message {
            Message::Request(id, request) if endpoint.0.is_client => match *request.method() {
                Method::PING => Ok(Exchange::answered(&id, Ok(Reply::empty()))),
                _ => self.hand_over(Some(id), request, envelope),
            },
            Message::Request(id, request) if request.is_modern() => {
                modern::accept(endpoint, Some(self), id, request, envelope)
            }
            Message::Request(id, request) => legacy::accept(self, id, request, envelope),
            Message::Notification(notification) => match *notification.method() {
                Method::CANCELLED => {
                    self.cancel(&notification);
                    Ok(Exchange::nothing())
                }
                Method::INITIALIZED => Ok(Exchange::nothing()),
                // A notification is never answered, so under overload it can only be dropped.
                _ => self.hand_over(None, notification.0, envelope).or_else(|refusal| {
                    tracing::warn!("dropped a notification: {}", refusal.error);
                    Ok(Exchange::nothing())
                }),
            },
            Message::Response(id, outcome) => {
                match (id, outcome) {
                    (Some(id), outcome) => self.0.pending.resolve(&id, outcome),
                    (None, Err(error)) => {
                        tracing::warn!("the peer says {}", Quoted(error.message()))
                    }
                    (None, Ok(_)) => {}
                }
                Ok(Exchange::nothing())
            }
            Message::Batch(items) => batch::accept(self, items, &envelope),
        }
    }

    /// Passes a message to the handler with no translation.
    fn hand_over(
        &self,
        id: Option<Id>,
        request: Request,
        mut envelope: Envelope,
    ) -> Result<Exchange, Refusal> {
        let endpoint = self.endpoint().clone();
        let negotiated = self.negotiated().unwrap_or(Negotiated::bare(endpoint.protocols()[0]));
        envelope.extensions.extend(self.0.pending.extensions_for(&request));
        self.start(endpoint.context(id, request, negotiated, envelope), |cx| async move {
            if cx.request_id().is_some() {
                if let Some(secrets) = endpoint.secrets() {
                    withheld::check_request(cx.received(), secrets)?;
                }
                return endpoint.call(&cx, None).await;
            }
            endpoint.0.handler.notify(Notification(cx.received().clone()), cx).await;
            Ok(Reply::empty())
        })
    }

    /// Admits a call that this peer may cancel.
    pub(in crate::endpoint) fn start<F>(
        &self,
        cx: Context,
        work: impl FnOnce(Context) -> F,
    ) -> Result<Exchange, Refusal>
    where
        F: Future<Output = Result<Reply, Error>> + Send + 'static,
    {
        Exchange::start(self.endpoint(), cx, Some(self), Quota::Call, work)
    }

    /// If the refused message was a response, fails the request that awaits it. Returns true for a
    /// response or a notification, which JSON-RPC never answers.
    pub fn settle(&self, refusal: &Refusal) -> bool {
        let was_response = refusal.looks_like == Likeness::Response
            || refusal.looks_like == Likeness::Bare && self.endpoint().is_client();
        if was_response && let Some(id) = &refusal.id {
            let error = Error::other(format!("The response was refused: {}", refusal.error));
            self.0.pending.resolve(&id.as_ours(), Err(error));
        }
        was_response || refusal.looks_like == Likeness::Notification
    }

    /// The next frame that belongs to no incoming message, or `None` once the session has ended.
    /// Only the task that polled last is woken.
    pub fn poll_outgoing(&self, task: &mut task::Context<'_>) -> Poll<Option<Bytes>> {
        match self.0.outbox.poll_next(Some(task)) {
            Poll::Pending => self.0.subscriptions.poll_next(task).map(Some),
            ready => ready.map(Result::ok),
        }
    }

    /// Resolves when the endpoint shuts down or the session ends: the time to close idle streams.
    pub fn ending(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.ending.clone().cancelled_owned()
    }

    /// Ends the session at once. Running calls are answered with an error, and
    /// [`Session::closed`] returns `outcome`. Only the first call has an effect.
    pub fn finish(&self, outcome: Result<(), Error>) {
        let opened = {
            let mut state = self.0.state.lock();
            if state.outcome.is_some() {
                return;
            }
            self.0.pending.close(outcome.as_ref().err());
            state.outcome = Some(outcome);
            state.opened
        };
        if opened {
            self.endpoint().observers().tell(|observer| observer.session_closed(&self.info()));
        }
        self.0.ending.cancel();
        self.abort_calls();
        self.0.outbox.close(End::Aborted);
        self.count_backlog();
        self.0.subscriptions.clear();
    }

    /// Whether the session has ended.
    pub fn is_finished(&self) -> bool {
        self.0.outbox.end().is_some()
    }

    /// Nothing more will be read, but running calls go on.
    pub(crate) fn wind_down(&self) {
        self.0.pending.close(None);
        self.0.ending.cancel();
    }

    pub(crate) fn abort_calls(&self) {
        self.0.state.lock().running.all().for_each(|cx| cx.output().outbox.close(End::Aborted));
    }

    fn cancel(&self, notification: &Notification) {
        let Ok(Cancelled { request_id: id, reason, .. }) = notification.params() else { return };
        tracing::debug!(?id, reason = %Quoted(&reason.unwrap_or_default()), "cancelled");
        self.0.pending.end_subscription(&id.as_ours());
        for cx in self.0.state.lock().running.with_id(&id) {
            cx.output().outbox.close(End::Cancelled);
        }
    }

    /// Notes a running request, so that it can be cancelled, and returns its number.
    pub(super) fn register(&self, cx: &Context) -> Option<u64> {
        let id = cx.request_id()?;
        let mut state = self.0.state.lock();
        if state.outcome.is_some() {
            cx.output().outbox.close(End::Aborted);
        }
        Some(state.running.insert(id, cx))
    }

    pub(super) fn unregister(&self, id: &Id, number: u64) {
        self.0.state.lock().running.remove(id, number);
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// For a message that brings nothing but the session's caller.
    pub(crate) fn envelope(&self) -> Envelope {
        let mut envelope = Envelope::new();
        if let Some(caller) = self.0.info.caller() {
            envelope.extensions.insert(caller.clone());
        }
        envelope
    }

    pub(in crate::endpoint) fn handshake(&self) -> &HandshakeProgress {
        &self.0.handshake
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        &self.0.outbox
    }

    pub(super) fn backlog(&self) -> &Backlog {
        &self.0.backlog
    }

    pub(in crate::endpoint) fn subscriptions(&self) -> &Subscriptions {
        &self.0.subscriptions
    }

    /// Keeps the ids of our requests apart from those that other replicas use in this session.
    pub(crate) fn scatter_ids(&self) {
        // Within what a JavaScript number holds exactly.
        self.0.pending.start_at((getrandom::u64().unwrap_or_default() >> 12) as i64);
    }

    pub(crate) fn downgrade(&self) -> Option<Box<dyn WeakSession>> {
        (!self.is_stateless()).then(|| Box::new(Arc::downgrade(&self.0)) as _)
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.0.state.lock().stateless
    }

    pub(crate) fn negotiated(&self) -> Option<Negotiated> {
        self.0.state.lock().negotiated.clone()
    }

    pub(crate) fn set_negotiated(&self, negotiated: &Negotiated) {
        self.0.state.lock().negotiated = Some(negotiated.clone());
    }
}

#[async_trait]
impl Session for Peer {
    async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        self.0.pending.request(&request, &options, self.outbox()).await
    }

    async fn initialized(&self) {
        self.0.ending.run_until_cancelled(self.0.handshake.completed()).await;
    }

    async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.0.outbox.send(encode::notification(&notification)).await
    }

    async fn close(&self) -> Result<(), Error> {
        self.finish(Ok(()));
        self.closed().await
    }

    async fn closed(&self) -> Result<(), Error> {
        self.0.outbox.ended().await;
        match &self.0.state.lock().outcome {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn info(&self) -> SessionInfo {
        let mut info = self.0.info.clone();
        info.version = self.negotiated().map(|negotiated| negotiated.version);
        info
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.info()).finish()
    }
}
