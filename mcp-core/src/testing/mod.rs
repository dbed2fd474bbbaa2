//! The tests that every [`Transport`](crate::Transport) and every [`Store`](crate::store::Store) must
//! pass. The tests panic, and name the rule that was broken.
//! Needs the feature `testing`.
//!
//! ```
//! use mcp_transports::{memory::InMemory, testing};
//!
//! #[tokio::main] // in a test: #[tokio::test(flavor = "multi_thread")]
//! async fn main() {
//!     testing::check_transport(async || InMemory::new(testing::endpoint())).await;
//! }
//! ```

mod context;
mod recorder;
mod store;
mod transport;

pub use self::{
    context::unrouted_context, recorder::endpoint, store::check_store, transport::check_transport,
};
