//! The limits on work in progress: how many calls and listeners there are, and how many bytes they hold.
//!
//! Admission never waits, so that a connection's reader is always free to take responses and cancellations.
//! Whatever is admitted must be released exactly once.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

use super::{Endpoint, config::EndpointConfig};
use crate::{
    budget::{Budget, Gauge, Held, Holder, Limit, Limited, Unsent},
    call::{Context, size_of_headers},
    wire::Error,
};

/// The counts of one endpoint, across all its sessions. Other endpoints under its budget may count on the same gauges.
pub(super) struct Admission {
    /// The calls that run or wait.
    calls: Arc<Gauge>,
    /// The requests that bring answers to parked calls, which are those that wait for a modern caller's answers.
    answers: Arc<Gauge>,
    /// The calls of `subscriptions/listen`.
    listeners: Arc<Gauge>,
    /// The bytes of calls and of answers.
    call_bytes: Arc<Gauge>,
    /// Counted apart from `call_bytes`, because listeners last and would starve the calls.
    listener_bytes: Arc<Gauge>,
    /// The large output that nobody has read yet. It shares the limit of `call_bytes`.
    unsent: Arc<Unsent>,
    /// The calls and answers of this endpoint alone.
    own_calls: AtomicUsize,
}

/// Which limits a piece of work counts against.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quota {
    /// An ordinary request, or a notification.
    Call,
    /// A request that brings answers to a waiting call, which must get in however many calls wait.
    Answer,
    /// A listener lasts, and so must not take a call's place.
    Listen,
}

/// What has been counted for one call.
#[derive(Clone, Copy)]
pub(super) struct Admitted {
    pub(super) quota: Quota,
    bytes: usize,
    holder: Option<Holder>,
}

/// A call's share of the limits, for a call that has outlived its request. Dropping it releases the share.
pub(super) struct Share {
    endpoint: Endpoint,
    admitted: Admitted,
}

impl Share {
    /// Takes on the duty to release what `endpoint` has admitted.
    pub(super) fn new(endpoint: Endpoint, admitted: Admitted) -> Self {
        Self { endpoint, admitted }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.endpoint.admission().release(self.admitted);
    }
}

impl Admission {
    pub(super) fn new(config: &EndpointConfig, budget: &Budget) -> Self {
        let call_bytes = budget.gauge(Limited::CallBytes, config.max_call_bytes);
        let unsent = match config.max_call_bytes {
            Some(_) => Arc::new(Unsent::new(call_bytes.clone())),
            None => budget.shared(|| Unsent::new(call_bytes.clone())),
        };
        let max_calls = config.max_admitted_calls(budget);
        Self {
            calls: budget.gauge(Limited::Calls, max_calls),
            answers: budget.gauge(Limited::Answers, max_calls),
            listeners: budget.gauge(Limited::Listeners, config.max_listeners),
            call_bytes,
            listener_bytes: budget.gauge(Limited::ListenerBytes, config.max_call_bytes),
            unsent,
            own_calls: AtomicUsize::new(0),
        }
    }

    pub(super) fn unsent(&self) -> &Arc<Unsent> {
        &self.unsent
    }

    /// The limit on the bytes of calls and of unsent output.
    pub(super) fn byte_limit(&self) -> Limit {
        self.call_bytes.limit()
    }

    /// Counts the call `cx`, whose message has `size` bytes, against `quota`, or refuses it. To make room for a large
    /// call, it may drop unsent output.
    pub(super) fn admit(&self, quota: Quota, size: usize, cx: &Context) -> Result<Admitted, Error> {
        let count = self.count_gauge(quota);
        let bytes = self.byte_gauge(quota);
        let mut admitted = Admitted { quota, bytes: bytes.bytes_for(size), holder: None };
        // While there is plenty of room, it does not matter whose the call is, or how large its headers are.
        if count.is_filling(1) || bytes.is_filling(admitted.bytes) {
            admitted.holder = cx.holder();
            admitted.bytes = bytes.bytes_for(size + cx.headers().map_or(0, size_of_headers));
        }

        count.add(1, admitted.holder)?;
        if let Err(busy) = self.add_bytes(admitted) {
            count.subtract(1, admitted.holder);
            return Err(busy);
        }
        if quota != Quota::Listen {
            self.own_calls.fetch_add(1, Relaxed);
        }
        Ok(admitted)
    }

    fn add_bytes(&self, Admitted { quota, bytes, holder }: Admitted) -> Result<(), Error> {
        let gauge = self.byte_gauge(quota);
        // The bytes are added first, so that no output is dropped for a call that is then refused.
        gauge.add(bytes, holder)?;
        // A small call gets in whatever is unsent, so that callers who do not read cannot stop all others.
        let competes_with_unsent = bytes > Held::PIECE && quota != Quota::Listen;
        if competes_with_unsent
            && !self.unsent.make_room(bytes, self.unsent.room(0) + bytes, holder)
        {
            gauge.subtract(bytes, holder);
            return Err(gauge.busy());
        }
        Ok(())
    }

    /// Undoes [`Self::admit`], exactly once.
    pub(super) fn release(&self, Admitted { quota, bytes, holder }: Admitted) {
        self.count_gauge(quota).subtract(1, holder);
        self.byte_gauge(quota).subtract(bytes, holder);
        if quota != Quota::Listen {
            self.own_calls.fetch_sub(1, Relaxed);
        }
    }

    /// Returns the response of the call `cx`, unless it is large and other unsent output leaves no room for it. To make
    /// room, it may drop such output. The response can have the bytes that its call was `admitted` with.
    #[inline]
    pub(super) fn fit(
        &self,
        response: Bytes,
        admitted: Admitted,
        cx: &Context,
    ) -> Result<Bytes, Error> {
        let size = response.len();
        if size <= Held::PIECE
            || self.unsent.make_room(size, self.unsent.room(admitted.bytes), cx.holder())
        {
            return Ok(response);
        }
        Err(Error::other(format!(
            "The call ran, but unsent results left no room for its {size} bytes; raise {}",
            self.byte_limit()
        )))
    }

    /// Whether room is running out, so that a session which leaves its responses unread may be ended.
    pub(super) fn is_unsent_half_full(&self) -> bool {
        self.unsent.bytes() > self.unsent.room(0) / 2
    }

    /// Whether there is no room left, so that a session with a backlog of responses must stop reading.
    pub(super) fn has_too_much_unsent(&self) -> bool {
        self.unsent.bytes() > self.unsent.room(0)
    }

    /// Counts a response that waits for the rest of its batch. Returns false if there is no room for it.
    pub(super) fn hold_bytes(&self, size: usize) -> bool {
        self.call_bytes.add(size, None).is_ok()
    }

    /// Undoes [`Self::hold_bytes`].
    pub(super) fn release_bytes(&self, size: usize) {
        self.call_bytes.subtract(size, None);
    }

    fn count_gauge(&self, quota: Quota) -> &Gauge {
        match quota {
            Quota::Call => &self.calls,
            Quota::Answer => &self.answers,
            Quota::Listen => &self.listeners,
        }
    }

    fn byte_gauge(&self, quota: Quota) -> &Gauge {
        match quota {
            Quota::Call | Quota::Answer => &self.call_bytes,
            Quota::Listen => &self.listener_bytes,
        }
    }

    /// Whether no call of this endpoint is running or waiting. Listeners do not count.
    pub(super) fn is_idle(&self) -> bool {
        self.own_calls.load(Relaxed) == 0
    }
}
