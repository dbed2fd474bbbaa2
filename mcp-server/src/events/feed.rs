//! What every source of events gives one subscriber. Polls and streams know only this.

use std::{sync::Arc, time::Duration};

use mcp_core::{BoxError, Context, async_trait};

use super::occurrence::Occurrence;

/// The events of one subscription, from its cursor on.
#[async_trait]
pub(super) trait Feed: Send {
    /// The next events. After a failure, the same events can be read again.
    async fn read(&mut self, limit: Limit) -> Result<Batch, BoxError>;

    /// Waits until there may be more to read. A source that cannot tell waits for `interval`.
    async fn wait(&mut self, interval: Duration);
}

/// Where a feed begins, and for whom.
pub(super) struct Start<A> {
    pub(super) cx: Context,
    pub(super) arguments: Arc<A>,
    /// The subscriber's cursor, which may be any text. With none, the feed begins now.
    pub(super) cursor: Option<String>,
    /// The time before which no event is to be replayed, in milliseconds since 1970.
    pub(super) not_before: Option<u64>,
}

/// How much one read may give. A first event is given whatever its size.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) events: usize,
    pub(super) bytes: usize,
}

/// The outcome of one read.
pub(super) struct Batch {
    /// The place before `events`.
    pub(super) start: Arc<str>,
    /// Whether events before `events` may have been missed.
    pub(super) follows_gap: bool,
    pub(super) events: Vec<Arc<Occurrence>>,
    /// The place after `events`, and after any that are not for this subscriber.
    pub(super) end: Arc<str>,
    /// Whether the next read may have events at once.
    pub(super) has_more: bool,
    /// The size of `events`.
    bytes: usize,
}

impl Batch {
    /// An empty batch at the place `start`.
    pub(super) fn at(start: Arc<str>) -> Self {
        Self {
            end: start.clone(),
            start,
            follows_gap: false,
            events: Vec::new(),
            has_more: false,
            bytes: 0,
        }
    }

    /// Adds `event`, unless the batch is full, and says whether it has.
    pub(super) fn add(&mut self, event: &Arc<Occurrence>, limit: Limit) -> bool {
        if self.events.len() >= limit.events || self.bytes >= limit.bytes {
            self.has_more = true;
            return false;
        }
        self.bytes += event.size();
        self.events.push(event.clone());
        true
    }
}
