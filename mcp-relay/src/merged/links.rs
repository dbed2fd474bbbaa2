//! Making each link in a result lead to the part that gave it.
//!
//! A link keeps its URI unless that leads to another part already, and then it gets an alias.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::{
    Merged, Part,
    members::{text_of, with},
    resources::{ALIAS, Owner, claimant},
};
use mcp_core::{
    Caller, Context, Error, RawJson, Reply, Request,
    wire::{json::Members, uri},
};

/// How many links are remembered. Beyond that, the identity that has the most loses its oldest.
const MAX_LINKS: usize = 100_000;

/// Which part has given each identity each link. URIs and identities are kept as keyed hashes.
#[derive(Default)]
pub(super) struct Links {
    hasher: RandomState,
    by_identity: BTreeMap<u64, Given>,
    count: usize,
}

#[derive(Default)]
struct Given {
    /// The name of a part, by URI.
    givers: BTreeMap<u64, String>,
    oldest_first: VecDeque<u64>,
}

impl Links {
    fn identity(&self, cx: &Context) -> u64 {
        self.hasher.hash_one(cx.caller().map(Caller::id))
    }

    /// The name of the part that has given this caller `uri`.
    pub(super) fn giver(&self, uri: &str, cx: &Context) -> Option<String> {
        let given = self.by_identity.get(&self.identity(cx))?;
        given.givers.get(&self.hasher.hash_one(uri::normal(uri))).cloned()
    }

    fn add(&mut self, uri: &str, part: &Part, cx: &Context) {
        let link = self.hasher.hash_one(uri::normal(uri));
        let given = self.by_identity.entry(self.identity(cx)).or_default();
        if given.givers.insert(link, part.name.clone()).is_none() {
            given.oldest_first.push_back(link);
            self.count += 1;
        }
        if self.count > MAX_LINKS {
            self.forget_one();
        }
    }

    fn forget_one(&mut self) {
        let greatest = self.by_identity.values_mut().max_by_key(|given| given.givers.len());
        if let Some(given) = greatest
            && let Some(oldest) = given.oldest_first.pop_front()
        {
            given.givers.remove(&oldest);
            self.count -= 1;
        }
        self.by_identity.retain(|_, given| !given.givers.is_empty());
    }
}

/// `json` with each link replaced for which `replacement` has another URI, or nothing if there is no such link.
/// It is a result or a task, or a part of one that has a `uri` if it `is_resource`.
fn with_links_replaced(
    json: &RawJson,
    is_resource: bool,
    replacement: &impl Fn(&str) -> Option<String>,
) -> Option<RawJson> {
    if !has_links(json) {
        return None;
    }
    if let Ok(mut items) = json.parse::<Vec<RawJson>>() {
        let mut has_changed = false;
        for item in &mut items {
            if let Some(changed) = with_links_replaced(item, is_resource, replacement) {
                *item = changed;
                has_changed = true;
            }
        }
        return RawJson::new(has_changed.then_some(&items)?).ok();
    }
    if is_resource || text_of(json, "type").is_some_and(|kind| kind == "resource_link") {
        return with(json, "uri", &replacement(&text_of(json, "uri")?)?).ok();
    }
    let mut members: Members = json.parse().ok()?;
    let mut has_changed = false;
    for (name, value) in &mut members.0 {
        let holds_resources = matches!(name.as_str(), "contents" | "resource");
        if (holds_resources || matches!(name.as_str(), "content" | "messages" | "result"))
            && let Some(changed) = with_links_replaced(value, holds_resources, replacement)
        {
            *value = changed;
            has_changed = true;
        }
    }
    RawJson::new(has_changed.then_some(&members)?).ok()
}

fn has_links(json: &RawJson) -> bool {
    json.as_str().contains(r#""uri""#)
}

impl Merged {
    /// The reply of `part` to `request`, with links that lead to that part.
    pub(super) async fn with_own_links(
        &self,
        reply: Reply,
        part: &Arc<Part>,
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        if !has_links(reply.json()) {
            return Ok(reply);
        }
        let mut unasked = self.parts(cx);
        unasked.retain(|other| !other.claims.lock().was_asked);
        Box::pin(self.learn_claims(&unasked, request, cx)).await?;
        match self.relinked(reply.json(), part, None, cx) {
            Some(json) => Reply::new(&json),
            None => Ok(reply),
        }
    }

    /// Notes the links in a result or a task of `part`, and returns that anew if any of them needs an alias.
    /// A resource that has been `read` keeps the name that it was asked for by.
    pub(super) fn relinked(
        &self,
        json: &RawJson,
        part: &Part,
        read: Option<&Owner>,
        cx: &Context,
    ) -> Option<RawJson> {
        let parts = self.parts(cx);
        with_links_replaced(json, false, &|uri| {
            if let Some(read) = read.filter(|read| uri::normal(&read.own) == uri::normal(uri)) {
                return read.is_alias.then(|| part.alias(uri));
            }
            let mut links = self.links.lock();
            let owner = links.giver(uri, cx).or_else(|| Some(claimant(uri, &parts)?.name.clone()));
            if uri.starts_with(ALIAS) || owner.is_some_and(|name| name != part.name) {
                return Some(part.alias(uri));
            }
            links.add(uri, part, cx);
            None
        })
    }
}
