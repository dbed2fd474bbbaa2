//! Revisions of the protocol.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::{Error, ErrorKind, Quoted};

/// A revision of MCP that this crate speaks. Later revisions compare greater.
///
/// *Modern* is 2026-07-28, which has no handshake, and *legacy* the four before it.
///
/// ```
/// let version: mcp_transports::ProtocolVersion = "2025-06-18".parse()?;
/// assert!(!version.is_modern());
/// # Ok::<_, mcp_transports::Error>(())
/// ```
#[doc(alias = "revision")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProtocolVersion(u8);

/// The name of each revision, oldest first. A [`ProtocolVersion`] is an index into this list.
const DATES: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];

impl ProtocolVersion {
    /// The first revision.
    pub const V2024_11_05: Self = Self(0);
    /// Brought Streamable HTTP, audio and batches.
    pub const V2025_03_26: Self = Self(1);
    /// Brought structured output, resource links and elicitation.
    pub const V2025_06_18: Self = Self(2);
    /// The last legacy revision, with `initialize` and sessions.
    pub const V2025_11_25: Self = Self(3);
    /// The first modern revision: no handshake, and metadata on every request.
    pub const V2026_07_28: Self = Self(4);
    /// Every revision, newest first.
    pub const ALL: &'static [Self] = &[Self(4), Self(3), Self(2), Self(1), Self(0)];

    /// The date that names the revision.
    pub const fn as_str(self) -> &'static str {
        DATES[self.0 as usize]
    }

    /// Whether this revision has no `initialize` handshake.
    pub fn is_modern(self) -> bool {
        self >= Self::V2026_07_28
    }

    /// The revision that `date` names, if this crate speaks it.
    pub(crate) fn find(date: &str) -> Option<Self> {
        // The first revision's draft, which early SDKs still name.
        let date = if date == "2024-10-07" { DATES[0] } else { date };
        Self::ALL.iter().copied().find(|version| version.as_str() == date)
    }

    /// The dates of `versions` with commas between them, for a message.
    pub(crate) fn list(versions: &[Self]) -> String {
        versions.iter().map(|version| version.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for ProtocolVersion {
    type Err = Error;

    fn from_str(date: &str) -> Result<Self, Error> {
        Self::find(date).ok_or_else(|| {
            let known = Self::list(Self::ALL);
            let message = format!("{} is not a revision; these are: {known}", Quoted(date));
            Error::new(ErrorKind::Config, message)
        })
    }
}

impl fmt::Display for ProtocolVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for ProtocolVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for ProtocolVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for ProtocolVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
