//! The task that delivers one subscription.
//!
//! It has one POST under way at a time, so a slow receiver holds one slot and one queue.
//! It posts only while its source is open and, with a store, only just after it has seen that it owns the record.

use std::{future::pending, mem, sync::Arc, time::Duration};

use futures::future::{BoxFuture, OptionFuture};
use mcp_core::{
    Error,
    budget::Portion,
    protocol::{EventError, EventParams, SubscribeEventsResult},
};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    intake::Intake,
    limits::{Slot, Slots},
    poster::{Failure, Message, Poster},
    queue::Queue,
    record::{Record, Terms},
    replicas::{Replicas, Standing},
    running::{Command, Inbox, Running},
    source::Opened,
    subscriber::{self, Access, AccessWatch, Restorer},
};
use crate::delivery::{Control, ControlKind};

/// How long a look at the record is trusted, and how often progress is written to it.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a POST may go on when its subscription moves to another replica, or the server stops.
const TIME_FOR_LAST_POST: Duration = Duration::from_secs(1);
/// The seconds before each attempt to post a `terminated` message.
const TERMINATED_WAITS: [u64; 4] = [0, 1, 6, 40];

/// What all the subscriptions of a handler use.
pub(super) struct Services {
    pub(super) poster: Poster,
    pub(super) slots: Slots,
    pub(super) running: Running,
    pub(super) replicas: Option<Replicas>,
    pub(super) stopping: CancellationToken,
}

impl Services {
    /// Whether this subscription is delivered, or waits to be, at any replica.
    pub(super) async fn has(&self, id: &str) -> Result<bool, Error> {
        match &self.replicas {
            Some(replicas) => Ok(replicas.load(id).await?.is_some()),
            None => Ok(self.running.get(id).is_some()),
        }
    }
}

/// Why a subscription's task ends.
enum End {
    /// It has expired, was unsubscribed, or has another owner.
    Over,
    /// Another replica, or this one after a restart, is to go on.
    HandedOver,
    /// The subscriber is told of this error.
    Terminated(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Terminated(error)
    }
}

/// A POST under way, which gives its message's id and its failure.
type Posting = BoxFuture<'static, (String, Option<Failure>)>;

pub(super) struct Subscription {
    services: Arc<Services>,
    record: Record,
    expires: Instant,
    queue: Queue,
    intake: Intake,
    access: AccessWatch,
    /// Present while the subscriber is one that has been restored.
    restorer: Option<Restorer>,
    /// A post that is due first waits for a slot, then has it, and then is under way.
    waiting_for_slot: Option<BoxFuture<'static, Slot>>,
    slot: Option<Slot>,
    posting: Option<Posting>,
    /// When the record was last asked for, and whether the store has answered.
    last_save: Instant,
    is_store_away: bool,
    has_unsaved_progress: bool,
}

impl Subscription {
    /// A subscription that goes on from the progress in `record`, once it is given a subscriber.
    pub(super) fn new(services: Arc<Services>, record: Record, time_left: Duration) -> Self {
        Self {
            services,
            expires: Instant::now() + time_left,
            queue: Queue::new(record.progress.watermark.clone(), record.progress.failures),
            record,
            intake: Intake::default(),
            access: Box::pin(pending()),
            restorer: None,
            waiting_for_slot: None,
            slot: None,
            posting: None,
            last_save: Instant::now(),
            is_store_away: false,
            has_unsaved_progress: false,
        }
    }

    /// Delivers what `opened` brings, and returns the result for a new subscription.
    pub(super) fn begin(&mut self, opened: Opened) -> Result<SubscribeEventsResult, Error> {
        self.access = subscriber::watch(&opened.cx);
        // The result may be lost, so a gap at the start is also posted, as any other is.
        let follows_gap = opened.first.follows_gap;
        self.intake.begin(opened, &mut self.queue)?;
        let cursor = if follows_gap { self.queue.after_losses() } else { self.queue.watermark() };
        Ok(self.result(cursor, follows_gap))
    }

    /// Delivers in the name of the caller that has just sent `events/subscribe`, and returns the result for a
    /// subscription that was there already.
    pub(super) fn refresh(&mut self, opened: Opened) -> Result<SubscribeEventsResult, Error> {
        let params: EventParams = opened.cx.received().params()?;
        self.restorer = None;
        self.access = subscriber::watch(&opened.cx);
        self.queue.hurry_gap();
        self.intake.switch_to(opened, &mut self.queue)?;

        let has_gap = self.take_refused_gap(params.cursor)? || self.queue.has_loss();
        let status = self.record.progress.status(!self.queue.is_suspended());
        Ok(self.result(self.queue.watermark(), has_gap).delivery_status(status))
    }

