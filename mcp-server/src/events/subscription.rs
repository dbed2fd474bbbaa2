//! One caller's subscription to one event type, for as long as one request lasts.
//!
//! The caller is [checked](Subscription::check) before anything is read. Reading takes time, so it is
//! checked again before any event is sent.

use std::{sync::Arc, time::Duration};

use mcp_core::{BoxError, Reply, protocol::EventParams};
use serde::Serialize;

use super::{
    feed::{Batch, Feed, Limit},
    occurrence::Sent,
};
use crate::work::Work;

/// How many events a poll gives if it names no number, and how many at most.
const USUAL_POLL_EVENTS: i64 = 100;
const MAX_POLL_EVENTS: i64 = 1000;
/// A poll's result ends with the event that takes it to this size.
const POLL_BYTES: usize = 512 << 10;

/// Starts one of the checks that the caller must pass. It gives `None` if the check has passed at once.
pub(super) type Check = Box<dyn Fn() -> Option<Work<()>> + Send + Sync>;

pub(super) struct Subscription {
    /// The name of the event type, as the caller knows it.
    pub(super) name: Arc<str>,
    pub(super) feed: Box<dyn Feed>,
    pub(super) checks: Vec<Check>,
    pub(super) poll_interval: Duration,
}

/// A [`PollEventsResult`](mcp_core::protocol::PollEventsResult) that borrows its events.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Polled<'a> {
    events: Vec<Sent<'a>>,
    cursor: &'a str,
    truncated: bool,
    has_more: bool,
    next_poll_ms: u128,
}

impl Subscription {
    /// Fails unless the caller may have the subscription now.
    pub(super) async fn check(&mut self) -> Result<(), BoxError> {
        for check in &self.checks {
            if let Some(pending) = check() {
                pending.await?;
            }
        }
        Ok(())
    }

    /// The check that must come between reading `batch` and sending it.
    pub(super) async fn check_if_any_events(&mut self, batch: &Batch) -> Result<(), BoxError> {
        if batch.events.is_empty() { Ok(()) } else { self.check().await }
    }

    /// Answers `events/poll`.
    pub(super) async fn poll(mut self, params: &EventParams) -> Result<Reply, BoxError> {
        let events = params.max_events.unwrap_or(USUAL_POLL_EVENTS).clamp(1, MAX_POLL_EVENTS);
        let batch = self.feed.read(Limit { events: events as usize, bytes: POLL_BYTES }).await?;
        self.check_if_any_events(&batch).await?;
        let result = Polled {
            events: batch.events.iter().map(|event| event.polled(&self.name)).collect(),
            cursor: &batch.end,
            truncated: batch.follows_gap,
            has_more: batch.has_more,
            next_poll_ms: self.poll_interval.as_millis(),
        };
        Ok(Reply::new(&result)?)
    }
}
