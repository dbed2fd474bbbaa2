//! What has come for a subscription and has not been read yet.
//!
//! There are two cursors. The backlog's own is that of its end, from which the subscription resumes. The reader's is
//! that of the last entry that it has taken, and so is never ahead of what it has been given.

use std::collections::VecDeque;

use mcp_core::{Error, RawJson, protocol::DeliveryMode};
use serde::Deserialize;
use tokio::sync::watch;

use super::recent::RecentIds;

/// What an entry is taken to cost besides its text.
const ENTRY_BYTES: usize = 128;

/// One thing to tell the reader.
#[derive(Debug)]
pub(super) enum News {
    /// An event as it was sent. The reader's task parses it, since that runs the user's code.
    Event(RawJson),
    Gap,
    /// Only the cursor has moved.
    Cursor,
    /// A failure after which the subscription goes on.
    Error(Error),
    /// The failure that has ended the subscription.
    Failed(Error),
}

/// Some news, and the cursor that is safe to store once the reader has it.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) news: News,
    pub(super) cursor: Option<String>,
}

impl Entry {
    fn size(&self) -> usize {
        let text = match &self.news {
            News::Event(json) => json.as_str().len(),
            News::Error(error) | News::Failed(error) => {
                error.to_string().len() + error.data().map_or(0, |data| data.as_str().len())
            }
            News::Gap | News::Cursor => 0,
        };
        ENTRY_BYTES + text + self.cursor.as_ref().map_or(0, String::len)
    }
}

/// What a server answers to a request that starts a subscription, or goes on with one.
pub(super) struct Answer {
    /// The cursor that the request had.
    pub(super) asked_from: Option<String>,
    /// The server's cursor. With none, the event type has no replay.
    pub(super) cursor: Option<String>,
    pub(super) is_truncated: bool,
}

impl Answer {
    /// Whether the server says that it has skipped events. Without a cursor that means nothing.
    pub(super) fn has_skipped(&self) -> bool {
        self.is_truncated && self.cursor.is_some()
    }

    /// Whether the server goes on from an earlier place, and not from now.
    pub(super) fn is_replay(&self) -> bool {
        self.asked_from.is_some() && self.cursor.is_some()
    }
}

/// The members of an event that are needed before it is read.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventHead {
    event_id: Option<String>,
    cursor: Option<String>,
}

/// An event as a server has sent it.
pub(super) struct SentEvent {
    json: RawJson,
    head: EventHead,
}

impl SentEvent {
    /// Takes any JSON. If it is no event, the reader is told what is wrong with it.
    pub(super) fn new(json: RawJson) -> Self {
        Self { head: json.parse().unwrap_or_default(), json }
    }

    /// The cursor after this event, if it has one.
    pub(super) fn cursor(&self) -> Option<String> {
        self.head.cursor.clone()
    }
}

/// The contents of a [`Backlog`].
#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    bytes: usize,
    max_bytes: usize,
    /// The cursor after the last entry.
    cursor: Option<String>,
    /// Whether the server no longer takes that cursor.
    is_cursor_refused: bool,
    event_ids: RecentIds,
    /// Whether the user has followed these events before now, so that a start from now leaves a gap.
    has_past: bool,
    /// How often the server has accepted the subscription.
    pub(super) starts: u64,
    /// The mode of the latest attempt to subscribe.
    pub(super) mode: Option<DeliveryMode>,
    /// Whether nothing more will be added, or nothing more will be read.
    pub(super) is_closed: bool,
}

impl Queue {
    /// Where the subscription resumes.
    pub(super) fn cursor(&self) -> Option<String> {
        self.cursor.clone().filter(|_| !self.is_cursor_refused)
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= self.max_bytes
    }

    /// Whether the reader has caught up so far that it is worth asking for more.
    pub(super) fn has_room(&self) -> bool {
        self.bytes <= self.max_bytes / 2
    }

    /// The cursor of the first entry, if that entry is nothing but a cursor.
    pub(super) fn leading_cursor(&self) -> Option<String> {
        let first = self.entries.front().filter(|first| matches!(first.news, News::Cursor))?;
        first.cursor.clone()
    }

    /// Notes that the server has accepted the subscription, and adds a gap if events may have been missed before that.
    pub(super) fn start(&mut self, answer: &Answer) {
        if answer.has_skipped() || (self.has_past && !answer.is_replay()) {
            self.add_gap();
        }
        self.has_past = true;
        self.is_cursor_refused = false;
        self.starts += 1;
    }

    /// Adds an event, unless it is a repeat, and says whether it was new.
    pub(super) fn add_event(&mut self, event: SentEvent) -> bool {
        let is_new = event.head.event_id.is_none_or(|id| self.event_ids.insert(&id));
        if is_new {
            self.add(News::Event(event.json));
        }
        is_new
    }

    pub(super) fn add_gap(&mut self) {
        if !self.entries.back().is_some_and(|last| matches!(last.news, News::Gap)) {
            self.add(News::Gap);
        }
    }

    pub(super) fn add(&mut self, news: News) {
        let entry = Entry { news, cursor: self.cursor.clone() };
        self.bytes += entry.size();
        self.entries.push_back(entry);
    }

    /// Moves the cursor past all that has been added. It joins the last entry, so a quiet subscription that nobody reads
    /// does not grow.
    pub(super) fn set_cursor(&mut self, cursor: Option<String>) {
        if cursor == self.cursor {
            return;
        }
        self.cursor = cursor;
        match self.entries.pop_back() {
            Some(last) => {
                self.bytes -= last.size();
                self.add(last.news);
            }
            None => self.add(News::Cursor),
        }
    }

    /// Has the next start be from now. The reader keeps the old cursor until it is told of the gap.
    pub(super) fn forget_cursor(&mut self) {
        self.is_cursor_refused = true;
    }

    fn take(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        self.bytes -= entry.size();
        Some(entry)
    }
}

/// The queue between a subscription and its reader. Clones share it.
#[derive(Clone, Debug)]
pub(super) struct Backlog(watch::Sender<Queue>);

impl Backlog {
    pub(super) fn new(cursor: Option<String>, max_bytes: usize) -> Self {
        let has_past = cursor.is_some();
        Self(watch::Sender::new(Queue { cursor, max_bytes, has_past, ..Queue::default() }))
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Queue) -> T) -> T {
        read(&self.0.borrow())
    }

    /// Changes the queue in one step, and wakes those who wait for it.
    pub(super) fn edit<T>(&self, edit: impl FnOnce(&mut Queue) -> T) -> T {
        let mut output = None;
        self.0.send_modify(|queue| output = Some(edit(queue)));
        output.expect("send_modify calls its closure")
    }

    /// Waits until the queue meets `condition`.
    pub(super) async fn until(&self, condition: impl FnMut(&Queue) -> bool) {
        // It cannot fail, since this is the sender.
        let _ = self.0.subscribe().wait_for(condition).await;
    }

    /// Waits for the next entry. There is none once the backlog is closed and empty.
    pub(super) async fn next(&self) -> Option<Entry> {
        self.until(|queue| !queue.entries.is_empty() || queue.is_closed).await;
        self.edit(Queue::take)
    }

    pub(super) fn close(&self) {
        self.edit(|queue| queue.is_closed = true);
    }
}
