//! The format of what is stored, which every later release must read.

use serde::{Serialize, de::DeserializeOwned};

use super::unavailable;
use crate::wire::{Error, RawJson};

const FORMAT: u32 = 1;

#[derive(Serialize, serde::Deserialize)]
struct Versioned<T> {
    format: u32,
    data: T,
}

/// A record or a message as JSON, with the version of its format. Releases with the same version may
/// add members, but must bear with their loss, since an older one drops what it does not know.
pub fn encode(data: &impl Serialize) -> Result<Vec<u8>, Error> {
    Ok(serde_json::to_vec(&Versioned { format: FORMAT, data })?)
}

/// Undoes [`encode`]. The error for a newer format tells the client to try again, elsewhere.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    match serde_json::from_slice::<Versioned<RawJson>>(bytes)? {
        Versioned { format: ..=FORMAT, data } => data.parse(),
        _ => Err(unavailable("a newer release wrote this record")),
    }
}
