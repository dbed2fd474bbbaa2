//! JSON that is kept as text until someone needs its contents.

use std::fmt;

use bytestring::ByteString;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, ser::Error as _,
};
use serde_json::value::RawValue;

use super::{Error, json::parse};

/// Valid JSON, held as text. Clones share the text.
///
/// ```
/// let json = mcp_transports::RawJson::new(&[1, 2])?;
/// assert_eq!(json.as_str(), "[1,2]");
/// assert_eq!(json.parse::<Vec<u8>>()?, [1, 2]);
/// # Ok::<_, mcp_transports::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct RawJson(ByteString);

impl RawJson {
    /// Serializes `value`.
    pub fn new(value: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        Ok(Self(serde_json::to_string(value)?.into()))
    }

    /// `text` must be valid JSON with no space around it.
    pub(crate) fn trusted(text: impl Into<ByteString>) -> Self {
        Self(text.into())
    }

    pub(crate) const fn empty_object() -> Self {
        Self(ByteString::from_static("{}"))
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Parses the text. An error names the path of the value that is wrong.
    ///
    /// It also fails if a `T` would take over 16 MiB and over 8 times the size of the text. For a text
    /// that you trust, give [`RawJson::as_str`] to `serde_json`, which has no such limit.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        parse(&self.0).map_err(Error::other)
    }

    pub(crate) fn into_text(self) -> ByteString {
        self.0
    }

    pub(crate) fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }
}

impl fmt::Debug for RawJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for RawJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(S::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(Self(text.into()))
    }
}
