//! The result of a tool that returns one text, as most do. It is made in the text's own memory, so
//! a large one is never held twice.

use std::io::Write;

use bytes::{Buf, Bytes};
use bytestring::ByteString;

use crate::wire::{Error, RawJson, encode::ROOM};

const BEFORE: &[u8] = br#"{"content":[{"type":"text","text":""#;
const AFTER: &[u8] = br#""}]}"#;
/// A text below this size is copied, since allocators hand out a small block faster than they grow one.
const SHORT: usize = 512;

pub(crate) fn result(text: String) -> Result<RawJson, Error> {
    let needs_escape = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\');
    let mut json = text.into_bytes();
    // Counted in narrow sums, which compile to vector instructions.
    let count = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(needs_escape(byte))).sum::<u8>();
    let escapes: usize = json.chunks(128).map(|chunk| usize::from(count(chunk))).sum();

    // The text moves back by the most that it can grow, so that writing never overtakes reading.
    // The spare room is in front, since `Bytes` takes a vector that is full with no allocation.
    let (length, start) = (json.len(), ROOM + BEFORE.len());
    let gap = start + 5 * escapes;
    let size = length + gap + AFTER.len();
    if length < SHORT {
        let short = std::mem::replace(&mut json, Vec::with_capacity(size));
        json.extend_from_slice(&short);
    }
    json.reserve_exact(size - length);
    json.resize(length + gap, 0);
    json.copy_within(..length, gap);
    json[ROOM..start].copy_from_slice(BEFORE);
    let (mut read, mut written) = (gap, start);
    while escapes > 0 && read < json.len() {
        let plain = json[read..].iter().position(needs_escape).unwrap_or(json.len() - read);
        json.copy_within(read..read + plain, written);
        (read, written) = (read + plain + 1, written + plain);
        let Some(&byte) = json.get(read - 1) else { break };
        let mut room = &mut json[written..read];
        match byte {
            b'\n' => room.write_all(br"\n"),
            b'\r' => room.write_all(br"\r"),
            b'\t' => room.write_all(br"\t"),
            b'"' | b'\\' => room.write_all(&[b'\\', byte]),
            _ => write!(room, "\\u{byte:04x}"),
        }?;
        written = read - room.len();
    }
    json.truncate(if escapes > 0 { written } else { json.len() });
    json.extend_from_slice(AFTER);
    let mut json = Bytes::from(json);
    json.advance(ROOM);
    Ok(RawJson::trusted(ByteString::try_from(json).map_err(Error::other)?))
}

#[test]
fn a_text_is_written_the_same_whether_it_is_copied_or_grown() {
    for length in [0, 1, SHORT - 1, SHORT, SHORT + 1] {
        for unit in ["a", "a\"\n\u{1}"] {
            let text: String = unit.chars().cycle().take(length).collect();
            let quoted = serde_json::to_string(&text).unwrap();
            let expected = format!(r#"{{"content":[{{"type":"text","text":{quoted}}}]}}"#);
            assert_eq!(result(text).unwrap().as_str(), expected);
        }
    }
}
