//! The adapter between a handler, which speaks only the newest revision, and callers of every revision.
//!
//! A request passes through these modules in turn:
//!
//! 1. [`modern`] or [`legacy`] checks it by the rules of its era.
//! 2. [`admission`] counts it against the limits, or refuses it.
//! 3. [`exchange`] owns its future, and yields the frames to send back.
//! 4. [`dispatch`] gives it a turn, and runs the handler.
//! 5. [`parked`] keeps it, if it asks a modern caller a question.
//! 6. [`reshape`] and [`modern`] fit its outcome to the caller's revision.
//!
//! [`Endpoint`] holds one of each part that has state. No lock is held while a user's code runs.
//!
//! The other modules serve those steps:
//!
//! | Module | Holds |
//! |---|---|
//! | [`config`], [`revisions`] | the settings, and the choice among the served revisions |
//! | [`rules`] | the check of settings that name a tool, a prompt or a resource |
//! | [`work`], [`detached`] | a call's future, and a call that outlives its request |
//! | [`turns`] | which of the waiting calls runs next |
//! | [`polls`], [`watchdog`] | keeping the runtime going when a handler blocks |
//! | [`shutdown`] | stopping the endpoint |
//! | [`snapshot`] | a legacy session's state, for another replica |
//! | [`observer`], [`wire_log`] | telling of calls and sessions, and logging frames |
//! | [`withheld`] | keeping secrets out of what a client reads |

mod admission;
mod config;
mod detached;
mod dispatch;
pub mod exchange;
mod legacy;
mod modern;
mod observer;
mod parked;
mod polls;
mod reshape;
mod revisions;
mod rules;
mod shutdown;
mod snapshot;
mod subscription;
mod turns;
pub(crate) mod watchdog;
mod wire_log;
mod withheld;
mod work;

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use bytes::Bytes;

use self::{
    admission::Admission,
    dispatch::Dispatcher,
    exchange::{Exchange, modern_request},
    observer::Observers,
    parked::{ParkedCalls, Replicas},
    polls::HandlerPolls,
    wire_log::WireLog,
};
pub use self::{config::EndpointConfig, observer::Observer};
use crate::{
    budget::{Budget, Held, Holder, Limited},
    call::{
        CallSettings, Context, EndpointHandle, Envelope, Handler, Negotiated, Offer, Origin,
        Outline, Shutdown,
    },
    secrets::Secrets,
    store::Store,
    wire::{Error, Id, Message, ProtocolVersion, Refusal, Reply, Request, encode},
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
pub struct Endpoint {
    inner: Arc<EndpointInner>,
}

/// What the clones of an endpoint share.
struct EndpointInner {
    dispatcher: Dispatcher,
    config: EndpointConfig,
    role: Role,
    admission: Admission,
    /// What every call's [`Context`] knows of the endpoint.
    call_settings: Arc<CallSettings>,
    parked: Arc<ParkedCalls>,
    /// Set if there is a store.
    replicas: OnceLock<Replicas>,
    shutdown: Arc<Shutdown>,
    polls: Arc<HandlerPolls>,
    wire_log: OnceLock<WireLog>,
    secrets: OnceLock<Secrets>,
}

/// Which side of the protocol an endpoint is on.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Server,
    Client,
}

/// Leads to an endpoint without keeping it alive, for a task that the endpoint owns.
struct WeakEndpoint(Weak<EndpointInner>);

impl WeakEndpoint {
    fn upgrade(&self) -> Option<Endpoint> {
        Some(Endpoint { inner: self.0.upgrade()? })
    }
}

impl Endpoint {
    /// A server's endpoint with the default settings. It fails if [`Handler::attach`] does.
    pub fn new(handler: impl Handler) -> Result<Self, Error> {
        Self::with_config(handler, EndpointConfig::new())
    }

    /// A server's endpoint. It fails if [`Handler::attach`] does, or if a setting is wrong.
    pub fn with_config(handler: impl Handler, mut config: EndpointConfig) -> Result<Self, Error> {
        config.take_state_keys_from_env()?;
        config.check()?;
        let endpoint = Self::build(Arc::new(handler), config, Role::Server);
        endpoint.dispatcher().handler().attach(&endpoint.handle())?;
        if let Some(store) = endpoint.store() {
            endpoint.inner.replicas.get_or_init(|| Replicas::join(&endpoint, store));
        }
        Ok(endpoint)
    }

