//! Timers for work that may have to be tried again: how long to wait for it, and how long between attempts.

mod backoff;
mod patience;

pub use self::{backoff::Backoff, patience::patiently};
