//! The one error type.
//!
//! An error that the peer sent stays distinct from a local failure. A *refusal* is a local error that means something
//! to the protocol: its kind is `Protocol`, `Arguments` or `InputRequired`. It keeps its code, message and data however
//! it is wrapped on its way out.

use std::{fmt, io, ops::Deref, sync::Arc, time::Duration};

use serde::Serialize;

use super::{ErrorCode, Method, Quoted, RawJson};

/// Any error. `?` converts every error type into it, which makes it a handy one for tools.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure, whether it happened here or was sent by the peer: see [`Error::kind`].
///
/// From a tool, [`Error::other`] and any error of another type become a failure that the model
/// reads. [`Error::protocol`] and its short forms become a JSON-RPC error, which the host deals
/// with.
///
/// ```
/// use mcp_transports::{Error, ErrorCode, ErrorKind};
///
/// let refusal = Error::invalid_params("The date must be in the future");
/// assert_eq!((refusal.kind(), refusal.code()), (ErrorKind::Protocol, ErrorCode::INVALID_PARAMS));
///
/// let failure = Error::from(std::io::Error::other("the disk is full"));
/// assert_eq!(failure.kind(), ErrorKind::Io);
/// ```
#[doc(alias("ErrorData", "McpError"))]
#[derive(Clone)]
pub struct Error(Box<Details>);

/// The contents of an [`Error`].
///
/// A refusal with no other cause gives its details as its `source`. A box made by `anyhow` shows nothing of the error in it
/// but its sources, so only this lets the refusal be found again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("JSON-RPC error {}", code.get())]
struct Details {
    kind: ErrorKind,
    code: ErrorCode,
    message: String,
    data: Option<RawJson>,
    /// The HTTP status that the error came with.
    status: Option<u16>,
    retry_after: Option<Duration>,
    /// The setting that can cure the error.
    setting: Option<&'static str>,
    /// The message that the peer sent, once the error has been reworded.
    received: Option<String>,
    /// Whether this is a peer's error that is being passed on, and must keep its code.
    is_verbatim: bool,
    /// Whether waiting for the peer cannot cure the error.
    is_lasting: bool,
    cause: Option<Cause>,
}

/// The error that led to an [`Error`]. A bare `Arc` will not do: it is an error itself, and would hide the type of
/// what it holds from `downcast_ref`.
#[derive(Clone, Debug)]
struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// Where an [`Error`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// This side refuses a message. The peer gets it as a JSON-RPC error, also from a tool.
    Protocol,
    /// The peer answered with a JSON-RPC error.
    Peer,
    /// A tool's arguments are wrong. The caller is told in the form that its revision prescribes.
    Arguments,
    /// A stateless tool (see `Server::stateless`) has ended its round with questions. Pass this error on.
    InputRequired,
    /// A tool was stopped before its end, since nobody waits for it any more.
    Cancelled,
    /// A setting or a registration is wrong.
    Config,
    /// The connection or the call has ended.
    Closed,
    /// The request certainly did not reach the peer's handler, so it is safe to send it again.
    Unsent,
    /// The peer took too long.
    Timeout,
    /// Reading or writing failed.
    Io,
    /// Anything else.
    Other,
}

