//! The user's end of a subscription: a stream of typed updates, and the cursor that is safe to store.

use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use mcp_core::{
    Error, ErrorKind, RawJson,
    exchange::Quoted,
    protocol::{DeliveryMode, EventOccurrence, JsonObject},
    wire::key,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::{
    backlog::{Backlog, Entry, News, Queue},
    follower::Follower,
    subscription::Subscription,
};

/// One event, with a payload of the type `P`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event<P> {
    /// What tells it from the subscription's other events. A program that resumes from a stored cursor may get
    /// an event again, with the same id.
    pub id: String,
    /// The name of its type.
    pub name: String,
    /// When it happened, in ISO 8601.
    pub timestamp: String,
    /// Its payload. Like a tool's result, it is not to be trusted.
    pub data: P,
    /// Its metadata.
    pub meta: JsonObject,
}

/// What an [`EventStream`] has to tell. After each, [`EventStream::cursor`] may have moved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update<P> {
    /// Something has happened.
    Event(Event<P>),
    /// Events may have been missed here. If that matters, read the present state with the server's tools.
    Gap,
    /// Nothing has happened, but the cursor has moved. Store it, so that it does not become too old for the server.
    Cursor,
    /// An event has come that is malformed, or whose payload is no `P`. The error's [`data`](Error::data) is the whole
    /// event as it was sent.
    Unreadable(Error),
    /// Something has failed, such as the connection or the server's upstream, and the subscription goes on.
    Error(Error),
}

/// The events of one subscription, from [`Client::follow_events`](crate::Client::follow_events).
///
/// An `Err` is its last item, and says why the subscription has ended. It ends with no error when the client is
/// [closed](crate::Client::close). Until then it keeps the client running. Dropping it ends the subscription.
///
/// ```
/// use futures::StreamExt;
/// use mcp_transports::{Client, Error, RawJson, events::Update};
///
/// # fn store(cursor: Option<&str>) {}
/// # async fn run(client: Client) -> Result<(), Error> {
/// let mut events = client.follow_events::<RawJson>("message", ()).await?;
/// while let Some(update) = events.next().await {
///     match update? {
///         Update::Event(event) => println!("{}", event.data.as_str()),
///         Update::Gap => eprintln!("Some events may be missing"),
///         Update::Unreadable(error) | Update::Error(error) => eprintln!("{error}"),
///         _ => {}
///     }
///     store(events.cursor());
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "dropping the stream ends the subscription"]
pub struct EventStream<P> {
    backlog: Backlog,
    /// The mutex is never locked. It lets tasks share a reference to the stream.
    entries: Mutex<BoxStream<'static, Entry>>,
    cursor: Option<String>,
    follower: JoinHandle<Result<(), Error>>,
    payload: PhantomData<fn() -> P>,
}

impl<P> EventStream<P> {
    /// Starts to follow `subscription`, and returns once the server has accepted it.
    pub(super) async fn start(subscription: Subscription) -> Result<Self, Error> {
        let backlog = subscription.backlog.clone();
        let entries = stream::unfold(backlog.clone(), async |backlog| {
            let entry = backlog.next().await?;
            Some((entry, backlog))
        });
        // The stream is made before the wait, so that dropping this future ends the follower too.
        let mut stream = Self {
            entries: Mutex::new(entries.fuse().boxed()),
            cursor: backlog.read(Queue::cursor),
            follower: tokio::spawn(Follower::new(subscription).run().in_current_span()),
            backlog: backlog.clone(),
            payload: PhantomData,
        };
        backlog.until(|queue| queue.starts > 0 || queue.is_closed).await;
        if backlog.read(|queue| queue.starts == 0) {
            while let Some(entry) = backlog.next().await {
                if let News::Failed(error) = entry.news {
                    return Err(error);
                }
            }
            return Err(Error::new(ErrorKind::Closed, "The client is closed"));
        }
        if let Some(cursor) = backlog.read(Queue::leading_cursor) {
            stream.cursor = Some(cursor);
        }
        Ok(stream)
    }

    /// The place after all that the stream has yielded so far. Store it once you have dealt with an update, and give
    /// it to [`Follow::cursor`](super::Follow::cursor) to go on from there. An event type with no replay has none.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    /// How the events come.
    pub fn mode(&self) -> DeliveryMode {
        self.backlog.read(|queue| queue.mode.clone()).expect("a mode is chosen before the start")
    }

    /// Ends the subscription as dropping the stream does, and waits until the server has been told to forget a webhook.
    /// That takes five seconds at most. If it fails, the server forgets the webhook when its time runs out.
    pub async fn close(mut self) -> Result<(), Error> {
        self.backlog.close();
        (&mut self.follower).await.map_err(Error::other)?
    }
}

impl<P: DeserializeOwned> Stream for EventStream<P> {
    type Item = Result<Update<P>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(entry) = ready!(self.entries.get_mut().poll_next_unpin(task)) else {
            return Poll::Ready(None);
        };
        let update = match entry.news {
            News::Event(json) => match read_event(&json) {
                Ok(event) => Update::Event(event),
                Err(error) => Update::Unreadable(error.with_data(&json)),
            },
            News::Gap => Update::Gap,
            News::Cursor => Update::Cursor,
            News::Error(error) => Update::Error(error),
            News::Failed(error) => return Poll::Ready(Some(Err(error))),
        };
        self.cursor = entry.cursor;
        Poll::Ready(Some(Ok(update)))
    }
}

impl<P> Drop for EventStream<P> {
    fn drop(&mut self) {
        self.backlog.close();
    }
}

impl<P> fmt::Debug for EventStream<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

fn read_event<P: DeserializeOwned>(json: &RawJson) -> Result<Event<P>, Error> {
    let sent: EventOccurrence =
        json.parse().map_err(|error| Error::other(format!("An event is malformed: {error}")))?;
    let data = sent.data.parse().map_err(|error| {
        let id = Quoted(&sent.event_id);
        Error::other(format!("The payload of the event {id} cannot be read: {error}"))
    })?;
    let mut meta = sent.meta.unwrap_or_default();
    // That names the stream which the event came on, and says nothing about the event.
    meta.remove(key::SUBSCRIPTION_ID);
    Ok(Event { id: sent.event_id, name: sent.name, timestamp: sent.timestamp, data, meta })
}
