//! Requests of ours that await their responses.

use std::{collections::BTreeMap, time::Duration};

use http::Extensions;
use tokio::sync::oneshot;

use crate::{
    call::outbox::Outbox,
    schema::protocol::Cancelled,
    session::CallOptions,
    wire::{Error, ErrorKind, Id, Method, Notification, Reply, Request, encode, key},
};
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Pending(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_id: i64,
    waiters: BTreeMap<Id, oneshot::Sender<Result<Reply, Error>>>,
    /// For each `subscriptions/listen`, what is attached to its notifications.
    subscriptions: BTreeMap<Id, Extensions>,
    /// Why no response can come any more.
    closed: Option<Error>,
}

/// Forgets a request when its caller stops waiting, and tells the peer.
struct Waiting<'a> {
    pending: &'a Pending,
    id: Id,
    cancel_on: Option<&'a Outbox>,
}

impl Pending {
    /// Sends `request` on the outbox of the `session`, or of the call that the options name.
    pub(super) async fn request(
        &self,
        request: &Request,
        options: &CallOptions,
        session: &Outbox,
    ) -> Result<Reply, Error> {
        let outbox = options.outbox().unwrap_or(session);
        let timeout = options.timeout();
        let (sender, mut response) = oneshot::channel();
        // Register before writing: the response can beat the flush.
        let mut waiting = {
            let mut table = self.0.lock();
            if let Some(reason) = &table.closed {
                return Err(unsent(reason));
            }
            table.last_id += 1;
            let id = Id::from(table.last_id);
            table.waiters.insert(id.clone(), sender);
            if *request.method() == Method::LISTEN {
                table.subscriptions.insert(id.clone(), options.extensions().clone());
            }
            Waiting { pending: self, id, cancel_on: None }
        };
        let exchange = async {
            tokio::select! {
                biased;
                failure = &mut response => return failure.unwrap_or_else(|_| Err(ended())),
                sent = outbox.send(encode::call(Some(&waiting.id), request)) => sent.map_err(|error| unsent(&error))?,
            }
            // The specification forbids cancelling `initialize`.
            waiting.cancel_on = (*request.method() != Method::INITIALIZE).then_some(session);
            response.await.unwrap_or_else(|_| Err(ended()))
        };
        if timeout == Duration::MAX {
            return exchange.await;
        }
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            let message = format!("No response to {:?} came in {timeout:?}", request.method());
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// What belongs on a message because of the subscription that it names.
    pub(super) fn extensions_for(&self, message: &Request) -> Extensions {
        if self.0.lock().subscriptions.is_empty() {
            return Extensions::new();
        }
        let id: Option<Id> = message.meta(key::SUBSCRIPTION_ID);
        id.and_then(|id| self.0.lock().subscriptions.get(&id.as_ours()).cloned())
            .unwrap_or_default()
    }

    /// A server may cancel a `subscriptions/listen` of ours, and then sends no response.
    pub(super) fn end_subscription(&self, id: &Id) {
        if self.0.lock().subscriptions.contains_key(id) {
            self.resolve(id, Ok(Reply::empty()));
        }
    }

    pub(super) fn start_at(&self, id: i64) {
        self.0.lock().last_id = id;
    }

    /// Hands a response to its request. A late or unknown one is dropped.
    pub(super) fn resolve(&self, id: &Id, outcome: Result<Reply, Error>) {
        if let Some(waiter) = self.0.lock().waiters.remove(id) {
            let _ = waiter.send(outcome);
        }
    }

    /// Fails every request, now and from now on.
    pub(super) fn close(&self, reason: Option<&Error>) {
        let mut table = self.0.lock();
        let reason = reason.map_or_else(ended, Error::clone);
        for waiter in std::mem::take(&mut table.waiters).into_values() {
            let _ = waiter.send(Err(reason.clone()));
        }
        table.closed.get_or_insert(reason);
    }
}

fn unsent(reason: &Error) -> Error {
    Error::new(ErrorKind::Unsent, reason.message())
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "The session ended before the response came")
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut table = self.pending.0.lock();
        let (unanswered, _attached) =
            (table.waiters.remove(&self.id).is_some(), table.subscriptions.remove(&self.id));
        drop(table);
        if unanswered
            && let Some(outbox) = self.cancel_on
            && let Ok(cancel) =
                Notification::new(Method::CANCELLED, &Cancelled::new(self.id.clone()))
        {
            outbox.offer(encode::notification(&cancel));
        }
    }
}
