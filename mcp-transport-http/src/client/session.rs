//! One client session: a POST for each message, and the responses that come back on it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use http::{HeaderMap, HeaderValue, Method as Verb, StatusCode, header::ACCEPT};
use mcp_core::{
    CallOptions, Endpoint, Error, ErrorCode, ErrorKind, Id, Method, Notification, Reply, Request,
    Session, SessionInfo, async_trait,
    exchange::{Envelope, Message, Peer, Quoted, Refusal},
    protocol::{Cancelled, JsonObject},
    retry::{Backoff, patiently},
};
use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    Download, Remote,
    download::unexpected,
    incoming::{Asked, Waiters},
    remote::Standing,
};
use crate::headers::{SESSION_ID, VERSION};

/// How long a message that nobody waits for may take.
const PARTING: Duration = Duration::from_secs(5);
/// How long the handshake waits for the session's own stream. Servers drop what they would send on it
/// while it is not open, but some hold back its headers until they have something to send.
const OPENING: Duration = Duration::from_millis(500);

/// A server that asks without end and takes no answer must not use up our sockets or memory.
const MAX_POSTING: usize = 16;
const MAX_UNSENT: usize = 4096;
const MAX_DRAINING: usize = 64;

pub(super) struct Handle(Arc<State>);

pub(super) struct State {
    pub(super) remote: Remote,
    pub(super) local: Endpoint,
    /// Runs what the server asks of us. It is finished when we close.
    pub(super) peer: Peer,
    /// Places for answers that wait to be sent, and turns for sending them.
    unsent: Semaphore,
    posting: Semaphore,
    /// Places for streams that are read to their end after the response.
    pub(super) draining: Arc<Semaphore>,
    pub(super) waiters: Waiters,
    last_id: AtomicI64,
    /// The `initialize` that follows must not start a second login.
    was_probe_denied: AtomicBool,
    has_listened: AtomicBool,
    /// Set once it is known that the session has no stream of its own, or no longer.
    has_no_stream: CancellationToken,
    /// Signalled when that stream breaks and cannot be resumed.
    pub(super) stream_gap: Notify,
    session_id: OnceLock<HeaderValue>,
    version: OnceLock<HeaderValue>,
    /// Set when we close, and when the server has forgotten the session.
    pub(super) ended: CancellationToken,
}

/// Tells a legacy server of a request that was given up. For a modern one, closing the stream does.
struct Unanswered<'a>(&'a Arc<State>, Option<Id>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let cancel = self
            .1
            .take()
            .and_then(|id| Notification::new(Method::CANCELLED, &Cancelled::new(id)).ok());
        if let Some(cancel) = cancel.filter(|_| !self.0.ended.is_cancelled()) {
            let state = self.0.clone();
            detach(async move {
                drop(state.post(state.headers(), Message::Notification(cancel).encode()).await)
            });
        }
    }
}

fn detach(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async { timeout(PARTING, work).await });
    }
}

impl State {
    /// The headers of a request in the session.
    pub(super) fn headers(&self) -> HeaderMap {
        let known = [(&SESSION_ID, &self.session_id), (&VERSION, &self.version)];
        known
            .into_iter()
            .filter_map(|(name, value)| Some((name.clone(), value.get()?.clone())))
            .collect()
    }

    pub(super) fn last_id(&self) -> Id {
        self.last_id.load(Relaxed).into()
    }

    pub(super) async fn send(
        &self,
        verb: Verb,
        headers: HeaderMap,
        json: Option<Bytes>,
    ) -> Result<Download, Error> {
        if headers.contains_key(&SESSION_ID) {
            return self.remote.send_in_session(verb, headers, json).await;
        }
        let is_unwelcome = self.was_probe_denied.swap(false, Relaxed);
        let standing = if is_unwelcome { Standing::Unwelcome } else { Standing::Alone };
        self.remote.send_as(standing, verb, headers, json).await.map_err(|refused| refused.error)
    }

    async fn post(&self, mut headers: HeaderMap, json: Bytes) -> Result<Download, Error> {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        self.remote.log.as_ref().inspect(|log| log.sent(&json));
        self.send(Verb::POST, headers, Some(json)).await.inspect_err(|error| {
            if is_forgotten(error) {
                self.ended.cancel();
            }
        })
    }

