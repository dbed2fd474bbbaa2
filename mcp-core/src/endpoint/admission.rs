//! The limits on work in progress.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    endpoint::EndpointConfig,
    wire::{Error, ErrorCode},
};

pub(super) struct Admission {
    running: Semaphore,
    calls: Gauge,
    listeners: Gauge,
    call_bytes: Gauge,
    /// Apart from the calls' bytes, because listeners last and would starve them.
    listener_bytes: Gauge,
}

/// Which limits a piece of work counts against.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quota {
    Call,
    /// A listener lasts, and so must not take a call's place.
    Listen,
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
        self.used.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            let message = format!("The server is busy; try again later, or raise {}", self.setting);
            Error::protocol(ErrorCode::OVERLOADED, message)
        })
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
            listeners: Gauge::new(config.max_listeners, "max_listeners"),
            call_bytes: Gauge::new(config.max_call_bytes, "max_call_bytes"),
            listener_bytes: Gauge::new(config.max_call_bytes, "max_call_bytes"),
        }
    }

    /// Never waits, so that a reader is always free to take responses and cancellations.
    pub(super) fn admit(&self, quota: Quota, size: usize) -> Result<(), Error> {
        let (count, bytes) = self.gauges(quota);
        count.take(1)?;
        bytes.take(size).inspect_err(|_| count.give(1))
    }

    /// Undoes [`Self::admit`], exactly once.
    pub(super) fn release(&self, quota: Quota, size: usize) {
        let (count, bytes) = self.gauges(quota);
        count.give(1);
        bytes.give(size);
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
        self.calls.used.load(Relaxed) == 0
    }
}
