//! Following a server's events.
//!
//! [`Client::follow_events`](crate::Client::follow_events) gives a [`Follow`], which subscribes when it is awaited. The
//! [`EventStream`] that it returns yields an [`Update`] for each event, each gap and each failure that it gets over.

// A task of its own, the `follower`, keeps the subscription up in one of the modes `push`, `poll` and `webhook`. What
// comes goes into the `backlog`, from which the user's `stream` takes it. So nothing ever waits for the reader.
// The modules stand from the bottom up.

mod recent;

mod backlog;
mod inlet;
pub mod receiving;
mod subscription;

mod poll;
mod push;
mod webhook;

mod follower;
mod stream;

mod follow;

pub use self::{
    follow::Follow,
    stream::{Event, EventStream, Update},
};
