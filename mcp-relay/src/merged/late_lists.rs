//! The lists of one part that came after their caller had stopped waiting.
//!
//! Such a list stands in for the part whenever it is late again, but only for the identity that it was made for.

use std::collections::VecDeque;

use mcp_core::{Context, RawJson};

use super::listing::{Entries, Listing};

/// How many lists are kept for one part, and how many bytes they may have together.
const MAX_LISTS: usize = 256;
const MAX_BYTES: usize = 16 << 20;

/// One list, as one identity sees it.
#[derive(Clone, PartialEq)]
pub(super) struct ListKey {
    listing: Listing,
    identity: Option<String>,
}

impl ListKey {
    pub(super) fn new(listing: Listing, cx: &Context) -> Self {
        Self { listing, identity: cx.caller().map(|caller| caller.id().to_owned()) }
    }
}

/// The late lists of one part.
#[derive(Default)]
pub(super) struct LateLists {
    oldest_first: VecDeque<LateList>,
}

struct LateList {
    key: ListKey,
    entries: Entries,
}

impl LateLists {
    pub(super) fn get(&self, key: &ListKey) -> Option<Entries> {
        let list = self.oldest_first.iter().find(|list| list.key == *key)?;
        Some(list.entries.clone())
    }

    /// Keeps `entries` in place of any earlier list under `key`. Returns whether they differ from that list.
    pub(super) fn set(&mut self, key: &ListKey, entries: Entries) -> bool {
        let old = self.get(key).unwrap_or_default();
        let is_news = !old.iter().map(RawJson::as_str).eq(entries.iter().map(RawJson::as_str));
        self.oldest_first.retain(|list| list.key != *key);
        self.oldest_first.push_back(LateList { key: key.clone(), entries });
        while self.oldest_first.len() > MAX_LISTS || self.bytes() > MAX_BYTES {
            self.oldest_first.pop_front();
        }
        is_news
    }

    fn bytes(&self) -> usize {
        let entries = self.oldest_first.iter().flat_map(|list| list.entries.iter());
        entries.map(|entry| entry.as_str().len()).sum()
    }
}
