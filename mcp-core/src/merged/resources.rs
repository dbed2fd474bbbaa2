//! Whose a URI is. URIs stay as they are, since results and other resources link to them.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use serde_json::json;

use super::{
    Merged, Part,
    lists::List,
    members::{for_all, text_of, with, with_param},
};
use crate::{
    Context, Error, ErrorCode, RawJson, Reply, Request,
    exchange::{Quoted, patiently},
    wire::{json::Members, uri},
};

/// Begins the URI of a resource that a part with an earlier name has too. The part's name follows.
const ALIAS: &str = "merged://";
/// Of what is remembered of one part. With more, all is forgotten and learnt again.
const MAX_URIS: usize = 100_000;
const MAX_TEMPLATES: usize = 1000;
const MAX_TEMPLATE: usize = 1024;

/// What a part has ever listed, to any caller.
#[derive(Default)]
pub(super) struct Claims {
    hasher: RandomState,
    uris: BTreeSet<u64>,
    templates: BTreeSet<Vec<String>>,
}

/// The text around a template's variables.
fn literals(template: &str) -> Vec<String> {
    let literal = |piece: &str| uri::normal(piece.split_once('}').map_or(piece, |(_, rest)| rest));
    template.split('{').map(literal).collect()
}

fn member(list: List) -> &'static str {
    if list == List::Templates { "uriTemplate" } else { "uri" }
}

impl Claims {
    pub(super) fn add(&mut self, list: List, entries: &[RawJson]) {
        if self.uris.len() > MAX_URIS || self.templates.len() > MAX_TEMPLATES {
            *self = Self::default();
        }
        let texts = entries.iter().filter_map(|entry| text_of(entry, member(list)));
        match list {
            List::Resources => {
                self.uris
                    .extend(texts.take(MAX_URIS).map(|it| self.hasher.hash_one(uri::normal(&it))));
            }
            List::Templates => {
                let fitting = texts.filter(|it| it.len() <= MAX_TEMPLATE).take(MAX_TEMPLATES);
                self.templates.extend(fitting.map(|it| literals(&it)));
            }
            _ => {}
        }
    }

    fn has(&self, list: List, text: &str) -> bool {
        match list {
            List::Templates => self.templates.contains(&literals(text)),
            _ => self.uris.contains(&self.hasher.hash_one(uri::normal(text))),
        }
    }

    /// Greatest for a URI or template that is listed, and otherwise the more that a template says of it.
    fn strength(&self, text: &str) -> Option<usize> {
        if self.has(List::Resources, text) || self.has(List::Templates, text) {
            return Some(usize::MAX);
        }
        let text = uri::normal(text);
        let fits = |literals: &&Vec<String>| {
            let rest = literals.first().and_then(|first| text.strip_prefix(first));
            let after = |rest: &'_ str, literal: &String| Some(rest.split_once(literal)?.1.len());
            let step = |left: usize, literal| after(&text[text.len() - left..], literal);
            rest.and_then(|rest| literals[1..].iter().try_fold(rest.len(), step)).is_some()
        };
        self.templates.iter().filter(fits).map(|literals| literals.concat().len()).max()
    }
}

/// Where a URI leads.
pub(super) struct Owner<'a> {
    pub(super) part: Arc<Part>,
    /// The URI as that part knows it.
    pub(super) own: &'a str,
    pub(super) is_alias: bool,
}

impl Owner<'_> {
    /// The transport has judged an alias only by that name.
    fn is_open_to(&self, cx: &Context) -> bool {
        !self.is_alias || cx.is_permitted_to_read(self.own)
    }
}

impl Part {
    pub(super) fn alias(&self, uri: &str) -> String {
        format!("{ALIAS}{}/{uri}", self.name)
    }

    /// An entry of its list, under an alias if one of the `earlier` parts has the same.
    pub(super) fn unclashed(
        &self,
        list: List,
        entry: &RawJson,
        earlier: &[Arc<Part>],
    ) -> Option<RawJson> {
        let text = text_of(entry, member(list))?;
        // One that looks like an alias must not lead to another part.
        if text.starts_with(ALIAS) || earlier.iter().any(|part| part.claims.lock().has(list, &text))
        {
            return with(entry, member(list), &self.alias(&text)).ok();
        }
        Some(entry.clone())
    }
}

