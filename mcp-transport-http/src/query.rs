//! Reading a parameter from a request's query, where some clients put their key or their session's id.

use std::borrow::Cow;

use http::Uri;
use percent_encoding::percent_decode_str;

/// The value of a query parameter, whose name may be in any letter case. A `+` stays a `+`, because
/// keys and ids have no spaces and people paste them unescaped.
pub fn query<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    percent_decode_str(value).decode_utf8().ok()
}
