//! Showing a peer's text safely: it can neither forge a log line nor fill the log.

use std::fmt;

/// How many characters are shown.
const MAX_CHARACTERS: usize = 200;

/// Shows a peer's text in an error or a log line: quoted, escaped and cut to 200 characters.
#[derive(Debug)]
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_CHARACTERS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
