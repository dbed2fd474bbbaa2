//! The parts of a transport that carries each request separately, as HTTP does.
//!
//! Read a frame with [`Endpoint::decode`](crate::Endpoint::decode). Give a modern request to
//! [`Endpoint::accept`](crate::Endpoint::accept), and any other message to the [`Peer`] of its
//! session. Either way you get an [`Exchange`], whose items are the frames to send back.

mod backlog;
mod batch;
mod call;
mod detached;
mod handshake;
mod own_task;
mod peer;
mod pending;
mod running;

use std::{
    fmt,
    pin::Pin,
    task::{self, Poll},
};

use bytes::Bytes;
use futures::Stream;

use self::{batch::Batch, call::Running, own_task::OwnTask};
pub use self::{
    detached::{Detached, Step},
    peer::Peer,
};
use super::{Endpoint, Quota};
pub use super::{rules::NamedRules, snapshot::Snapshot, unsent::Held, wire_log::WireLog};
use crate::{
    call::Context,
    wire::{Error, ErrorCode, Id, Reply, encode},
};
pub use crate::{
    call::{Conduct, Envelope, Supervised},
    wire::{Message, Quoted, Refusal, Skim},
};

/// Everything that is sent because of one incoming message, ending with its response.
///
/// It owns the handler's future, which runs only while the stream is polled and is cancelled when
/// the stream is dropped. A notification or a cancelled request ends with no response.
#[must_use = "the handler runs only while the exchange is polled"]
pub struct Exchange(State);

enum State {
    Done(Option<Outgoing>),
    Running(Running),
    Batch(Box<Batch>),
    OwnTask(OwnTask),
}

/// A frame for the peer: JSON with no line break in it.
#[derive(Debug)]
pub struct Outgoing {
    frame: Bytes,
    is_response: bool,
    error: Option<ErrorCode>,
}

impl Outgoing {
    fn message(frame: Bytes) -> Self {
        Self { frame, is_response: false, error: None }
    }

    fn response(id: Option<&Id>, outcome: Result<Bytes, Error>) -> Self {
        let error = outcome.as_ref().err().map(Error::code);
        let frame = outcome.unwrap_or_else(|error| encode::error(id, &error));
        Self { frame, is_response: true, error }
    }

    /// Whether this is the response, after which nothing follows.
    pub fn is_response(&self) -> bool {
        self.is_response
    }

    /// The code, if this is an error response.
    pub fn error_code(&self) -> Option<ErrorCode> {
        self.error
    }

    /// The frame.
    pub fn frame(&self) -> &[u8] {
        &self.frame
    }

    /// The frame, with no copy.
    pub fn into_frame(self) -> Bytes {
        self.frame
    }
}

impl Exchange {
    pub(super) fn nothing() -> Self {
        Self(State::Done(None))
    }

    /// A legacy request that needs no handler.
    pub(super) fn answered(id: &Id, outcome: Result<Reply, Error>) -> Self {
        let frame = outcome.map(|reply| encode::result(Some(id), &[], reply.into_json()));
        Self(State::Done(Some(Outgoing::response(Some(id), frame))))
    }

    /// Admits a call, and lists it with the `peer` that may cancel it.
    pub(super) fn start<F>(
        endpoint: &Endpoint,
        cx: Context,
        peer: Option<&Peer>,
        quota: Quota,
        work: impl FnOnce(Context) -> F,
    ) -> Result<Self, Refusal>
    where
        F: Future<Output = Result<Reply, Error>> + Send + 'static,
    {
        let work = Box::pin(work(cx.clone()));
        Running::new(endpoint, cx, peer, quota, work).map(|running| Self(State::Running(running)))
    }

    /// Moves the handler to a task of its own, where it sees no task-local value of whoever polls this. Dropping
    /// the exchange still cancels it.
    pub fn on_own_task(self) -> Self {
        match self.0 {
            State::Running(_) | State::Batch(_) => Self(State::OwnTask(OwnTask::spawn(self))),
            State::Done(_) | State::OwnTask(_) => self,
        }
    }

    /// Whether a response is owed.
    pub fn has_response(&self) -> bool {
        match &self.0 {
            State::Done(response) => response.is_some(),
            State::Running(running) => running.context().request_id().is_some(),
            State::Batch(batch) => batch.has_response(),
            State::OwnTask(task) => task.has_response,
        }
    }

    /// The call, while its handler has not finished.
    pub(crate) fn context(&self) -> Option<&Context> {
        match &self.0 {
            State::Running(running) => Some(running.context()),
            _ => None,
        }
    }

    pub(crate) fn is_batch(&self) -> bool {
        matches!(self.0, State::Batch(_))
    }
}

impl Stream for Exchange {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Outgoing>> {
        let next = task::ready!(match &mut self.0 {
            State::Done(response) => return Poll::Ready(response.take()),
            State::Running(running) => running.poll_next(cx),
            State::Batch(batch) => batch.poll_next(cx),
            State::OwnTask(task) => task.poll_next(cx),
        });
        if next.as_ref().is_none_or(Outgoing::is_response) {
            self.0 = State::Done(None);
        }
        Poll::Ready(next)
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exchange").field(&self.context()).finish()
    }
}
