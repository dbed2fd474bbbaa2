//! One subscriber's reading of an emitter's history.

use std::{sync::Arc, time::Duration};

use mcp_core::{BoxError, Caller, Context, async_trait, store::unavailable};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{
    Emitter,
    history::{Entry, Position},
};
use crate::events::feed::{Batch, Feed, Limit, Start};

/// The author's function that says whether an event is for a subscription.
pub(in crate::events) type Matches<A, P> = dyn Fn(&Context, &A, &P) -> bool + Send + Sync;

pub(in crate::events) struct EmittedFeed<A, P> {
    emitter: Emitter<P>,
    matches: Arc<Matches<A, P>>,
    start: Start<A>,
    growth: watch::Receiver<()>,
    /// The last entry that has been looked at, and that as a cursor. It is absent until the first read.
    place: Option<(Position, Arc<str>)>,
}

impl<A, P: DeserializeOwned + Send + Sync + 'static> EmittedFeed<A, P> {
    pub(in crate::events) fn new(
        emitter: Emitter<P>,
        matches: Arc<Matches<A, P>>,
        start: Start<A>,
    ) -> Self {
        Self { growth: emitter.history().growth(), emitter, matches, start, place: None }
    }

    /// An empty batch at the subscriber's cursor, with that cursor's position.
    async fn begin(&self) -> Result<(Position, Batch), BoxError> {
        // The cursor may come from a replica that is ahead of this one.
        self.emitter.catch_up().await?;
        let given = self.start.cursor.as_ref().map(|cursor| cursor.parse::<Position>());
        let position = match given {
            Some(Ok(position)) => position,
            _ => self
                .emitter
                .history()
                .newest()
                .ok_or_else(|| unavailable("its events are being read again"))?,
        };
        let mut batch = Batch::at(position.to_string().into());
        batch.follows_gap = given == Some(Err(()));
        Ok((position, batch))
    }

    /// Adds the event of `entry` to `batch` if it is for this subscriber. It returns false if the entry must wait
    /// for the next batch.
    fn take(&self, entry: &Entry<P>, batch: &mut Batch, limit: Limit) -> bool {
        let Some((event, payload)) = &entry.event else { return note_gap(entry, batch) };
        let Start { cx, arguments, not_before, .. } = &self.start;
        if !event.record.is_for(cx.caller().map(Caller::id))
            || !(self.matches)(cx, arguments, payload)
        {
            return true;
        }
        if not_before.is_some_and(|time| event.record.time < time) {
            return note_gap(entry, batch);
        }
        batch.add(event, limit)
    }
}

/// Has `batch` start after `entry`, with a gap. It returns false if the batch has events, and so must end here.
fn note_gap<P>(entry: &Entry<P>, batch: &mut Batch) -> bool {
    if !batch.events.is_empty() {
        batch.has_more = true;
        return false;
    }
    batch.follows_gap = true;
    batch.start = entry.cursor.clone();
    true
}

#[async_trait]
impl<A: Send + Sync, P: DeserializeOwned + Send + Sync + 'static> Feed for EmittedFeed<A, P> {
    async fn read(&mut self, limit: Limit) -> Result<Batch, BoxError> {
        let (mut position, mut batch) = match &self.place {
            Some((position, cursor)) => (*position, Batch::at(cursor.clone())),
            None => Box::pin(self.begin()).await?,
        };
        // This comes before the look at the history, so that no later entry goes unnoticed.
        self.growth.mark_unchanged();
        'looking: loop {
            let following = self.emitter.history().after(position);
            if following.start != position {
                if !batch.events.is_empty() {
                    batch.has_more = true;
                    break;
                }
                position = following.start;
                batch = Batch::at(position.to_string().into());
                batch.follows_gap = true;
            }
            for entry in &following.entries {
                if !self.take(entry, &mut batch, limit) {
                    break 'looking;
                }
                position = entry.position;
                batch.end = entry.cursor.clone();
            }
            if following.is_all {
                // The limit on age is for the replay alone. An event that is emitted late is still news.
                self.start.not_before = None;
                break;
            }
            drop(following);
            tokio::task::yield_now().await;
        }
        self.place = Some((position, batch.end.clone()));
        Ok(batch)
    }

    async fn wait(&mut self, _: Duration) {
        // This cannot fail, since the feed keeps the history alive.
        let _ = self.growth.changed().await;
    }
}
