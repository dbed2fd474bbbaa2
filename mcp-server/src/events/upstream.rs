//! Events that a function of the author's reads from an upstream, once for each subscriber.
//!
//! An upstream gives one cursor for a whole batch, and a subscriber may stop in the middle of one. So the subscriber's
//! cursor is a [`Place`]: the upstream's cursor, and the last event after it that has been sent.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::future::BoxFuture;
use mcp_core::{BoxError, Caller, Context, Error, async_trait};
use orion::hazardous::hash::sha2::sha256::Sha256;
use serde::{Deserialize, Serialize};

use super::{
    feed::{Batch, Feed, Limit, Start},
    occurrence::{MAX_ID, NewEvent, Occurrence, Record},
};

/// The most bytes that an upstream's cursor may have. Each event's cursor repeats it.
const MAX_CURSOR: usize = 4096;

/// Where a function that was given to [`EventSource::upstream`](super::EventSource::upstream) is to read.
#[derive(Clone, Debug)]
pub struct ReadFrom {
    cursor: Option<String>,
    not_before: Option<SystemTime>,
}

impl ReadFrom {
    /// The cursor of an earlier [`EventBatch`]. It comes back through the client, so check it as any other input.
    /// With none the subscription starts now: return the upstream's present cursor, and no events.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    /// The subscriber wants no event from before this time. Such events are dropped in any case, so this only lets
    /// the function skip them cheaply. If it does, it must say [`EventBatch::after_gap`].
    pub fn not_before(&self) -> Option<SystemTime> {
        self.not_before
    }
}

/// The events that an upstream has after a cursor, oldest first. See [`EventSource::upstream`](super::EventSource::upstream).
#[derive(Clone, Debug)]
#[must_use]
pub struct EventBatch<P> {
    cursor: String,
    events: Vec<NewEvent<P>>,
    follows_gap: bool,
    has_more: bool,
}

impl<P> EventBatch<P> {
    /// A batch with no events, after which the next read goes on from `cursor`. That can have 4,096 bytes.
    pub fn new(cursor: impl Into<String>) -> Self {
        Self { cursor: cursor.into(), events: Vec::new(), follows_gap: false, has_more: false }
    }

    /// Adds events. Give each the upstream's [id](NewEvent::id) if it has one.
    pub fn events(mut self, events: impl IntoIterator<Item: Into<NewEvent<P>>>) -> Self {
        self.events.extend(events.into_iter().map(Into::into));
        self
    }

    /// Says that events before these may be missing, as when the upstream no longer knows the cursor.
    pub fn after_gap(mut self) -> Self {
        self.follows_gap = true;
        self
    }

    /// Says whether the upstream has more events, which are then read at once.
    pub fn has_more(mut self, has_more: bool) -> Self {
        self.has_more = has_more;
        self
    }
}

/// The author's function.
pub(super) type Read<A, P> = dyn Fn(Context, Arc<A>, ReadFrom) -> BoxFuture<'static, Result<EventBatch<P>, BoxError>>
    + Send
    + Sync;

/// A subscriber's cursor, which is sent as JSON. Clients store it, so later releases must read it.
#[derive(Clone, Serialize, Deserialize)]
struct Place {
    /// The upstream's cursor.
    at: String,
    /// The id of the last event after `at` that the subscriber has had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    after: Option<String>,
    /// Whether the subscriber has been told of a gap after `at`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    knows_gap: bool,
}

impl Place {
    /// The upstream's `cursor` itself.
    fn at(cursor: String) -> Self {
        Self { at: cursor, after: None, knows_gap: false }
    }

    /// Reads a subscriber's cursor, unless we cannot have made it.
    fn of_cursor(cursor: &str) -> Option<Self> {
        let place: Self = serde_json::from_str(cursor).ok()?;
        let is_short = place.at.len() <= MAX_CURSOR
            && place.after.as_ref().is_none_or(|id| id.len() <= MAX_ID);
        is_short.then_some(place)
    }

    fn to_cursor(&self) -> Result<Arc<str>, Error> {
        Ok(serde_json::to_string(self)?.into())
    }
}

/// One subscriber's reading of an upstream.
pub(super) struct UpstreamFeed<A, P> {
    read: Arc<Read<A, P>>,
    cx: Context,
    arguments: Arc<A>,
    /// Absent until the upstream has said where "now" is.
    place: Option<Place>,
    /// Whether the subscriber's cursor could not be read, which it has yet to be told.
    has_lost_place: bool,
    not_before: Option<u64>,
}