    /// Posts an answer. A busy server is waited for, since its call would hang without it.
    async fn post_answer(&self, answer: Bytes) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.post(self.headers(), answer.clone()).await else { return Ok(()) };
            backoff.wait(error.retry_after().ok_or(error)?).await;
        }
    }

    /// Tells the server of a request that cannot be read, which it would otherwise wait for.
    pub(super) fn refuse(self: &Arc<Self>, refusal: &Refusal) {
        if refusal.id().is_some() && refusal.error().code() == ErrorCode::INVALID_PARAMS {
            let (state, answer) = (self.clone(), refusal.encode());
            detach(async move {
                let Ok(_turn) = state.posting.try_acquire() else { return };
                let _ = state.post_answer(answer).await;
            });
        }
    }

    /// Opens the session's own stream, unless that has been done.
    async fn start_listening(self: &Arc<Self>) {
        if self.has_listened.swap(true, Relaxed) {
            return;
        }
        let ((opening, opened), state) = (oneshot::channel(), self.clone());
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            let _ending = state.has_no_stream.clone().drop_guard();
            state.listen(opening).await;
        }));
        let _ = timeout(OPENING, opened).await;
    }

    /// Takes a message that is not a response which we wait for.
    pub(super) fn deliver(self: &Arc<Self>, message: Message, envelope: Envelope) {
        let (state, accepted) = (self.clone(), self.peer.accept(message, envelope));
        let mut work = Box::pin(async move {
            let answer = match accepted {
                Ok(exchange) => exchange
                    .filter(|item| std::future::ready(item.is_response()))
                    .next()
                    .await
                    .map(|it| it.into_frame()),
                Err(refusal) => refusal.id().map(|_| refusal.encode()),
            };
            let Some(answer) = answer else { return };
            let Ok(_place) = state.unsent.try_acquire() else { return };
            let _turn = state.posting.acquire().await;
            let (time_limit, posting) = (state.local.write_timeout(), state.post_answer(answer));
            if let Some(Err(error)) =
                patiently(time_limit, || state.remote.last_pause(), posting).await
            {
                tracing::warn!("an answer did not reach the server: {error}");
            }
        });
        // Started here, so that progress keeps its order and comes before its result.
        if work.as_mut().now_or_never().is_none() {
            tokio::spawn(work);
        }
    }

    async fn exchange(
        self: &Arc<Self>,
        id: Id,
        request: Request,
        options: &CallOptions,
    ) -> Result<Reply, Error> {
        if request.is_modern() {
            return self.ask(id, request, options).await;
        }
        let (opens, mut waiter) = (*request.method() == Method::INITIALIZE, self.waiters.add(&id));
        let reply = tokio::select! {
            biased;
            Ok(outcome) = &mut waiter.response => outcome?,
            outcome = self.ask(id, request, options) => outcome?,
        };
        if opens
            && let Some(version) = reply
                .parse::<JsonObject>()?
                .get("protocolVersion")
                .and_then(|it| it.as_str()?.parse().ok())
        {
            let _ = self.version.set(version);
        }
        Ok(reply)
    }

    /// Posts a request, and reads what comes in answer to that POST.
    async fn ask(
        self: &Arc<Self>,
        id: Id,
        request: Request,
        options: &CallOptions,
    ) -> Result<Reply, Error> {
        let (is_modern, method) = (request.is_modern(), request.method().clone());
        let headers =
            if is_modern { crate::mirror::headers_for(&request, options)? } else { self.headers() };
        let download = self
            .post(headers, Message::Request(id.clone(), request).encode())
            .await
            .inspect_err(|error| {
                if method == Method::DISCOVER && matches!(error.status(), Some(401 | 403)) {
                    self.was_probe_denied.store(true, Relaxed);
                }
            })?;
        if let Some(session) =
            download.headers().get(&SESSION_ID).filter(|_| method == Method::INITIALIZE)
        {
            let mut session = session.clone();
            session.set_sensitive(true);
            let _ = self.session_id.set(session);
        }
        let envelope = Envelope::new().extensions(options.extensions().clone());
        let asked = Asked { id: &id, is_modern, is_listen: method == Method::LISTEN, envelope };
        let status = download.response.status();
        let is_deferred =
            !is_modern && matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT);
        if download.is("text/event-stream") {
            match self.await_response(download.events().await?, &asked).await {
                Err(error) if is_deferred && error.kind() == ErrorKind::Io => {}
                outcome => return outcome,
            }
        } else {
            let body = download.bytes().await?;
            if let Some(outcome) = self.receive(body.clone(), Some(&asked)) {
                return outcome;
            }
            if !is_deferred && (!body.is_empty() || !self.has_listened.load(Relaxed)) {
                if matches!(method, Method::DISCOVER | Method::INITIALIZE) {
                    return Err(unexpected(status, body));
                }
                let body = String::from_utf8_lossy(&body);
                let message = format!(
                    "HTTP {status} brought no response to this request, but {}",
                    Quoted(body.trim())
                );
                return Err(Error::new(ErrorKind::Io, message));
            }
        }
        // The response is to come on the session's own stream.
        let gap = self.stream_gap.notified();
        self.start_listening().await;
        if self.has_no_stream.run_until_cancelled(gap).await.is_some() {
            return Err(Error::new(
                ErrorKind::Io,
                "The stream that was to bring the response ended",
            ));
        }
        let message = format!(
            "HTTP {status} brought no response, and the server has no stream to send one on"
        );
        Err(Error::new(ErrorKind::Io, message))
    }

    /// Stops all that is in progress, and returns the request that ends the session on the server.
    fn end(&self) -> Option<impl Future<Output = ()> + use<>> {
        let is_live = self.session_id.get().is_some() && !self.ended.is_cancelled();
        self.ended.cancel();
        self.peer.finish(Ok(()));
        let (remote, headers) = (self.remote.clone(), self.headers());
        // A server may refuse this, and will then expire the session by itself.
        is_live.then_some(async move { drop(remote.send(Verb::DELETE, headers, None).await) })
    }
}

