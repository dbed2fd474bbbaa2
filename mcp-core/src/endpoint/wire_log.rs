//! A log of the frames that pass, with secrets hidden.
//!
//! Secrets are hidden before a line is cut, and a line never has a control character in it.

use std::{collections::VecDeque, fmt, sync::Arc};

use parking_lot::Mutex;

use crate::secrets::{Secrets, without_likely_secrets};

/// How many bytes of a frame are shown.
const MAX_LINE: usize = 16 * 1024;
/// A shorter secret is not hidden, since it is too likely to be in a frame by chance.
const SHORTEST_SECRET: usize = 8;
/// How many tokens are remembered. A login may bring a new token every few minutes.
const MAX_TOKENS: usize = 256;

/// Shows each frame of an [`Endpoint`](crate::Endpoint) as a line: `-> JSON` if it is sent, and `<- JSON`
/// if it is received. A line is cut at 16 KiB.
///
/// It hides the values that transports have [named](WireLog::hide), text under a name such as `password`,
/// `apiKey` or `access_token`, bearer tokens, and the passwords and keys in URLs.
#[derive(Clone)]
pub struct WireLog {
    write: Arc<dyn Fn(&str) + Send + Sync>,
    secrets: Secrets,
    /// The secrets that came from [`WireLog::hide_token`], the oldest first.
    tokens: Arc<Mutex<VecDeque<String>>>,
}

impl WireLog {
    /// Gives each line to `write`, which must be quick.
    pub fn new(write: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { write: Arc::new(write), secrets: Secrets::new(), tokens: Arc::default() }
    }

    /// Hides this value from now on, wherever it appears, unless it has fewer than 8 bytes.
    pub fn hide(&self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET {
            self.secrets.add(secret);
        }
    }

    /// [`WireLog::hide`], for a value that is replaced from time to time. The latest 256 are hidden.
    pub fn hide_token(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        if tokens.iter().rev().any(|known| known == token) {
            return;
        }
        self.hide(token);
        tokens.push_back(token.to_owned());
        if tokens.len() > MAX_TOKENS
            && let Some(oldest) = tokens.pop_front()
        {
            self.secrets.remove(&oldest);
        }
    }

    /// Logs a frame that is sent. [`duplex`](crate::duplex) does this itself.
    pub fn sent(&self, frame: &[u8]) {
        self.log("->", frame);
    }

    /// Logs a frame that is received. [`Endpoint::decode`](crate::Endpoint::decode) does this itself.
    pub fn received(&self, frame: &[u8]) {
        self.log("<-", frame);
    }

    fn log(&self, arrow: &str, frame: &[u8]) {
        // More is searched than is shown, so that a secret is not cut in two before it is hidden.
        let start = frame.get(..2 * MAX_LINE).unwrap_or(frame);
        let masked = self.secrets.hide(start.trim_ascii());
        let mut text = without_likely_secrets(String::from_utf8_lossy(&masked).into_owned());
        if text.len() > MAX_LINE || start.len() < frame.len() {
            text.truncate(text.floor_char_boundary(MAX_LINE));
            text += &format!("... ({} bytes)", frame.len());
        }
        (self.write)(&format!("{arrow} {}", text.replace(char::is_control, " ")));
    }
}

impl fmt::Debug for WireLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WireLog").finish_non_exhaustive()
    }
}
