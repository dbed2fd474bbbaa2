//! Hiding and blocking tools, prompts, resources and event types by their names.
//!
//! What is hidden from a list cannot be used either, and a request that cannot be read is blocked.
//!
//! A client applies the filter of a host file's entry by itself. This module is public for programs that apply one in
//! another place, as the bridge does.

pub mod patterns;
mod skills;
pub(crate) mod transport;
mod verdicts;

use std::collections::BTreeMap;

use mcp_core::{
    Context, Error, ErrorCode, Handler, Method, OfferKind, RawJson, Reply, Request, apps,
    lists::{self, List},
    naming,
    protocol::{CompleteParams, Resource, ResourceParams},
    skills::DIRECTORY_MIME_TYPE,
};
use serde::Deserialize;

pub(crate) use self::verdicts::Verdict;
pub use self::verdicts::Verdicts;

/// For each kind, the members of a host file's entry that say what is allowed, and those that say what is denied.
pub const MEMBERS: [(OfferKind, &[&str], &[&str]); 4] = [
    (
        OfferKind::Tool,
        &["tools", "allowedTools", "enabledTools", "includeTools"],
        &["disabledTools", "excludeTools", "toolPermissions"],
    ),
    (OfferKind::Prompt, &["prompts"], &["disabledPrompts"]),
    (OfferKind::Resource, &["resources"], &["disabledResources"]),
    (OfferKind::Event, &["events"], &["disabledEvents"]),
];

/// A page of a list, or any other result, with its members as they came.
pub type Page = BTreeMap<String, RawJson>;

/// What a message calls something of this kind.
pub fn noun(kind: OfferKind) -> &'static str {
    List::of_kind(kind).next().map_or("entry", |list| list.noun)
}

/// The error for a request about something of this kind that is hidden.
pub fn not_offered(kind: OfferKind) -> Error {
    let code =
        if kind == OfferKind::Event { ErrorCode::NOT_FOUND } else { ErrorCode::INVALID_PARAMS };
    Error::protocol(code, format!("This {} is unknown, or is not offered here", noun(kind)))
}

/// The name of an entry in a list of this kind. For a resource that is its URI or its template.
pub fn name_of(kind: OfferKind, entry: &RawJson) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Names {
        name: Option<String>,
        uri: Option<String>,
        uri_template: Option<String>,
    }
    let names: Names = entry.parse().ok()?;
    if kind == OfferKind::Resource { names.uri.or(names.uri_template) } else { names.name }
}

/// The entries that `page` has in `member`, such as `tools`. A member that is absent or null has none.
pub fn entries(page: &Page, member: &str) -> Result<Vec<RawJson>, Error> {
    let Some(listed) = page.get(member) else { return Ok(Vec::new()) };
    Ok(listed.parse::<Option<_>>()?.unwrap_or_default())
}

/// The tool, prompt, resource or event type that a request is about.
pub fn subject(request: &Request) -> Option<(OfferKind, String)> {
    let kind = match *request.method() {
        Method::SKILLS_GET | Method::DIRECTORY_READ => {
            let mut uri =
                request.params().map_or(String::new(), |params: ResourceParams| params.uri);
            if *request.method() == Method::DIRECTORY_READ && !uri.is_empty() {
                uri = as_directory(&uri);
            }
            return Some((OfferKind::Resource, uri));
        }
        Method::COMPLETE => {
            let reference = request.params::<CompleteParams>().ok()?.reference;
            return match reference.kind.as_str() {
                "ref/prompt" => Some((OfferKind::Prompt, reference.name.unwrap_or_default())),
                _ => Some((OfferKind::Resource, reference.uri.unwrap_or_default())),
            };
        }
        _ => List::used_by(request.method())?.kind,
    };
    Some((kind, request.name().unwrap_or_default().into_owned()))
}

/// A directory as rules judge it. With a slash at its end, it matches a pattern for all that is in it.
fn as_directory(uri: &str) -> String {
    format!("{}/", uri.trim_end_matches('/'))
}

/// The patterns for one kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    /// A name must match a pattern of each of these lists.
    pub only: Vec<Vec<String>>,
    /// It must match none of these.
    pub never: Vec<String>,
    /// None of these may deny it.
    pub verdicts: Vec<Verdicts>,
}

/// A rule for each kind that has one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter(pub BTreeMap<OfferKind, Rule>);

/// A pattern denies a URI if any server could take that for one which matches.
fn denies(kind: OfferKind, pattern: &str, name: &str) -> bool {
    match kind {
        OfferKind::Resource => {
            patterns::may_match_uri(pattern, name) || skills::denies_skill_around(pattern, name)
        }
        _ => patterns::may_match_name(pattern, name),
    }
}

/// A pattern allows a URI only if that matches however a server takes it, and a tool only by the server's own name.
fn allows(kind: OfferKind, pattern: &str, name: &str) -> bool {
    match kind {
        OfferKind::Resource => patterns::must_match_uri(pattern, name),
        _ => patterns::matches(pattern, name),
    }
}

/// What may stand before a name of this kind once `server` is one of many.
fn prefixes(kind: OfferKind, server: &str) -> Vec<String> {
    match kind {
        OfferKind::Resource => {
            vec![format!("merged://{server}/"), format!("ui://merged/{server}/")]
        }
        _ => vec![naming::join(server, ""), naming::join(&naming::prefix(server, |_| false), "")],
    }
}

/// Takes the first of `prefixes` that `pattern` has off it, and says whether it had one.
fn remove_prefix(pattern: &mut String, prefixes: &[String]) -> bool {
    let Some(prefix) = prefixes.iter().find(|prefix| pattern.starts_with(*prefix)) else {
        return false;
    };
    pattern.drain(..prefix.len());
    true
}

