//! What a transport knows about a message beyond its JSON.

use std::fmt;

use http::{Extensions, HeaderMap, HeaderValue};
use serde_json::Value;
use tracing::Span;

use crate::wire::Error;

type CheckParam = fn(&HeaderMap, &str, &Value) -> Result<(), Error>;

/// What came with a message. Handlers read it through their [`Context`](crate::Context).
#[derive(Clone, Default)]
#[must_use]
pub struct Envelope {
    pub(crate) headers: Option<HeaderMap>,
    pub(crate) extensions: Extensions,
    pub(crate) check_param: Option<CheckParam>,
    pub(crate) response_only: bool,
    /// Most have none, and a small envelope is cheaper to move.
    pub(crate) span: Option<Box<Span>>,
}

impl Envelope {
    /// An empty envelope.
    pub fn new() -> Self {
        Self::default()
    }

    /// Attaches the headers of the HTTP request.
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        self.headers = Some(headers);
        self
    }

    /// Attaches typed values.
    pub fn extensions(mut self, extensions: Extensions) -> Self {
        self.extensions = extensions;
        self
    }

    /// Says that the headers must mirror the arguments that a tool marks, and how to check one,
    /// given its mark and its value, which is null if it is absent.
    pub fn check_param(mut self, check: fn(&HeaderMap, &str, &Value) -> Result<(), Error>) -> Self {
        self.check_param = Some(check);
        self
    }

    /// Says that only the response can be sent back, so that a question to a legacy client fails at
    /// once and does not wait for ever.
    pub fn response_only(mut self, response_only: bool) -> Self {
        self.response_only = response_only;
        self
    }

    /// Has the handler run within `span`, on whichever task polls it.
    pub fn span(mut self, span: Span) -> Self {
        self.span = (!span.is_none()).then(|| Box::new(span));
        self
    }

    /// The same with `more` values, in memory of its own and not in the connection's buffer.
    pub(crate) fn copy(&self, more: Extensions) -> Self {
        let mut copy = self.clone();
        copy.extensions.extend(more);
        for value in copy.headers.iter_mut().flat_map(HeaderMap::values_mut) {
            if let Ok(mut own) = HeaderValue::from_bytes(value.as_bytes()) {
                own.set_sensitive(value.is_sensitive());
                *value = own;
            }
        }
        copy
    }

    /// The part that a session may keep. Headers hold keys, and hold on to the connection's buffer.
    pub(crate) fn without_headers(&self) -> Self {
        Self::new().extensions(self.extensions.clone())
    }
}

// Headers hold keys.
impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope").finish_non_exhaustive()
    }
}
