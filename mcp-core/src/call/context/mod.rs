//! What a handler knows of the call that it serves.
//!
//! A [`Context`] is the shared [`Call`], together with what differs for each handler that the call passes through.
//! This file has the methods that only look something up. Each child has the methods for one job, and uses only the
//! children above it in this table:
//!
//! | Child | Job |
//! |---|---|
//! | `read_judge`, `settings` | what all the calls of one endpoint share |
//! | `memory` | counting what a handler holds for its caller |
//! | `cancel` | ending a call early, and finishing what is left of it |
//! | `reading` | finding out whether the caller may read a resource |
//! | `sending` | progress, logs, notifications and requests |
//! | `waiting` | getting a question to whoever answers it, and waiting |
//! | `stateless` | the rounds of a tool that does not wait, and request state |
//! | `asking` | `ask` itself |
//! | `returned` | questions that a handler returns as its result |
//! | `nesting` | calling the next handler |

mod asking;
mod cancel;
mod memory;
mod nesting;
mod read_judge;
mod reading;
mod returned;
mod sending;
mod settings;
mod stateless;
mod waiting;

use std::{
    fmt,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use http::{Extensions, HeaderMap};
use serde::de::DeserializeOwned;

pub(crate) use self::{read_judge::ReadJudge, settings::CallSettings};
use super::{
    Origin,
    ask::{Binding, EarlyState, Questions, RoundEnd},
    cancellation::Cancellation,
    layer::Layer,
    output::Output,
    router::Route,
};
use crate::{
    caller::Caller,
    outbox::{Outbox, OutboxOwner},
    schema::protocol::{ClientCapabilities, Implementation},
    session::{Session, TransportKind},
    wire::{Error, Id, Member, ProtocolVersion, Request, key},
};

/// The call that a handler serves. Clones are cheap and may go to other tasks.
///
/// | To | Use |
/// |---|---|
/// | know who calls | [`caller`](Self::caller), [`client_info`](Self::client_info), [`headers`](Self::headers) |
/// | reach the server's data | [`state`](Self::state) |
/// | tell how it goes | [`progress`](Self::progress), [`log`](Self::log) |
/// | ask the user or the model | [`ask`](Self::ask) |
/// | see that the caller has given up | [`is_cancelled`](Self::is_cancelled), [`ended`](Self::ended) |
///
/// ```
/// use mcp_transports::{Context, protocol::{LogLevel, Progress}};
///
/// async fn index(cx: Context, (): ()) -> String {
///     for shelf in 1..=3 {
///         cx.progress(Progress::new(shelf).total(3)).await;
///     }
///     cx.log(LogLevel::Info, "All shelves are read").await;
///     format!("Done, for {}", cx.caller().map_or("nobody", |caller| caller.id()))
/// }
/// ```
///
/// Once the call has ended, progress and logs are dropped. While 64 KiB of them are unsent, further ones wait.
#[doc(alias = "RequestContext")]
#[derive(Clone)]
pub struct Context {
    call: Arc<Call>,
    layer: Layer,
    /// It is `None` until a server has routed the call.
    pub(super) route: Option<Route>,
}

/// What all the contexts of one call share, in one allocation.
struct Call {
    /// A notification has no id.
    id: Option<Id>,
    /// The request as the caller sent it.
    request: Request,
    origin: Origin,
    output: Output,
    cancellation: Cancellation,
    /// Allocated on first use, since most calls ask nothing.
    asking: OnceLock<Box<Asking>>,
    /// Whether a tool has been started in this call. Only the first tool may end a round as a stateless tool.
    has_started_tool: AtomicBool,
    settings: Arc<CallSettings>,
    /// Where a listener's trial reads go, if they do not go to the endpoint's handler. `reading` explains trial reads.
    judge_of_reads: OnceLock<Arc<dyn ReadJudge>>,
}

/// The parts that only a call with questions needs.
#[derive(Default)]
struct Asking {
    questions: Questions<Context>,
    round_end: RoundEnd,
    early_state: EarlyState,
}

impl Context {
    /// The context of a new call, as the endpoint's handler gets it.
    pub(crate) fn new(
        id: Option<Id>,
        request: Request,
        origin: Origin,
        settings: Arc<CallSettings>,
    ) -> Self {
        let call = Arc::new(Call {
            id,
            request,
            origin,
            output: Output::default(),
            cancellation: Cancellation::default(),
            asking: OnceLock::new(),
            has_started_tool: AtomicBool::new(false),
            settings,
            judge_of_reads: OnceLock::new(),
        });
        Self { call, layer: Layer::default(), route: None }
    }

    /// A new call by the same caller, with `extensions` besides this call's own. It holds on to nothing of this
    /// call's connection.
    pub(crate) fn apart(&self, request: Request, extensions: Extensions) -> Self {
        let origin = Origin {
            negotiated: self.origin().negotiated.clone(),
            envelope: self.origin().envelope.copy(extensions),
        };
        Self::new(self.call.id.clone(), request, origin, self.call.settings.clone())
    }

    /// The request as the caller sent it, before any middleware changed it.
    pub fn received(&self) -> &Request {
        &self.call.request
    }

    /// The request as this context's handler was given it.
    pub(super) fn given(&self) -> &Request {
        self.layer.request(self.received())
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.call.origin
    }

    pub(crate) fn output(&self) -> &Output {
        &self.call.output
    }

    fn outbox(&self) -> &Outbox {
        &self.call.output.outbox
    }

    /// The parts for questions, which this allocates if the call has none yet.
    fn asking(&self) -> &Asking {
        self.call.asking.get_or_init(Box::default)
    }

    /// The parts for questions, if anything has needed them so far.
    #[inline]
    fn asking_if_any(&self) -> Option<&Asking> {
        self.call.asking.get().map(Box::as_ref)
    }

    pub(crate) fn settings(&self) -> &CallSettings {
        &self.call.settings
    }

    /// Can be set once, to have this call's trial reads go elsewhere than to the endpoint's handler.
    pub(crate) fn judge_of_reads(&self) -> &OnceLock<Arc<dyn ReadJudge>> {
        &self.call.judge_of_reads
    }

    /// How many of the peer's bytes the call holds on to.
    pub(crate) fn size(&self) -> usize {
        self.received().size() + self.request_id().map_or(0, Id::size)
    }

    /// Who is calling, if the transport has authenticated anyone.
    pub fn caller(&self) -> Option<&Caller> {
        self.extension()
    }

    /// The session of a legacy caller, for messages that belong to no call. Modern callers have none.
    pub fn session(&self) -> Option<Arc<dyn Session>> {
        self.origin().negotiated.session()
    }

    /// The id of the request. A notification has none.
    pub fn request_id(&self) -> Option<&Id> {
        self.call.id.as_ref()
    }

    /// The caller's revision.
    pub fn protocol_version(&self) -> ProtocolVersion {
        self.origin().negotiated.version
    }

    /// What the caller says it is.
    pub fn client_info(&self) -> Option<Implementation> {
        match &self.origin().negotiated.handshake {
            Some(handshake) => handshake.client.as_ref()?.parse().ok(),
            None => self.meta(key::CLIENT_INFO).or_else(|| self.received().meta(key::CLIENT_INFO)),
        }
    }

    /// What the caller says it can do.
    pub fn client_capabilities(&self) -> ClientCapabilities {
        let declared = match &self.origin().negotiated.handshake {
            Some(handshake) => Some(handshake.capabilities.as_str()),
            None => {
                // Middleware that writes a request of its own seldom repeats the capabilities in that request.
                let given = self.given().member(Member::Capabilities);
                given.or(self.received().member(Member::Capabilities))
            }
        };
        declared.and_then(ClientCapabilities::read_loosely).unwrap_or_default()
    }

    /// The entry `key` of `_meta` in the request that this handler was given, if it is there and is
    /// a `T`.
    pub fn meta<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.given().meta(key)
    }

    /// The transport that has brought the call.
    pub fn transport_kind(&self) -> TransportKind {
        match self.origin().envelope.transport {
            Some(kind) => kind,
            // Only over HTTP can a call come with no connection or session of its own.
            None if self.headers().is_some() => TransportKind::StreamableHttp,
            None => TransportKind::Other,
        }
    }

    /// The headers of the HTTP request that brought the call.
    pub fn headers(&self) -> Option<&HeaderMap> {
        self.origin().envelope.headers.as_ref()
    }

    /// Refuses a call whose headers disagree with the argument that its tool marks
    /// `"x-mcp-header": mark`. An absent argument is null. `Server` does this for its own tools.
    pub fn check_mirrored(&self, mark: &str, argument: &serde_json::Value) -> Result<(), Error> {
        match (self.origin().envelope.check_param, self.headers()) {
            (Some(check), Some(headers)) => check(headers, mark, argument),
            _ => Ok(()),
        }
    }

    /// A value that the transport attached. Over HTTP these are the request's extensions, so a
    /// tool can read what a tower layer in front of it found out.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.origin().envelope.extensions.get()
    }
}

/// Request state is bound to the request that the caller sent, since that is the one that the caller sends again.
impl<'a> From<&'a Context> for Binding<'a> {
    fn from(cx: &'a Context) -> Self {
        Self { caller: cx.caller(), request: cx.received() }
    }
}

impl OutboxOwner for Call {
    fn outbox(&self) -> &Outbox {
        &self.output.outbox
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.call.id)
            .field("method", self.given().method())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("id", &self.id)
            .field("method", self.request.method())
            .finish_non_exhaustive()
    }
}
