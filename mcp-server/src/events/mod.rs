//! Events: things that happen, which clients follow.
//!
//! An [`EventSource`] says where the events of one type come from: your code gives them to an [`Emitter`], or a function
//! of yours reads them from an upstream. [`Server::event`](crate::Server::event) offers the source by poll and by push.

// From the bottom up: an event, and what all sources give.
mod feed;
mod occurrence;

// The two kinds of source.
mod emitted;
mod upstream;

// Declaring event types, and serving their subscriptions.
mod source;
mod stream;
mod subscription;
mod types;

pub(crate) use self::types::EventTypes;
pub use self::{
    emitted::Emitter,
    occurrence::NewEvent,
    source::EventSource,
    upstream::{EventBatch, ReadFrom},
};
