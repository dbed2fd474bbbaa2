//! Session ids. An id gives access to its session, so nobody must be able to guess it, and it is never logged.

use std::fmt;

use mcp_core::{Error, random};

/// 128 bits from the operating system's generator. `Debug` does not show them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId([u8; 16]);

impl SessionId {
    /// A new id.
    pub fn random() -> Result<Self, Error> {
        let bytes = random::bytes()
            .map_err(|error| Error::other(format!("No session id could be made: {error}")))?;
        Ok(Self(bytes))
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &[u8]) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionId").finish_non_exhaustive()
    }
}
