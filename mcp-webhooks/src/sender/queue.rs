//! The events of one subscription that have been read, and are not yet delivered.
//!
//! They are posted in order. One that fails waits for its next attempt while later ones go ahead. One that is given up
//! becomes a *loss*, which a `gap` message tells of.
//!
//! The *watermark* is the cursor before which every event has been accepted, or told of as lost. So whoever goes on
//! from a watermark misses nothing in silence.

use std::{collections::VecDeque, mem, time::Duration};

use mcp_core::{Error, protocol::EventOccurrence, wire::key};
use tokio::time::Instant;

use super::{
    poster::{Failure, Message},
    source::Batch,
};
use crate::delivery::{Control, ControlKind};

/// No more is read once this many events and losses, or this many bytes of events, are waiting.
const MAX_UNFINISHED: usize = 32;
const MAX_BYTES: usize = 256 << 10;
/// A larger event is lost. This has room for the largest payload that a `Server` emits.
const MAX_EVENT_BYTES: usize = (1 << 20) + (16 << 10);

/// The waits between an event's attempts.
const RETRY_WAITS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(6),
    Duration::from_secs(40),
    Duration::from_secs(240),
];
/// A gap is never given up, and is tried at least this often.
const LONGEST_GAP_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Queue {
    watermark: Option<String>,
    /// The first is unfinished, and no two finished ones are neighbours.
    entries: VecDeque<Entry>,
    /// The message that tells of all the losses among the entries.
    gap: Option<Attempts>,
    /// How often the next event to be read has failed at another replica.
    inherited_failures: usize,
    /// No message is due before this.
    held_until: Instant,
}

struct Entry {
    /// The place after this entry, if the source has named it.
    cursor: Option<String>,
    state: EntryState,
}

enum EntryState {
    Waiting(Box<WaitingEvent>),
    /// A loss that no `gap` has been made for yet.
    Lost,
    /// A loss that the current `gap` tells of.
    InGap,
    Finished,
}

struct WaitingEvent {
    event: EventOccurrence,
    bytes: usize,
    attempts: Attempts,
}

/// How far one message has come.
struct Attempts {
    message_id: String,
    failures: usize,
    due: Instant,
}

impl Attempts {
    fn new(kind: &str) -> Result<Self, Error> {
        Ok(Self { message_id: Message::random_id(kind)?, failures: 0, due: Instant::now() })
    }

    /// Counts a failure, and returns the wait before the next attempt unless that was the last.
    fn count_failure(&mut self) -> Option<Duration> {
        let wait = RETRY_WAITS.get(self.failures).copied();
        self.failures += 1;
        // Subscriptions that have failed together do not all come back together.
        let share = 0.75 + (mcp_core::random::number() % 1000) as f64 / 4000.0;
        wait.map(|wait| wait.mul_f64(share))
    }
}

impl Entry {
    fn waiting(&self) -> Option<&WaitingEvent> {
        match &self.state {
            EntryState::Waiting(waiting) => Some(waiting),
            _ => None,
        }
    }

    fn has_message(&self, message_id: &str) -> bool {
        self.waiting().is_some_and(|waiting| waiting.attempts.message_id == message_id)
    }

    fn is_finished(&self) -> bool {
        matches!(self.state, EntryState::Finished)
    }

    fn is_loss(&self) -> bool {
        matches!(self.state, EntryState::Lost | EntryState::InGap)
    }
}

impl Queue {
    /// An empty queue at `watermark`, whose first event has had `failures` already.
    pub(super) fn new(watermark: Option<String>, failures: usize) -> Self {
        Self {
            watermark,
            entries: VecDeque::new(),
            gap: None,
            inherited_failures: failures,
            held_until: Instant::now(),
        }
    }

    pub(super) fn watermark(&self) -> Option<String> {
        self.watermark.clone()
    }

    /// The place after all that has been read. An event type with no replay has none.
    pub(super) fn end(&self) -> Option<String> {
        self.watermark_after(|_| true)
    }

    /// The place that is safe to store for whoever is told of a gap now.
    pub(super) fn after_losses(&self) -> Option<String> {
        self.watermark_after(Entry::is_loss)
    }

