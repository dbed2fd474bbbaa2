//! The lists that a server has, and how to read one through all its pages.
//!
//! A list is read whole or not at all: a server that never reaches its last page gives an error, never a list
//! that is silently short.
//!
//! # Adding a list
//!
//! 1. Give it a [`List`] here and a place in [`ALL`]. The client's cache, the relay, merges and rules read that table.
//! 2. Give its request and its notification each a constant and a row in [`Method`], and give it a [`Change`].
//! 3. Add its types to [`protocol`](crate::protocol), with its result in `repair` and its flag in `listeners/messages`.
//! 4. Answer it in `server/route` of `mcp-server`, and give `Client` a method that calls it.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::wire::{Change, Error, ErrorCode, Method, Quoted};

/// Which kind of thing a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum OfferKind {
    /// The tools.
    Tool,
    /// The prompts.
    Prompt,
    /// The resources and their templates.
    Resource,
    /// The event types.
    Event,
}

/// One of a server's lists, with all that the protocol says about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct List {
    /// The request for a page.
    pub method: Method,
    /// The member of a page that holds its entries.
    pub member: &'static str,
    /// The member of an entry that identifies it.
    pub identified_by: &'static str,
    /// The member of a server's capabilities, or of their `extensions`, that says that it has the list.
    pub capability: &'static str,
    /// What a message calls an entry.
    pub noun: &'static str,
    /// What its entries are.
    pub kind: OfferKind,
    /// What listeners are told when it changes.
    pub change: Change,
    /// The requests that use one entry, which they name as their [subject](Method::subject).
    pub used_by: &'static [Method],
}

/// The list of tools.
pub static TOOLS: List = List {
    method: Method::TOOLS_LIST,
    member: "tools",
    identified_by: "name",
    capability: "tools",
    noun: "tool",
    kind: OfferKind::Tool,
    change: Change::Tools,
    used_by: &[Method::TOOLS_CALL],
};

/// The list of prompts.
pub static PROMPTS: List = List {
    method: Method::PROMPTS_LIST,
    member: "prompts",
    identified_by: "name",
    capability: "prompts",
    noun: "prompt",
    kind: OfferKind::Prompt,
    change: Change::Prompts,
    used_by: &[Method::PROMPTS_GET],
};

/// The list of resources.
pub static RESOURCES: List = List {
    method: Method::RESOURCES_LIST,
    member: "resources",
    identified_by: "uri",
    capability: "resources",
    noun: "resource",
    kind: OfferKind::Resource,
    change: Change::Resources,
    used_by: &[Method::RESOURCES_READ],
};

/// The list of resource templates.
pub static TEMPLATES: List = List {
    method: Method::RESOURCE_TEMPLATES_LIST,
    member: "resourceTemplates",
    identified_by: "uriTemplate",
    capability: "resources",
    noun: "resource template",
    kind: OfferKind::Resource,
    change: Change::Resources,
    used_by: &[Method::RESOURCES_READ],
};

/// The list of event types.
pub static EVENTS: List = List {
    method: Method::EVENTS_LIST,
    member: "events",
    identified_by: "name",
    capability: "io.modelcontextprotocol/events",
    noun: "event type",
    kind: OfferKind::Event,
    change: Change::Events,
    used_by: &[
        Method::EVENTS_POLL,
        Method::EVENTS_STREAM,
        Method::EVENTS_SUBSCRIBE,
        Method::EVENTS_UNSUBSCRIBE,
    ],
};

/// The list of skills, which only a server with that extension has. Rules take a skill for the resource of its
/// `SKILL.md`.
pub static SKILLS: List = List {
    method: Method::SKILLS_LIST,
    member: "skills",
    identified_by: "uri",
    capability: "resources",
    noun: "skill",
    kind: OfferKind::Resource,
    change: Change::Resources,
    used_by: &[],
};

/// Every list.
pub static ALL: [&List; 6] = [&TOOLS, &PROMPTS, &RESOURCES, &TEMPLATES, &EVENTS, &SKILLS];

impl List {
    /// The list that `method` asks for, if it asks for one.
    pub fn of(method: &Method) -> Option<&'static Self> {
        ALL.into_iter().find(|list| list.method == *method)
    }

    /// The list of which a request of `method` uses an entry. For a read, this gives [`RESOURCES`].
    pub fn used_by(method: &Method) -> Option<&'static Self> {
        ALL.into_iter().find(|list| list.used_by.contains(method))
    }

    /// The list whose change a notification of `method` tells of. Resources and templates share a notification, for
    /// which this gives [`RESOURCES`].
    pub fn changed_by(method: &Method) -> Option<&'static Self> {
        ALL.into_iter().find(|list| list.change.method() == *method)
    }

    /// The error for a caller who names an entry that does not exist, or that is hidden from that caller.
    pub fn unknown(&self, name: &str) -> Error {
        #[derive(Serialize)]
        struct Missing {
            kind: &'static str,
        }

        let message = format!("Unknown {} {}", self.noun, Quoted(name));
        match self.kind {
            OfferKind::Event => {
                Error::protocol(ErrorCode::NOT_FOUND, message).with_data(&Missing { kind: "event" })
            }
            _ => Error::invalid_params(message),
        }
    }

    /// The lists whose entries are of this kind. [`SKILLS`] is left out, since a server must be asked for that only if
    /// it declares the extension.
    pub fn of_kind(kind: OfferKind) -> impl Iterator<Item = &'static Self> {
        ALL.into_iter().filter(move |list| list.kind == kind && **list != SKILLS)
    }
}