    /// A client's endpoint. `handler` gets the server's requests and notifications as they are, and
    /// what is not a message is skipped, never answered.
    pub fn client(handler: impl Handler) -> Self {
        // Once the session is ending, no answer of ours is of use to the server.
        let config = EndpointConfig::new().grace_period(Duration::ZERO);
        Self::build(Arc::new(handler), config, Role::Client)
    }

    fn build(handler: Arc<dyn Handler>, config: EndpointConfig, role: Role) -> Self {
        let budget = config.budget.clone().unwrap_or_default();
        let admission = Admission::new(&config, &budget);
        let max_waiting_calls = budget.limit(Limited::WaitingCalls, config.max_waiting_calls);
        let parked = ParkedCalls::new(max_waiting_calls, admission.byte_limit());
        let call_settings = CallSettings::new(
            Some(Box::new(Arc::downgrade(&handler))),
            config.state_keys.clone(),
            config.answer_timeout,
            config.grace_period,
            budget,
            admission.unsent().clone(),
        );
        let inner = EndpointInner {
            dispatcher: Dispatcher::new(handler, config.max_running_calls()),
            role,
            admission,
            call_settings,
            parked: Arc::new(parked),
            replicas: OnceLock::new(),
            shutdown: Arc::default(),
            config,
            polls: Arc::default(),
            wire_log: OnceLock::new(),
            secrets: OnceLock::new(),
        };
        Self { inner: Arc::new(inner) }
    }

    /// Writes the frames of this endpoint and its clones to `log`, unless they have a log already. A server's
    /// endpoint logs what it sends only on [`duplex`](crate::duplex) sessions.
    #[must_use]
    pub fn with_wire_log(self, log: WireLog) -> Self {
        let _ = self.inner.wire_log.set(log);
        self
    }

    /// Has this endpoint and its clones keep `secrets` out of what they [read](Endpoint::decode), as
    /// `ClientConfig::hide` describes. It has no effect if they have been given secrets already.
    #[must_use]
    pub fn with_secrets(self, secrets: Secrets) -> Self {
        let _ = self.inner.secrets.set(secrets);
        self
    }

    /// The log to which a transport gives its secrets, and any frames that it sends by itself.
    pub fn wire_log(&self) -> Option<&WireLog> {
        self.inner.wire_log.get()
    }

    /// The revisions that are served, newest first.
    pub fn protocols(&self) -> &[ProtocolVersion] {
        &self.inner.config.protocols
    }

    /// See [`EndpointConfig::store`].
    pub fn store(&self) -> Option<&Arc<dyn Store>> {
        self.inner.config.store.as_ref()
    }

    /// The budget of [`EndpointConfig::max_memory`], from which a transport takes its own limits.
    pub fn budget(&self) -> &Budget {
        &self.inner.call_settings.budget
    }

    /// See [`EndpointConfig::write_timeout`].
    pub fn write_timeout(&self) -> Duration {
        self.inner.config.write_timeout
    }

    /// See [`EndpointConfig::answer_timeout`].
    pub fn answer_timeout(&self) -> Duration {
        self.inner.config.answer_timeout
    }

    /// See [`EndpointConfig::grace_period`].
    pub fn grace_period(&self) -> Duration {
        self.inner.config.grace_period
    }

    /// See [`Handler::outline`].
    pub fn outline(&self) -> Outline {
        self.dispatcher().handler().outline()
    }

