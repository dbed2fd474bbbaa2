//! Making sure that each pattern which denies something matches something.
//!
//! One that matches nothing is misspelt, or its tool has been renamed. Either way what it was meant to deny is open,
//! so the server is closed until it does match.
//!
//! A caller may just be shown fewer tools than another. So once every pattern of a kind has matched, a later miss closes
//! the server only if that list has a name not seen before, which may be the denied tool renamed. Resources change all
//! the time, so a later miss there is ignored. A server that is closed opens only when every pattern matches again.

use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};

use mcp_core::{
    apps,
    exchange::Quoted,
    lists::{List, PageLimits, Pager, SKILLS, TOOLS},
};
use mcp_host::filter::{self, Filter, Page, Rule, patterns};
use mcp_transports::{
    ClientConfig, Error, ErrorCode, OfferKind, RawJson, Request, protocol::Skill,
};

use super::own_request::OwnRequests;
use crate::upstream;

const LIMITS: PageLimits = PageLimits { pages: 1000, bytes: 64 << 20 };
/// How many approved names are remembered.
const MAX_NAMES: usize = 100_000;

/// What a server's lists have shown, for one [`Filter`].
#[derive(Default)]
pub struct Denials(Mutex<BTreeMap<OfferKind, Finding>>);

/// What the lists of one kind have shown.
#[derive(Default)]
struct Finding {
    /// The names in the lists in which every pattern has matched. A caller may be shown fewer.
    approved: BTreeSet<String>,
    /// The pattern for which the server is closed.
    unmatched: Option<String>,
}

/// A pattern that matches nothing.
pub struct Unmatched {
    pub cause: String,
    /// Whether the log has yet to tell of it.
    pub is_news: bool,
}

impl Denials {
    /// Whether the server is closed, since a pattern matches nothing.
    pub fn have_closed_the_server(&self) -> bool {
        self.0.lock().values().any(|finding| finding.unmatched.is_some())
    }

    /// Fetches the lists that must be known before `request` can pass, or with no request those of each kind that has a
    /// denial. Returns the first pattern that closes the server.
    pub async fn check(
        &self,
        filter: &Filter,
        request: Option<&Request>,
        server: &impl OwnRequests,
    ) -> Result<Option<Unmatched>, Error> {
        for (kind, rule) in denying_rules(filter, server) {
            if request.is_some_and(|request| self.is_settled(kind, request)) {
                continue;
            }
            let unmatched =
                self.judge(kind, &rule.never, names_for(kind, &rule.never, server).await?);
            if unmatched.is_some() {
                return Ok(unmatched);
            }
        }
        Ok(None)
    }

    /// Whether earlier lists of this kind are enough to let `request` pass.
    fn is_settled(&self, kind: OfferKind, request: &Request) -> bool {
        let findings = self.0.lock();
        let Some(finding) = findings.get(&kind).filter(|finding| finding.unmatched.is_none())
        else {
            return false;
        };
        // A name that is new may be that of a denied tool. Resources come and go all the time.
        match filter::subject(request) {
            Some((about, name)) if about == kind && kind != OfferKind::Resource => {
                finding.approved.contains(&name)
            }
            _ => true,
        }
    }

    /// Notes what a list with these `names` shows about the `denied` patterns.
    fn judge(&self, kind: OfferKind, denied: &[String], names: Vec<String>) -> Option<Unmatched> {
        let unmatched = denied.iter().find(|pattern| !matches_any(kind, pattern, &names));
        let mut findings = self.0.lock();
        let finding = findings.entry(kind).or_default();
        let Some(pattern) = unmatched else {
            if finding.approved.len() > MAX_NAMES {
                finding.approved.clear();
            }
            finding.approved.extend(names);
            finding.unmatched = None;
            return None;
        };
        // A caller who is only shown fewer than another was has no renamed tool among them.
        let has_nothing_new =
            kind == OfferKind::Resource || names.iter().all(|name| finding.approved.contains(name));
        if finding.unmatched.is_none() && !finding.approved.is_empty() && has_nothing_new {
            return None;
        }
        let is_news = finding.unmatched.replace(pattern.clone()).is_none();
        Some(Unmatched { cause: why_closed(kind, pattern), is_news })
    }
}

/// The settings of a connection on which the lists can be read that `filter` is about.
pub fn trial_config(filter: &Filter) -> ClientConfig {
    // Only the modern revision has events.
    if filter.0.contains_key(&OfferKind::Event) {
        ClientConfig::new()
    } else {
        upstream::trial_config()
    }
}

/// The rules that deny something which `server` can be asked for.
fn denying_rules<'a>(filter: &'a Filter, server: &impl OwnRequests) -> Vec<(OfferKind, &'a Rule)> {
    let rules = filter.0.iter().map(|(&kind, rule)| (kind, rule));
    rules
        .filter(|(kind, rule)| {
            !rule.never.is_empty() && (*kind != OfferKind::Event || server.can_see_events())
        })
        .collect()
}

