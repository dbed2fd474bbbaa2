//! Requests of ours that await their responses.
//!
//! A request fails as [`ErrorKind::Unsent`] only if it certainly was not queued. If its caller stops waiting after it
//! was queued, the peer is told to cancel it.

use std::{collections::BTreeMap, time::Duration};

use http::Extensions;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    budget::Held,
    outbox::Outbox,
    schema::protocol::Cancelled,
    session::CallOptions,
    wire::{Error, ErrorKind, Id, Method, Notification, Reply, Request, encode, key},
};

/// The requests that we have sent in one session.
#[derive(Default)]
pub(super) struct Pending {
    table: Mutex<PendingTable>,
}

#[derive(Default)]
struct PendingTable {
    last_id: i64,
    /// Where the outcome of each request goes.
    waiters: BTreeMap<Id, oneshot::Sender<Result<Reply, Error>>>,
    /// For each request that stays open, the extensions that are attached to its notifications.
    subscriptions: BTreeMap<Id, Extensions>,
    /// Why no response can come any more.
    closed: Option<Error>,
}

/// Forgets a request when its caller stops waiting, and tells the peer.
struct Waiting<'a> {
    pending: &'a Pending,
    id: Id,
    stays_open: bool,
    /// Where a cancellation would be sent. It is absent until the request is queued.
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
        let mut waiting = self.register(request, options, sender)?;
        let exchange = async {
            tokio::select! {
                biased;
                // The session may end while the request waits for room in the outbox.
                failure = &mut response => return failure.unwrap_or_else(|_| Err(ended())),
                sent = send(&waiting.id, request, outbox) => {
                    sent.map_err(|error| unsent(&error))?;
                }
            }
            // The specification forbids cancelling `initialize`.
            if *request.method() != Method::INITIALIZE {
                // The cancellation goes on the session's outbox, since that of a call may have ended by then.
                waiting.cancel_on = Some(session);
            }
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

    /// Gives a request its id, and notes that its outcome goes to `waiter`. It fails if the session has ended.
    fn register(
        &self,
        request: &Request,
        options: &CallOptions,
        waiter: oneshot::Sender<Result<Reply, Error>>,
    ) -> Result<Waiting<'_>, Error> {
        let mut table = self.table.lock();
        if let Some(reason) = &table.closed {
            return Err(unsent(reason));
        }
        table.last_id += 1;
        let id = Id::from(table.last_id);
        options.note_id(&id);
        table.waiters.insert(id.clone(), waiter);
        let stays_open = request.method().stays_open();
        if stays_open {
            table.subscriptions.insert(id.clone(), options.extensions().clone());
        }
        Ok(Waiting { pending: self, id, stays_open, cancel_on: None })
    }

    /// The extensions of the subscription that an incoming message names, if it names one of ours.
    pub(super) fn extensions_for(&self, message: &Request) -> Extensions {
        if self.table.lock().subscriptions.is_empty() {
            return Extensions::new();
        }
        let Some(id) = message.meta::<Id>(key::SUBSCRIPTION_ID) else { return Extensions::new() };
        self.table.lock().subscriptions.get(&id.as_ours()).cloned().unwrap_or_default()
    }

    /// Ends a request of ours that stays open, if `id` is that of one. A server may cancel such a request, and then
    /// sends no response.
    pub(super) fn end_subscription(&self, id: &Id) {
        if self.table.lock().subscriptions.contains_key(id) {
            self.resolve(id, Ok(Reply::empty()));
        }
    }

    /// Fails every request of ours that stays open, because a notification was refused for this `reason`. No later
    /// notification reaches them, since their owners would take it that they have missed nothing.
    pub(super) fn fail_subscriptions(&self, reason: &Error) {
        let failed = std::mem::take(&mut self.table.lock().subscriptions);
        for id in failed.keys() {
            self.resolve(id, Err(Error::other(format!("A notification was refused: {reason}"))));
        }
    }

    /// Has the ids of further requests count up from `id`.
    pub(super) fn start_at(&self, id: i64) {
        self.table.lock().last_id = id;
    }

    /// Hands a response to its request. A late or unknown response is dropped.
    pub(super) fn resolve(&self, id: &Id, outcome: Result<Reply, Error>) {
        if let Some(waiter) = self.table.lock().waiters.remove(id) {
            let _ = waiter.send(outcome);
        }
    }

    /// Fails every request, now and from now on.
    pub(super) fn close(&self, reason: Option<&Error>) {
        let mut table = self.table.lock();
        let reason = reason.map_or_else(ended, Error::clone);
        for waiter in std::mem::take(&mut table.waiters).into_values() {
            let _ = waiter.send(Err(reason.clone()));
        }
        table.closed.get_or_insert(reason);
    }
}

/// Queues `request` on `outbox`. Its frame is a copy, so a large request is encoded only once there is room.
async fn send(id: &Id, request: &Request, outbox: &Outbox) -> Result<(), Error> {
    if request.size() > Held::PIECE {
        outbox.room().await;
    }
    outbox.send(encode::call(Some(id), request)).await
}

fn unsent(reason: &Error) -> Error {
    Error::new(ErrorKind::Unsent, reason.message())
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "The session ended before the response came")
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut table = self.pending.table.lock();
        let is_unanswered = table.waiters.remove(&self.id).is_some();
        // The extensions are a user's values, and so are dropped only after the lock.
        let extensions = table.subscriptions.remove(&self.id);
        drop(table);
        let has_failed_here = self.stays_open && extensions.is_none();
        if (is_unanswered || has_failed_here)
            && let Some(outbox) = self.cancel_on
            && let Ok(cancel) =
                Notification::new(Method::CANCELLED, &Cancelled::new(self.id.clone()))
        {
            outbox.offer(encode::notification(&cancel));
        }
    }
}
