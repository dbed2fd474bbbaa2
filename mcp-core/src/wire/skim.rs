//! Finding the id of a message that cannot be parsed.

use std::fmt;

use serde::{
    Deserializer as _,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{Likeness, Refusal};
use crate::wire::{Error, Id, RawJson};

const MAX_OUTLINE: usize = 4096;

/// Reads a message of any size in constant memory, so that its refusal can carry its id and the
/// caller does not wait for ever. The id is often the last member.
#[derive(Debug, Default)]
pub struct Skim {
    /// The top level of the message, with every nested object and array emptied.
    outline: Vec<u8>,
    depth: usize,
    deepest: usize,
    in_string: bool,
    escaped: bool,
}

impl Skim {
    pub(crate) fn of(message: &[u8]) -> Self {
        let mut skim = Self::default();
        skim.feed(message);
        skim
    }

    /// Reads the next part of the message.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            if self.in_string && !self.escaped && self.depth > 1 {
                bytes = &bytes[memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            bytes = rest;
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b' ' | b'\t' | b'\r' | b'\n' => continue,
                _ => {}
            }
            self.deepest = self.deepest.max(self.depth);
            if before.min(self.depth) <= 1 && self.outline.len() < MAX_OUTLINE {
                self.outline.push(byte);
            }
        }
    }

    pub(super) fn deepest(&self) -> usize {
        self.deepest
    }

    pub(super) fn found_a_response(self) -> bool {
        self.refuse(Error::other("")).looks_like == Likeness::Response
    }

    /// Refuses the message that was read, with its id if it has one.
    pub fn refuse(self, error: Error) -> Refusal {
        let mut refusal = Refusal { id: None, error, looks_like: Likeness::Nothing };
        let outline = self.outline.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.outline);
        // The outline may be broken too; what came before the break has been noted.
        let _ = serde_json::Deserializer::from_slice(outline).deserialize_map(Note(&mut refusal));
        refusal
    }
}

struct Note<'a>(&'a mut Refusal);

impl<'de> Visitor<'de> for Note<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "id" => {
                    self.0.id = Id::from_json(map.next_value::<RawJson>()?.as_str());
                    continue;
                }
                "method" => self.0.looks_like = Likeness::Request,
                "result" | "error" => self.0.looks_like = Likeness::Response,
                _ => {}
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
