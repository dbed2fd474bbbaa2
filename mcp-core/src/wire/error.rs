//! The one error type.

use std::{fmt, io, ops::Deref, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::wire::{Method, RawJson};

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

/// A refusal with no other cause has this as its source, since a box made by `anyhow` shows nothing else
/// of the error in it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("JSON-RPC error {}", code.0)]
struct Details {
    kind: ErrorKind,
    code: ErrorCode,
    message: String,
    data: Option<RawJson>,
    status: Option<u16>,
    retry_after: Option<Duration>,
    setting: Option<&'static str>,
    /// The message that the peer sent, once it has been reworded.
    received: Option<String>,
    /// Whether it is being passed on, and must keep its code.
    is_verbatim: bool,
    cause: Option<Cause>,
}

/// A bare `Arc` is an error itself, and would hide the type of what it holds from `downcast_ref`.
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
    /// A [stateless](crate::Server::stateless) tool has ended its round with questions. Pass this error on.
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

/// A JSON-RPC error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ErrorCode(i64);

impl ErrorCode {
    /// The message is not JSON.
    pub const PARSE_ERROR: Self = Self(-32700);
    /// The message is not a JSON-RPC message that can be served.
    pub const INVALID_REQUEST: Self = Self(-32600);
    /// The method is unknown.
    pub const METHOD_NOT_FOUND: Self = Self(-32601);
    /// The params are wrong, or name something that does not exist.
    pub const INVALID_PARAMS: Self = Self(-32602);
    /// The receiver failed.
    pub const INTERNAL_ERROR: Self = Self(-32603);
    /// How legacy revisions say that a resource does not exist. The endpoint picks the code.
    pub const LEGACY_RESOURCE_NOT_FOUND: Self = Self(-32002);
    /// An HTTP header is missing or disagrees with the body.
    pub const HEADER_MISMATCH: Self = Self(-32020);
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CLIENT_CAPABILITY: Self = Self(-32021);
    /// The request names a revision that is not served.
    pub const UNSUPPORTED_PROTOCOL_VERSION: Self = Self(-32022);
    /// A limit on concurrent work is reached. The request did not run and may be sent again.
    /// This code is ours, so it lies outside the range that JSON-RPC reserves.
    pub const OVERLOADED: Self = Self(-31000);

    /// A code of your own. JSON-RPC reserves -32768 to -32000.
    pub const fn new(code: i64) -> Self {
        Self(code)
    }

    /// The number.
    pub const fn get(self) -> i64 {
        self.0
    }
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

    /// The refusal of a method that a handler does not know.
    pub fn method_not_found(method: &Method) -> Self {
        let message = format!("Method {} not found", Quoted(method.as_str()));
        Self::protocol(ErrorCode::METHOD_NOT_FOUND, message)
    }

    pub(crate) fn from_peer(code: ErrorCode, message: String, data: Option<RawJson>) -> Self {
        let mut error = Self::new(ErrorKind::Peer, message).with_code(code);
        error.0.data = data;
        error
    }

    /// Attaches the `data` member of the JSON-RPC error. A value that is not JSON is left out.
    pub fn with_data(mut self, data: &impl Serialize) -> Self {
        self.0.data = RawJson::new(data).ok();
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
        let message = self.0.received.as_ref().unwrap_or(&self.0.message).clone();
        let details = Details { message, received: None, is_verbatim: true, ..*self.0.clone() };
        (self.kind() == ErrorKind::Peer).then(|| Self(Box::new(details)))
    }

    pub(crate) fn is_verbatim(&self) -> bool {
        self.0.is_verbatim
    }

    /// The HTTP status that the error came with.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// How long a busy peer has asked us to wait. A [`Client`](crate::Client) has waited by itself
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

    /// The first of its causes that is an `E`. See [`Server::map_errors`](crate::Server::map_errors).
    pub fn find<E: std::error::Error + 'static>(&self) -> Option<&E> {
        chain(self).find_map(<dyn std::error::Error>::downcast_ref)
    }

    /// Whether it means something to the protocol, which a wrapper must not hide.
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
            None => self.is_refusal().then_some(&*self.0),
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
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        let gone = matches!(error.kind(), BrokenPipe | ConnectionReset);
        Self::new(if gone { ErrorKind::Closed } else { ErrorKind::Io }, error.to_string())
            .with_source(error)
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
        let wrapped = chain(&*other).find_map(|cause| {
            let details = cause.downcast_ref().or(cause.downcast_ref().map(|it: &Self| &*it.0));
            details.map(|details| Self(Box::new(Details::clone(details))))
        });
        wrapped.filter(Self::is_refusal).unwrap_or_else(|| Self::other(&other)).with_source(other)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::other(&error).with_source(error)
    }
}

/// Shows a peer's text in an error or a log line: quoted, escaped and cut to 200 characters.
#[derive(Debug)]
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(200) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
