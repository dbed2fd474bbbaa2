//! What a handler knows of the call that it serves.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use http::{Extensions, HeaderMap};
use serde::de::DeserializeOwned;

use super::{
    CallSettings, Handler, Origin, ask::Questions, cancel::Cancellation, layer::Layer,
    output::Output, routing::Routed,
};
use crate::{caller::Caller, session::Session};
use crate::{
    schema::protocol::{ClientCapabilities, Implementation},
    wire::{Error, Id, Member, ProtocolVersion, Request, key},
};
use parking_lot::Mutex;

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
///     format!("Done, for {}", cx.caller().map_or("nobody", |it| it.id()))
/// }
/// ```
///
/// Once the call has ended, progress and logs are dropped. While 64 KiB of them are unsent, more
/// wait.
#[doc(alias = "RequestContext")]
#[derive(Clone)]
pub struct Context {
    call: Arc<Call>,
    pub(super) layer: Layer,
    pub(super) routed: Option<Routed>,
}

/// The parts of a call, in one allocation. Each has a module of its own.
struct Call {
    id: Option<Id>,
    request: Request,
    origin: Origin,
    output: Output,
    /// Most calls ask nothing, and then this takes no memory of its own.
    questions: OnceLock<Box<Mutex<Questions>>>,
    cancellation: Cancellation,
    settings: Arc<CallSettings>,
    /// The handler that a listener's trial reads go to, where that is not the endpoint's.
    judge_of_reads: OnceLock<Arc<dyn Handler>>,
}

impl Context {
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
            questions: OnceLock::new(),
            cancellation: Cancellation::default(),
            settings,
            judge_of_reads: OnceLock::new(),
        });
        Self { call, layer: Layer::default(), routed: None }
    }

    /// A call of its own by the same caller, which holds on to nothing of this one's connection.
    pub(crate) fn apart(&self, request: Request, extensions: Extensions) -> Self {
        let Origin { negotiated, envelope } = self.origin();
        let origin = Origin { negotiated: negotiated.clone(), envelope: envelope.copy(extensions) };
        Self::new(self.call.id.clone(), request, origin, self.call.settings.clone())
    }

    /// The request as the caller sent it.
    pub(crate) fn received(&self) -> &Request {
        &self.call.request
    }

    /// The request as this context's handler was given it.
    pub(super) fn given(&self) -> &Request {
        self.layer.request.as_ref().unwrap_or(self.received())
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.call.origin
    }

    pub(crate) fn output(&self) -> &Output {
        &self.call.output
    }

    pub(super) fn question_slot(&self) -> &OnceLock<Box<Mutex<Questions>>> {
        &self.call.questions
    }

    pub(super) fn cancellation(&self) -> &Cancellation {
        &self.call.cancellation
    }

    pub(crate) fn settings(&self) -> &CallSettings {
        &self.call.settings
    }

    pub(crate) fn judge_of_reads(&self) -> &OnceLock<Arc<dyn Handler>> {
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
        self.origin().negotiated.handshake.as_ref()?.session.as_ref()?.upgrade()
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
        // Middleware that writes a request of its own seldom repeats them there.
        let declared = match &self.origin().negotiated.handshake {
            Some(handshake) => Some(handshake.capabilities.as_str()),
            None => (self.given().member(Member::Capabilities))
                .or(self.received().member(Member::Capabilities)),
        };
        declared.and_then(ClientCapabilities::read_loosely).unwrap_or_default()
    }

    /// The entry `key` of `_meta` in the request that this handler was given, if it is there and is
    /// a `T`.
    pub fn meta<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.given().meta(key)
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

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.call.id)
            .field("method", self.given().method())
            .finish_non_exhaustive()
    }
}
