//! Which part has given each identity each link. A link that a caller was given leads to the part that gave it.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, RandomState},
};

use mcp_core::{Caller, Context, wire::uri};

/// How many links are remembered. Beyond that, the identity that has the most loses its oldest.
const MAX_LINKS: usize = 100_000;

/// The links of all identities. URIs and identities are kept as keyed hashes, which have one size.
#[derive(Default)]
pub(super) struct Links {
    hasher: RandomState,
    by_identity: BTreeMap<u64, LinksOfIdentity>,
    /// How many links all identities have together.
    count: usize,
}

#[derive(Default)]
struct LinksOfIdentity {
    /// The name of the part that has given each URI.
    givers: BTreeMap<u64, String>,
    oldest_first: VecDeque<u64>,
}

impl Links {
    /// The name of the part that has given this caller `uri`.
    pub(super) fn giver(&self, uri: &str, cx: &Context) -> Option<String> {
        let links = self.by_identity.get(&self.hash_identity(cx))?;
        links.givers.get(&self.hash_uri(uri)).cloned()
    }

    /// Notes that the part named `giver` has given this caller `uri`.
    pub(super) fn add(&mut self, uri: &str, giver: &str, cx: &Context) {
        let link = self.hash_uri(uri);
        let links = self.by_identity.entry(self.hash_identity(cx)).or_default();
        if links.givers.insert(link, giver.to_owned()).is_none() {
            links.oldest_first.push_back(link);
            self.count += 1;
        }
        if self.count > MAX_LINKS {
            self.forget_one();
        }
    }

    fn forget_one(&mut self) {
        let with_most = self.by_identity.values_mut().max_by_key(|links| links.givers.len());
        if let Some(links) = with_most
            && let Some(oldest) = links.oldest_first.pop_front()
        {
            links.givers.remove(&oldest);
            self.count -= 1;
        }
        self.by_identity.retain(|_, links| !links.givers.is_empty());
    }

    fn hash_identity(&self, cx: &Context) -> u64 {
        self.hasher.hash_one(cx.caller().map(Caller::id))
    }

    fn hash_uri(&self, uri: &str) -> u64 {
        self.hasher.hash_one(uri::normal(uri))
    }
}
