//! Messages as they travel: JSON-RPC, method names, raw JSON, revisions and errors.

pub mod allowance;
mod change;
mod decode;
pub(crate) mod encode;
mod error;
mod head;
mod id;
pub mod json;
pub mod key;
mod lossy;
mod message;
mod metered;
mod method;
pub mod names;
pub mod object;
mod outcome;
mod params;
mod raw;
mod reply;
mod request;
mod result_type;
mod scan;
mod skim;
pub(crate) mod text;
pub mod uri;
mod version;

pub use self::{
    change::Change,
    error::{BoxError, Error, ErrorCode, ErrorKind, Quoted},
    id::Id,
    message::{Message, Refusal},
    method::{Method, Subject},
    raw::RawJson,
    reply::Reply,
    request::{Notification, Request},
    result_type::ResultType,
    skim::Skim,
    version::ProtocolVersion,
};
pub(crate) use self::{head::Member, message::Likeness, reply::Shape};
