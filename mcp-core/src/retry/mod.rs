//! Timers for work that may have to be tried again: how long to wait for it, and how long between attempts.
//!
//! Every crate uses these. To change the waits of one alone, change the loop that calls [`Backoff::wait`] there.

mod backoff;
mod patience;

pub use self::{backoff::Backoff, patience::patiently};