    /// Notes that settings of a transport, such as rules for scopes, name these tools, prompts or resources. Each
    /// rule is the name of a setting, and the offer that it names.
    ///
    /// It fails if the handler is known to lack an offer. If that cannot be known, calls of the offer's kind are
    /// refused until the handler lists it.
    pub fn require(
        &self,
        rules: impl IntoIterator<Item = (&'static str, Offer)>,
    ) -> Result<(), Error> {
        self.dispatcher().require(rules)
    }

    /// Tells the observers that a transport has turned a message away. `kind` is a word as [`Observer`] describes.
    pub fn refused(&self, kind: &'static str) {
        self.observers().tell(|observer| observer.refused(kind));
    }

    /// Reads a frame under this endpoint's limit on nesting. A response's id `"7"` is read as our 7.
    pub fn decode(&self, frame: Bytes) -> Result<Message, Refusal> {
        let secrets = self.secrets();
        if let Some(log) = self.wire_log() {
            match secrets {
                Some(secrets) => log.received(&secrets.hide(&frame)),
                None => log.received(&frame),
            }
        }
        let mut outcome =
            Message::decode_from(frame, self.inner.config.max_depth, self.is_client());
        if let Ok(message) = &mut outcome {
            message.read_ids_as_ours();
            if let Some(secrets) = secrets {
                withheld::screen(message, secrets);
            }
        }
        outcome
    }

    /// Starts a modern request, which needs no session. Dropping the exchange cancels it.
    pub fn accept(
        &self,
        id: Id,
        request: Request,
        envelope: Envelope,
    ) -> Result<Exchange, Refusal> {
        modern_request::accept(self, id, request, envelope)
    }

    /// Counts a large frame against `max_call_bytes` until it has been written. A transport that is not
    /// built on [`duplex`](crate::duplex) should do this as soon as an exchange yields one.
    pub fn hold(&self, frame: Bytes) -> Held {
        self.hold_for(frame, None)
    }

    /// [`Endpoint::hold`], for a frame that counts towards the share of `holder`.
    pub fn hold_for(&self, frame: Bytes, holder: Option<Holder>) -> Held {
        self.admission().unsent().hold(frame, holder)
    }

    /// The served revision that `requested` names, or the error that lists the served revisions.
    pub fn protocol(&self, requested: &str) -> Result<ProtocolVersion, Error> {
        revisions::find(self.protocols(), requested)
    }
}

// What the endpoint's own modules use.
impl Endpoint {
    pub(crate) fn is_client(&self) -> bool {
        self.inner.role == Role::Client
    }

    fn dispatcher(&self) -> &Dispatcher {
        &self.inner.dispatcher
    }

    fn admission(&self) -> &Admission {
        &self.inner.admission
    }

    fn parked(&self) -> &Arc<ParkedCalls> {
        &self.inner.parked
    }

    fn replicas(&self) -> Option<&Replicas> {
        self.inner.replicas.get()
    }

    fn polls(&self) -> &Arc<HandlerPolls> {
        &self.inner.polls
    }

    fn observers(&self) -> &Observers {
        &self.inner.config.observers
    }

    /// The secrets to keep out of what is read, if there are any.
    fn secrets(&self) -> Option<&Secrets> {
        self.inner.secrets.get().filter(|secrets| !secrets.is_empty())
    }

    fn downgrade(&self) -> WeakEndpoint {
        WeakEndpoint(Arc::downgrade(&self.inner))
    }

    /// What the handler gets of this endpoint.
    fn handle(&self) -> EndpointHandle {
        EndpointHandle::new(
            self.store().cloned(),
            self.inner.call_settings.clone(),
            &self.inner.shutdown,
        )
    }

    /// The context of a new call. A notification has no `id`.
    fn context(
        &self,
        id: Option<Id>,
        request: Request,
        negotiated: Negotiated,
        envelope: Envelope,
    ) -> Context {
        let origin = Origin { negotiated, envelope };
        Context::new(id, request, origin, self.inner.call_settings.clone())
    }

    /// The response frame for a call's outcome, in the caller's revision.
    fn respond(&self, cx: &Context, outcome: Result<Reply, Error>) -> Result<Bytes, Error> {
        if self.is_client() {
            return Ok(encode::result(cx.request_id(), &[], outcome?.into_json()));
        }
        let reply = outcome.or_else(|error| reshape::failure(cx, error))?;
        if cx.protocol_version().is_modern() {
            modern::respond(self.protocols(), cx, reply)
        } else {
            Ok(encode::result(cx.request_id(), &[], reshape::legacy_result(cx, reply)?))
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("config", &self.inner.config).finish_non_exhaustive()
    }
}
