//! The limits on work in progress.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    endpoint::{
        Endpoint, EndpointConfig,
        unsent::{Held, Unsent},
    },
    wire::{Error, ErrorCode},
};

pub(super) struct Admission {
    running: Semaphore,
    calls: Gauge,
    answers: Gauge,
    listeners: Gauge,
    call_bytes: Gauge,
    /// Apart from the calls' bytes, because listeners last and would starve them.
    listener_bytes: Gauge,
    /// It shares the limit of `call_bytes`.
    pub(super) unsent: Arc<Unsent>,
}

/// Which limits a piece of work counts against.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quota {
    Call,
    /// A request that brings answers to a waiting call, which must get in however many calls wait.
    Answer,
    /// A listener lasts, and so must not take a call's place.
    Listen,
}

/// What a call that has outlived its request counts for, until this is dropped.
pub(super) struct Share {
    pub(super) endpoint: Endpoint,
    pub(super) quota: Quota,
    pub(super) size: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.endpoint.0.admission.release(self.quota, self.size);
    }
}

struct Gauge {
    used: AtomicUsize,
    limit: usize,
    setting: &'static str,
}

impl Gauge {
    fn new(limit: usize, setting: &'static str) -> Self {
        Self { used: AtomicUsize::new(0), limit, setting }
    }

    fn take(&self, amount: usize) -> Result<(), Error> {
        let add = |used: usize| used.checked_add(amount).filter(|sum| *sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| self.busy())
    }

    fn left(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    fn busy(&self) -> Error {
        let message = format!("The server is busy; try again later, or raise {}", self.setting);
        Error::protocol(ErrorCode::OVERLOADED, message)
    }

    fn give(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }
}

impl Admission {
    pub(super) fn new(config: &EndpointConfig) -> Self {
        let calls = config.max_calls.saturating_add(config.max_queued_calls);
        Self {
            running: Semaphore::new(config.max_calls),
            calls: Gauge::new(calls, "max_calls or max_queued_calls"),
            answers: Gauge::new(calls, "max_calls or max_queued_calls"),
            listeners: Gauge::new(config.max_listeners, "max_listeners"),
            call_bytes: Gauge::new(config.max_call_bytes, "max_call_bytes"),
            listener_bytes: Gauge::new(config.max_call_bytes, "max_call_bytes"),
            unsent: Arc::default(),
        }
    }

    /// Never waits, so that a reader is always free to take responses and cancellations.
    pub(super) fn admit(&self, quota: Quota, size: usize) -> Result<(), Error> {
        let (count, bytes) = self.gauges(quota);
        // A small call gets in whatever is unsent, so that callers who do not read cannot stop all others.
        if size > Held::PIECE
            && quota != Quota::Listen
            && !self.unsent.shrink_to(bytes.left().saturating_sub(size))
        {
            return Err(bytes.busy());
        }
        count.take(1)?;
        bytes.take(size).inspect_err(|_| count.give(1))
    }

    /// Undoes [`Self::admit`], exactly once.
    pub(super) fn release(&self, quota: Quota, size: usize) {
        let (count, bytes) = self.gauges(quota);
        count.give(1);
        bytes.give(size);
    }

    /// How much may be unsent: what calls leave of their limit, but at least half of it.
    fn unsent_limit(&self) -> usize {
        self.call_bytes.left().max(self.call_bytes.limit / 2)
    }

    /// Passes a response, unless it is large and others have taken its room.
    pub(super) fn fit(&self, response: Bytes) -> Result<Bytes, Error> {
        let size = response.len();
        if size <= Held::PIECE || self.unsent.shrink_to(self.unsent_limit().saturating_sub(size)) {
            return Ok(response);
        }
        Err(Error::other(format!(
            "The call ran, but unsent results left no room for its {size} bytes; raise max_call_bytes"
        )))
    }

    pub(super) fn is_unsent_half_full(&self) -> bool {
        self.unsent.bytes() > self.unsent_limit() / 2
    }

    pub(super) fn has_too_much_unsent(&self) -> bool {
        self.unsent.bytes() > self.unsent_limit()
    }

    /// Counts a response that waits for the rest of its batch.
    pub(super) fn hold_bytes(&self, size: usize) -> bool {
        self.call_bytes.take(size).is_ok()
    }

    pub(super) fn release_bytes(&self, size: usize) {
        self.call_bytes.give(size);
    }

    fn gauges(&self, quota: Quota) -> (&Gauge, &Gauge) {
        match quota {
            Quota::Call => (&self.calls, &self.call_bytes),
            Quota::Answer => (&self.answers, &self.call_bytes),
            Quota::Listen => (&self.listeners, &self.listener_bytes),
        }
    }

    pub(super) async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        match self.running.try_acquire() {
            Ok(permit) => Some(permit),
            // Boxed to keep every call's future small. The semaphore is never closed.
            Err(_) => Box::pin(self.running.acquire()).await.ok(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.calls.used.load(Relaxed) == 0 && self.answers.used.load(Relaxed) == 0
    }
}
