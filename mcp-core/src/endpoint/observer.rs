//! Watching an endpoint, for metrics and hooks.
//!
//! [`Observer`] is the only way in which an endpoint tells of its work. The session hooks of `EndpointConfig` are
//! observers too. An observer's panic never reaches the endpoint.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use crate::{
    session::{Session, SessionInfo},
    wire::{Error, ErrorCode, ErrorKind, Method, Reply},
};

/// Is told what an [`Endpoint`](crate::Endpoint) does. Its methods are called in the path of
/// requests, so they must be quick; start a task for anything else.
///
/// A *kind* of failure is a word from a small fixed set, fit to be a metric's label: `tool_error`,
/// `cancelled`, `invalid_params`, `unauthorized` and so on.
///
/// ```
/// use std::time::Duration;
/// use mcp_transports::{EndpointConfig, Method, Observer};
///
/// struct SlowCalls;
///
/// impl Observer for SlowCalls {
///     fn call_ended(&self, method: &Method, took: Duration, _failure: Option<&'static str>) {
///         if took > Duration::from_secs(5) {
///             eprintln!("{} took {took:?}", method.as_str());
///         }
///     }
/// }
///
/// let config = EndpointConfig::new().observer(SlowCalls);
/// ```
pub trait Observer: Send + Sync + 'static {
    /// A connection or a legacy HTTP session has begun. Modern HTTP calls have no session.
    fn session_opened(&self, _session: &Arc<dyn Session>) {}

    /// A session has ended, however that came about. It follows each opening exactly once.
    fn session_closed(&self, _info: &SessionInfo) {}

    /// A request has been answered or cancelled. Listeners for changes are not reported.
    fn call_ended(&self, _method: &Method, _took: Duration, _failure: Option<&'static str>) {}

    /// A message was turned away before it reached the handler.
    fn refused(&self, _kind: &'static str) {}
}

/// Makes a smart pointer to an observer an observer too.
macro_rules! forward {
    ($($pointer:ident),*) => {$(
        impl<O: Observer + ?Sized> Observer for $pointer<O> {
            fn session_opened(&self, session: &Arc<dyn Session>) {
                (**self).session_opened(session);
            }

            fn session_closed(&self, info: &SessionInfo) {
                (**self).session_closed(info);
            }

            fn call_ended(&self, method: &Method, took: Duration, failure: Option<&'static str>) {
                (**self).call_ended(method, took, failure);
            }

            fn refused(&self, kind: &'static str) {
                (**self).refused(kind);
            }
        }
    )*};
}

forward!(Arc, Box);

/// The observer behind [`EndpointConfig::on_session_open`](crate::EndpointConfig::on_session_open).
pub(super) struct OnSessionOpen<F>(pub(super) F);

impl<F: Fn(&Arc<dyn Session>) + Send + Sync + 'static> Observer for OnSessionOpen<F> {
    fn session_opened(&self, session: &Arc<dyn Session>) {
        self.0(session);
    }
}

/// The observer behind [`EndpointConfig::on_session_close`](crate::EndpointConfig::on_session_close).
pub(super) struct OnSessionClose<F>(pub(super) F);

impl<F: Fn(&SessionInfo) + Send + Sync + 'static> Observer for OnSessionClose<F> {
    fn session_closed(&self, info: &SessionInfo) {
        self.0(info);
    }
}

/// The observers of one endpoint, in the order in which they were added.
#[derive(Clone, Default)]
pub(super) struct Observers(Vec<Arc<dyn Observer>>);

impl Observers {
    pub(super) fn add(&mut self, observer: impl Observer) {
        self.0.push(Arc::new(observer));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Calls `event` with each observer.
    pub(super) fn tell(&self, event: impl Fn(&dyn Observer)) {
        for observer in &self.0 {
            // An observer's panic must not stop the cleanup that it was called from.
            let _ = catch_unwind(AssertUnwindSafe(|| event(&**observer)));
        }
    }
}

impl fmt::Debug for Observers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.len().fmt(f)
    }
}

/// The kind of failure that observers are told for a call's outcome, or `None` if the call has succeeded.
pub(super) fn failure_kind(outcome: &Result<Reply, Error>) -> Option<&'static str> {
    match outcome {
        Ok(reply) if reply.is_tool_error => Some("tool_error"),
        Ok(_) => None,
        Err(error) if error.kind() == ErrorKind::Cancelled => Some("cancelled"),
        Err(error) => Some(error.code().label()),
    }
}

impl ErrorCode {
    /// The kind of failure that an [`Observer`] is told for this code.
    pub fn label(self) -> &'static str {
        match self {
            Self::PARSE_ERROR => "parse_error",
            Self::INVALID_REQUEST => "invalid_request",
            Self::METHOD_NOT_FOUND => "method_not_found",
            Self::INVALID_PARAMS | Self::LEGACY_RESOURCE_NOT_FOUND => "invalid_params",
            Self::INTERNAL_ERROR => "internal_error",
            Self::HEADER_MISMATCH => "header_mismatch",
            Self::MISSING_CLIENT_CAPABILITY => "missing_capability",
            Self::UNSUPPORTED_PROTOCOL_VERSION => "unsupported_version",
            Self::NOT_FOUND => "not_found",
            Self::FORBIDDEN => "forbidden",
            Self::UNSUPPORTED => "unsupported",
            Self::CALLBACK_ENDPOINT_ERROR => "callback_endpoint",
            Self::OVERLOADED | Self::RESOURCE_EXHAUSTED => "overloaded",
            _ => "other",
        }
    }
}
