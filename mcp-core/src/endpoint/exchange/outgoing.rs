//! The item of an exchange: a frame that is ready to send, with what a transport must know without parsing it.

use bytes::Bytes;

use crate::wire::{Error, ErrorCode, Id, encode};

/// A frame for the peer: JSON with no line break in it.
#[derive(Debug)]
pub struct Outgoing {
    frame: Bytes,
    is_response: bool,
    error: Option<ErrorCode>,
}

impl Outgoing {
    /// A notification or a request that a handler sends before its response.
    pub(super) fn message(frame: Bytes) -> Self {
        Self { frame, is_response: false, error: None }
    }

    /// The response to the request `id`, from the encoded result or from an error.
    pub(super) fn response(id: Option<&Id>, outcome: Result<Bytes, Error>) -> Self {
        match outcome {
            Ok(frame) => Self { frame, is_response: true, error: None },
            Err(error) => {
                let frame = encode::error(id, &error);
                Self { frame, is_response: true, error: Some(error.code()) }
            }
        }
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
