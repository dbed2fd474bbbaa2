//! What a session does with each kind of incoming message.
//!
//! Nothing here waits, so a transport can always go on reading. A request is modern or not by its own `_meta`,
//! whatever came before it in the session.

use super::{Peer, legacy_request};
use crate::{
    call::{Envelope, Negotiated},
    endpoint::{
        exchange::{Exchange, batch::Batch, modern_request},
        withheld,
    },
    schema::protocol::Cancelled,
    wire::{
        Error, Id, Likeness, Message, Method, Notification, ProtocolVersion, Quoted, Refusal,
        Reply, Request,
    },
};

impl Peer {
    /// Takes one message. Responses and cancellations have had their effect when this returns.
    pub fn accept(&self, message: Message, mut envelope: Envelope) -> Result<Exchange, Refusal> {
        envelope.transport = Some(self.inner.info.kind());
        self.handshake_progress().note_message();
        match message {
            Message::Request(id, request) => self.accept_request(id, request, envelope),
            Message::Notification(notification) => {
                Ok(self.accept_notification(notification, envelope))
            }
            Message::Response(id, outcome) => {
                self.accept_response(id, outcome);
                Ok(Exchange::nothing())
            }
            Message::Batch(members) => self.accept_batch(members, &envelope),
        }
    }

    /// If the refused message was a response, fails the request that awaits it. If it was a notification, fails each
    /// request of ours that stays open, since any of them may have missed it. Returns true for a
    /// response or a notification, which JSON-RPC never answers.
    pub fn settle(&self, refusal: &Refusal) -> bool {
        // A bare message has only `jsonrpc` and an id. A server in JavaScript sends one for an undefined result.
        let was_response = refusal.looks_like == Likeness::Response
            || (refusal.looks_like == Likeness::Bare && self.endpoint().is_client());
        if was_response && let Some(id) = &refusal.id {
            let error = Error::other(format!("The response was refused: {}", refusal.error));
            self.pending().resolve(&id.as_ours(), Err(error));
        }
        if refusal.is_of_notification() {
            self.pending().fail_subscriptions(&refusal.error);
        }
        was_response || refusal.looks_like == Likeness::Notification
    }

    fn accept_request(
        &self,
        id: Id,
        request: Request,
        envelope: Envelope,
    ) -> Result<Exchange, Refusal> {
        let endpoint = self.endpoint();
        if endpoint.is_client() {
            return match *request.method() {
                Method::PING => Ok(Exchange::answered(&id, Ok(Reply::empty()))),
                _ => self.pass_to_handler(Some(id), request, envelope),
            };
        }
        if !request.is_modern() {
            return legacy_request::accept(self, id, request, envelope);
        }
        let session = self.as_registry();
        let ending = &self.inner.ending;
        modern_request::accept_in_session(endpoint, session, ending, id, request, envelope)
    }

    fn accept_notification(&self, notification: Notification, envelope: Envelope) -> Exchange {
        match *notification.method() {
            Method::CANCELLED => {
                self.accept_cancellation(&notification);
                Exchange::nothing()
            }
            Method::INITIALIZED => Exchange::nothing(),
            _ => match self.pass_to_handler(None, notification.0, envelope) {
                Ok(exchange) => exchange,
                // A notification is never answered, so under overload it can only be dropped.
                Err(refusal) => {
                    tracing::warn!("dropped a notification: {}", refusal.error);
                    Exchange::nothing()
                }
            },
        }
    }

    /// The id may be that of a request of the peer's, or that of a `subscriptions/listen` of ours.
    fn accept_cancellation(&self, notification: &Notification) {
        let Ok(Cancelled { request_id: id, reason, .. }) = notification.params() else { return };
        tracing::debug!(?id, reason = %Quoted(&reason.unwrap_or_default()), "cancelled");
        self.pending().end_subscription(&id.as_ours());
        self.cancel_calls_with_id(&id);
    }

    fn accept_response(&self, id: Option<Id>, outcome: Result<Reply, Error>) {
        if let Some(id) = id {
            self.pending().resolve(&id, outcome);
        } else if let Err(error) = outcome {
            tracing::warn!("the peer says {}", Quoted(error.message()));
        }
    }

    /// Accepts each member of a batch as a message of its own.
    fn accept_batch(
        &self,
        members: Vec<Result<Message, Refusal>>,
        envelope: &Envelope,
    ) -> Result<Exchange, Refusal> {
        let is_client = self.endpoint().is_client();
        if !self.revision_has_batches() && !is_client {
            let message =
                "Batches need a session of revision 2025-03-26 or earlier; send each message alone";
            return Err(Refusal::new(None, Error::invalid_request(message)));
        }
        let mut batch = Batch::new(self.endpoint().clone());
        for member in members {
            let accepted = member
                .and_then(check_batchable)
                .and_then(|message| self.accept(message, envelope.clone()));
            let refusal = match accepted {
                Ok(exchange) => {
                    batch.add_member(exchange);
                    continue;
                }
                Err(refusal) => refusal,
            };
            let needs_no_answer = self.settle(&refusal);
            // A server may print JSON of its own, such as an array in a log, and a client must not answer that.
            let may_be_server_log = is_client && refusal.request_id().is_none();
            if !needs_no_answer && !may_be_server_log {
                batch.add_refusal(&refusal);
            }
        }
        Ok(Exchange::batch(batch))
    }

    fn revision_has_batches(&self) -> bool {
        self.negotiated().is_some_and(|agreed| agreed.version <= ProtocolVersion::V2025_03_26)
    }

    /// Passes a message to the handler with no translation: a notification, which has no `id`, or a server's request
    /// to a client.
    fn pass_to_handler(
        &self,
        id: Option<Id>,
        request: Request,
        mut envelope: Envelope,
    ) -> Result<Exchange, Refusal> {
        let endpoint = self.endpoint().clone();
        // With no handshake, nothing has settled the revision, so the newest is assumed.
        let newest = endpoint.protocols()[0];
        let negotiated = self.negotiated().unwrap_or(Negotiated::bare(newest));
        // A notification for a subscription of ours gets the extensions that the subscription was made with.
        envelope.extensions.extend(self.pending().extensions_for(&request));
        let cx = endpoint.context(id, request, negotiated, envelope);
        self.start_call(cx, |cx| async move {
            if cx.request_id().is_none() {
                endpoint.dispatcher().notify(cx).await;
                return Ok(Reply::empty());
            }
            if let Some(secrets) = endpoint.secrets() {
                withheld::check_request(cx.received(), secrets)?;
            }
            endpoint.dispatcher().call(&cx).await
        })
    }
}

/// Returns the message, unless it is a request that cannot be part of a batch.
fn check_batchable(message: Message) -> Result<Message, Refusal> {
    match message {
        Message::Request(id, request)
            if request.is_modern() || *request.method() == Method::INITIALIZE =>
        {
            let message = "initialize and modern requests cannot be part of a batch";
            Err(Refusal::new(Some(id), Error::invalid_request(message)))
        }
        other => Ok(other),
    }
}
