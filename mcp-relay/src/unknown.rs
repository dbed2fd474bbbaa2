//! The error for an id that leads nowhere.
//!
//! What a caller may not use gets the same error as what does not exist, so that the two cannot be told apart.

use mcp_core::{Error, exchange::Quoted};

/// The error for an `id` that is none of the caller's tasks.
pub(crate) fn unknown_task(id: &str) -> Error {
    Error::invalid_params(format!("The task {} is unknown, or has expired", Quoted(id)))
}