fn why_closed(kind: OfferKind, pattern: &str) -> String {
    format!("its rule against {pattern:?} matches no {} that it lists", filter::noun(kind))
}

/// The cause for each pattern that would close a server whose lists are seen for the first time.
pub async fn unmatched_patterns(
    filter: &Filter,
    server: &impl OwnRequests,
) -> Result<Vec<String>, Error> {
    let mut causes = Vec::new();
    for (kind, rule) in denying_rules(filter, server) {
        let listed = names_for(kind, &rule.never, server).await?;
        let unmatched = rule.never.iter().filter(|pattern| !matches_any(kind, pattern, &listed));
        causes.extend(unmatched.map(|pattern| why_closed(kind, pattern)));
    }
    Ok(causes)
}

/// A clause about each pattern that allows something and matches nothing. It opens nothing, but is most likely misspelt.
pub async fn idle_patterns(filter: &Filter, server: &impl OwnRequests) -> Vec<String> {
    let mut clauses = Vec::new();
    for (&kind, rule) in filter.0.iter().filter(|(_, rule)| !rule.only.is_empty()) {
        let Ok(listed) = names_for(kind, &rule.only.concat(), server).await else { continue };
        for pattern in rule.only.iter().flatten() {
            if let Some(problem) = why_idle(kind, pattern, &listed) {
                clauses.push(format!("allows {pattern:?}, which {problem}"));
            }
        }
    }
    clauses
}

/// Why `pattern` allows none of the `listed` names, if it allows none.
fn why_idle(kind: OfferKind, pattern: &str, listed: &[String]) -> Option<String> {
    let Some(lookalike) = listed.iter().find(|name| matches(kind, pattern, name)) else {
        return Some(format!("matches no {} that it lists", filter::noun(kind)));
    };
    if kind == OfferKind::Resource || listed.iter().any(|name| patterns::matches(pattern, name)) {
        return None;
    }
    Some(format!("is not the server's own name; write {}", Quoted(lookalike)))
}

fn matches_any(kind: OfferKind, pattern: &str, listed: &[String]) -> bool {
    listed.iter().any(|name| matches(kind, pattern, name))
}

fn matches(kind: OfferKind, pattern: &str, listed: &str) -> bool {
    match kind {
        OfferKind::Resource => patterns::may_match_template(pattern, listed),
        _ => patterns::may_match_name(pattern, listed),
    }
}

/// The names of all that the server lists of this kind.
pub async fn names(kind: OfferKind, server: &impl OwnRequests) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for list in List::of_kind(kind) {
        names
            .extend(entries(list, server).await?.iter().filter_map(|it| filter::name_of(kind, it)));
    }
    Ok(names)
}

/// The [`names`] that `patterns` may be about. A server need not have the files of its skills or the pages of its apps among
/// its resources, so those are looked for too if a pattern matches nothing else.
async fn names_for(
    kind: OfferKind,
    patterns: &[String],
    server: &impl OwnRequests,
) -> Result<Vec<String>, Error> {
    let mut names = names(kind, server).await?;
    if kind != OfferKind::Resource || patterns.iter().all(|it| matches_any(kind, it, &names)) {
        return Ok(names);
    }
    names.extend(entries(&TOOLS, server).await?.iter().flat_map(apps::pages_of));
    if server.has_skills().await {
        for skill in
            entries(&SKILLS, server).await?.iter().filter_map(|it| it.parse::<Skill>().ok())
        {
            names.extend(skill.files().iter().map(|file| file.uri.clone()));
            names.push(skill.uri);
        }
    }
    Ok(names)
}

/// The entries on all pages of one list.
async fn entries(list: &List, server: &impl OwnRequests) -> Result<Vec<RawJson>, Error> {
    let mut entries = Vec::new();
    let mut pager = Pager::new(list.method.clone(), server.is_modern(), LIMITS);
    let mut cursor = None;
    loop {
        let reply = match server.list(list, cursor).await {
            Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => return Ok(entries),
            outcome => outcome?,
        };
        let page: Page = reply.parse()?;
        entries.extend(filter::entries(&page, list.member)?);
        let next_cursor = page.get("nextCursor").and_then(|cursor| cursor.parse().ok());
        cursor = pager.next(reply.json().as_str().len(), next_cursor)?;
        if cursor.is_none() {
            return Ok(entries);
        }
    }
}

#[test]
fn a_closed_server_stays_closed_for_a_caller_who_is_shown_fewer_tools() {
    let denials = Denials::default();
    let is_refused = |names: &[&str]| {
        let names = names.iter().map(ToString::to_string).collect();
        let is_refused = denials.judge(OfferKind::Tool, &["delete".into()], names).is_some();
        assert_eq!(is_refused, denials.have_closed_the_server());
        is_refused
    };
    let lists: [&[&str]; 5] =
        [&["a", "delete"], &["a"], &["a", "remove"], &["a"], &["a", "delete"]];
    assert_eq!(lists.map(is_refused), [false, false, true, true, false]);
}
