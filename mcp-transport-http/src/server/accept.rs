//! Which forms of answer a caller takes.
//!
//! For each form, the most specific range in `Accept` that matches it decides. A request with no range takes both.

use http::{HeaderMap, header::ACCEPT};

use crate::headers::{EVENT_STREAM, JSON, JSON_OR_EVENT_STREAM};

/// The media ranges that match each form, from the least specific to the most.
const JSON_RANGES: [&str; 3] = ["*/*", "application/*", JSON];
const EVENT_RANGES: [&str; 3] = ["*/*", "text/*", EVENT_STREAM];

/// Whether a request's `Accept` allows JSON, and whether it allows an event stream.
#[derive(Clone, Copy)]
pub(super) struct Accept {
    pub(super) json: bool,
    pub(super) events: bool,
}

impl Accept {
    const BOTH: Self = Self { json: true, events: true };

    pub(super) fn of(headers: &HeaderMap) -> Self {
        // Nearly every client sends exactly this.
        if headers.get_all(ACCEPT).iter().eq([JSON_OR_EVENT_STREAM]) {
            return Self::BOTH;
        }
        if ranges(headers).all(|range| range.name.is_empty()) {
            return Self::BOTH;
        }
        Self { json: allows(headers, JSON_RANGES), events: allows(headers, EVENT_RANGES) }
    }
}

/// One item of an `Accept` header.
struct MediaRange<'a> {
    name: &'a str,
    /// False if it has `q=0`.
    is_allowed: bool,
}

fn ranges(headers: &HeaderMap) -> impl Iterator<Item = MediaRange<'_>> {
    let values = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(|range| {
        let mut parts = range.split(';').map(str::trim_ascii);
        let name = parts.next().unwrap_or_default();
        MediaRange { name, is_allowed: !parts.any(is_zero_quality) }
    })
}

/// Whether the most specific of the `matching` ranges that the request gives is allowed. A range that is given
/// twice is allowed if either says so.
fn allows(headers: &HeaderMap, matching: [&str; 3]) -> bool {
    for name in matching.into_iter().rev() {
        let mut given =
            ranges(headers).filter(|range| range.name.eq_ignore_ascii_case(name)).peekable();
        if given.peek().is_some() {
            return given.any(|range| range.is_allowed);
        }
    }
    false
}

fn is_zero_quality(parameter: &str) -> bool {
    let Some((name, value)) = parameter.split_once('=') else { return false };
    name.eq_ignore_ascii_case("q") && value.parse::<f32>().is_ok_and(|quality| quality == 0.0)
}
