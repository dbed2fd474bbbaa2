//! Connections: the trait that opens them, and the driver that runs one over any pair of streams.

mod backoff;
pub mod duplex;
pub mod memory;
mod transport;

pub use self::{backoff::Backoff, transport::Transport};
