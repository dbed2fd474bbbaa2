//! Reading a server's result as the type that the caller wants.
//!
//! A result is repaired only if it cannot be read as it was sent, so a well-formed one is parsed once.

use mcp_core::{Error, Method, RawJson, protocol::repair};
use serde::de::DeserializeOwned;

/// Reads `json` as a result of `method`.
pub(crate) fn read<T: DeserializeOwned>(method: &Method, json: &RawJson) -> Result<T, Error> {
    let result = json.parse().or_else(|error| match repair(method, json) {
        Some(repaired) => repaired.parse(),
        None => Err(error),
    });
    result.map_err(|error| Error::other(format!("The result of {method:?} is malformed: {error}")))
}