impl Error {
    /// An error of the given kind. Sent to a peer, it has [`ErrorCode::INTERNAL_ERROR`], except that
    /// [`ErrorKind::Arguments`] has [`ErrorCode::INVALID_PARAMS`].
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let code = match kind {
            ErrorKind::Arguments => ErrorCode::INVALID_PARAMS,
            _ => ErrorCode::INTERNAL_ERROR,
        };
        Self(Box::new(Details {
            kind,
            code,
            message: message.into(),
            data: None,
            status: None,
            retry_after: None,
            setting: None,
            received: None,
            is_verbatim: false,
            is_lasting: false,
            cause: None,
        }))
    }

    /// A failure described by `message`. Returned from a tool, the model reads it.
    pub fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message.to_string())
    }

    /// A refusal that reaches the peer as a JSON-RPC error with `code`.
    pub fn protocol(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Protocol, message).with_code(code)
    }

    /// A refusal with [`ErrorCode::INVALID_PARAMS`].
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::protocol(ErrorCode::INVALID_PARAMS, message)
    }

    /// A refusal with [`ErrorCode::INVALID_REQUEST`].
    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::protocol(ErrorCode::INVALID_REQUEST, message)
    }

    /// A refusal with [`ErrorCode::FORBIDDEN`], for a caller who may not follow an event type.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::protocol(ErrorCode::FORBIDDEN, message)
    }

    /// The refusal of a method that a handler does not know.
    pub fn method_not_found(method: &Method) -> Self {
        let message = format!("Method {} not found", Quoted(method.as_str()));
        Self::protocol(ErrorCode::METHOD_NOT_FOUND, message)
    }

    /// The JSON-RPC error that the peer has answered with.
    pub(crate) fn from_peer(code: ErrorCode, message: String, data: Option<RawJson>) -> Self {
        let mut error = Self::new(ErrorKind::Peer, message).with_code(code);
        error.0.data = data;
        error
    }

    /// Attaches the `data` member of the JSON-RPC error. A value that is not JSON is left out.
    pub fn with_data(mut self, data: &impl Serialize) -> Self {
        self.0.data = serde_json::to_string(data).ok().map(RawJson::trusted);
        self
    }

    /// Attaches the cause, which is never sent in a JSON-RPC error.
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.cause = Some(Cause(source.into().into()));
        self
    }

    /// Notes the HTTP status that the error came with.
    pub fn with_status(mut self, status: u16) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Notes that the peer did not take the request, and wants it again no sooner than this.
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    /// Notes the setting that can cure the error, by the name of the method that sets it.
    pub fn with_setting(mut self, setting: &'static str) -> Self {
        self.0.setting = Some(setting);
        self
    }

    /// Notes that the peer is there, so that waiting for it cannot cure the error, as with a refused certificate.
    pub fn lasting(mut self) -> Self {
        self.0.is_lasting = true;
        self
    }

    /// Whether the error is known to be [lasting](Error::lasting).
    pub fn is_lasting(&self) -> bool {
        self.0.is_lasting
    }

    /// The same error with another message, usually one that adds context.
    pub fn reworded(mut self, message: impl Into<String>) -> Self {
        let earlier = std::mem::replace(&mut self.0.message, message.into());
        if self.kind() == ErrorKind::Peer {
            self.0.received.get_or_insert(earlier);
        }
        self
    }

    /// The JSON-RPC error exactly as the peer sent it, if it did, with no context that was added since.
    /// Returned from a handler, it reaches the caller with that code, message and data.
    pub fn as_received(&self) -> Option<Self> {
        if self.kind() != ErrorKind::Peer {
            return None;
        }
        let mut details = self.0.clone();
        if let Some(received) = details.received.take() {
            details.message = received;
        }
        details.is_verbatim = true;
        Some(Self(details))
    }

    /// Whether the error comes from [`Error::as_received`], and so must reach the caller unchanged.
    pub(crate) fn is_verbatim(&self) -> bool {
        self.0.is_verbatim
    }

    /// The HTTP status that the error came with.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// How long a busy peer has asked us to wait. A `Client` has waited by itself
    /// unless that would have passed the call's timeout.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The setting that can cure the error, so that a program can name its own flag for it.
    pub fn setting(&self) -> Option<&'static str> {
        self.0.setting
    }

    /// Where the error came from.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The code that the peer sent, or that this error has when it is sent.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// The `data` member of the JSON-RPC error.
    pub fn data(&self) -> Option<&RawJson> {
        self.0.data.as_ref()
    }

    /// The first of its causes that is an `E`. See `Server::map_errors`.
    pub fn find<E: std::error::Error + 'static>(&self) -> Option<&E> {
        chain(self).find_map(<dyn std::error::Error>::downcast_ref)
    }

    /// Whether the error means something to the protocol, which a wrapper must not hide.
    fn is_refusal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Protocol | ErrorKind::Arguments | ErrorKind::InputRequired)
    }

    pub(crate) fn with_code(mut self, code: ErrorCode) -> Self {
        self.0.code = code;
        self
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }
}

/// `error`, its source, the source of that, and so on.
fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.0.cause {
            Some(cause) => Some(&**cause),
            None if self.is_refusal() => Some(&*self.0),
            None => None,
        }
    }
}

// A `main` that returns an error prints this form, so it reads as a sentence.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = chain(self).filter(|error| !error.is::<Details>());
        let mut texts: Vec<_> = causes.map(ToString::to_string).collect();
        texts.dedup();
        f.write_str(&texts.join(": "))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => ErrorKind::Closed,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error.to_string()).with_source(error)
    }
}

/// Takes an [`Error`] out of its box as it is, and keeps any other as the source. A refusal that has been
/// wrapped, as by `anyhow`, comes out with its own code, message and data.
impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        let other = match error.downcast::<Self>() {
            Ok(ours) => return *ours,
            Err(other) => other,
        };
        let wrapped = chain(&*other).find_map(as_our_error);
        match wrapped {
            Some(refusal) if refusal.is_refusal() => refusal.with_source(other),
            _ => Self::other(&other).with_source(other),
        }
    }
}

/// A copy of the [`Error`] that `cause` is, or whose [`Details`] it is.
fn as_our_error(cause: &(dyn std::error::Error + 'static)) -> Option<Error> {
    if let Some(details) = cause.downcast_ref::<Details>() {
        return Some(Error(Box::new(details.clone())));
    }
    cause.downcast_ref::<Error>().cloned()
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::other(&error).with_source(error)
    }
}
