//! The format of what is stored, which every later release must read.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::unavailable;
use crate::wire::{Error, RawJson};

/// The version of the format that this release writes, and the newest that it reads.
const FORMAT: u32 = 1;

/// What is stored: the data, with the version of its format.
#[derive(Serialize, Deserialize)]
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
    let stored: Versioned<RawJson> = serde_json::from_slice(bytes)?;
    if stored.format > FORMAT {
        return Err(unavailable("a newer release wrote this record"));
    }
    stored.data.parse()
}
