//! Guessing at secrets by their names and their forms.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::{HIDDEN, Secrets};

/// How the name of a secret ends.
const NAME: &str = r"(?:password|passwd|passphrase|secret|secret[-_]key[-_]base|token|(?:api|access|private|secret)[-_ ]?key|[-_]key|_pat|_pass|_pwd|authorization|cookie|credentials?|requeststate)";

/// In each, the first group leads up to the second, which is the secret.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        // A member of JSON, and of JSON within a string.
        format!(r#"((?:progress)?{NAME}"\s*:\s*")((?:[^"\\]|\\.)*)"#),
        format!(r#"({NAME}\\"\s*:\s*\\")((?:\\\\\\"|\\[^"]|[^"\\])*)"#),
        r"(\b(?:bearer|basic|dpop) )([\w.~+/=-]{16,})".into(),
        format!(r#"({NAME}s?\\?"\s*:\s*\[)([^\]]+)"#),
        // A variable, a flag, or a part of a query.
        format!(r#"((?:{NAME}|[?&](?:key|sig|code))=)([^\s"\\&]+)"#),
        r#"(://[^\s/:@"]*:)([^\s/@"]+)@"#.into(),
    ];
    patterns.iter().flat_map(|pattern| Regex::new(&format!("(?i){pattern}"))).collect()
});

pub(crate) fn without_likely_secrets(text: String) -> String {
    PATTERNS
        .iter()
        .fold(text, |text, pattern| pattern.replace_all(&text, without_secret).into_owned())
}

fn without_secret(found: &Captures) -> String {
    let (whole, lead, secret) = (&found[0], &found[1], &found[2]);
    if lead.starts_with("progressToken") {
        return whole.to_owned();
    }
    format!("{lead}{HIDDEN}{}", &whole[lead.len() + secret.len()..])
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
        let flagged = words.windows(2).filter(|it| it[0].starts_with('-') && Self::is_name(it[0]));
        let mut found: Vec<_> = flagged.map(|it| it[1].to_owned()).collect();
        for word in words {
            let within = PATTERNS.iter().flat_map(|pattern| pattern.captures_iter(word));
            found.extend(within.map(|it| it[2].to_owned()));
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
        let is_word = |segment: &str| {
            segment.len() < 16
                && segment.chars().all(|it| it.is_ascii_lowercase() || "-_.".contains(it))
        };
        let segments = rest.split(['?', '#']).next().unwrap_or(rest).split('/').skip(1);
        segments.filter(|it| it.len() >= 8 && !is_word(it)).map(String::from).collect()
    }
}
