//! The way into the backlog for what a server sends when it likes: on one stream, or to one webhook.
//!
//! It never waits for the reader. When the backlog is full the inlet shuts for good, so that no later cursor can pass
//! the event that it has refused, and the follower asks again from the last cursor. With no cursor, the reader is told
//! of a gap instead.

use std::{sync::Arc, time::Duration};

use mcp_core::{Error, RawJson};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    backlog::{Backlog, Queue, SentEvent},
    recent::RecentIds,
};

/// The longest that a busy server is left alone at its own request.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// How one attempt to follow events has ended.
#[derive(Clone, Debug)]
pub(super) enum Ending {
    /// The reader is behind, so the attempt was given up.
    Behind,
    /// The server has ended a stream on purpose, as it does when it shuts down.
    Closed,
    /// A request has failed.
    Failed(Error),
    /// The server has said that the subscription is over.
    Terminated(Error),
}

impl Ending {
    /// The least time until the next attempt.
    pub(super) fn pause(&self) -> Duration {
        match self {
            Self::Failed(error) | Self::Terminated(error) => {
                error.retry_after().unwrap_or_default().min(LONGEST_PAUSE)
            }
            _ => Duration::ZERO,
        }
    }
}

/// What a server has posted to a webhook.
#[derive(Debug)]
#[non_exhaustive]
pub enum Delivery {
    /// An event: the whole body, as it was sent.
    Event(RawJson),
    /// Events may have been missed. It holds the cursor at which the server goes on, if that is known.
    Gap(Option<String>),
    /// The subscription has ended.
    Terminated(Error),
}

/// Takes the deliveries of one subscription to its [`EventStream`](super::EventStream). Clones are cheap.
#[derive(Clone, Debug)]
pub struct Inlet {
    backlog: Backlog,
    /// Why the inlet has shut, once it has.
    ending: watch::Sender<Option<Ending>>,
    /// The messages of a webhook that have been taken.
    message_ids: Arc<Mutex<RecentIds>>,
}

impl Inlet {
    pub(super) fn new(backlog: Backlog) -> Self {
        Self { backlog, ending: watch::Sender::new(None), message_ids: Arc::default() }
    }

    /// Passes on a delivery whose signature is verified, unless one with this `webhook-id` has been taken before.
    /// It returns false if the reader is behind or gone. The server must then get a status that has it try again.
    #[must_use]
    pub fn deliver(&self, message_id: &str, delivery: Delivery) -> bool {
        let mut message_ids = self.message_ids.lock();
        if message_ids.contains(message_id) {
            return true;
        }
        let is_taken = self.take(delivery);
        if is_taken {
            message_ids.insert(message_id);
        }
        is_taken
    }

    /// Passes on a delivery, and says whether there was room for it.
    pub(super) fn take(&self, delivery: Delivery) -> bool {
        match delivery {
            Delivery::Event(json) => {
                let event = SentEvent::new(json);
                self.add_with_cursor(event.cursor(), |queue| {
                    queue.add_event(event);
                })
            }
            Delivery::Gap(cursor) => self.add_with_cursor(cursor, Queue::add_gap),
            Delivery::Terminated(error) => {
                self.shut(Ending::Terminated(error));
                true
            }
        }
    }

    /// Has `add` add to the queue, and then takes `cursor` if there is one. Says whether there was room.
    pub(super) fn add_with_cursor(
        &self,
        cursor: Option<String>,
        add: impl FnOnce(&mut Queue),
    ) -> bool {
        self.backlog.edit(|queue| {
            if queue.is_closed || self.ending().is_some() {
                return false;
            }
            if queue.is_full() {
                match queue.cursor() {
                    Some(_) => self.shut(Ending::Behind),
                    None => queue.add_gap(),
                }
                return false;
            }
            add(queue);
            if cursor.is_some() {
                queue.set_cursor(cursor);
            }
            true
        })
    }

    /// Moves the cursor of `queue`, which is this inlet's own, unless the inlet has shut.
    pub(super) fn set_cursor(&self, queue: &mut Queue, cursor: Option<String>) {
        if self.ending().is_none() {
            queue.set_cursor(cursor);
        }
    }

    /// Takes nothing from now on. Only the first reason counts.
    pub(super) fn shut(&self, reason: Ending) {
        self.ending.send_modify(|ending| {
            ending.get_or_insert(reason);
        });
    }

    /// Why the inlet has shut, if it has.
    pub(super) fn ending(&self) -> Option<Ending> {
        self.ending.borrow().clone()
    }

    /// Waits until the inlet has shut, and says why it has.
    pub(super) async fn ended(&self) -> Ending {
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
        self.ending().unwrap_or(Ending::Closed)
    }
}
