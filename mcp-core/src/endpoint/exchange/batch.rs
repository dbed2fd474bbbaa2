//! JSON-RPC batches, which revisions after 2025-03-26 dropped.

use std::task::{self, Poll};

use bytes::Bytes;
use futures::{StreamExt, stream::SelectAll};

use super::{Envelope, Exchange, Message, Outgoing, Peer, Refusal, Skim, State};
use crate::{
    endpoint::Endpoint,
    wire::{Error, Method, ProtocolVersion, encode},
};

/// Runs the members at once and gathers their responses into one.
pub(super) struct Batch {
    members: SelectAll<Exchange>,
    responses: Vec<Bytes>,
    endpoint: Endpoint,
    /// How many of their bytes count against `max_call_bytes`.
    held: usize,
}

pub(super) fn accept(
    peer: &Peer,
    items: Vec<Result<Message, Refusal>>,
    envelope: &Envelope,
) -> Result<Exchange, Refusal> {
    let has_batches =
        peer.negotiated().is_some_and(|it| it.version <= ProtocolVersion::V2025_03_26);
    if !has_batches && !peer.endpoint().is_client() {
        let message =
            "Batches need a session of revision 2025-03-26 or earlier; send each message alone";
        return Err(Refusal::new(None, Error::invalid_request(message)));
    }
    let mut batch = Batch {
        members: SelectAll::new(),
        responses: Vec::new(),
        endpoint: peer.endpoint().clone(),
        held: 0,
    };
    for item in items {
        match item.and_then(batchable).and_then(|message| peer.accept(message, envelope.clone())) {
            Ok(exchange) => batch.members.push(exchange),
            Err(refusal) if peer.settle(&refusal) => {}
            // It may be a line of a server's log.
            Err(refusal) if peer.endpoint().is_client() && refusal.request_id().is_none() => {}
            Err(refusal) => batch.responses.push(refusal.encode()),
        }
    }
    Ok(Exchange(State::Batch(Box::new(batch))))
}

fn batchable(message: Message) -> Result<Message, Refusal> {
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

impl Batch {
    pub(super) fn has_response(&self) -> bool {
        !self.responses.is_empty() || self.members.iter().any(Exchange::has_response)
    }

    fn keep(&mut self, response: Bytes) {
        if self.endpoint.0.admission.hold_bytes(response.len()) {
            self.held += response.len();
            return self.responses.push(response);
        }
        let message = "The call ran, but its result did not fit in the batch; send it alone, or raise max_call_bytes";
        let Refusal { id, error, .. } = Skim::of(&response).refuse(Error::other(message));
        self.responses.push(encode::error(id.as_ref(), &error));
    }

    pub(super) fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Outgoing>> {
        while let Some(item) = task::ready!(self.members.poll_next_unpin(task)) {
            if !item.is_response() {
                return Poll::Ready(Some(item));
            }
            self.keep(item.into_frame());
        }
        let any = !self.responses.is_empty();
        Poll::Ready(any.then(|| Outgoing::response(None, Ok(encode::batch(&self.responses)))))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.endpoint.0.admission.release_bytes(self.held);
    }
}
