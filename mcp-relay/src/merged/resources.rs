//! Whose a URI is. URIs stay as they are, since results and other resources link to them.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use serde_json::json;

use super::{
    Merged, Part,
    lists::List,
    members::{for_all, text_of, with, with_param},
};
use mcp_core::{
    Context, Error, ErrorCode, Method, Notification, RawJson, Reply, Request,
    exchange::Quoted,
    wire::{json::Members, uri},
};

/// Begins the URI of a resource whose own URI leads to another part, or to none. The part's name follows.
pub(super) const ALIAS: &str = "merged://";
/// Of what is remembered of one part. With more, all is forgotten and learnt again.
const MAX_URIS: usize = 100_000;
const MAX_TEMPLATES: usize = 1000;
const MAX_TEMPLATE: usize = 1024;

/// What a part has ever listed, to any caller.
#[derive(Default)]
pub(super) struct Claims {
    /// Whether it has been asked for its resources, with or without success.
    pub(super) was_asked: bool,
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
        self.was_asked |= list == List::Resources;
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
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) part: Arc<Part>,
    /// The URI as that part knows it.
    pub(super) own: String,
    pub(super) is_alias: bool,
}

impl Part {
    pub(super) fn alias(&self, uri: &str) -> String {
        format!("{ALIAS}{}/{uri}", self.name)
    }
}

/// The part whose lists say the most of `uri`, and of equals the first.
pub(super) fn claimant<'a>(uri: &str, parts: &'a [Arc<Part>]) -> Option<&'a Arc<Part>> {
    let claims = parts.iter().filter_map(|part| Some((part.claims.lock().strength(uri)?, part)));
    claims.rev().max_by_key(|(strength, _)| *strength).map(|(_, part)| part)
}

/// Whether the middleware in front of the merge would let this caller read `uri`.
async fn passes_the_rules_in_front(uri: &str, cx: &Context) -> bool {
    let change = Notification::new(Method::RESOURCE_UPDATED, &json!({"uri": uri}));
    match change {
        Ok(change) => cx.may_forward(&change).await,
        Err(_) => false,
    }
}

impl Merged {
    /// An entry of a part's list, under an alias if its URI leads to one of the `earlier` parts, or by a link to
    /// any other.
    pub(super) fn unclashed(
        &self,
        part: &Part,
        list: List,
        entry: &RawJson,
        earlier: &[Arc<Part>],
        cx: &Context,
    ) -> Option<RawJson> {
        let text = text_of(entry, member(list))?;
        let giver = self.links.lock().giver(&text, cx);
        let leads_elsewhere = match giver {
            Some(giver) => giver != part.name,
            None => earlier.iter().any(|other| other.claims.lock().has(list, &text)),
        };
        // One that looks like an alias must not lead to another part.
        if leads_elsewhere || text.starts_with(ALIAS) {
            return with(entry, member(list), &part.alias(&text)).ok();
        }
        Some(entry.clone())
    }

    /// The part that a URI which is no alias leads to.
    fn plain_owner(&self, uri: &str, parts: &[Arc<Part>], cx: &Context) -> Option<Arc<Part>> {
        let giver = self.links.lock().giver(uri, cx);
        let part = match (giver, parts) {
            (Some(giver), _) => parts.iter().find(|part| part.name == giver),
            (None, [only]) => Some(only),
            (None, _) => claimant(uri, parts),
        };
        part.cloned()
    }

    /// Where `uri` leads for this caller, as far as is known.
    pub(super) async fn owner(
        &self,
        uri: &str,
        parts: &[Arc<Part>],
        cx: &Context,
    ) -> Option<Owner> {
        let Some(alias) = uri.strip_prefix(ALIAS) else {
            let part = self.plain_owner(uri, parts, cx)?;
            return Some(Owner { part, own: uri.into(), is_alias: false });
        };
        let (name, own) = alias.split_once('/')?;
        let index = parts.iter().position(|part| part.name == name)?;
        let is_as_listed = own.starts_with(ALIAS) || claimant(own, &parts[..index]).is_some();
        // Rules have judged only the alias, and know it only if a list shows it.
        let is_allowed = if is_as_listed {
            cx.is_permitted_to_read(own)
        } else {
            let needs_none = self.plain_owner(own, parts, cx).is_some_and(|it| it.name == name);
            !needs_none && passes_the_rules_in_front(own, cx).await
        };
        is_allowed.then(|| Owner { part: parts[index].clone(), own: own.into(), is_alias: true })
    }

    /// Lists the resources and templates of these parts.
    pub(super) async fn learn_claims(
        &self,
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) -> Result<(), Error> {
        let params = for_all(request)?;
        let of = |list| self.entries(list, parts, &params, cx);
        futures::future::join(of(List::Resources), of(List::Templates)).await;
        for part in parts {
            part.claims.lock().was_asked = true;
        }
        Ok(())
    }

    /// Lists the resources and templates, if that may show whose one of these URIs is.
    pub(super) async fn learn_owners(
        &self,
        uris: &[String],
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) -> Result<(), Error> {
        let is_unknown = |uri: &String| match uri.strip_prefix(ALIAS) {
            Some(_) => parts.iter().any(|part| !part.claims.lock().was_asked),
            None => self.plain_owner(uri, parts, cx).is_none(),
        };
        if uris.iter().any(is_unknown) {
            self.learn_claims(parts, request, cx).await?;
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
        let Some(owner) = self.owner(&uri, &parts, cx).await else {
            let mut message = format!("Resource {} not found", Quoted(&uri));
            if !uri.starts_with(ALIAS) {
                message += &format!("; if a server has it in no list, read {ALIAS}SERVER/URI");
            }
            return Err(Error::invalid_params(message).with_data(&json!({"uri": uri})));
        };
        let reply = owner.part.call(with_param(&request, "uri", &owner.own)?, cx).await?;
        match self.relinked(reply.json(), &owner.part, Some(&owner), cx) {
            Some(json) => Reply::new(&json),
            None => Ok(reply),
        }
    }

    pub(super) async fn complete(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let about = request.params::<Members>()?.remove("ref");
        let about = about.ok_or_else(|| Error::invalid_params("Invalid params: ref is missing"))?;
        let is_prompt = text_of(&about, "type").is_some_and(|it| it == "ref/prompt");
        let key = if is_prompt { "name" } else { "uri" };
        let name = text_of(&about, key).unwrap_or_default();
        let found = if is_prompt {
            self.split(&name, cx).map(|(part, own)| (part, own.to_owned()))
        } else {
            let parts = self.parts(cx);
            self.learn_owners(std::slice::from_ref(&name), &parts, &request, cx).await?;
            self.owner(&name, &parts, cx).await.map(|owner| (owner.part, owner.own))
        };
        let what = if is_prompt { "prompt" } else { "resource template" };
        let unknown = || Error::invalid_params(format!("Unknown {what} {}", Quoted(&name)));
        let (part, own) = found.ok_or_else(unknown)?;
        match part.call(with_param(&request, "ref", &with(&about, key, &own)?)?, cx).await {
            Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => {
                Reply::new(&json!({"completion": {"values": []}}))
            }
            outcome => outcome,
        }
    }
}
