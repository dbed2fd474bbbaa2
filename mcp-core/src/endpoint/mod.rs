//! One era inside, five outside: the adapter between a handler and callers of every revision.

mod admission;
mod config;
pub mod exchange;
mod legacy;
mod modern;
mod observer;
mod parked;
mod reshape;
mod rules;
mod shutdown;
mod snapshot;
mod subscriptions;
mod unsent;
pub(crate) mod watchdog;
mod wire_log;
mod withheld;

use std::{
    cell::LazyCell,
    fmt,
    future::poll_fn,
    pin::pin,
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use bytes::Bytes;

use crate::call::EndpointHandle;

use self::{
    admission::{Admission, Quota},
    exchange::{Exchange, Held, WireLog},
    observer::Observers,
    parked::{ParkedCalls, Replicas},
    rules::NamedRules,
};
pub use self::{config::EndpointConfig, observer::Observer};
use crate::{call::Shutdown, secrets::Secrets, store::Store};
use crate::{
    call::{CallSettings, Context, Envelope, Handler, Negotiated, Offer, Origin, Outline},
    wire::{Error, ErrorKind, Id, Message, ProtocolVersion, Refusal, Reply, Request, encode},
};

/// This side of any number of sessions: a handler, with the revisions that it is offered in and
/// the limits on its work. Clones share the limits.
///
/// `serve` makes one. Make your own to mount a server in an application, or to call it in a test.
///
/// ```
/// use mcp_transports::{Endpoint, Server};
///
/// let clock = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
/// assert!(Endpoint::new(clock.clone()).is_ok());
///
/// // A mistake in the server shows here.
/// let error = Endpoint::new(clock.tool("now", "", |_, ()| async { "" })).unwrap_err();
/// assert_eq!(error.to_string(), r#"The tool "now" is registered twice"#);
/// ```
#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    handler: Arc<dyn Handler>,
    config: EndpointConfig,
    is_client: bool,
    admission: Admission,
    calls: Arc<CallSettings>,
    parked: ParkedCalls,
    /// Set if there is a store.
    replicas: OnceLock<Replicas>,
    rules: NamedRules,
    shutdown: Arc<Shutdown>,
    polls: Arc<watchdog::Polls>,
    wire_log: OnceLock<WireLog>,
    secrets: OnceLock<Secrets>,
}

impl Endpoint {
    /// A server's endpoint with the default settings. It fails if [`Handler::attach`] does.
    pub fn new(handler: impl Handler) -> Result<Self, Error> {
        Self::with_config(handler, EndpointConfig::new())
    }

