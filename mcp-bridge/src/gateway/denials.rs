//! Making sure that each pattern which denies something matches something.
//!
//! One that matches nothing is misspelt, or its tool has been renamed. Either way what it was meant to deny is open,
//! so the server is closed until it does match.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use mcp_transports::{Error, ErrorCode, Reply, Request};

use super::own_request::OwnRequests;
use crate::filter::{self, Filter, Kind, LISTS, Page, patterns};

const MAX_PAGES: usize = 1000;
const MAX_NAMES: usize = 100_000;

/// What a server's lists have shown, for one [`Filter`].
#[derive(Default)]
pub struct Denials(Mutex<BTreeMap<Kind, Finding>>);

#[derive(Default)]
struct Finding {
    /// The names in the lists in which every pattern has matched. A caller may be shown fewer.
    approved: BTreeSet<String>,
    /// A pattern that has matched nothing in the latest list.
    unmatched: Option<String>,
}

/// A pattern that matches nothing.
pub struct Unmatched {
    pub cause: String,
    /// Whether the log has yet to tell of it.
    pub is_news: bool,
}

impl Denials {
    fn findings(&self) -> MutexGuard<'_, BTreeMap<Kind, Finding>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn close_the_server(&self) -> bool {
        self.findings().values().any(|finding| finding.unmatched.is_some())
    }

    /// Lists whatever must be known before `request` can pass, or with no request all that is denied.
    pub async fn check(
        &self,
        filter: &Filter,
        request: Option<&Request>,
        server: &impl OwnRequests,
    ) -> Result<Option<Unmatched>, Error> {
        for (&kind, rule) in filter.0.iter().filter(|(_, rule)| !rule.never.is_empty()) {
            if request.is_some_and(|request| self.is_settled(kind, request)) {
                continue;
            }
            let unmatched = self.judge(kind, &rule.never, names(kind, server).await?);
            if unmatched.is_some() {
                return Ok(unmatched);
            }
        }
        Ok(None)
    }

    fn is_settled(&self, kind: Kind, request: &Request) -> bool {
        let findings = self.findings();
        let Some(finding) = findings.get(&kind).filter(|it| it.unmatched.is_none()) else {
            return false;
        };
        // A name that is new may be that of a denied tool. Resources come and go all the time.
        match filter::subject(request) {
            Some((about, name)) if about == kind && kind != Kind::Resource => {
                finding.approved.contains(&name)
            }
            _ => true,
        }
    }

    fn judge(&self, kind: Kind, denied: &[String], names: Vec<String>) -> Option<Unmatched> {
        let matches = |pattern: &str, name: &str| match kind {
            Kind::Resource => patterns::may_match_template(pattern, name),
            _ => patterns::matches(pattern, name),
        };
        let unmatched =
            denied.iter().find(|pattern| !names.iter().any(|name| matches(pattern, name)));
        let mut findings = self.findings();
        let finding = findings.entry(kind).or_default();
        let Some(pattern) = unmatched else {
            if finding.approved.len() > MAX_NAMES {
                finding.approved.clear();
            }
            finding.approved.extend(names);
            finding.unmatched = None;
            return None;
        };
        let has_nothing_new =
            kind == Kind::Resource || names.iter().all(|it| finding.approved.contains(it));
        if !finding.approved.is_empty() && has_nothing_new {
            return None;
        }
        let is_news = finding.unmatched.replace(pattern.clone()).is_none();
        let cause =
            format!("its rule against {pattern:?} matches no {} that it lists", kind.word());
        Some(Unmatched { cause, is_news })
    }
}

/// All that the server lists of this kind.
async fn names(kind: Kind, server: &impl OwnRequests) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for list in LISTS.iter().filter(|list| list.kind == kind) {
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let page: Page = match server.list(list, cursor.clone()).await {
                Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => break,
                outcome => Reply::parse(&outcome?)?,
            };
            let entries = filter::entries(&page, list.member)?;
            names.extend(entries.iter().filter_map(|entry| kind.name_of(entry)));
            let next = page.get("nextCursor").and_then(|cursor| cursor.parse::<String>().ok());
            if next.is_none() || next == cursor || names.len() > MAX_NAMES {
                break;
            }
            cursor = next;
        }
    }
    Ok(names)
}
