//! Filling a subscription's queue from its source, and opening that source again when it fails.
//!
//! The subscriber's right to the events is checked only while the source is read. So a source is not left waiting for
//! long when the queue is full. What it brings is then dropped, and read again later if the event type has replay.

use std::{future::pending, time::Duration};

use futures::{StreamExt, stream};
use mcp_core::{Context, Error, retry::Backoff};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    queue::Queue,
    source::{self, Batch, Source},
};

/// How long a source waits for room in the queue.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_REOPENING_WAIT: Duration = Duration::from_millis(100);
const LONGEST_REOPENING_WAIT: Duration = Duration::from_secs(30);
/// A source that has been open for this long has worked. It is also old enough to be opened anew with a newer context:
/// a younger one may not have had the heartbeat that moves its cursor on.
const SETTLING_TIME: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Intake {
    /// The subscriber's newest context, with its source. Both are absent while its access is in doubt.
    reading: Option<(Context, Source)>,
    /// When the source brought its first batch.
    opened: Option<Instant>,
    /// Whether the source was opened with an older context.
    is_outdated: bool,
    /// Whether batches have been dropped, which must be read again.
    is_ahead: bool,
    /// When the source last brought something that the queue took.
    last_taken: Option<Instant>,
    failures: u32,
}

impl Intake {
    /// Goes on with a source that has brought its first batch.
    pub(super) fn of_open(cx: Context, source: Source) -> Self {
        Self { reading: Some((cx, source)), opened: Some(Instant::now()), ..Self::default() }
    }

    /// Whether the subscriber is known to have the right to the events.
    pub(super) fn is_open(&self) -> bool {
        self.opened.is_some()
    }

    fn has_settled(&self) -> bool {
        self.opened.is_some_and(|opened| opened.elapsed() >= SETTLING_TIME)
    }

    /// Reads in the name of `cx` from now on, or from the next time that this can be done with no loss.
    pub(super) fn read_as(&mut self, cx: Context, queue: &mut Queue) -> Result<(), Error> {
        let can_reopen = self.has_settled() && queue.end().is_some();
        match &mut self.reading {
            Some((newest, _)) if !can_reopen => {
                *newest = cx;
                self.is_outdated = true;
                Ok(())
            }
            _ => self.open(cx, Duration::ZERO, queue),
        }
    }

    pub(super) fn pause(&mut self) {
        *self = Self::default();
    }

    fn open(&mut self, cx: Context, wait: Duration, queue: &mut Queue) -> Result<(), Error> {
        let cursor = queue.end();
        if cursor.is_none() {
            queue.push_loss()?;
        }
        let source = source::open(cx.clone(), cursor, None);
        let delayed = stream::once(async move {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            source
        });
        let reading = Some((cx, delayed.flatten().boxed()));
        *self = Self { reading, failures: self.failures, ..Self::default() };
        Ok(())
    }

    fn reopen(&mut self, wait: Duration, queue: &mut Queue) -> Result<(), Error> {
        let Some((cx, _)) = self.reading.take() else { return Ok(()) };
        self.open(cx, wait, queue)
    }

    /// Goes back for the dropped batches, once there is room for some.
    pub(super) fn catch_up(&mut self, queue: &mut Queue) -> Result<(), Error> {
        if self.is_ahead && queue.is_half_empty() {
            self.reopen(Duration::ZERO, queue)
        } else {
            Ok(())
        }
    }

    /// Waits for what the source brings next. It is safe to cancel.
    pub(super) async fn next(&mut self, has_room: bool) -> Result<Batch, Error> {
        let Some((_, source)) = &mut self.reading else { return pending().await };
        if !has_room && let Some(last_taken) = self.last_taken {
            sleep_until(last_taken + PATIENCE).await;
        }
        source::next(source).await
    }

    /// Takes what [`Self::next`] has given. An error ends the subscription.
    pub(super) fn take(
        &mut self,
        read: Result<Batch, Error>,
        queue: &mut Queue,
    ) -> Result<(), Error> {
        let batch = match read {
            Ok(batch) => batch,
            Err(error) if source::is_lasting(&error) && !self.is_outdated => return Err(error),
            Err(error) => {
                tracing::debug!("a webhook's events are asked for again: {error}");
                let failures = if self.has_settled() { 0 } else { self.failures };
                self.failures = failures.saturating_add(1);
                let wait = Backoff::doubled(FIRST_REOPENING_WAIT, failures, LONGEST_REOPENING_WAIT);
                return self.reopen(wait, queue);
            }
        };
        self.opened.get_or_insert_with(Instant::now);
        if !batch.events.is_empty() {
            self.failures = 0;
        }
        let is_only_a_cursor = batch.events.is_empty() && !batch.follows_gap;
        if self.is_ahead {
            Ok(())
        } else if queue.has_room() || is_only_a_cursor {
            self.last_taken = Some(Instant::now());
            queue.push(batch)
        } else if queue.end().is_some() {
            self.is_ahead = true;
            Ok(())
        } else {
            queue.push_loss()
        }
    }
}
