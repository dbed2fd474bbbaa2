//! Values that must not be shown.

use std::{
    borrow::Cow,
    collections::VecDeque,
    fmt,
    sync::{Arc, LazyLock},
};

use memchr::memmem;
use regex_lite::{Captures, Regex};

use crate::lock::Lock;

const HIDDEN: &str = "[hidden]";
/// How the name of a secret ends.
const NAME: &str = r"(?:password|passwd|passphrase|secret|token|(?:api|access|private|secret)[-_ ]?key|[-_]key|_pat|_pass|_pwd|authorization|cookie|credentials?|requeststate)";
/// A token may bring a new one every few minutes.
const MAX_SPELLINGS: usize = 1024;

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

pub(super) fn without_likely_secrets(text: String) -> String {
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

/// Values to replace by `[hidden]`, in a log or in [what a server sends](crate::ClientConfig::hide). Clones
/// share them. Only the value itself is found, also within JSON, and not one that is encoded or cut.
///
/// ```
/// let secrets = mcp_transports::exchange::Secrets::new();
/// secrets.add("open sesame");
/// assert_eq!(*secrets.hide(b"he said open sesame"), *b"he said [hidden]");
/// ```
#[derive(Clone, Default)]
pub struct Secrets(Arc<Lock<VecDeque<String>>>);

impl Secrets {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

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

    /// Adds a value. Beyond 1,024 the oldest are forgotten.
    pub fn add(&self, secret: &str) {
        let escaped = |text: &str| {
            let json = serde_json::Value::from(text).to_string();
            json[1..json.len() - 1].to_owned()
        };
        let mut known = self.0.lock();
        for spelling in [secret.to_owned(), escaped(secret), escaped(&escaped(secret))] {
            known.retain(|other| *other != spelling);
            known.extend(Some(spelling).filter(|it| !it.is_empty()));
        }
        let excess = known.len().saturating_sub(MAX_SPELLINGS);
        known.drain(..excess);
    }

    /// `text` without them.
    pub fn hide<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut found = Vec::new();
        for secret in self.0.lock().iter() {
            found.extend(memmem::find_iter(text, secret).map(|at| (at, at + secret.len())));
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable();
        let (mut shown, mut done) = (Vec::new(), 0);
        for (start, end) in found {
            // One may lie within another.
            if let Some(between) = text.get(done..start) {
                shown.extend([between, HIDDEN.as_bytes()].concat());
            }
            done = done.max(end);
        }
        shown.extend(&text[done..]);
        shown.into()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
