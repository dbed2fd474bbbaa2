//! Copying a W3C trace context into a request's `_meta`.
//!
//! The fields may be all the headers of some HTTP request, so none but the three of the trace context is copied.

use mcp_core::{Error, Request, exchange::Quoted};

use crate::meta;

/// How many hex digits the version, the trace id, the parent id and the flags of a `traceparent` have.
const TRACEPARENT_DIGITS: [usize; 4] = [2, 32, 16, 2];

/// The request with the `traceparent`, `tracestate` and `baggage` among `fields`. Several values of the last two
/// are joined, as several headers of one name would be.
pub(crate) fn with_context(
    mut request: Request,
    fields: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
) -> Result<Request, Error> {
    for (name, value) in fields {
        let name = name.as_ref().trim().to_ascii_lowercase();
        let value = String::from_utf8_lossy(value.as_ref().trim_ascii());
        let value = match name.as_str() {
            "traceparent" if is_traceparent(&value) => value.to_ascii_lowercase(),
            "traceparent" => {
                tracing::warn!("left out the malformed traceparent {}", Quoted(&value));
                continue;
            }
            "tracestate" | "baggage" if !value.is_empty() => match request.meta::<String>(&name) {
                Some(earlier) => format!("{earlier},{value}"),
                None => value.into_owned(),
            },
            _ => continue,
        };
        request = meta::with_entry(&request, &name, &value)?;
    }
    Ok(request)
}

/// Whether `text` begins with the four parts of a `traceparent`. A later version of the format may add more.
fn is_traceparent(text: &str) -> bool {
    let mut parts = text.split('-');
    TRACEPARENT_DIGITS.iter().all(|&digits| parts.next().is_some_and(|part| is_hex(part, digits)))
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
