//! What a call sends ahead of its response, and what the call must remember about that.
//!
//! Every clone of a call's context shares one [`Output`], from any task. Whoever sends, reported progress only
//! grows, and a listener is acknowledged only once.
//!
//! A *listener* is a call of `subscriptions/listen`.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::{
    outbox::Outbox,
    wire::{Id, Member, Request},
};

/// Where a call's progress, logs and other notifications go.
#[derive(Default)]
pub(crate) struct Output {
    /// The frames that have yet to be sent. The call has ended exactly when this outbox has.
    pub(crate) outbox: Outbox,
    /// The `_meta` member that names the first server to reply. It is used for a reply that middleware has made anew.
    pub(crate) signature: OnceLock<Arc<str>>,
    /// The highest progress that has been queued.
    last_progress: Mutex<Option<f64>>,
    /// Whether a request that has brought answers asks for progress, although the call's first request did not.
    is_progress_wanted_later: AtomicBool,
    /// Whether a listener has been acknowledged. A handler that takes the listener over from another handler must
    /// not acknowledge it again.
    is_acknowledged: AtomicBool,
}

impl Output {
    /// The token to report progress under, for a call that began with `request`. It is `None` while nobody has
    /// asked for progress.
    pub(super) fn progress_token(&self, request: &Request) -> Option<Id> {
        match request.member(Member::ProgressToken) {
            Some(token) => Id::from_json(token),
            // Any token will do, since the request that passes the report on puts its own token there.
            None if self.is_progress_wanted_later.load(Relaxed) => Some(Id::from(0)),
            None => None,
        }
    }

    /// Has progress reported from now on, whether or not the call's own request has asked for it.
    pub(super) fn want_progress(&self) {
        self.is_progress_wanted_later.store(true, Relaxed);
    }

    /// Records `value` as the call's progress if it is higher than any before, and says whether it was.
    pub(super) fn advance_progress(&self, value: f64) -> bool {
        let mut last = self.last_progress.lock();
        let has_grown = last.is_none_or(|last| value > last);
        if has_grown {
            *last = Some(value);
        }
        has_grown
    }

    /// Whether the caller has been told that its request is open.
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.is_acknowledged.load(Relaxed)
    }

    /// Records that the listener is acknowledged. Only the first call returns true.
    pub(super) fn claim_acknowledgement(&self) -> bool {
        !self.is_acknowledged.swap(true, Relaxed)
    }
}
