//! Filling a subscription's queue from its source, and opening that source again when it fails.
//!
//! The subscriber's right to the events is checked only while the source is read. So a source is not left waiting for
//! long when the queue is full. What it brings is then dropped, and read again later if the event type has replay.
//!
//! A source filters with the rights of the caller that has opened it, so a newer caller needs a new source. With replay
//! that is opened at the queue's end. With none it is opened beside the old one, and what both bring is taken once.

use std::{collections::VecDeque, future::pending, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream,
};
use mcp_core::{Context, Error, retry::Backoff};
use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep, sleep_until},
};

use super::{
    key::digest,
    queue::Queue,
    source::{self, Batch, Opened, Source, USUAL_HEARTBEAT},
};

/// How long a source waits for room in the queue.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_REOPENING_WAIT: Duration = Duration::from_millis(100);
const LONGEST_REOPENING_WAIT: Duration = Duration::from_secs(30);
/// A source that has been open for this long has worked. It is also old enough to be opened anew for a restored caller:
/// a younger one may not have had the heartbeat that moves its cursor on.
const SETTLING_TIME: Duration = Duration::from_secs(45);
const SHORTEST_HEARTBEAT: Duration = Duration::from_secs(1);
/// How many events the overlap of two sources is expected to have at most.
const MAX_OVERLAPPING: usize = 256;

/// What [`Intake::next`] has waited for.
pub(super) enum Read {
    Batch(Result<Batch, Error>),
    Successor(Result<Opened, Error>),
}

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
    next_poll: Option<Instant>,
    failures: u32,
    /// With no replay: the source that is being opened with the newest context, and the digests of the latest event ids.
    successor: Option<BoxFuture<'static, Result<Opened, Error>>>,
    latest_ids: VecDeque<String>,
}

impl Intake {
    /// Goes on with a source that has just opened.
    pub(super) fn begin(&mut self, opened: Opened, queue: &mut Queue) -> Result<(), Error> {
        *self = Self {
            reading: Some((opened.cx, opened.source)),
            latest_ids: std::mem::take(&mut self.latest_ids),
            ..Self::default()
        };
        self.take_batch(opened.first, queue)
    }

    /// Whether the subscriber is known to have the right to the events.
    pub(super) fn is_open(&self) -> bool {
        self.opened.is_some()
    }

    fn has_settled(&self) -> bool {
        self.opened.is_some_and(|opened| opened.elapsed() >= SETTLING_TIME)
    }

    /// Reads in the name of the caller that has opened `newer` from now on.
    pub(super) fn switch_to(&mut self, newer: Opened, queue: &mut Queue) -> Result<(), Error> {
        if queue.end().is_none() && self.is_open() {
            self.finish_source(queue)?;
            return self.begin(newer, queue);
        }
        // However often the subscriber refreshes, each source must have a heartbeat that moves its cursor on.
        let heartbeat = self.opened.map_or(USUAL_HEARTBEAT, |opened| opened.elapsed() / 2);
        let heartbeat = heartbeat.clamp(SHORTEST_HEARTBEAT, USUAL_HEARTBEAT);
        self.open(newer.cx, Duration::ZERO, heartbeat, queue)
    }

    /// Takes what the source has ready, before it is dropped. If it may have had more, that is a loss.
    fn finish_source(&mut self, queue: &mut Queue) -> Result<(), Error> {
        let Some((_, mut source)) = self.reading.take() else { return Ok(()) };
        for _ in 0..MAX_OVERLAPPING {
            // Tokio would otherwise make a busy source look empty.
            match unconstrained(source::next(&mut source)).now_or_never() {
                Some(Ok(batch)) => self.take_batch(batch, queue)?,
                Some(Err(_)) => break,
                // A poll is under way, and may have taken events that no other will bring.
                None if self.next_poll.is_some_and(|due| due <= Instant::now()) => break,
                None => return Ok(()),
            }
        }
        queue.push_loss()
    }

    /// Reads in the name of a restored caller, once the source has settled. Such a caller is looked up too often to
    /// have a new source each time.
    pub(super) fn renew(&mut self, cx: Context, queue: &mut Queue) -> Result<(), Error> {
        let has_settled = self.has_settled();
        match &mut self.reading {
            Some((newest, _)) if !has_settled || queue.end().is_none() => {
                *newest = cx.clone();
                self.is_outdated = true;
                if has_settled && self.successor.is_none() {
                    self.successor = Some(Box::pin(async {
                        Ok(Opened::new(cx, None, None).await?.after_overlap().await)
                    }));
                }
                Ok(())
            }
            _ => self.open(cx, Duration::ZERO, USUAL_HEARTBEAT, queue),
        }
    }

    pub(super) fn pause(&mut self) {
        *self = Self::default();
    }

    fn open(
        &mut self,
        cx: Context,
        wait: Duration,
        heartbeat: Duration,
        queue: &mut Queue,
    ) -> Result<(), Error> {
        let cursor = queue.end();
        if cursor.is_none() {
            queue.push_loss()?;
        }
        let source = source::open(cx.clone(), cursor, None, heartbeat);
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
        self.open(cx, wait, USUAL_HEARTBEAT, queue)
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
    pub(super) async fn next(&mut self, has_room: bool) -> Read {
        let Some((_, source)) = &mut self.reading else { return pending().await };
        let last_taken = self.last_taken;
        let batch = async {
            if !has_room && let Some(last_taken) = last_taken {
                sleep_until(last_taken + PATIENCE).await;
            }
            source::next(source).await
        };
        tokio::select! {
            biased;
            Some(opened) = OptionFuture::from(self.successor.as_mut()) => Read::Successor(opened),
            batch = batch => Read::Batch(batch),
        }
    }

    /// Takes what [`Self::next`] has given. An error ends the subscription.
    pub(super) fn take(&mut self, read: Read, queue: &mut Queue) -> Result<(), Error> {
        match read {
            Read::Batch(Ok(batch)) => self.take_batch(batch, queue),
            Read::Successor(Ok(opened)) => self.switch_to(opened, queue),
            Read::Batch(Err(error)) if source::is_lasting(&error) && !self.is_outdated => {
                Err(error)
            }
            Read::Batch(Err(error)) | Read::Successor(Err(error)) => {
                tracing::debug!("a webhook's events are asked for again: {error}");
                let failures = if self.has_settled() { 0 } else { self.failures };
                self.failures = failures.saturating_add(1);
                let wait = Backoff::doubled(FIRST_REOPENING_WAIT, failures, LONGEST_REOPENING_WAIT);
                self.reopen(wait, queue)
            }
        }
    }

    fn take_batch(&mut self, mut batch: Batch, queue: &mut Queue) -> Result<(), Error> {
        if batch.cursor.is_none() && queue.end().is_none() {
            batch.events.retain(|event| self.is_new(&event.event_id));
        }
        self.opened.get_or_insert_with(Instant::now);
        self.next_poll = batch.next_poll;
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

    /// Notes an event's id, and says whether it is none of the latest.
    fn is_new(&mut self, event_id: &str) -> bool {
        let id = digest(&[event_id]);
        if self.latest_ids.contains(&id) {
            return false;
        }
        if self.latest_ids.len() == MAX_OVERLAPPING {
            self.latest_ids.pop_front();
        }
        self.latest_ids.push_back(id);
        true
    }
}