    /// Whether a refresh with the cursor `asked_from` must tell of a gap that the receiver has refused.
    fn take_refused_gap(&mut self, asked_from: Option<String>) -> Result<bool, Error> {
        let progress = &mut self.record.progress;
        let is_untold = mem::take(&mut progress.has_untold_gap);
        self.has_unsaved_progress = true;
        let watermark = self.queue.watermark();
        // With no replay a result cannot tell of a gap, so the receiver is offered another.
        if is_untold && watermark.is_none() {
            self.queue.push_loss()?;
        }
        // A subscriber that is still before the gap has not got the result that told of it.
        let is_before_gap = asked_from.is_some() && asked_from == progress.cursor_before_gap;
        Ok(is_untold || (is_before_gap && asked_from != watermark))
    }

    /// Delivers in the name of the caller that `restorer` finds.
    pub(super) fn restore(&mut self, restorer: Restorer) {
        self.access = restorer.restore(&self.record.key);
        self.restorer = Some(restorer);
    }

    fn result(&self, cursor: Option<String>, is_truncated: bool) -> SubscribeEventsResult {
        let mut result = SubscribeEventsResult::new(&self.record.id)
            .refresh_before(self.record.terms.expires.iso_8601());
        result.cursor = cursor;
        // An event type with no replay has no place that could have been passed.
        result.truncated = Some(is_truncated && result.cursor.is_some());
        result
    }

    /// Delivers until the subscription ends. It counts against the limit until its last message is posted.
    pub(super) async fn run(mut self, mut inbox: Inbox, _portion: Portion) {
        let end = loop {
            if let Err(end) = self.step(&mut inbox).await {
                break end;
            }
        };
        self.intake.pause();
        self.waiting_for_slot = None;
        self.slot = None;
        match end {
            End::Over => {}
            End::HandedOver => self.hand_over().await,
            End::Terminated(error) => self.terminate(inbox, &error).await,
        }
    }

    /// Waits for the next thing that happens, and deals with it.
    async fn step(&mut self, inbox: &mut Inbox) -> Result<(), End> {
        self.intake.catch_up(&mut self.queue)?;
        let next_post = self.next_post();
        // What was due when the slot was asked for may no longer be.
        if next_post.is_none_or(|due| due > Instant::now()) {
            self.slot = None;
        }
        let next_save = self.next_save();
        // Whatever ends the subscription comes first. Reading comes last, so that a busy source cannot hold up posts.
        tokio::select! {
            biased;
            access = &mut self.access => self.heed(access)?,
            () = self.services.stopping.cancelled() => return Err(End::HandedOver),
            Some(command) = inbox.commands.recv() => self.obey(command).await?,
            () = sleep_until(self.expires) => return Err(End::Over),
            Some((message_id, failure)) = OptionFuture::from(self.posting.as_mut()) => {
                self.settle(&message_id, failure)?;
            }
            Some(slot) = OptionFuture::from(self.waiting_for_slot.as_mut()) => {
                self.waiting_for_slot = None;
                self.slot = Some(slot);
            }
            () = until(next_save) => self.save().await?,
            () = until(next_post) => self.post().await?,
            read = self.intake.next(self.queue.has_room()) => {
                self.intake.take(read, &mut self.queue)?;
                self.has_unsaved_progress |= self.queue.watermark() != self.record.progress.watermark;
            }
        }
        Ok(())
    }

    fn next_post(&self) -> Option<Instant> {
        let is_idle = self.posting.is_none() && self.waiting_for_slot.is_none();
        let may_post = is_idle && self.intake.is_open() && !self.is_store_away;
        self.queue.next_due().filter(|_| may_post)
    }

    fn next_save(&self) -> Option<Instant> {
        let is_needed = self.has_unsaved_progress || self.is_store_away;
        (is_needed && self.services.replicas.is_some()).then_some(self.last_save + SAVE_INTERVAL)
    }

    fn heed(&mut self, access: Access) -> Result<(), End> {
        let confirmed = match access {
            Access::Confirmed(cx) => Some(cx),
            Access::InDoubt => None,
            Access::Ended(error) => return Err(End::Terminated(error)),
        };
        self.access = match &self.restorer {
            Some(restorer) => restorer.restore_later(&self.record.key, confirmed.as_ref()),
            None => Box::pin(pending()),
        };
        match confirmed {
            Some(cx) => self.intake.renew(cx, &mut self.queue)?,
            None => self.intake.pause(),
        }
        Ok(())
    }

    async fn obey(&mut self, command: Command) -> Result<(), End> {
        match command {
            Command::Refresh { opened, terms, grant, reply } => {
                let outcome = match self.store_terms(terms, grant).await {
                    Ok(Standing::Ours) => self.refresh(*opened),
                    Ok(_) => return Err(End::Over),
                    Err(error) => Err(error),
                };
                let _ = reply.send(outcome);
                Ok(())
            }
            Command::End(None) => Err(End::Over),
            Command::End(Some(error)) => Err(End::Terminated(error)),
            Command::Check => self.save().await,
            Command::HandOver => Err(End::HandedOver),
        }
    }

