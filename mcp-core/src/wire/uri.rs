//! Comparing the URIs of resources, which hosts percent-encode as they see fit.

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// The characters that mean something else when they are escaped.
const RESERVED: &[u8] = b":/?#[]@!$&'()*+,;=";

/// One spelling for all that mean the same: ASCII, with just those escapes that are needed.
pub(crate) fn normal(uri: &str) -> String {
    let (mut normal, mut rest) = (String::with_capacity(uri.len()), uri.as_bytes());
    while let Some((&first, after)) = rest.split_first() {
        let mut decoded = [first];
        let is_escape = first == b'%'
            && after
                .get(..2)
                .is_some_and(|digits| hex::decode_to_slice(digits, &mut decoded).is_ok());
        let byte = if is_escape { decoded[0] } else { first };
        if byte.is_ascii_alphanumeric()
            || b"-._~".contains(&byte)
            || !is_escape && RESERVED.contains(&byte)
        {
            normal.push(byte.into());
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
        rest = if is_escape { &after[2..] } else { after };
    }
    normal
}

/// The text that a part of a URI stands for, if that is UTF-8.
pub(crate) fn decoded(part: &str) -> Option<String> {
    Some(percent_decode_str(part).decode_utf8().ok()?.into())
}

/// The URIs that `uri` is a part of: `a://b/c#d` is in `a://b/c`, `a://b/` and `a://b`.
pub(crate) fn parents(uri: &str) -> impl Iterator<Item = &str> {
    let start = uri.find("://").map_or(0, |scheme| scheme + 3);
    let marks = uri.match_indices(['/', '?', '#']).filter(move |(at, _)| *at >= start);
    let ends = marks.flat_map(|(at, mark)| [Some(at), (mark == "/").then_some(at + 1)]).flatten();
    ends.filter(move |end| (start + 1..uri.len()).contains(end)).map(|end| &uri[..end])
}
