//! The lists that a merge joins: the four that any server has, and the `tasks/list` of 2025-11-25.

use std::sync::Arc;

use mcp_core::{Change, Method, RawJson, lists::List};

/// The request for a session's tasks, which only 2025-11-25 has.
const LIST_TASKS: &str = "tasks/list";

/// The entries of one part's list, from all its pages, as that part wrote them.
pub(super) type Entries = Arc<[RawJson]>;

/// A list that every part is asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listing {
    /// The tools, prompts, resources or templates.
    Offers(&'static List),
    /// The tasks of a session in 2025-11-25.
    LegacyTasks,
}

impl Listing {
    /// The list that `method` asks for, if it asks for one.
    pub(super) fn of(method: &Method) -> Option<Self> {
        if method.as_str() == LIST_TASKS {
            return Some(Self::LegacyTasks);
        }
        List::of(method).map(Self::Offers)
    }

    /// The request for a page.
    pub(super) fn method(self) -> Method {
        match self {
            Self::Offers(list) => list.method.clone(),
            Self::LegacyTasks => LIST_TASKS.into(),
        }
    }

    /// The member of a page that holds its entries.
    pub(super) fn member(self) -> &'static str {
        match self {
            Self::Offers(list) => list.member,
            Self::LegacyTasks => "tasks",
        }
    }

    /// What listeners are told when the list changes, if anything.
    pub(super) fn change(self) -> Option<&'static Change> {
        match self {
            Self::Offers(list) => Some(&list.change),
            Self::LegacyTasks => None,
        }
    }
}
