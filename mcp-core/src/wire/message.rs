//! JSON-RPC messages, and the refusal of one that cannot be taken.

use bytes::Bytes;

use super::{Error, Id, Notification, Reply, Request, encode};

/// One frame's worth of JSON-RPC.
#[derive(Debug)]
#[non_exhaustive]
pub enum Message {
    /// A request, and the id that its response must carry.
    Request(Id, Request),
    /// A notification.
    Notification(Notification),
    /// A response. Only an error can lack the id.
    Response(Option<Id>, Result<Reply, Error>),
    /// Several messages, each of which is accepted or refused alone.
    Batch(Vec<Result<Message, Refusal>>),
}

impl Message {
    /// The message as JSON with no line break in it.
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Request(id, request) => encode::call(Some(id), request),
            Self::Notification(notification) => encode::notification(notification),
            Self::Response(id, Ok(reply)) => encode::result(id.as_ref(), &[], reply.json().clone()),
            Self::Response(id, Err(error)) => encode::error(id.as_ref(), error),
            Self::Batch(items) => {
                let frames = items.iter().map(|item| match item {
                    Ok(message) => message.encode(),
                    Err(refusal) => refusal.encode(),
                });
                encode::batch(&frames.collect::<Vec<_>>())
            }
        }
    }

    /// What [`Message::encode`] gives, in pieces of which one is the very memory of the request's large arguments. It
    /// is `None` unless the message is a request that [shares](Request::with_large_arguments_of) its arguments.
    pub fn encode_in_pieces(&self) -> Option<[Bytes; 3]> {
        match self {
            Self::Request(id, request) => encode::call_in_pieces(id, request),
            _ => None,
        }
    }

    /// About how many bytes of text the message holds on to.
    pub fn size(&self) -> usize {
        match self {
            Self::Request(_, request) | Self::Notification(Notification(request)) => request.size(),
            Self::Response(_, Ok(reply)) => reply.json().as_str().len(),
            Self::Response(_, Err(error)) => {
                error.message().len() + error.data().map_or(0, |data| data.as_str().len())
            }
            Self::Batch(items) => {
                size_of_val(&items[..]) + self.members().map(Self::size).sum::<usize>()
            }
        }
    }

    /// The members of a batch that could be read, or else the message itself.
    pub fn members(&self) -> impl Iterator<Item = &Self> {
        let (single, items) = match self {
            Self::Batch(items) => (None, &items[..]),
            single => (Some(single), &[][..]),
        };
        single.into_iter().chain(items.iter().flatten())
    }

    /// Turns the id of each response back into the integer that we sent, if the peer has made a string of it.
    pub(crate) fn read_ids_as_ours(&mut self) {
        match self {
            Self::Response(Some(id), _) => *id = id.as_ours(),
            Self::Batch(items) => {
                for message in items.iter_mut().flatten() {
                    message.read_ids_as_ours();
                }
            }
            _ => {}
        }
    }

    /// The id of a request.
    pub fn request_id(&self) -> Option<&Id> {
        match self {
            Self::Request(id, _) => Some(id),
            _ => None,
        }
    }
}

/// A message that was turned away before it reached a handler.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub(crate) id: Option<Id>,
    pub(crate) error: Error,
    pub(crate) looks_like: Likeness,
}

/// What a refused message was probably meant to be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Likeness {
    Request,
    Notification,
    Response,
    /// `jsonrpc` and an id alone, which is what JavaScript makes of an undefined result.
    Bare,
    /// No JSON-RPC at all, such as a line of a log.
    #[default]
    Nothing,
}

impl Refusal {
    /// Refuses the request with this id, if it is known.
    pub fn new(id: Option<Id>, error: Error) -> Self {
        Self { id, error, looks_like: Likeness::Request }
    }

    /// The id of the refused request or response, if it could be read.
    pub fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    /// Sets the id of the refused request.
    pub fn set_id(&mut self, id: Option<Id>) {
        self.id = id;
    }

    /// The reason.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Whether the refused message had a method and no id.
    pub fn is_of_notification(&self) -> bool {
        self.id.is_none() && matches!(self.looks_like, Likeness::Request | Likeness::Notification)
    }

    /// The id of the refused request. A refused response gives `None`, since its id is that of one of our own requests.
    pub(crate) fn request_id(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.looks_like != Likeness::Response)
    }

    /// The JSON-RPC error response that tells the sender.
    pub fn encode(&self) -> Bytes {
        encode::error(self.request_id(), &self.error)
    }
}