impl<A, P> UpstreamFeed<A, P> {
    pub(super) fn new(read: Arc<Read<A, P>>, start: Start<A>) -> Self {
        let place = start.cursor.as_deref().and_then(Place::of_cursor);
        Self {
            read,
            cx: start.cx,
            arguments: start.arguments,
            has_lost_place: start.cursor.is_some() && place.is_none(),
            place,
            not_before: start.not_before,
        }
    }
}

#[async_trait]
impl<A: Send + Sync, P: Serialize + Send> Feed for UpstreamFeed<A, P> {
    async fn read(&mut self, limit: Limit) -> Result<Batch, BoxError> {
        let from = ReadFrom {
            cursor: self.place.as_ref().map(|place| place.at.clone()),
            not_before: self.not_before.map(|time| UNIX_EPOCH + Duration::from_millis(time)),
        };
        let given = (self.read)(self.cx.clone(), self.arguments.clone(), from).await?;
        if given.cursor.len() > MAX_CURSOR {
            return Err(format!("An upstream's cursor can have {MAX_CURSOR} bytes").into());
        }
        let (batch, place) = match &self.place {
            Some(place) => self.take(given, place, limit)?,
            None => {
                let end = Place::at(given.cursor);
                let mut batch = Batch::at(end.to_cursor()?);
                batch.follows_gap = self.has_lost_place;
                (batch, end)
            }
        };
        self.place = Some(place);
        // The limit on age is for the replay alone. An event that comes late after that is still news.
        if !batch.has_more {
            self.not_before = None;
        }
        Ok(batch)
    }

    async fn wait(&mut self, interval: Duration) {
        tokio::time::sleep(interval).await;
    }
}

impl<A, P: Serialize> UpstreamFeed<A, P> {
    /// The part of the `given` batch that follows `from` and fits `limit`, and the place after that part.
    fn take(
        &self,
        given: EventBatch<P>,
        from: &Place,
        limit: Limit,
    ) -> Result<(Batch, Place), Error> {
        let mut batch = Batch::at(from.to_cursor()?);
        let mut records = records_of(given.events, &from.at);
        let last_sent = records.iter().position(|record| {
            record.as_ref().is_ok_and(|record| Some(&record.id) == from.after.as_ref())
        });
        match last_sent {
            Some(index) if from.knows_gap || !given.follows_gap => drop(records.drain(..=index)),
            _ => batch.follows_gap = given.follows_gap,
        }

        let caller = self.cx.caller().map(Caller::id);
        let mut place = from.clone();
        for record in records {
            let record = match record {
                Ok(record) if !record.is_for(caller) => continue,
                Ok(record) if self.not_before.is_none_or(|time| record.time >= time) => record,
                unfit => {
                    if let Err(error) = unfit {
                        tracing::warn!("skipped an upstream's event: {error}");
                    }
                    batch.follows_gap = true;
                    continue;
                }
            };
            let next = Place {
                at: from.at.clone(),
                after: Some(record.id.clone()),
                knows_gap: given.follows_gap,
            };
            let event = Arc::new(Occurrence::new(record, next.to_cursor()?));
            if !batch.add(&event, limit) {
                batch.end = place.to_cursor()?;
                return Ok((batch, place));
            }
            place = next;
        }

        let end = Place::at(given.cursor);
        // An upstream that promises more and does not move would be read in a tight loop.
        batch.has_more = given.has_more && end.at != from.at;
        batch.end = end.to_cursor()?;
        // Whoever has the last event has the whole batch, which need never be read again.
        if let Some(last) = batch.events.last_mut().and_then(Arc::get_mut) {
            last.cursor = batch.end.clone();
        }
        Ok((batch, end))
    }
}

/// The `events` that follow the upstream's `cursor`, without any that repeats an id.
///
/// One with no id is named for that cursor and its payload. So it has the same id when it is read again, and no other
/// event gets its id if the upstream has dropped it meanwhile.
fn records_of<P: Serialize>(events: Vec<NewEvent<P>>, cursor: &str) -> Vec<Result<Record, Error>> {
    let mut lookalikes = HashMap::new();
    let mut ids = HashSet::new();
    let mut records = Vec::new();
    for event in events {
        let record = Record::new(event, |payload| {
            let digest = Sha256::digest([cursor, payload.get()].concat().as_bytes())
                .map_err(Error::other)?;
            let name = hex::encode(&digest.as_ref()[..12]);
            let count: &mut usize = lookalikes.entry(name.clone()).or_default();
            *count += 1;
            Ok(format!("{name}-{count}"))
        });
        let is_repeat = record.as_ref().is_ok_and(|record| !ids.insert(record.id.clone()));
        if !is_repeat {
            records.push(record);
        }
    }
    records
}