    /// Puts the terms of a refresh in force, unless they cannot be stored.
    async fn store_terms(&mut self, terms: Terms, grant: Duration) -> Result<Standing, Error> {
        self.note_progress();
        let record = Record { terms: terms.replacing(&self.record.terms), ..self.record.clone() };
        let mut standing = Standing::Ours;
        if let Some(replicas) = &self.services.replicas {
            replicas.list(&record).await?;
            standing = replicas.save(&record, grant).await?;
        }
        self.record = record;
        self.expires = Instant::now() + grant;
        Ok(standing)
    }

    async fn post(&mut self) -> Result<(), End> {
        let services = self.services.clone();
        let Some(slot) = self.slot.take() else {
            let caller_id = self.record.key.caller.clone();
            self.waiting_for_slot =
                Some(Box::pin(async move { services.slots.wait_for(&caller_id).await }));
            return Ok(());
        };
        // Time passes while the store is asked, so the next step looks again whether a post is wanted.
        if self.services.replicas.is_some() && self.last_save.elapsed() >= SAVE_INTERVAL {
            self.slot = Some(slot);
            return self.save().await;
        }
        let message = self.queue.next_message(self.record.progress.held_cursor())?;
        let destination = self.record.destination()?;
        self.posting = Some(Box::pin(async move {
            let message_id = message.id.clone();
            (message_id, services.poster.post(&destination, message, slot).await.err())
        }));
        Ok(())
    }

    fn settle(&mut self, message_id: &str, failure: Option<Failure>) -> Result<(), Error> {
        self.posting = None;
        self.has_unsaved_progress = true;
        let is_first = !self.record.progress.has_attempts();
        self.record.progress.note(failure);
        if self.queue.is_gap(message_id) {
            self.record.progress.note_gap(failure, self.queue.watermark());
        }
        self.queue.settle(message_id, failure)?;
        // The first post can overtake the result of `events/subscribe`, which must not put a replay out of order.
        if is_first && failure.is_some_and(Failure::is_too_early) {
            self.queue.hold_for_first();
        }
        Ok(())
    }

    fn note_progress(&mut self) {
        self.record.progress.watermark = self.queue.watermark();
        self.record.progress.failures = self.queue.failures_of_first();
    }

    /// Writes the progress to the record, and so finds out whether this replica still owns it.
    async fn save(&mut self) -> Result<(), End> {
        self.note_progress();
        let Some(replicas) = &self.services.replicas else { return Ok(()) };
        let standing = replicas.save(&self.record, self.expires - Instant::now()).await;
        self.last_save = Instant::now();
        self.is_store_away = standing.is_err();
        self.has_unsaved_progress = false;
        match standing {
            Ok(Standing::Ours) | Err(_) => Ok(()),
            Ok(Standing::Missing) if self.expires > Instant::now() + SAVE_INTERVAL => {
                Err(Error::other("The server has lost this subscription; subscribe again").into())
            }
            Ok(_) => Err(End::Over),
        }
    }

    async fn hand_over(&mut self) {
        if let Some(posting) = self.posting.take()
            && let Ok((message_id, failure)) = timeout(TIME_FOR_LAST_POST, posting).await
        {
            let _ = self.settle(&message_id, failure);
        }
        self.record.owner = None;
        // If this fails, the next owner goes on from an older watermark.
        let _ = self.save().await;
    }

    /// Ends the subscription everywhere, and tells its receiver why.
    async fn terminate(&mut self, inbox: Inbox, error: &Error) {
        self.posting = None;
        if let Some(replicas) = &self.services.replicas {
            // If the store is away the record stays, and whoever goes on with it checks the subscriber first.
            let _ = replicas.end(&self.record.id, |record| record.owner == Some(replicas.id)).await;
        }
        drop(inbox);
        let telling = tell_of_end(&self.services, &self.record, error);
        let _ = self.services.stopping.run_until_cancelled(telling).await;
    }
}

/// Posts the `terminated` message.
async fn tell_of_end(services: &Services, record: &Record, error: &Error) -> Result<(), Error> {
    let error = Some(EventError::from(error));
    let body = Control { error, ..Control::new(ControlKind::Terminated) };
    let message_id = Message::random_id("terminated")?;
    let destination = record.destination()?;
    for seconds in TERMINATED_WAITS {
        sleep(Duration::from_secs(seconds)).await;
        let slot = services.slots.wait_for(&record.key.caller).await;
        // A new subscription with the same key has the same id, and must not be told that it has ended.
        if let Ok(true) = services.has(&record.id).await {
            break;
        }
        let message = Message::new(message_id.clone(), &body)?;
        match services.poster.post(&destination, message, slot).await {
            Err(failure) if !failure.is_final() => {}
            _ => break,
        }
    }
    Ok(())
}

/// Waits until `time`, or for ever if there is none. A time that has come costs no tick of the timer.
async fn until(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}
