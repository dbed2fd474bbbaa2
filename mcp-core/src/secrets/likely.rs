//! Guessing at secrets by their names and their forms.
//!
//! A guess can miss a secret or hide what is none. So it may change a log, but never data that is passed on.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::{HIDDEN, Secrets};

/// How the name of a secret ends.
const NAME: &str = r"(?:password|passwd|passphrase|secret|secret[-_]key[-_]base|token|(?:api|access|private|secret)[-_ ]?key|[-_]key|_pat|_pass|_pwd|authorization|cookie|credentials?|requeststate)";

/// The forms in which secrets appear. In each pattern, the first group leads up to the second, which is the secret.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        // A member of JSON. `progressToken` is matched whole, so that `without_secret` can spare it.
        format!(r#"((?:progress)?{NAME}"\s*:\s*")((?:[^"\\]|\\.)*)"#),
        // A member of JSON that is within a string.
        format!(r#"({NAME}\\"\s*:\s*\\")((?:\\\\\\"|\\[^"]|[^"\\])*)"#),
        // The value of an `Authorization` header.
        r"(\b(?:bearer|basic|dpop) )([\w.~+/=-]{16,})".into(),
        // A list of secrets in JSON.
        format!(r#"({NAME}s?\\?"\s*:\s*\[)([^\]]+)"#),
        // A variable, a flag, or a part of a query.
        format!(r#"((?:{NAME}|[?&](?:key|sig|code))=)([^\s"\\&]+)"#),
        // The password in a URL.
        r#"(://[^\s/:@"]*:)([^\s/@"]+)@"#.into(),
    ];
    patterns.iter().flat_map(|pattern| Regex::new(&format!("(?i){pattern}"))).collect()
});

/// `text` with `[hidden]` in place of all that looks like a secret.
pub(crate) fn without_likely_secrets(mut text: String) -> String {
    for pattern in PATTERNS.iter() {
        text = pattern.replace_all(&text, without_secret).into_owned();
    }
    text
}

/// The replacement for one match of the [`PATTERNS`].
fn without_secret(found: &Captures) -> String {
    let whole = &found[0];
    let lead = &found[1];
    let secret = &found[2];
    // A progress token is only named like a secret.
    if lead.starts_with("progressToken") {
        return whole.to_owned();
    }
    let after_secret = &whole[lead.len() + secret.len()..];
    format!("{lead}{HIDDEN}{after_secret}")
}

impl Secrets {
    /// Whether a variable, a header or a flag is named like a secret, as `API_KEY` and `--token` are.
    pub fn is_name(name: &str) -> bool {
        static PATTERN: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(&format!("(?i)(?:{NAME}|^key)$")).ok());
        PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(name.trim()))
    }

    /// What looks like a secret in a command line or a URL: a bearer token, a password, or the value of a flag
    /// or a parameter with such [a name](Secrets::is_name).
    pub fn found_in(words: &[impl AsRef<str>]) -> Vec<String> {
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let mut found = Vec::new();
        for (flag, value) in words.iter().zip(words.iter().skip(1)) {
            if flag.starts_with('-') && Self::is_name(flag) {
                found.push((*value).to_owned());
            }
        }
        for word in words {
            for pattern in PATTERNS.iter() {
                found.extend(pattern.captures_iter(word).map(|groups| groups[2].to_owned()));
            }
        }
        found
    }

    /// The segments of an HTTP URL's path that may be keys. A key there has no name, so these are all that have
    /// 8 bytes or more, except for short words in lower case.
    pub fn found_in_path(url: &str) -> Vec<String> {
        let Some((scheme, rest)) = url.trim().split_once("://") else { return Vec::new() };
        if !scheme.to_ascii_lowercase().starts_with("http") {
            return Vec::new();
        }
        let host_and_path = rest.split(['?', '#']).next().unwrap_or(rest);
        let segments = host_and_path.split('/').skip(1);
        segments
            .filter(|segment| segment.len() >= 8 && !is_short_word(segment))
            .map(String::from)
            .collect()
    }
}

/// Whether a segment of a path reads like `messages` or `mcp-server`, and not like a key.
fn is_short_word(segment: &str) -> bool {
    segment.len() < 16
        && segment.chars().all(|sign| sign.is_ascii_lowercase() || "-_.".contains(sign))
}