    /// A server's endpoint. It fails if [`Handler::attach`] does, or if a setting is wrong.
    pub fn with_config(handler: impl Handler, mut config: EndpointConfig) -> Result<Self, Error> {
        let keys = config::state_keys_from_env()?;
        if !keys.is_empty() {
            config.state_keys = keys;
        }
        if config.store.is_some() && config.state_keys.is_empty() {
            let message = "Replicas that share a store need state_keys (MCP_STATE_KEY): 64 hex digits, the same on each";
            return Err(Error::new(ErrorKind::Config, message).with_setting("state_keys"));
        }
        if config.store.is_some() && tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::new(
                ErrorKind::Config,
                "An endpoint with a store must be made within a tokio runtime",
            ));
        }
        if config.protocols.is_empty() {
            return Err(Error::new(ErrorKind::Config, "protocols must name at least one revision"));
        }
        let endpoint = Self::build(handler, config, false);
        endpoint.0.handler.attach(&endpoint.handle())?;
        if let Some(store) = endpoint.store() {
            endpoint.0.replicas.get_or_init(|| Replicas::join(&endpoint, store));
        }
        Ok(endpoint)
    }

    /// A client's endpoint. `handler` gets the server's requests and notifications as they are, and
    /// what is not a message is skipped, never answered.
    pub fn client(handler: impl Handler) -> Self {
        // Once the session is ending, no answer of ours is of use to the server.
        Self::build(handler, EndpointConfig::new().grace_period(Duration::ZERO), true)
    }

    /// What the handler gets of this endpoint.
    fn handle(&self) -> EndpointHandle {
        EndpointHandle::new(
            self.store().cloned(),
            self.answer_timeout(),
            self.grace_period(),
            &self.0.shutdown,
        )
    }

    fn build(handler: impl Handler, config: EndpointConfig, is_client: bool) -> Self {
        let keys = config.state_keys.clone();
        let handler: Arc<dyn Handler> = Arc::new(handler);
        let judge = Box::new(Arc::downgrade(&handler));
        let calls =
            CallSettings::new(Some(judge), keys, config.answer_timeout, config.grace_period);
        Self(Arc::new(Shared {
            handler,
            is_client,
            admission: Admission::new(&config),
            calls,
            parked: ParkedCalls::new(&config),
            replicas: OnceLock::new(),
            rules: NamedRules::new(),
            shutdown: Arc::default(),
            config,
            polls: Arc::default(),
            wire_log: OnceLock::new(),
            secrets: OnceLock::new(),
        }))
    }

    /// Has the frames of this endpoint and its clones logged, unless they are already. A server's endpoint
    /// logs what it sends only on [`duplex`](crate::duplex) sessions.
    #[must_use]
    pub fn with_wire_log(self, log: WireLog) -> Self {
        let _ = self.0.wire_log.set(log);
        self
    }

    /// Has this endpoint and its clones keep `secrets` out of what they [read](Endpoint::decode), as
    /// [`ClientConfig::hide`](crate::ClientConfig::hide) describes, unless they have some already.
    #[must_use]
    pub fn with_secrets(self, secrets: Secrets) -> Self {
        let _ = self.0.secrets.set(secrets);
        self
    }

    /// The log to which a transport gives its secrets, and any frames that it sends by itself.
    pub fn wire_log(&self) -> Option<&WireLog> {
        self.0.wire_log.get()
    }

    /// The revisions that are served, newest first.
    pub fn protocols(&self) -> &[ProtocolVersion] {
        &self.0.config.protocols
    }

    /// See [`EndpointConfig::store`].
    pub fn store(&self) -> Option<&Arc<dyn Store>> {
        self.0.config.store.as_ref()
    }

    /// See [`EndpointConfig::write_timeout`].
    pub fn write_timeout(&self) -> Duration {
        self.0.config.write_timeout
    }

    /// See [`EndpointConfig::answer_timeout`].
    pub fn answer_timeout(&self) -> Duration {
        self.0.config.answer_timeout
    }

    /// See [`EndpointConfig::grace_period`].
    pub fn grace_period(&self) -> Duration {
        self.0.config.grace_period
    }

    /// See [`Handler::outline`].
    pub fn outline(&self) -> Outline {
        self.0.handler.outline()
    }

    /// Notes that each of these settings of a transport names an offer, as a rule for scopes does. It fails if
    /// the handler is known to lack one. If that cannot be known, calls of that kind are refused until the
    /// handler lists it.
    pub fn require(
        &self,
        rules: impl IntoIterator<Item = (&'static str, Offer)>,
    ) -> Result<(), Error> {
        let outline = LazyCell::new(|| self.outline());
        for (setting, offer) in rules {
            self.0.rules.add(setting, offer, &outline)?;
        }
        Ok(())
    }

    /// Tells the observers that a transport has turned a message away.
    pub fn refused(&self, kind: &'static str) {
        self.observers().tell(|observer| observer.refused(kind));
    }

    fn observers(&self) -> &Observers {
        &self.0.config.observers
    }

    /// Reads a frame under this endpoint's limit on nesting. A response's id `"7"` is read as our 7.
    pub fn decode(&self, frame: Bytes) -> Result<Message, Refusal> {
        let secrets = self.secrets();
        match (self.wire_log(), secrets) {
            (Some(log), Some(secrets)) => log.received(&secrets.hide(&frame)),
            (Some(log), None) => log.received(&frame),
            (None, _) => {}
        }
        let mut outcome = Message::decode_from(frame, self.0.config.max_depth, self.is_client());
        if let Ok(message) = &mut outcome {
            message.read_ids_as_ours();
            if let Some(secrets) = secrets {
                withheld::screen(message, secrets);
            }
        }
        outcome
    }

    fn secrets(&self) -> Option<&Secrets> {
        self.0.secrets.get().filter(|secrets| !secrets.is_empty())
    }

    /// Starts a modern request, which needs no session. Dropping the exchange cancels it.
    pub fn accept(
        &self,
        id: Id,
        request: Request,
        envelope: Envelope,
    ) -> Result<Exchange, Refusal> {
        modern::accept(self, None, id, request, envelope)
    }

    /// Counts a large frame against `max_call_bytes` until it has been written. A transport that is not
    /// built on [`duplex`](crate::duplex) should do this as soon as an exchange yields one.
    pub fn hold(&self, frame: Bytes) -> Held {
        self.0.admission.unsent.hold(frame)
    }

    /// The served revision that `requested` names, or the error that lists those that are served.
    pub fn protocol(&self, requested: &str) -> Result<ProtocolVersion, Error> {
        ProtocolVersion::find(requested)
            .filter(|version| self.protocols().contains(version))
            .ok_or_else(|| modern::unsupported(self, requested))
    }

    pub(crate) fn is_client(&self) -> bool {
        self.0.is_client
    }

    fn context(
        &self,
        id: Option<Id>,
        request: Request,
        negotiated: Negotiated,
        envelope: Envelope,
    ) -> Context {
        Context::new(id, request, Origin { negotiated, envelope }, self.0.calls.clone())
    }

    /// Runs the handler, once fewer than `max_calls` others are running. It gets the request that was
    /// received, unless another is given `instead`.
    async fn call(&self, cx: &Context, instead: Option<Request>) -> Result<Reply, Error> {
        let mut permit = self.0.admission.permit().await;
        if self.0.rules.has_doubts() {
            Box::pin(self.0.rules.check(&*self.0.handler, cx.received(), cx)).await?;
        }
        let mut handler = pin!(cx.run_handler(&*self.0.handler, instead));
        // Both conditions change only while the handler runs or has been woken, and so need no waker.
        let when =
            |is_waiting: bool| {
                poll_fn(move |_| {
                    if cx.awaits_answer() == is_waiting { Poll::Ready(()) } else { Poll::Pending }
                })
            };
        loop {
            tokio::select! {
                biased;
                outcome = &mut handler => return outcome,
                () = when(true) => {}
            }
            // A user may take minutes, for which other calls can have this one's turn.
            drop(permit);
            tokio::select! {
                biased;
                () = when(false) => {}
                outcome = &mut handler => return outcome,
            }
            permit = self.0.admission.permit().await;
        }
    }

    /// Runs the handler for a `subscriptions/listen`, which takes no call's place.
    async fn listen(self, cx: Context) -> Result<Reply, Error> {
        cx.run_handler(&*self.0.handler, None).await
    }

    /// The response frame for a call's outcome, in the caller's revision.
    fn respond(&self, cx: &Context, outcome: Result<Reply, Error>) -> Result<Bytes, Error> {
        if self.is_client() {
            return Ok(encode::result(cx.request_id(), &[], outcome?.into_json()));
        }
        let outcome = outcome.or_else(|error| reshape::failure(cx, error));
        if cx.protocol_version().is_modern() {
            modern::respond(self, cx, outcome?)
        } else {
            Ok(encode::result(cx.request_id(), &[], reshape::result(cx, outcome?)?))
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("config", &self.0.config).finish_non_exhaustive()
    }
}
