//! Sorting what the server sends. A response may come on any stream, and in a batch.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use mcp_core::{
    Error, ErrorKind, Id, Method, Reply,
    exchange::{Envelope, Message, Refusal},
    protocol::Cancelled,
};
use tokio::sync::oneshot;

use super::session::State;

type Outcome = Result<Reply, Error>;

/// The requests that await a response, for one that does not come in answer to its own POST.
#[derive(Default)]
pub(super) struct Waiters(Mutex<BTreeMap<Id, oneshot::Sender<Outcome>>>);

pub(super) struct Waiter<'a> {
    waiters: &'a Waiters,
    id: Id,
    pub(super) response: oneshot::Receiver<Outcome>,
}

impl Waiters {
    fn table(&self) -> MutexGuard<'_, BTreeMap<Id, oneshot::Sender<Outcome>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, id: &Id) -> Waiter<'_> {
        let (sender, response) = oneshot::channel();
        self.table().insert(id.clone(), sender);
        Waiter { waiters: self, id: id.clone(), response }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.waiters.table().remove(&self.id);
    }
}

/// The request that a body or a stream answers.
pub(super) struct Asked<'a> {
    pub(super) id: &'a Id,
    pub(super) is_modern: bool,
    pub(super) is_listen: bool,
    pub(super) envelope: Envelope,
}

impl State {
    /// Takes one frame, and returns the response to `asked` if that is in it.
    pub(super) fn receive(
        self: &Arc<Self>,
        frame: Bytes,
        asked: Option<&Asked>,
    ) -> Option<Outcome> {
        match self.local.decode(frame) {
            Ok(Message::Batch(items)) => {
                items.into_iter().fold(None, |found, item| found.or(self.sort(item, asked)))
            }
            single => self.sort(single, asked),
        }
    }

    fn sort(
        self: &Arc<Self>,
        message: Result<Message, Refusal>,
        asked: Option<&Asked>,
    ) -> Option<Outcome> {
        let (id, outcome) = match message {
            Ok(Message::Response(id, outcome)) => (id, outcome),
            Ok(message) if asked.is_some_and(|asked| ends_listener(&message, asked)) => {
                return Some(Ok(Reply::empty()));
            }
            Ok(message) => {
                self.deliver(
                    message,
                    asked.map_or_else(Envelope::new, |asked| asked.envelope.clone()),
                );
                return None;
            }
            // The id of a request is the server's own, and may equal one of ours.
            Err(refusal) if !self.peer.settle(&refusal) => {
                tracing::debug!("skipped a message: {}", refusal.error());
                self.refuse(&refusal);
                return None;
            }
            Err(refusal) => {
                let error = Error::other(format!("The response was refused: {}", refusal.error()));
                (Some(refusal.id()?.clone()), Err(error))
            }
        };
        // An error may have no id, or one that the server made up, such as "server-error".
        let is_ours = |id: &Id| (Id::from(1)..=self.last_id()).contains(id);
        match (id, asked) {
            (Some(id), Some(asked)) if id == *asked.id => Some(outcome),
            (Some(id), _) if is_ours(&id) => {
                let waiter = self.waiters.table().remove(&id)?;
                drop(waiter.send(outcome));
                None
            }
            (_, asked) => {
                asked.and(outcome.err()).filter(|it| it.kind() == ErrorKind::Peer).map(Err)
            }
        }
    }
}

/// A server may cancel a `subscriptions/listen`, and then sends no response.
fn ends_listener(message: &Message, asked: &Asked) -> bool {
    let Message::Notification(notification) = message else { return false };
    asked.is_listen
        && *notification.method() == Method::CANCELLED
        && notification.params().is_ok_and(|it: Cancelled| it.request_id == *asked.id)
}
