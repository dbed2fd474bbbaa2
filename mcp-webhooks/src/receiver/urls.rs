//! Choosing each subscription's URL: the receiver's own, with a random key in its query.
//!
//! A server knows a subscription by its URL, name and arguments, so a name with its arguments gets each key only once.
//! Otherwise subscriptions share a key, since a server verifies each URL, and allows only a few verifications a minute.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use http::{Uri, uri::Scheme};
use mcp_core::{Error, ErrorKind, RawJson, random};
use serde_json::Value;

/// What stands before the key in a query.
const PARAMETER: &str = "mcp-webhook=";
/// How many subscriptions get one key.
const MAX_USES: usize = 10_000;

/// The URLs of one receiver.
pub(super) struct Urls {
    /// What each URL has before its key.
    prefix: String,
    key: String,
    /// A hash of the name and arguments of each subscription that has had `key`.
    uses: HashSet<u64>,
    hasher: RandomState,
}

impl Urls {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        let url = url.trim();
        let parsed = url.parse::<Uri>().ok().filter(|_| !url.contains('#'));
        let Some(parsed) = parsed.filter(|parsed| parsed.scheme() == Some(&Scheme::HTTPS)) else {
            let message = "A webhook's URL must start with https://, have a host, and have no #";
            return Err(Error::new(ErrorKind::Config, message));
        };
        let separator = if parsed.query().is_some() { '&' } else { '?' };
        Ok(Self {
            prefix: format!("{parsed}{separator}{PARAMETER}"),
            key: random::hex::<16>()?,
            uses: HashSet::new(),
            hasher: RandomState::new(),
        })
    }

    /// A key that has never been used with this name and these arguments.
    pub(super) fn key_for(&mut self, name: &str, arguments: &RawJson) -> Result<String, Error> {
        // Arguments are the same whatever the order of their members, and so is the hash of a `Value`.
        let hash = self.hasher.hash_one((name, arguments.parse::<Value>()?));
        if self.uses.contains(&hash) || self.uses.len() == MAX_USES {
            self.key = random::hex::<16>()?;
            self.uses.clear();
        }
        self.uses.insert(hash);
        Ok(self.key.clone())
    }

    pub(super) fn with_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

/// The key of a request to `uri`. Its path does not count, since a proxy or a router may have changed that.
pub(super) fn key_in(uri: &Uri) -> Option<&str> {
    uri.query()?.rsplit('&').find_map(|pair| pair.strip_prefix(PARAMETER))
}
