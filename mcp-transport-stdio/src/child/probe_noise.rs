//! What the Python SDK 1.x prints when it gets `server/discover`, a method that it does not know.
//!
//! Up to 1.6 at least, it ends with a traceback; later it warns at length. The connection then works, so
//! neither is the user's concern.

/// Whether such a report could start with `line`.
pub(super) fn may_begin(line: &str) -> bool {
    line.contains("Traceback (most recent call last)")
        || line.contains("Failed to validate request")
}

/// How many of these lines, of which the first [`may_begin`] a report, are about the probe.
pub(super) fn length(lines: &[String]) -> usize {
    // The SDK notes each request that it takes. What follows such a note is about the next request.
    let next_request = lines.iter().position(|line| line.contains("Processing request"));
    let lines = &lines[..next_request.unwrap_or(lines.len())];
    if !lines.iter().any(|line| names_probe(line)) {
        return 0;
    }
    // The report ends with a link to pydantic's documentation.
    let last =
        lines.iter().rposition(|line| names_probe(line) || line.contains("errors.pydantic.dev"));
    let end = last.map_or(0, |last| last + 1);
    end + lines[end..].iter().take_while(|line| is_continuation(line)).count()
}

fn names_probe(line: &str) -> bool {
    line.contains("server/discover")
}

/// Whether a line is empty, the rest of a wrapped link, or the frame that is drawn around a traceback.
fn is_continuation(line: &str) -> bool {
    line.is_empty() || (line.starts_with(' ') && !line.trim().contains(' '))
}
