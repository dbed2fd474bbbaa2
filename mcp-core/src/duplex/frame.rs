//! What a transport gives a duplex session for each incoming message.
//!
//! The endpoint's observers are told of each refusal exactly once: by the transport, or here.

use bytes::Bytes;

use crate::{
    call::Envelope,
    endpoint::exchange::{Exchange, Peer},
    wire::{Message, Refusal},
};

/// One incoming message, made from its [`Bytes`] or from the [`Refusal`] of a message that was too large
/// to read.
#[derive(Debug)]
pub struct Frame(Contents);

/// The rare variants are boxed, so that a frame of bytes stays cheap to move.
#[derive(Debug)]
enum Contents {
    Bytes(Bytes),
    Decoded(Box<Decoded>),
    /// A refusal that the observers have yet to be told of.
    Refusal(Box<Refusal>),
    /// A refusal that the observers have been told of.
    ReportedRefusal(Box<Refusal>),
}

#[derive(Debug)]
struct Decoded {
    message: Message,
    envelope: Envelope,
}

impl From<Bytes> for Frame {
    fn from(bytes: Bytes) -> Self {
        Self(Contents::Bytes(bytes))
    }
}

impl From<Refusal> for Frame {
    fn from(refusal: Refusal) -> Self {
        Self(Contents::Refusal(Box::new(refusal)))
    }
}

impl Frame {
    /// A message that the transport has decoded itself, and what came with it.
    pub fn message(message: Message, envelope: Envelope) -> Self {
        Self(Contents::Decoded(Box::new(Decoded { message, envelope })))
    }

    /// A refusal that the transport has reported to [`Endpoint::refused`](crate::Endpoint::refused) itself.
    pub fn refused_already(refusal: Refusal) -> Self {
        Self(Contents::ReportedRefusal(Box::new(refusal)))
    }

    /// Gives the message to `peer`, and reports it if it is refused.
    pub(super) fn deliver_to(self, peer: &Peer) -> Result<Exchange, Refusal> {
        let endpoint = peer.endpoint();
        let outcome = match self.0 {
            Contents::Bytes(bytes) => {
                endpoint.decode(bytes).and_then(|message| peer.accept(message, peer.envelope()))
            }
            Contents::Decoded(decoded) => peer.accept(decoded.message, decoded.envelope),
            Contents::Refusal(refusal) => Err(*refusal),
            Contents::ReportedRefusal(refusal) => return Err(*refusal),
        };
        if let Err(refusal) = &outcome {
            endpoint.refused(refusal.error().code().label());
        }
        outcome
    }
}
