//! The calls that are running on one connection, and which of them a message from the server belongs to.
//!
//! A message that names no call is given to a call only if it cannot be another person's.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
};

use mcp_core::{Context, Id, wire::json};
use parking_lot::Mutex;

use crate::relay::mailbox::Mailbox;

/// A call that is running upstream, as the connection's reader sees it.
pub(crate) struct RunningCall {
    /// Greater than that of every earlier call on the connection.
    pub(crate) number: i64,
    pub(crate) mailbox: Mailbox,
    /// The token that the server reports the call's progress under.
    pub(crate) progress_token: Option<Id>,
    pub(crate) kind: CallKind,
}

/// How the server's messages can reach the caller of a call.
pub(crate) enum CallKind {
    /// A call in a session, on whose stream a request can go.
    InSession(Context),
    /// A modern call that can return questions.
    Askable,
    /// A request that stays open, and whose notifications carry its id.
    Listener,
    /// A call that takes only notifications.
    Other,
}

/// The calls that the server of one connection may be speaking of.
#[derive(Default)]
pub(crate) struct RunningCalls {
    by_number: Mutex<BTreeMap<i64, Arc<RunningCall>>>,
    last_number: AtomicI64,
    /// Whether a call was given up that a legacy server may still be running.
    has_stray: AtomicBool,
}

/// Keeps a call among the [`RunningCalls`] until it is dropped.
pub(crate) struct Registration {
    calls: Arc<RunningCalls>,
    number: i64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Bound to a name, so that the call is dropped after the lock is released.
        let _call = self.calls.by_number.lock().remove(&self.number);
    }
}

impl RunningCalls {
    /// The number for a new call.
    pub(crate) fn next_number(&self) -> i64 {
        self.last_number.fetch_add(1, SeqCst) + 1
    }

    pub(crate) fn register(self: &Arc<Self>, call: &Arc<RunningCall>) -> Registration {
        self.by_number.lock().insert(call.number, call.clone());
        Registration { calls: self.clone(), number: call.number }
    }

    /// Whether a call was given up that a legacy server may still be running, and speaking of.
    pub(crate) fn has_stray(&self) -> bool {
        self.has_stray.load(SeqCst)
    }

    pub(super) fn note_stray(&self) {
        self.has_stray.store(true, SeqCst);
    }

    /// The call for a message that names none: the newest that `can_take` it. Unless all calls `are_one_persons`,
    /// that must be the only call that the server can be speaking of.
    pub(super) fn owner_of_unnamed(
        &self,
        are_one_persons: bool,
        can_take: impl Fn(&RunningCall) -> bool,
    ) -> Option<Arc<RunningCall>> {
        let calls = self.by_number.lock();
        let is_alone = calls.len() == 1 && !self.has_stray();
        if !are_one_persons && !is_alone {
            return None;
        }
        calls.values().rfind(|call| can_take(call)).cloned()
    }

    /// The newest call with this progress token. A token of the relay's is a number, but may come back as a string.
    pub(super) fn owner_of_progress(&self, token: &Id) -> Option<Arc<RunningCall>> {
        let calls = self.by_number.lock();
        if let Some(call) = newest_with_token(&calls, token) {
            return Some(call);
        }
        newest_with_token(&calls, &json::our_id(token)?)
    }
}

fn newest_with_token(
    calls: &BTreeMap<i64, Arc<RunningCall>>,
    token: &Id,
) -> Option<Arc<RunningCall>> {
    calls.values().rfind(|call| call.progress_token.as_ref() == Some(token)).cloned()
}
