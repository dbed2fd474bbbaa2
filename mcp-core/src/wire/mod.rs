//! Messages as they travel: JSON-RPC, method names, raw JSON, revisions and errors.

pub(crate) mod allowance;
mod change;
mod decode;
pub(crate) mod encode;
mod error;
mod head;
mod id;
pub(crate) mod json;
pub(crate) mod key;
mod lossy;
mod message;
mod metered;
mod method;
pub(crate) mod names;
pub(crate) mod object;
mod outcome;
mod params;
mod raw;
mod reply;
mod request;
mod scan;
mod skim;
pub(crate) mod text;
pub(crate) mod uri;
mod version;

pub use self::{
    change::Change,
    error::{BoxError, Error, ErrorCode, ErrorKind, Quoted},
    id::Id,
    message::{Message, Refusal},
    method::Method,
    raw::RawJson,
    reply::Reply,
    request::{Notification, Request},
    skim::Skim,
    version::ProtocolVersion,
};
pub(crate) use self::{head::Member, message::Likeness, reply::Shape};
