//! The running requests of one session, so that they can be cancelled.
//!
//! Clients reuse ids that are still in flight, so each call also has a number that no other call of the session has.

use std::collections::BTreeMap;

use crate::{call::Context, wire::Id};

/// The contexts of a session's running requests.
#[derive(Default)]
pub(super) struct RunningRequests {
    /// One call is kept outside the tree. Most sessions run one call at a time, and a tree keeps a large node even
    /// when it is empty.
    first: Option<NumberedCall>,
    /// The other calls, by id and number.
    others: BTreeMap<(Id, u64), Context>,
    last_number: u64,
}

struct NumberedCall {
    number: u64,
    cx: Context,
}

impl RunningRequests {
    /// Adds a call, and returns its number.
    pub(super) fn insert(&mut self, id: &Id, cx: &Context) -> u64 {
        self.last_number += 1;
        let number = self.last_number;
        if self.first.is_none() {
            self.first = Some(NumberedCall { number, cx: cx.clone() });
        } else {
            self.others.insert((id.clone(), number), cx.clone());
        }
        number
    }

    pub(super) fn remove(&mut self, id: &Id, number: u64) {
        if self.first.as_ref().is_some_and(|first| first.number == number) {
            self.first = None;
        } else {
            self.others.remove(&(id.clone(), number));
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Context> {
        self.first.iter().map(|first| &first.cx).chain(self.others.values())
    }

    /// Every running call that has this id.
    pub(super) fn with_id(&self, id: &Id) -> impl Iterator<Item = &Context> {
        let first = self.first.iter().map(|first| &first.cx);
        let first = first.filter(move |cx| cx.request_id() == Some(id));
        let others = self.others.range((id.clone(), 0)..=(id.clone(), u64::MAX));
        first.chain(others.map(|(_, cx)| cx))
    }
}
