//! The running requests of one session, so that they can be cancelled.

use std::collections::BTreeMap;

use crate::{call::Context, wire::Id};

/// Clients reuse ids that are still in flight, so each call has a number too.
#[derive(Default)]
pub(super) struct RunningCalls {
    /// Most sessions run one call at a time, and a tree keeps a large node even when it is empty.
    first: Option<(u64, Context)>,
    others: BTreeMap<(Id, u64), Context>,
    last_number: u64,
}

impl RunningCalls {
    pub(super) fn insert(&mut self, id: &Id, cx: &Context) -> u64 {
        self.last_number += 1;
        match self.first {
            None => self.first = Some((self.last_number, cx.clone())),
            Some(_) => drop(self.others.insert((id.clone(), self.last_number), cx.clone())),
        }
        self.last_number
    }

    pub(super) fn remove(&mut self, id: &Id, number: u64) {
        if self.first.take_if(|(first, _)| *first == number).is_none() {
            self.others.remove(&(id.clone(), number));
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Context> {
        self.first.iter().map(|(_, cx)| cx).chain(self.others.values())
    }

    pub(super) fn with_id(&self, id: &Id) -> impl Iterator<Item = &Context> {
        let first = self.first.as_ref().map(|(_, cx)| cx).filter(|cx| cx.request_id() == Some(id));
        let others = self.others.range((id.clone(), 0)..=(id.clone(), u64::MAX));
        first.into_iter().chain(others.map(|(_, cx)| cx))
    }
}
