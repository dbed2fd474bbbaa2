//! One call, as a handler sees it: who makes it, where its output goes, and what it asks.
//!
//! The modules are in three tiers, and each imports only from its own tier and the ones before it.
//!
//! 1. The parts of a call. Each owns its state, and none knows [`Context`].
//!
//!    | Module | Holds |
//!    |---|---|
//!    | `origin`, `envelope` | who calls, in which revision, and what came with the message |
//!    | `output` | what the call sends ahead of its response |
//!    | `cancellation` | why the call has ended early, and the work that must still finish |
//!    | `stopping` | the way in which a cancelled tool is run to a safe place |
//!    | `ask` | the kinds of question, the questions that the call waits at, and sealed request state |
//!    | `layer`, `router` | one handler's view of the request, and the server that has routed it |
//!
//! 2. `context` puts the parts together. Its children hold the methods that need several parts.
//! 3. What is built on a context: `handler` (with `outline` and `endpoint_handle`, which a handler gives and gets
//!    at start-up), `supervised` and `routing`.

pub mod ask;
mod cancellation;
mod context;
mod endpoint_handle;
mod envelope;
mod handler;
mod layer;
mod origin;
mod outline;
mod output;
mod router;
pub mod routing;
mod stopping;
mod supervised;

pub(crate) use self::{
    ask::Recipient,
    context::CallSettings,
    endpoint_handle::Shutdown,
    origin::{Handshake, Negotiated, Origin, WeakSession},
};
pub use self::{
    context::Context,
    endpoint_handle::EndpointHandle,
    envelope::{Envelope, size_of_headers},
    handler::{Around, Handler},
    outline::{Offer, Outline},
    supervised::{Conduct, Supervised},
};
