//! Sorting what the server sends. A response may come on any stream, and in a batch.
//!
//! Nothing here waits, so a stream's messages are taken in their order.

use std::sync::Arc;

use bytes::Bytes;
use mcp_core::{
    Endpoint, Error, ErrorKind, Id, Method, Notification, Reply,
    exchange::{Envelope, Message, Refusal},
    protocol::Cancelled,
};

use super::{
    responder::Responder,
    waiters::{Outcome, Waiters},
};

/// The request that a body or a stream answers.
pub(super) struct Asked<'a> {
    pub(super) id: &'a Id,
    pub(super) is_modern: bool,
    /// See [`Method::stays_open`].
    pub(super) stays_open: bool,
    /// What our handlers get with each message that the server sends because of this request.
    pub(super) envelope: Envelope,
}

/// Hands each of the server's messages to the request that waits for it, or else to the responder.
pub(super) struct Incoming {
    local: Endpoint,
    responder: Arc<Responder>,
    pub(super) waiters: Waiters,
}

impl Incoming {
    pub(super) fn new(local: Endpoint, responder: Responder) -> Self {
        Self { local, responder: Arc::new(responder), waiters: Waiters::default() }
    }

    /// Takes one frame, and returns the response to `asked` if that is in the frame.
    pub(super) fn receive(&self, frame: Bytes, asked: Option<&Asked>) -> Option<Outcome> {
        let messages = match self.local.decode(frame) {
            Ok(Message::Batch(messages)) => messages,
            single => return self.sort(single, asked),
        };
        let mut found = None;
        // The messages after the response are taken too.
        for message in messages {
            let outcome = self.sort(message, asked);
            found = found.or(outcome);
        }
        found
    }

    /// Whether `frame` is a whole response with an id.
    pub(super) fn is_response(&self, frame: &Bytes) -> bool {
        matches!(self.local.decode(frame.clone()), Ok(Message::Response(Some(_), _)))
    }

    /// Acts as if the server had said that everything has changed, as it may have during a gap in its stream.
    pub(super) fn report_changes(&self) {
        let changes = [
            Method::TOOLS_CHANGED,
            Method::PROMPTS_CHANGED,
            Method::RESOURCES_CHANGED,
            // An update that names no resource stands for all that are followed.
            Method::RESOURCE_UPDATED,
        ];
        for method in changes {
            if let Ok(notification) = Notification::new(method, &()) {
                self.responder.deliver(Message::Notification(notification), Envelope::new());
            }
        }
    }

    /// Takes one message, and returns the outcome of `asked` if the message settles that.
    fn sort(&self, message: Result<Message, Refusal>, asked: Option<&Asked>) -> Option<Outcome> {
        match message {
            Ok(Message::Response(id, outcome)) => self.sort_response(id, outcome, asked),
            Ok(message) if asked.is_some_and(|asked| cancels_open_request(&message, asked)) => {
                Some(Ok(Reply::empty()))
            }
            Ok(message) => {
                let envelope = asked.map_or_else(Envelope::new, |asked| asked.envelope.clone());
                self.responder.deliver(message, envelope);
                None
            }
            Err(refusal) => self.sort_unreadable(&refusal, asked),
        }
    }

    fn sort_response(
        &self,
        id: Option<Id>,
        outcome: Outcome,
        asked: Option<&Asked>,
    ) -> Option<Outcome> {
        if let Some(id) = &id {
            if asked.is_some_and(|asked| asked.id == id) {
                return Some(outcome);
            }
            if self.waiters.has_issued(id) {
                self.waiters.resolve(id, outcome);
                return None;
            }
        }
        // The server's error may have no id, or one that the server made up, such as "server-error". It then
        // belongs to the request whose POST has brought it.
        match outcome {
            Err(error) if asked.is_some() && error.kind() == ErrorKind::Peer => Some(Err(error)),
            _ => None,
        }
    }

    /// A response that cannot be read fails its request, and so does a notification on one that stays open. Any other such message is skipped.
    fn sort_unreadable(&self, refusal: &Refusal, asked: Option<&Asked>) -> Option<Outcome> {
        if refusal.is_of_notification() && asked.is_some_and(|asked| asked.stays_open) {
            return Some(Err(Error::other(format!(
                "A notification was refused: {}",
                refusal.error()
            ))));
        }
        // The id of a request is the server's own, and may equal one of ours.
        let is_request = !self.responder.settle(refusal);
        if is_request {
            tracing::debug!("skipped a message: {}", refusal.error());
            self.responder.refuse(refusal);
            return None;
        }
        let error = Error::other(format!("The response was refused: {}", refusal.error()));
        self.sort_response(Some(refusal.id()?.clone()), Err(error), asked)
    }
}

/// A server may cancel a request that stays open, such as `subscriptions/listen`, and then sends no response.
fn cancels_open_request(message: &Message, asked: &Asked) -> bool {
    let Message::Notification(notification) = message else { return false };
    asked.stays_open
        && *notification.method() == Method::CANCELLED
        && notification.params().is_ok_and(|params: Cancelled| params.request_id == *asked.id)
}
