//! Comparing the URIs of resources, which hosts percent-encode as they see fit.
//!
//! Two URIs are compared only in their [`normal`] spellings.

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// The characters that mean something else when they are escaped.
const RESERVED: &[u8] = b":/?#[]@!$&'()*+,;=";

/// The one spelling of all URIs that mean the same as `uri`: ASCII, with only the escapes that are needed.
pub fn normal(uri: &str) -> String {
    let mut normal = String::with_capacity(uri.len());
    let mut rest = uri.as_bytes();
    while let Some(&first) = rest.first() {
        let escaped = leading_escape(rest);
        let byte = escaped.unwrap_or(first);
        let is_unreserved = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        let is_delimiter = escaped.is_none() && RESERVED.contains(&byte);
        if is_unreserved || is_delimiter {
            normal.push(byte.into());
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
        rest = if escaped.is_some() { &rest[3..] } else { &rest[1..] };
    }
    normal
}

/// The byte that the escape at the start of `text` stands for, if it starts with one such as `%2F`.
fn leading_escape(text: &[u8]) -> Option<u8> {
    let digits = text.strip_prefix(b"%")?.get(..2)?;
    let mut byte = [0];
    hex::decode_to_slice(digits, &mut byte).ok()?;
    Some(byte[0])
}

/// The length of the scheme with its `://`, or 0 if `uri` has no `://`.
fn scheme_length(uri: &str) -> usize {
    uri.find("://").map_or(0, |offset| offset + "://".len())
}

/// The text that a part of a URI stands for, if that is UTF-8.
pub fn decoded(part: &str) -> Option<String> {
    Some(percent_decode_str(part).decode_utf8().ok()?.into())
}

/// The URIs that `uri` is a part of: `a://b/c#d` is in `a://b/c`, `a://b/` and `a://b`.
pub fn parents(uri: &str) -> impl Iterator<Item = &str> {
    let start = scheme_length(uri);
    let delimiters = uri.match_indices(['/', '?', '#']).filter(move |(at, _)| *at >= start);
    // A parent ends before any delimiter, and another one ends after a slash.
    let ends =
        delimiters.flat_map(|(at, delimiter)| if delimiter == "/" { at..=at + 1 } else { at..=at });
    ends.filter(move |end| start < *end && *end < uri.len()).map(|end| &uri[..end])
}

/// Whether `uri` is `whole` or one of its parts, however each is spelled. `a://doc1/page` lies within `a://doc1`,
/// and `a://doc10` does not.
pub fn is_within(uri: &str, whole: &str) -> bool {
    let uri = normal(uri);
    let whole = normal(whole);
    uri == whole || parents(&uri).any(|parent| parent == whole)
}

/// The spellings of a [normal] URI that a rule written in plain text must be tried against.
///
/// The first is decoded, except for the signs that divide a URI into its parts. The second is the URI as a function
/// sees it that uses its variables as a path: wholly decoded, and with no empty or `.` segments. It is left out if it
/// equals the first.
pub fn plain_spellings(normal: &str) -> Vec<String> {
    let decoded = decoded_but_for_delimiters(normal);
    let as_path = decoded_as_path(normal);
    if as_path == decoded { vec![decoded] } else { vec![decoded, as_path] }
}

/// A normal URI with every escape decoded, except for those of `%`, `/`, `?` and `#`.
fn decoded_but_for_delimiters(normal: &str) -> String {
    // An escape that is to stay is escaped once more, so that decoding restores it.
    let mut protected = normal.replace("%25", "%2525");
    for delimiter in b"/?#" {
        let escape = percent_encode_byte(*delimiter);
        protected = protected.replace(escape, &escape.replace('%', "%25"));
    }
    percent_decode_str(&protected).decode_utf8_lossy().into_owned()
}

/// A normal URI wholly decoded, with `/` for `\`, and without the segments that a file system would ignore.
fn decoded_as_path(normal: &str) -> String {
    let decoded = percent_decode_str(normal).decode_utf8_lossy().replace('\\', "/");
    let (scheme, path) = decoded.split_at(scheme_length(&decoded));
    let last_index = path.matches('/').count();
    let mut segments = Vec::new();
    for (index, segment) in path.split('/').enumerate() {
        // An empty segment at either end stands for a leading or a trailing slash.
        let is_doubled_slash = segment.is_empty() && index != 0 && index != last_index;
        if !is_doubled_slash && segment != "." {
            segments.push(segment);
        }
    }
    scheme.to_owned() + &segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::is_within;

    #[test]
    fn a_uri_lies_within_itself_and_its_parents() {
        for uri in ["a://doc1", "a://doc1/", "a://doc1/page/2", "a://doc1?v=2", "a://doc1#top"] {
            assert!(is_within(uri, "a://doc1"), "{uri}");
        }
        assert!(is_within("a://doc1/page", "a://doc1/"));
        assert!(!is_within("a://doc1", "a://doc1/page"));
    }

    #[test]
    fn a_longer_name_is_another_resource() {
        assert!(!is_within("a://doc10", "a://doc1"));
        assert!(!is_within("a://doc10/page", "a://doc1"));
        assert!(!is_within("a://doc1", "a://doc10"));
    }

    #[test]
    fn the_spelling_of_a_uri_makes_no_difference() {
        assert!(is_within("a://%64oc1/page", "a://doc1"));
        assert!(is_within("a://café/menu", "a://caf%c3%a9"));
    }

    #[test]
    fn neither_an_escaped_slash_nor_a_scheme_makes_a_parent() {
        assert!(!is_within("a://doc1%2Fpage", "a://doc1"));
        assert!(!is_within("a://doc1", "a://"));
    }
}
