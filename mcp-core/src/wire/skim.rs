//! Finding the id of a message that cannot be parsed, because it is too large, too deep or broken.
//!
//! The memory that this takes does not depend on the message.

use std::fmt;

use serde::{
    Deserializer as _,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{Error, Id, Likeness, RawJson, Refusal};

/// How many bytes of the top level of a message are kept.
const MAX_OUTLINE: usize = 4096;

/// Reads a message of any size in constant memory, so that its refusal can carry its id and the
/// caller does not wait for ever. The id is often the last member.
#[derive(Debug, Default)]
pub struct Skim {
    /// The top level of the message, with every nested object and array emptied.
    outline: Vec<u8>,
    /// How many objects and arrays are open now.
    depth: usize,
    /// The greatest depth so far.
    deepest: usize,
    in_string: bool,
    /// Whether the last byte was a backslash that escapes the next one.
    escaped: bool,
}

impl Skim {
    /// Skims a message that is all there.
    pub(crate) fn of(message: &[u8]) -> Self {
        let mut skim = Self::default();
        skim.feed(message);
        skim
    }

    /// Reads the next part of the message.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            if self.in_string && !self.escaped && self.depth > 1 {
                // Nothing of a nested string is kept, so only its end and its escapes matter.
                let plain_length = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
                bytes = &bytes[plain_length..];
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            bytes = rest;
            let depth_before = self.depth;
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
            // The brackets of a nested value belong to the top level, and what is between them does not.
            let is_at_top_level = depth_before.min(self.depth) <= 1;
            if is_at_top_level && self.outline.len() < MAX_OUTLINE {
                self.outline.push(byte);
            }
        }
    }

    /// How deep the message is nested.
    pub(super) fn deepest(&self) -> usize {
        self.deepest
    }

    /// Whether the message looks like a response.
    pub(super) fn found_a_response(self) -> bool {
        self.refuse(Error::other("")).looks_like == Likeness::Response
    }

    /// Refuses the message that was read, with its id if it has one.
    pub fn refuse(self, error: Error) -> Refusal {
        let mut refusal = Refusal { id: None, error, looks_like: Likeness::Nothing };
        let outline = self.outline.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.outline);
        // The outline may be broken too; what came before the break has been noted.
        let _ = serde_json::Deserializer::from_slice(outline)
            .deserialize_map(OutlineVisitor { refusal: &mut refusal });
        refusal
    }
}

/// Notes in a refusal the id and the kind of the message, member by member.
struct OutlineVisitor<'a> {
    refusal: &'a mut Refusal,
}

impl<'de> Visitor<'de> for OutlineVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "id" => {
                    self.refusal.id = Id::from_json(map.next_value::<RawJson>()?.as_str());
                    continue;
                }
                "method" => self.refusal.looks_like = Likeness::Request,
                "result" | "error" => self.refusal.looks_like = Likeness::Response,
                _ => {}
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