    /// How often the first event has failed.
    pub(super) fn failures_of_first(&self) -> usize {
        match self.entries.front().and_then(Entry::waiting) {
            Some(waiting) => waiting.attempts.failures,
            None => self.inherited_failures,
        }
    }

    pub(super) fn has_loss(&self) -> bool {
        self.gap.is_some()
    }

    pub(super) fn has_room(&self) -> bool {
        self.is_below(MAX_UNFINISHED, MAX_BYTES)
    }

    pub(super) fn is_half_empty(&self) -> bool {
        self.is_below(MAX_UNFINISHED / 2, MAX_BYTES / 2)
    }

    /// Whether it is full of losses, so that no event is posted until a gap has been accepted.
    pub(super) fn is_suspended(&self) -> bool {
        !self.has_room() && self.events().next().is_none()
    }

    fn is_below(&self, unfinished: usize, bytes: usize) -> bool {
        self.entries.iter().filter(|entry| !entry.is_finished()).count() < unfinished
            && self.events().map(|waiting| waiting.bytes).sum::<usize>() < bytes
    }

    fn events(&self) -> impl Iterator<Item = &WaitingEvent> {
        self.entries.iter().filter_map(Entry::waiting)
    }

    pub(super) fn push(&mut self, batch: Batch) -> Result<(), Error> {
        if batch.follows_gap {
            self.push_loss()?;
        }
        for event in batch.events {
            self.push_event(event)?;
        }
        if batch.cursor.is_some() {
            match self.entries.back_mut() {
                Some(last) => last.cursor = batch.cursor,
                None => self.watermark = batch.cursor,
            }
        }
        Ok(())
    }

    /// Notes that events have been missed after all that has been read.
    pub(super) fn push_loss(&mut self) -> Result<(), Error> {
        match self.entries.back_mut() {
            Some(last) if last.is_loss() => last.state = EntryState::Lost,
            _ => self.entries.push_back(Entry { cursor: None, state: EntryState::Lost }),
        }
        self.plan_gap()
    }

    fn push_event(&mut self, mut event: EventOccurrence) -> Result<(), Error> {
        // The id of the stream's request means nothing to the receiver.
        if let Some(meta) = &mut event.meta {
            meta.remove(key::SUBSCRIPTION_ID);
        }
        event.meta.take_if(|meta| meta.is_empty());
        let bytes = serde_json::to_vec(&event)?.len();
        if bytes > MAX_EVENT_BYTES {
            tracing::warn!("an event of {bytes} bytes is too large for a webhook");
            return self.push_loss();
        }
        let failures = mem::take(&mut self.inherited_failures);
        let attempts = Attempts { failures, ..Attempts::new("event")? };
        let state = EntryState::Waiting(Box::new(WaitingEvent { event, bytes, attempts }));
        self.entries.push_back(Entry { cursor: None, state });
        Ok(())
    }

    fn plan_gap(&mut self) -> Result<(), Error> {
        if self.gap.is_none() {
            self.gap = Some(Attempts::new("gap")?);
        }
        Ok(())
    }

    /// Has the gap, if there is one, tried again at once.
    pub(super) fn hurry_gap(&mut self) {
        if let Some(gap) = &mut self.gap {
            gap.due = gap.due.min(Instant::now());
        }
    }

    /// Lets nothing go ahead of the first message's next attempt.
    pub(super) fn hold_for_first(&mut self) {
        if let Some(first) = self.entries.front().and_then(|entry| self.attempts_for(entry)) {
            self.held_until = first.due;
        }
    }

    /// The attempts of the message that would finish `entry`.
    fn attempts_for<'a>(&'a self, entry: &'a Entry) -> Option<&'a Attempts> {
        match &entry.state {
            EntryState::Waiting(waiting) => Some(&waiting.attempts),
            EntryState::Lost | EntryState::InGap => self.gap.as_ref(),
            EntryState::Finished => None,
        }
    }

    /// The message that is to be posted next. Of two that are due together, it is the earlier one.
    fn first_due(&self) -> Option<&Attempts> {
        let attempts = self.entries.iter().filter_map(|entry| self.attempts_for(entry));
        attempts.min_by_key(|attempts| attempts.due.max(self.held_until))
    }

