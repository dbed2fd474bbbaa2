//! Text that no Rust string can hold: stray bytes, and halves of surrogate pairs. Both come from
//! programs that cut a text at a fixed length.

use bytestring::ByteString;

/// `json` with U+FFFD for each escape of half a surrogate pair, if it has any.
pub(crate) fn without_lone_surrogates(json: &str) -> Option<ByteString> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (None, 0);
    while let Some(offset) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += offset;
        at += match unit(at) {
            Some(0xD800..0xDC00) if matches!(unit(at + 6), Some(0xDC00..0xE000)) => 12,
            Some(0xD800..0xE000) => {
                mended.get_or_insert_with(|| json.to_owned()).replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended.map(ByteString::from)
}
