//! One call, as a handler sees it: who makes it, where its output goes, and what it asks.

pub mod ask;
mod caller;
mod cancel;
mod context;
mod envelope;
mod handler;
mod layer;
pub(crate) mod listeners;
mod middleware;
mod origin;
pub(crate) mod outbox;
mod outline;
mod output;
mod reading;
mod server;
mod session;
mod settings;
mod supervised;

pub(crate) use self::{
    ask::Recipient,
    origin::{Handshake, Negotiated, Origin, WeakSession},
    server::{passed_to, routed_by},
    settings::CallSettings,
};
pub use self::{
    caller::{Caller, Revocation},
    context::Context,
    envelope::Envelope,
    handler::Handler,
    middleware::Around,
    outline::{Offer, OfferKind, Outline},
    session::{CallOptions, Session, SessionInfo},
    supervised::{Conduct, Supervised},
};
