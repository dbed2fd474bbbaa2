//! What the names in one part's lists stand for, as each caller was last shown them.
//!
//! `PART__get_user` may stand for `get_user` or for `get.user`, and a part may list differently for each caller. So
//! what is learnt from a list holds only for the same identity in the same session. Forgetting is always safe: it
//! costs one more list.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use mcp_core::{Caller, Context, OfferKind};
use tokio::time::Instant;

/// How much is remembered about one part. Beyond that, the names that were learnt first are forgotten.
const MAX_BYTES: usize = 8 << 20;
/// What a name is taken to need besides the text of its entry's own name, in bytes.
const OVERHEAD: usize = 128;
/// How long a list is trusted. Callers may list through another replica, so this one need not see a change.
const LISTED_FOR: Duration = Duration::from_secs(600);
/// How long a name is not looked for again after a list has lacked it, or has failed.
const UNLISTED_FOR: Duration = Duration::from_secs(10);

/// What the name `PREFIX__REST` stands for.
#[derive(Clone, PartialEq)]
pub(super) enum Meaning {
    /// The part lists an entry whose own name is `REST`.
    Unchanged,
    /// The part lists the entry under this other name.
    Renamed(String),
    /// No entry is known to have the name.
    Unlisted,
}

/// The names that one part's tools and prompts have been shown under.
#[derive(Default)]
pub(super) struct KnownNames {
    hasher: RandomState,
    names: BTreeMap<NameKey, KnownName>,
    oldest_first: VecDeque<NameKey>,
    bytes: usize,
}

/// A name in one caller's list, as keyed hashes, which have one size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NameKey {
    /// Of the kind of list, the identity and the session.
    list: u64,
    name: u64,
}

struct KnownName {
    meaning: Meaning,
    /// After this the meaning is used only if no list can be had, and to notice when a list disagrees with it.
    valid_until: Instant,
    /// Set when two lists have given the name to different entries. Callers that cannot be told apart may then have
    /// different lists, so until this time each call must look for itself.
    disputed_until: Option<Instant>,
}

impl KnownNames {
    /// What `name` stands for to this caller, or `None` if only a new list can tell.
    pub(super) fn get(&self, kind: OfferKind, name: &str, cx: &Context) -> Option<Meaning> {
        let known = self.names.get(&self.key(kind, name, cx))?;
        let now = Instant::now();
        let is_disputed = known.disputed_until.is_some_and(|until| now < until);
        if is_disputed || now >= known.valid_until {
            return None;
        }
        Some(known.meaning.clone())
    }

    /// What `name` has always stood for in this caller's lists, however long ago the last of them was.
    pub(super) fn earlier(&self, kind: OfferKind, name: &str, cx: &Context) -> Option<Meaning> {
        let known = self.names.get(&self.key(kind, name, cx))?;
        let is_clear = known.meaning != Meaning::Unlisted && known.disputed_until.is_none();
        is_clear.then(|| known.meaning.clone())
    }

    /// Trusts what is known of `name` for a little longer, since no new list can be had.
    pub(super) fn prolong(&mut self, kind: OfferKind, name: &str, cx: &Context) {
        let key = self.key(kind, name, cx);
        if let Some(known) = self.names.get_mut(&key) {
            known.valid_until = Instant::now() + UNLISTED_FOR;
        }
    }

    /// Stops trusting this caller's earlier lists of `kind`, since a new one has come.
    pub(super) fn expire_list(&mut self, kind: OfferKind, cx: &Context) {
        let list = self.hash_list(kind, cx);
        let whole_list = NameKey { list, name: 0 }..=NameKey { list, name: u64::MAX };
        let now = Instant::now();
        for (_, known) in self.names.range_mut(whole_list) {
            if known.meaning != Meaning::Unlisted {
                known.valid_until = now;
            }
        }
    }

    /// Notes what this caller's latest list says about `name`.
    pub(super) fn note(&mut self, kind: OfferKind, name: &str, meaning: Meaning, cx: &Context) {
        let key = self.key(kind, name, cx);
        let now = Instant::now();
        let mut disputed_until = None;
        if let Some(earlier) = self.names.get(&key)
            && earlier.meaning != Meaning::Unlisted
        {
            // That one list lacks the name must not decide for a caller who was shown it.
            if meaning == Meaning::Unlisted {
                return;
            }
            let agrees = meaning == earlier.meaning;
            disputed_until = if agrees { earlier.disputed_until } else { Some(now + LISTED_FOR) };
        }
        let lifetime = if meaning == Meaning::Unlisted { UNLISTED_FOR } else { LISTED_FOR };
        self.insert(key, KnownName { meaning, valid_until: now + lifetime, disputed_until });
    }

    fn insert(&mut self, key: NameKey, known: KnownName) {
        self.bytes += known.size();
        match self.names.insert(key, known) {
            Some(replaced) => self.bytes -= replaced.size(),
            None => self.oldest_first.push_back(key),
        }
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
            && let Some(forgotten) = self.names.remove(&oldest)
        {
            self.bytes -= forgotten.size();
        }
    }

    fn key(&self, kind: OfferKind, name: &str, cx: &Context) -> NameKey {
        NameKey { list: self.hash_list(kind, cx), name: self.hasher.hash_one(name) }
    }

    fn hash_list(&self, kind: OfferKind, cx: &Context) -> u64 {
        let identity = cx.caller().map(Caller::id);
        let session_number = cx.session().map(|session| session.info().number());
        self.hasher.hash_one((kind as u8, identity, session_number))
    }
}

impl KnownName {
    fn size(&self) -> usize {
        match &self.meaning {
            Meaning::Renamed(own_name) => OVERHEAD + own_name.len(),
            Meaning::Unchanged | Meaning::Unlisted => OVERHEAD,
        }
    }
}