pub(super) fn owner<'a>(uri: &'a str, parts: &[Arc<Part>]) -> Option<Owner<'a>> {
    if let Some((name, own)) = uri.strip_prefix(ALIAS).and_then(|rest| rest.split_once('/')) {
        // Any other alias would be a second name, which a rule in front of the merge does not know.
        let index = parts.iter().position(|part| part.name == name)?;
        let has_clash =
            parts[..index].iter().any(|part| part.claims.lock().strength(own).is_some());
        let owner = Owner { part: parts[index].clone(), own, is_alias: true };
        return (has_clash || own.starts_with(ALIAS)).then_some(owner);
    }
    let claims = parts.iter().filter_map(|part| Some((part.claims.lock().strength(uri)?, part)));
    let only = parts.first().filter(|_| parts.len() == 1);
    let part = claims.rev().max_by_key(|(strength, _)| *strength).map(|(_, part)| part).or(only)?;
    Some(Owner { part: part.clone(), own: uri, is_alias: false })
}

impl Merged {
    /// Lists the resources and templates, if that may show whose one of these URIs is.
    pub(super) async fn learn_owners(
        &self,
        uris: &[String],
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) -> Result<(), Error> {
        if uris.iter().any(|uri| owner(uri, parts).is_none()) {
            let params = for_all(request)?;
            let of = |list| self.entries(list, parts, &params, cx);
            futures::future::join(of(List::Resources), of(List::Templates)).await;
        }
        Ok(())
    }

    pub(super) async fn read(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        if let Some(reply) = cx.trial_reply() {
            return reply;
        }
        let uri = request
            .name()
            .ok_or_else(|| Error::invalid_params("Invalid params: uri is missing"))?;
        let parts = self.parts(cx);
        self.learn_owners(&[uri.to_string()], &parts, &request, cx).await?;
        match owner(&uri, &parts).filter(|owner| owner.is_open_to(cx)) {
            Some(Owner { part, own, is_alias: true }) => {
                let reply = part.call(with_param(&request, "uri", own)?, cx).await?;
                let Some(contents) = reply.parse::<Members>()?.remove("contents") else {
                    return Ok(reply);
                };
                let aliased = |it: RawJson| {
                    with(&it, "uri", &part.alias(text_of(&it, "uri").as_deref().unwrap_or(own)))
                };
                let contents: Result<Vec<_>, _> =
                    contents.parse::<Vec<_>>()?.into_iter().map(aliased).collect();
                return Reply::new(&with(reply.json(), "contents", &contents?)?);
            }
            Some(Owner { part, .. }) => return part.call(request.clone(), cx).await,
            None => {}
        }
        // A result may link to a resource that is in no list.
        for part in parts.iter().filter(|it| !it.is_late.load(Relaxed) && !uri.starts_with(ALIAS)) {
            let limit = self.list_timeout.saturating_mul(3);
            match patiently(limit, || cx.last_pause(), part.call(request.clone(), cx)).await {
                Some(Err(_)) => {}
                Some(outcome) => return outcome,
                None => part.is_late.store(true, Relaxed),
            }
        }
        let missing = Error::invalid_params(format!("Resource {} not found", Quoted(&uri)));
        Err(missing.with_data(&json!({"uri": uri})))
    }

    pub(super) async fn complete(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let about = request.params::<Members>()?.remove("ref");
        let about = about.ok_or_else(|| Error::invalid_params("Invalid params: ref is missing"))?;
        let is_prompt = text_of(&about, "type").is_some_and(|it| it == "ref/prompt");
        let key = if is_prompt { "name" } else { "uri" };
        let name = text_of(&about, key).unwrap_or_default();
        let found = if is_prompt {
            self.split(&name, cx)
        } else {
            let parts = self.parts(cx);
            self.learn_owners(std::slice::from_ref(&name), &parts, &request, cx).await?;
            owner(&name, &parts).filter(|owner| owner.is_open_to(cx)).map(|it| (it.part, it.own))
        };
        let what = if is_prompt { "prompt" } else { "resource template" };
        let unknown = || Error::invalid_params(format!("Unknown {what} {}", Quoted(&name)));
        let (part, own) = found.ok_or_else(unknown)?;
        match part.call(with_param(&request, "ref", &with(&about, key, own)?)?, cx).await {
            Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => {
                Reply::new(&json!({"completion": {"values": []}}))
            }
            outcome => outcome,
        }
    }
}