    /// When the next message is to be posted.
    pub(super) fn next_due(&self) -> Option<Instant> {
        Some(self.first_due()?.due.max(self.held_until))
    }

    /// The next message. It has the watermark that will hold once it is accepted, but an event has `held_cursor` if
    /// there is one.
    pub(super) fn next_message(&mut self, held_cursor: Option<String>) -> Result<Message, Error> {
        let id = self.first_due().map(|first| first.message_id.clone()).unwrap_or_default();
        let Some(waiting) = self.events().find(|waiting| waiting.attempts.message_id == id) else {
            return self.gap_message();
        };
        let mut event = waiting.event.clone();
        event.cursor = held_cursor.or_else(|| self.watermark_after(|entry| entry.has_message(&id)));
        Message::new(id, &event)
    }

    fn gap_message(&mut self) -> Result<Message, Error> {
        let mut has_new_loss = false;
        for entry in &mut self.entries {
            if let EntryState::Lost = entry.state {
                entry.state = EntryState::InGap;
                has_new_loss = true;
            }
        }
        let cursor = self.after_losses();
        let gap = self.gap.as_mut().ok_or_else(|| Error::other("No message is waiting"))?;
        // The receiver may have got an earlier attempt, and would drop this one as a repeat.
        if has_new_loss {
            gap.message_id = Message::random_id("gap")?;
        }
        Message::new(gap.message_id.clone(), &Control { cursor, ..Control::new(ControlKind::Gap) })
    }

    /// What the watermark would be if the entries that `is_meant` picks were finished.
    fn watermark_after(&self, is_meant: impl Fn(&Entry) -> bool) -> Option<String> {
        let passed = self.entries.iter().take_while(|entry| entry.is_finished() || is_meant(entry));
        passed.filter_map(|entry| entry.cursor.as_ref()).last().or(self.watermark.as_ref()).cloned()
    }

    pub(super) fn is_gap(&self, message_id: &str) -> bool {
        self.gap.as_ref().is_some_and(|gap| gap.message_id == message_id)
    }

    /// Takes the outcome of an attempt.
    pub(super) fn settle(
        &mut self,
        message_id: &str,
        failure: Option<Failure>,
    ) -> Result<(), Error> {
        if self.is_gap(message_id) {
            self.settle_gap(failure);
        } else {
            self.settle_event(message_id, failure);
        }
        self.drop_finished();
        if self.entries.iter().any(Entry::is_loss) { self.plan_gap() } else { Ok(()) }
    }

    fn settle_gap(&mut self, failure: Option<Failure>) {
        if let Some(gap) = &mut self.gap
            && failure.is_some_and(|failure| !failure.is_final())
        {
            let wait = gap.count_failure().unwrap_or(LONGEST_GAP_WAIT);
            gap.due = Instant::now() + wait.min(LONGEST_GAP_WAIT);
            return;
        }
        self.gap = None;
        for entry in &mut self.entries {
            if let EntryState::InGap = entry.state {
                entry.state = EntryState::Finished;
            }
        }
    }

    fn settle_event(&mut self, message_id: &str, failure: Option<Failure>) {
        let entry = self.entries.iter_mut().find(|entry| entry.has_message(message_id));
        let Some(Entry { state, .. }) = entry else { return };
        let EntryState::Waiting(waiting) = state else { return };
        let Some(failure) = failure else {
            *state = EntryState::Finished;
            return;
        };
        match waiting.attempts.count_failure() {
            Some(wait) if !failure.is_final() => waiting.attempts.due = Instant::now() + wait,
            _ => *state = EntryState::Lost,
        }
    }

    /// Moves the watermark over the finished entries at the front, and makes one of each run of those behind.
    fn drop_finished(&mut self) {
        for entry in mem::take(&mut self.entries) {
            let cursor = match self.entries.back_mut() {
                None if entry.is_finished() => &mut self.watermark,
                Some(last) if entry.is_finished() && last.is_finished() => &mut last.cursor,
                _ => {
                    self.entries.push_back(entry);
                    continue;
                }
            };
            if entry.cursor.is_some() {
                *cursor = entry.cursor;
            }
        }
    }
}
