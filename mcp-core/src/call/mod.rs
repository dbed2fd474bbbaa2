//! One call, as a handler sees it: who makes it, where its output goes, and what it asks.

pub mod ask;
mod cancel;
mod context;
mod envelope;
mod handle;
mod handler;
mod layer;
mod middleware;
mod origin;
pub(crate) mod outbox;
mod outline;
mod output;
mod reading;
pub mod routing;
mod settings;
mod supervised;

pub(crate) use self::{
    ask::Recipient,
    handle::Shutdown,
    origin::{Handshake, Negotiated, Origin, WeakSession},
    settings::CallSettings,
};
pub use self::{
    context::Context,
    envelope::Envelope,
    handle::EndpointHandle,
    handler::Handler,
    middleware::Around,
    outline::{Offer, Outline},
    supervised::{Conduct, Supervised},
};