/// See [`Remote::send_in_session`].
pub(super) fn is_forgotten(error: &Error) -> bool {
    error.kind() == ErrorKind::Unsent && error.status().is_some()
}

impl Handle {
    pub(super) fn new(remote: Remote, local: Endpoint) -> Self {
        let peer = Peer::new(
            &local,
            SessionInfo::of_kind(mcp_core::TransportKind::StreamableHttp).with_mirrored_headers(),
        );
        let (last_id, session_id, version, ended) = Default::default();
        let (unsent, posting) = (Semaphore::new(MAX_UNSENT), Semaphore::new(MAX_POSTING));
        Self(Arc::new(State {
            remote,
            local,
            peer,
            unsent,
            posting,
            draining: Arc::new(Semaphore::new(MAX_DRAINING)),
            waiters: Waiters::default(),
            last_id,
            was_probe_denied: false.into(),
            has_listened: false.into(),
            has_no_stream: CancellationToken::new(),
            stream_gap: Notify::new(),
            session_id,
            version,
            ended,
        }))
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.0.ended.is_cancelled() {
            Err(Error::new(ErrorKind::Unsent, "The session has ended"))
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Session for Handle {
    async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        self.check_open()?;
        let (id, method) =
            (Id::from(self.0.last_id.fetch_add(1, Relaxed) + 1), request.method().clone());
        let cancellable = !request.is_modern() && method != Method::INITIALIZE;
        let mut unanswered = Unanswered(&self.0, cancellable.then(|| id.clone()));
        let outcome = tokio::select! {
            outcome = timeout(options.timeout(), self.0.exchange(id, request, &options)) => outcome.map_err(|_| {
                Error::new(ErrorKind::Timeout, format!("No response to {method:?} came in {:?}", options.timeout()))
            })?,
            _ = self.0.peer.closed() => Err(Error::new(ErrorKind::Closed, "The session was closed before the response came")),
        };
        unanswered.1 = None;
        outcome
    }

    async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.check_open()?;
        let completes_handshake = *notification.method() == Method::INITIALIZED;
        let mut headers = self.0.headers();
        if !headers.contains_key(&VERSION) {
            // With no handshake behind it, it is modern.
            headers.insert(
                &VERSION,
                HeaderValue::from_static(mcp_core::ProtocolVersion::ALL[0].as_str()),
            );
        }
        let posting = patiently(
            self.0.local.write_timeout(),
            || self.0.remote.last_pause(),
            self.0.post(headers, Message::Notification(notification).encode()),
        );
        posting.await.ok_or_else(|| {
            Error::new(ErrorKind::Timeout, "The server did not take a notification in time")
        })??;
        if completes_handshake {
            self.0.start_listening().await;
        }
        Ok(())
    }

    async fn close(&self) -> Result<(), Error> {
        if let Some(delete) = self.0.end() {
            let _ = timeout(PARTING, delete).await;
        }
        Ok(())
    }

    async fn closed(&self) -> Result<(), Error> {
        self.0.ended.cancelled().await;
        if self.0.peer.is_finished() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Closed, "The server has forgotten the session"))
        }
    }

    fn info(&self) -> SessionInfo {
        self.0.peer.info()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.end().into_iter().for_each(detach);
    }
}
