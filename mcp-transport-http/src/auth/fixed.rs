//! The table behind [`Auth::tokens`](super::Auth::tokens).
//!
//! It holds only the tokens' digests, and a lookup takes the same time whichever token matches, or if none does.

use std::collections::BTreeMap;

use mcp_core::Caller;
use orion::{hazardous::hash::sha2::sha256::Digest, util::secure_cmp};

use super::key::Key;

/// Tokens that are known ahead, each with its caller.
pub(super) struct FixedTokens(Vec<FixedToken>);

struct FixedToken {
    digest: Digest,
    caller: Caller,
}

/// Two identities that were given the same token.
#[derive(Clone)]
pub(super) struct SharedToken {
    pub(super) first: String,
    pub(super) second: String,
}

impl FixedTokens {
    pub(super) fn new(tokens: impl IntoIterator<Item = (impl AsRef<str>, Caller)>) -> Self {
        let tokens = tokens.into_iter().map(|(token, caller)| FixedToken {
            digest: Key::new(token.as_ref()).digest(),
            caller,
        });
        Self(tokens.collect())
    }

    /// The caller whose token is `key`.
    pub(super) fn find(&self, key: &Key) -> Option<&Caller> {
        let given = key.digest();
        let mut found = None;
        // The loop goes on after a match, since stopping there would show where the match is.
        for token in &self.0 {
            if secure_cmp(token.digest.as_ref(), given.as_ref()).is_ok() {
                found = Some(&token.caller);
            }
        }
        found
    }

    /// Two identities that have the same token, if there are any.
    pub(super) fn find_shared(&self) -> Option<SharedToken> {
        let mut owners: BTreeMap<&[u8], &str> = BTreeMap::new();
        for FixedToken { digest, caller } in &self.0 {
            let owner = *owners.entry(digest.as_ref()).or_insert(caller.id());
            if owner != caller.id() {
                return Some(SharedToken { first: owner.into(), second: caller.id().into() });
            }
        }
        None
    }
}
