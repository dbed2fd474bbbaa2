//! Escapes of half a surrogate pair, which JSON allows and no Rust string can hold.
//!
//! Like stray bytes, they come from programs that cut a text at a fixed length.

use std::ops::Range;

use bytestring::ByteString;

/// The length of an escape such as `\u00e9`.
const ESCAPE_LENGTH: usize = 6;
/// The UTF-16 code units that start a pair.
const HIGH_SURROGATES: Range<u16> = 0xD800..0xDC00;
/// The UTF-16 code units that end a pair.
const LOW_SURROGATES: Range<u16> = 0xDC00..0xE000;

/// `json` with U+FFFD for each escape of half a surrogate pair, or `None` if it has no such escape.
pub(super) fn without_lone_surrogates(json: &str) -> Option<ByteString> {
    let mut mended = None;
    let mut from = 0;
    while let Some(start) = find_lone_surrogate(json, from) {
        from = start + ESCAPE_LENGTH;
        mended.get_or_insert_with(|| json.to_owned()).replace_range(start..from, "\\ufffd");
    }
    mended.map(ByteString::from)
}

/// Where the first escape of half a surrogate pair starts, at or after `from`, which must not lie within an escape.
pub(super) fn find_lone_surrogate(json: &str, from: usize) -> Option<usize> {
    let mut at = from;
    loop {
        at += memchr::memchr(b'\\', json.as_bytes().get(at..)?)?;
        if is_escape_in(HIGH_SURROGATES, json, at) {
            if !is_escape_in(LOW_SURROGATES, json, at + ESCAPE_LENGTH) {
                return Some(at);
            }
            at += 2 * ESCAPE_LENGTH;
        } else if is_escape_in(LOW_SURROGATES, json, at) {
            return Some(at);
        } else {
            // The escaped character is passed too, since it may be another backslash.
            at += 2;
        }
    }
}

/// Whether `json` has a `\u` escape of one of `code_units` at the offset `at`.
#[inline]
fn is_escape_in(code_units: Range<u16>, json: &str, at: usize) -> bool {
    let Some(escape) = json.get(at..at + ESCAPE_LENGTH) else { return false };
    let Some(digits) = escape.strip_prefix("\\u") else { return false };
    u16::from_str_radix(digits, 16).is_ok_and(|code_unit| code_units.contains(&code_unit))
}