impl Filter {
    /// The filter for a server that is offered under the name `server`. A pattern may be written as `SERVER__TOOL`, but
    /// is matched against the server's own names.
    #[must_use]
    pub fn for_server(mut self, server: &str) -> Self {
        for (&kind, rule) in &mut self.0 {
            let prefixes = prefixes(kind, server);
            for pattern in rule.only.iter_mut().flatten() {
                remove_prefix(pattern, &prefixes);
            }
            for pattern in &mut rule.never {
                let written = pattern.clone();
                // The server's own name for a tool may have that prefix too.
                if remove_prefix(pattern, &prefixes) {
                    rule.verdicts.push(Verdicts::new(&[""], &[Verdict::denial(written)]));
                }
            }
        }
        self
    }

    /// Whether the tool, prompt or resource with this name or URI is hidden.
    pub fn hides(&self, kind: OfferKind, name: &str) -> bool {
        let Some(Rule { only, never, verdicts }) = self.0.get(&kind) else { return false };
        let is_denied = never.iter().any(|pattern| denies(kind, pattern, name))
            || verdicts.iter().any(|verdicts| verdicts.is_denied(name));
        let is_allowed =
            only.iter().all(|list| list.iter().any(|pattern| allows(kind, pattern, name)));
        is_denied || !is_allowed
    }

    /// The kind of what `request` is about, if that is hidden.
    pub fn blocks(&self, request: &Request) -> Option<OfferKind> {
        if self.0.is_empty() {
            return None;
        }
        // What cannot be read cannot be judged, and a name that is no text is read as empty.
        match subject(request) {
            Some((kind, name)) if name.is_empty() => self.0.contains_key(&kind).then_some(kind),
            Some((kind, name)) => self.hides(kind, &name).then_some(kind),
            None if *request.method() == Method::COMPLETE => Some(OfferKind::Prompt),
            None => None,
        }
    }

    /// Passes on a request that is not [blocked](Filter::blocks), and leaves what is hidden out of its answer.
    pub async fn pass(
        &self,
        request: Request,
        cx: Context,
        next: &dyn Handler,
    ) -> Result<Reply, Error> {
        let method = request.method().clone();
        self.shown(&method, next.call(request, cx).await?)
    }

    /// What may be shown of a server's `reply` to a request with this `method`.
    fn shown(&self, method: &Method, reply: Reply) -> Result<Reply, Error> {
        if *method == Method::RESOURCES_READ && self.holds_a_denied_resource(&reply)? {
            return Err(Error::invalid_params("This resource holds one that is not offered here"));
        }
        let has_rule_for_resources = self.0.contains_key(&OfferKind::Resource);
        if *method == Method::SKILLS_GET && has_rule_for_resources {
            let mut result: Page = reply.parse()?;
            if let Some(skill) = result.get_mut("skill") {
                *skill = self
                    .shown_entry(&lists::SKILLS, skill)
                    .ok_or(not_offered(OfferKind::Resource))?;
            }
            return Reply::new(&result);
        }
        let list = match List::of(method) {
            Some(list) => list,
            None if *method == Method::DIRECTORY_READ => &lists::RESOURCES,
            None => return Ok(reply),
        };
        let may_link_to_hidden_pages =
            has_rule_for_resources && apps::may_name_a_page(reply.json());
        if !self.0.contains_key(&list.kind) && !may_link_to_hidden_pages {
            return Ok(reply);
        }
        let mut page: Page = reply.parse()?;
        let listed = entries(&page, list.member)?;
        let shown: Vec<_> =
            listed.iter().filter_map(|entry| self.shown_entry(list, entry)).collect();
        page.insert(list.member.into(), RawJson::new(&shown)?);
        Reply::new(&page)
    }

    /// An entry of `list` without the hidden resources that it names, or `None` if it is hidden itself.
    fn shown_entry(&self, list: &List, entry: &RawJson) -> Option<RawJson> {
        if !self.shows(list.kind, entry) {
            return None;
        }
        match list.method {
            Method::SKILLS_LIST => {
                skills::with_shown_files(entry, |file| self.shows(OfferKind::Resource, file)).ok()
            }
            // With no link, a host shows the tool's result as usual.
            Method::TOOLS_LIST => Some(apps::with_pages(entry, |page| {
                (!self.hides(OfferKind::Resource, &page)).then_some(page)
            })),
            _ => Some(entry.clone()),
        }
    }

    /// Whether an entry has a name, and that name is not hidden.
    fn shows(&self, kind: OfferKind, entry: &RawJson) -> bool {
        let Some(name) = name_of(kind, entry) else { return false };
        if !self.hides(kind, &name) {
            return true;
        }
        let is_directory =
            |resource: Resource| resource.mime_type.as_deref() == Some(DIRECTORY_MIME_TYPE);
        kind == OfferKind::Resource
            && entry.parse().is_ok_and(is_directory)
            && !self.hides(kind, &as_directory(&name))
    }

    /// Whether the result of a read has a denied resource in it. A read of a folder may give all that is in that.
    fn holds_a_denied_resource(&self, reply: &Reply) -> Result<bool, Error> {
        let Some(rule) = self.0.get(&OfferKind::Resource) else { return Ok(false) };
        let contents = entries(&reply.parse()?, "contents")?;
        let mut uris = contents.iter().filter_map(|content| name_of(OfferKind::Resource, content));
        Ok(uris
            .any(|uri| rule.never.iter().any(|pattern| denies(OfferKind::Resource, pattern, &uri))))
    }
}
