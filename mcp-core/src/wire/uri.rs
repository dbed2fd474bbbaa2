//! Comparing the URIs of resources, which hosts percent-encode as they see fit.

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// The characters that mean something else when they are escaped.
const RESERVED: &[u8] = b":/?#[]@!$&'()*+,;=";

/// One spelling for all that mean the same: ASCII, with just those escapes that are needed.
pub fn normal(uri: &str) -> String {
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
pub fn decoded(part: &str) -> Option<String> {
    Some(percent_decode_str(part).decode_utf8().ok()?.into())
}

/// The URIs that `uri` is a part of: `a://b/c#d` is in `a://b/c`, `a://b/` and `a://b`.
pub fn parents(uri: &str) -> impl Iterator<Item = &str> {
    let start = uri.find("://").map_or(0, |scheme| scheme + 3);
    let marks = uri.match_indices(['/', '?', '#']).filter(move |(at, _)| *at >= start);
    let ends = marks.flat_map(|(at, mark)| [Some(at), (mark == "/").then_some(at + 1)]).flatten();
    ends.filter(move |end| (start + 1..uri.len()).contains(end)).map(|end| &uri[..end])
}

/// Whether `uri` is `whole` or one of its parts, however each is spelled. `a://doc1/page` lies within `a://doc1`,
/// and `a://doc10` does not.
pub fn is_within(uri: &str, whole: &str) -> bool {
    let uri = normal(uri);
    let whole = normal(whole);
    uri == whole || parents(&uri).any(|parent| parent == whole)
}

/// The ways in which a rule that is written in plain text must take a [normal] URI. The first is decoded but for
/// the signs that part a URI. Where it differs, the second is what a function makes of it that takes its
/// variables for a path: wholly decoded, and with no empty or `.` segments.
pub fn plain_spellings(normal: &str) -> Vec<String> {
    let mut kept = normal.replace("%25", "%2525");
    for sign in b"/?#" {
        let escape = percent_encode_byte(*sign);
        kept = kept.replace(escape, &escape.replace('%', "%25"));
    }
    let first = percent_decode_str(&kept).decode_utf8_lossy().into_owned();

    let decoded = percent_decode_str(normal).decode_utf8_lossy().replace('\\', "/");
    let start = decoded.find("://").map_or(0, |scheme| scheme + 3);
    let (scheme, rest) = decoded.split_at(start);
    let last = rest.matches('/').count();
    let is_kept = |(index, segment): &(usize, &str)| match *segment {
        "" => *index == 0 || *index == last,
        other => other != ".",
    };
    let segments: Vec<_> =
        rest.split('/').enumerate().filter(is_kept).map(|(_, segment)| segment).collect();
    let second = scheme.to_owned() + &segments.join("/");

    if second == first { vec![first] } else { vec![first, second] }
}
