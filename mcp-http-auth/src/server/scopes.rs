//! Which scopes a request needs.
//!
//! A rule for a resource covers reading and following (subscribing to) every URI that matches it. A completion names
//! a template and no URI, so it needs the scopes of each rule that covers that template's URIs, as far as the request
//! has filled them in.

use std::collections::{BTreeMap, BTreeSet};

use mcp_core::{
    Error, Method, Offer, OfferKind, Request,
    exchange::Quoted,
    lists::EVENTS,
    protocol::{CompleteParams, ListenParams, ResourceParams},
    skills,
    uri_template::UriPattern,
};

use super::token::Token;
use crate::fetch::misconfigured;

/// Scopes, by the name of what needs or implies them.
pub(super) type ByName = BTreeMap<String, Vec<String>>;

/// The settings of a [`ResourceServer`](super::ResourceServer) that concern scopes.
#[derive(Default)]
pub(super) struct Scopes {
    /// What every request needs.
    pub(super) basic: Vec<String>,
    pub(super) by_tool: ByName,
    pub(super) by_prompt: ByName,
    pub(super) by_event: ByName,
    /// By the URI of a resource or the text of a template.
    pub(super) by_resource: ByName,
    /// `by_resource` with its keys parsed, which [`Scopes::validate`] does.
    by_pattern: Vec<(UriPattern, Vec<String>)>,
    /// The narrower scopes that each broad one stands for.
    pub(super) implied: ByName,
}

impl Scopes {
    /// Parses the rules for resources, and fails if one of them or a scope is malformed.
    pub(super) fn validate(&mut self) -> Result<(), Error> {
        for (text, scopes) in &self.by_resource {
            self.by_pattern.push((UriPattern::new(text)?, scopes.clone()));
            // A rule for a `SKILL.md` is meant for its whole skill.
            if let Some(folder) = skills::folder_of(text) {
                let files = UriPattern::new(&format!("{folder}/{{+file_of_skill}}"))?;
                self.by_pattern.push((files, scopes.clone()));
            }
        }
        let rules = [&self.by_tool, &self.by_prompt, &self.by_event, &self.by_resource];
        let named = rules.into_iter().flat_map(BTreeMap::values).flatten();
        match self.basic.iter().chain(named).find(|scope| !is_well_formed(scope)) {
            Some(scope) => Err(misconfigured(format!(
                "Bad scope {}: give each alone, with no space or quote",
                Quoted(scope)
            ))),
            None => Ok(()),
        }
    }

    /// The granted scopes, and all that they imply.
    pub(super) fn expand<'a>(&'a self, granted: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        let mut unvisited = Vec::from_iter(granted);
        while let Some(scope) = unvisited.pop() {
            if all.insert(scope.to_owned()) {
                unvisited.extend(self.implied.get(scope).into_iter().flatten().map(String::as_str));
            }
        }
        all
    }

    /// All scopes that the request needs, with spaces between, if the token lacks any of them.
    pub(super) fn lacking(
        &self,
        token: Option<&Token>,
        request: Option<&Request>,
    ) -> Option<String> {
        let mut needed: Vec<&str> = self.basic.iter().map(String::as_str).collect();
        for scope in request.map(|request| self.needed_by(request)).unwrap_or_default() {
            if !needed.contains(&scope.as_str()) {
                needed.push(scope);
            }
        }
        let has_all = needed.iter().all(|scope| token.is_some_and(|token| token.has_scope(scope)));
        (!has_all).then(|| needed.join(" "))
    }

    /// What a request needs beyond the basic scopes. One whose params cannot be read is refused by its handler.
    fn needed_by(&self, request: &Request) -> Vec<&String> {
        let name = request.name().unwrap_or_default();
        match *request.method() {
            Method::TOOLS_CALL => named(&self.by_tool, &name),
            Method::PROMPTS_GET => named(&self.by_prompt, &name),
            Method::RESOURCES_READ => self.for_uri(&name),
            Method::RESOURCES_SUBSCRIBE | Method::SKILLS_GET => request
                .params()
                .map(|params: ResourceParams| self.for_uri(&params.uri))
                .unwrap_or_default(),
            Method::DIRECTORY_READ => {
                let Ok(params) = request.params::<ResourceParams>() else { return Vec::new() };
                // A rule for all that is in a directory covers the names in it.
                let any_child = format!("{}/~", params.uri.trim_end_matches('/'));
                [self.for_uri(&params.uri), self.for_uri(&any_child)].concat()
            }
            Method::LISTEN => {
                let Ok(params) = request.params::<ListenParams>() else { return Vec::new() };
                let uris = params.notifications.resource_subscriptions.unwrap_or_default();
                uris.iter().flat_map(|uri| self.for_uri(uri)).collect()
            }
            Method::COMPLETE => {
                request.params().map(|params| self.for_completion(params)).unwrap_or_default()
            }
            _ if EVENTS.used_by.contains(request.method()) => named(&self.by_event, &name),
            _ => Vec::new(),
        }
    }

    fn for_uri(&self, uri: &str) -> Vec<&String> {
        let covering = self.by_pattern.iter().filter(|(pattern, _)| pattern.covers(uri));
        covering.flat_map(|(_, scopes)| scopes).collect()
    }

    fn for_completion(&self, params: CompleteParams) -> Vec<&String> {
        let CompleteParams { reference, argument, context, .. } = params;
        let mut needed = named(&self.by_prompt, &reference.name.unwrap_or_default());
        let Some(template) = reference.uri else { return needed };
        needed.extend(named(&self.by_resource, &template));

        let mut others = context.and_then(|context| context.arguments).unwrap_or_default();
        others.remove(&argument.name);
        // The suggestions go on from what has been typed, so `private/` stands for all that is in that folder.
        let mut with_typed = others.clone();
        with_typed.insert(argument.name, argument.value + "~");
        for (pattern, scopes) in &self.by_pattern {
            if pattern.covers_template(&template, &others)
                || pattern.covers_template(&template, &with_typed)
            {
                needed.extend(scopes);
            }
        }
        needed
    }

    /// The offers that the rules name, each with its setting, so that start-up can check them.
    pub(super) fn names(&self) -> Vec<(&'static str, Offer)> {
        let mut names = Vec::new();
        for (setting, kind, rules) in [
            ("tool_scopes", OfferKind::Tool, &self.by_tool),
            ("prompt_scopes", OfferKind::Prompt, &self.by_prompt),
            ("event_scopes", OfferKind::Event, &self.by_event),
            ("resource_scopes", OfferKind::Resource, &self.by_resource),
        ] {
            names.extend(rules.keys().map(|name| (setting, Offer::new(kind, name))));
        }
        names
    }
}

/// Whether `scope` is one scope, which can stand in the quotes of a `WWW-Authenticate` header.
fn is_well_formed(scope: &str) -> bool {
    !scope.is_empty()
        && scope.chars().all(|sign| sign.is_ascii_graphic() && sign != '"' && sign != '\\')
}

fn named<'a>(rules: &'a ByName, name: &str) -> Vec<&'a String> {
    rules.get(name).into_iter().flatten().collect()
}

pub(super) fn add(rules: &mut ByName, name: &str, scopes: impl IntoIterator<Item: Into<String>>) {
    rules.entry(name.to_owned()).or_default().extend(scopes.into_iter().map(Into::into));
}
