//! The protocol's typed params and results, and the JSON Schemas of Rust types.

pub mod answers;
pub mod convert;
pub mod derive;
mod expected;
mod fields;
mod mirrors;
mod plain;
pub mod protocol;
pub mod replies;
pub mod rules;
pub mod waiting;

pub use self::{
    expected::{Expected, mistyped},
    fields::{Field, TextArguments, fields},
    mirrors::Mirrors,
    protocol::repair::repair,
    rules::Rules,
};
