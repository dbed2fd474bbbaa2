//! Request ids.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use crate::wire::{RawJson, json};

/// A request id or a progress token: a string or a number, echoed with its type.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Integer(i64),
    Text(Box<str>),
    /// A number that no `i64` holds, as it was spelled.
    Number(Box<str>),
}

impl Id {
    /// Reads valid JSON. Two spellings of one value give equal ids.
    pub(crate) fn from_json(json: &str) -> Option<Self> {
        if let Ok(integer) = json.parse() {
            return Some(Self(Repr::Integer(integer)));
        }
        if let Some(text) = json::string(json) {
            return Some(Self(Repr::Text(text.into())));
        }
        let number: f64 = json.parse().ok()?;
        Some(Self(json::whole_number(number).map_or(Repr::Number(json.into()), Repr::Integer)))
    }

    /// The number that it spells, or else itself. Our own ids and tokens are numbers, and some peers
    /// return them as strings.
    pub(crate) fn as_ours(&self) -> Self {
        match &self.0 {
            Repr::Text(text) => text.parse::<i64>().map_or_else(|_| self.clone(), Self::from),
            _ => self.clone(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match &self.0 {
            Repr::Integer(_) => 0,
            Repr::Text(text) | Repr::Number(text) => text.len(),
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Repr::Integer(n) => out.extend_from_slice(itoa::Buffer::new().format(*n).as_bytes()),
            Repr::Text(text) => super::encode::string(text, out),
            Repr::Number(spelling) => out.extend_from_slice(spelling.as_bytes()),
        }
    }
}

impl From<i64> for Id {
    fn from(integer: i64) -> Self {
        Self(Repr::Integer(integer))
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self(Repr::Text(text.into()))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Integer(integer) => integer.fmt(f),
            Repr::Text(text) => fmt::Display::fmt(&crate::wire::Quoted(text), f),
            Repr::Number(spelling) => write!(f, "{spelling:.40}"),
        }
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Repr::Integer(integer) => integer.serialize(serializer),
            Repr::Text(text) => text.serialize(serializer),
            Repr::Number(spelling) => RawJson::trusted(&**spelling).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(RawJson::deserialize(deserializer)?.as_str())
            .ok_or_else(|| D::Error::custom("expected a string or an integer"))
    }
}