/// How much of one list is read before the server is taken to be broken.
#[derive(Clone, Copy, Debug)]
pub struct PageLimits {
    /// The number of pages.
    pub pages: usize,
    /// The JSON of all pages together.
    pub bytes: usize,
}

/// Follows the cursors of one list. The caller sends each request itself, and tells the pager what came back.
#[derive(Debug)]
pub struct Pager {
    method: Method,
    limits: PageLimits,
    /// Only the modern revision says that an empty cursor is a cursor too. Legacy servers send one for "no more".
    follows_empty_cursor: bool,
    /// The cursors that have been asked for.
    followed: BTreeSet<String>,
    /// The size of all pages so far.
    bytes: usize,
}

impl Pager {
    /// A pager for the list that `method` asks for. `is_modern` says whether the server answers in the modern revision,
    /// 2026-07-28.
    pub fn new(method: Method, is_modern: bool, limits: PageLimits) -> Self {
        Self {
            method,
            limits,
            follows_empty_cursor: is_modern,
            followed: BTreeSet::new(),
            bytes: 0,
        }
    }

    /// Notes a page of `page_bytes` with its `nextCursor`. Returns the cursor to ask for next, or `None` after the
    /// last page. It fails if the server repeats a cursor or goes beyond the limits.
    pub fn next(
        &mut self,
        page_bytes: usize,
        next_cursor: Option<String>,
    ) -> Result<Option<String>, Error> {
        self.bytes = self.bytes.saturating_add(page_bytes);
        if self.bytes > self.limits.bytes {
            return Err(self.too_long());
        }
        let Some(cursor) = next_cursor else { return Ok(None) };
        if cursor.is_empty() && !self.follows_empty_cursor {
            return Ok(None);
        }
        if !self.followed.insert(cursor.clone()) {
            let method = &self.method;
            return Err(Error::other(format!(
                "The server repeats the cursor {} in {method:?}",
                Quoted(&cursor)
            )));
        }
        if self.followed.len() >= self.limits.pages {
            return Err(self.too_long());
        }
        Ok(Some(cursor))
    }

    fn too_long(&self) -> Error {
        let PageLimits { pages, bytes } = self.limits;
        Error::other(format!("{:?} went on for over {pages} pages or {bytes} bytes", self.method))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: PageLimits = PageLimits { pages: 3, bytes: 100 };

    fn modern_pager() -> Pager {
        Pager::new(Method::TOOLS_LIST, true, LIMITS)
    }

    fn cursor(text: &str) -> Option<String> {
        Some(text.to_owned())
    }

    #[test]
    fn a_list_is_found_by_its_method_and_by_its_kind() {
        assert_eq!(List::of(&Method::RESOURCE_TEMPLATES_LIST), Some(&TEMPLATES));
        assert_eq!(List::of(&Method::ROOTS_LIST), None);
        assert!(List::of_kind(OfferKind::Resource).eq([&RESOURCES, &TEMPLATES]));
    }

    #[test]
    fn a_list_that_just_reaches_both_limits_is_read_to_its_end() {
        let mut pager = modern_pager();
        assert_eq!(pager.next(40, cursor("a")).unwrap(), cursor("a"));
        assert_eq!(pager.next(40, cursor("b")).unwrap(), cursor("b"));
        assert_eq!(pager.next(20, None).unwrap(), None);
    }

    #[test]
    fn an_empty_cursor_ends_only_a_legacy_list() {
        let mut legacy_pager = Pager::new(Method::TOOLS_LIST, false, LIMITS);
        assert_eq!(legacy_pager.next(1, cursor("")).unwrap(), None);
        assert_eq!(modern_pager().next(1, cursor("")).unwrap(), cursor(""));
    }

    #[test]
    fn a_cursor_that_comes_round_again_is_an_error() {
        let mut pager = modern_pager();
        pager.next(1, cursor("a")).unwrap();
        pager.next(1, cursor("b")).unwrap();
        let error = pager.next(1, cursor("a")).unwrap_err();
        assert_eq!(error.to_string(), r#"The server repeats the cursor "a" in "tools/list""#);
    }

    #[test]
    fn one_page_too_many_is_an_error() {
        let mut pager = modern_pager();
        pager.next(1, cursor("a")).unwrap();
        pager.next(1, cursor("b")).unwrap();
        let error = pager.next(1, cursor("c")).unwrap_err();
        assert_eq!(error.to_string(), r#""tools/list" went on for over 3 pages or 100 bytes"#);
    }

    #[test]
    fn one_byte_too_many_is_an_error_even_on_the_last_page() {
        let mut pager = modern_pager();
        pager.next(100, cursor("a")).unwrap();
        assert!(pager.next(1, None).is_err());
    }
}
