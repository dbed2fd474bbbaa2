//! The declaration of where one event type's events come from, and of who may follow them.

use std::{fmt, sync::Arc, time::Duration};

use futures::FutureExt;
use mcp_core::{BoxError, Context, schema::derive};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    emitted::{AnyEmitter, EmittedFeed, Emitter, Matches},
    feed::{Feed, Start},
    upstream::{EventBatch, Read, ReadFrom, UpstreamFeed},
};
use crate::work::Work;

const EMITTED_POLL_INTERVAL: Duration = Duration::from_secs(1);
const UPSTREAM_POLL_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Makes one subscriber's feed.
type Open<A> = dyn Fn(Start<A>) -> Box<dyn Feed> + Send + Sync;
/// The author's function that says whether a caller may have a subscription.
type Allows<A> = dyn Fn(Context, Arc<A>) -> Work<bool> + Send + Sync;

/// The events of one type, for subscriptions with the arguments `A`. Give it to [`Server::event`](crate::Server::event).
#[must_use]
pub struct EventSource<A> {
    pub(super) open: Box<Open<A>>,
    pub(super) allows: Vec<Arc<Allows<A>>>,
    pub(super) payload_schema: fn() -> Value,
    pub(super) poll_interval: Duration,
    pub(super) emitter: Option<Arc<dyn AnyEmitter>>,
}

impl<A: Send + Sync + 'static> EventSource<A> {
    /// The events that are given to `emitter`. A subscriber gets those for which `matches` is true, given its context,
    /// its arguments and the payload. That runs for each event and each subscriber, so it must be quick.
    ///
    /// ```
    /// use mcp_transports::events::{Emitter, EventSource};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Threshold {
    ///     above: f64,
    /// }
    ///
    /// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// struct Reading {
    ///     celsius: f64,
    /// }
    ///
    /// let readings = Emitter::<Reading>::new();
    /// let source = EventSource::emitted(&readings, |_, args: &Threshold, reading| reading.celsius > args.above);
    /// ```
    pub fn emitted<P>(
        emitter: &Emitter<P>,
        matches: impl Fn(&Context, &A, &P) -> bool + Send + Sync + 'static,
    ) -> Self
    where
        P: DeserializeOwned + JsonSchema + Send + Sync + 'static, // #[derive(serde::Deserialize, schemars::JsonSchema)]
    {
        let matches: Arc<Matches<A, P>> = Arc::new(matches);
        let read = emitter.clone();
        Self {
            open: Box::new(move |start| {
                Box::new(EmittedFeed::new(read.clone(), matches.clone(), start))
            }),
            allows: Vec::new(),
            payload_schema: derive::produced::<P>,
            poll_interval: EMITTED_POLL_INTERVAL,
            emitter: Some(emitter.as_any()),
        }
    }

    /// The events that `read` finds in an upstream with a history of its own, such as a table or a mailbox. It is
    /// called in each subscriber's name: at every poll, and for a stream after each [interval](Self::poll_interval).
    ///
    /// It may be dropped at any await, and called again with the same cursor. If it fails, a stream reports that and
    /// tries again. If it returns [`Error::forbidden`](mcp_core::Error::forbidden), the subscription ends.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use mcp_transports::{BoxError, Context, events::{EventBatch, EventSource, ReadFrom}};
    ///
    /// #[derive(serde::Serialize, schemars::JsonSchema)]
    /// struct Order {
    ///     number: u64,
    /// }
    /// # async fn last_order() -> Result<u64, BoxError> { Ok(0) }
    /// # async fn orders_after(_: u64) -> Result<Vec<Order>, BoxError> { Ok(Vec::new()) }
    ///
    /// async fn new_orders(_: Context, _: Arc<()>, from: ReadFrom) -> Result<EventBatch<Order>, BoxError> {
    ///     let Some(cursor) = from.cursor() else {
    ///         return Ok(EventBatch::new(last_order().await?.to_string()));
    ///     };
    ///     let seen: u64 = cursor.parse()?;
    ///     let orders = orders_after(seen).await?;
    ///     let last = orders.last().map_or(seen, |order| order.number);
    ///     Ok(EventBatch::new(last.to_string()).events(orders))
    /// }
    ///
    /// let source = EventSource::upstream(new_orders);
    /// ```
    pub fn upstream<P, F, Fut>(read: F) -> Self
    where
        P: Serialize + JsonSchema + Send + 'static, // #[derive(serde::Serialize, schemars::JsonSchema)]
        F: Fn(Context, Arc<A>, ReadFrom) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<EventBatch<P>, BoxError>> + Send + 'static,
    {
        let read: Arc<Read<A, P>> =
            Arc::new(move |cx, arguments, from| read(cx, arguments, from).boxed());
        Self {
            open: Box::new(move |start| Box::new(UpstreamFeed::new(read.clone(), start))),
            allows: Vec::new(),
            payload_schema: derive::produced::<P>,
            poll_interval: UPSTREAM_POLL_INTERVAL,
            emitter: None,
        }
    }

    /// Lets a caller subscribe with some arguments only while `allows` says so. It is asked at the start, before events
    /// are sent, and every ten seconds. A caller that it refuses is told that it is forbidden. Several must all agree.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use mcp_transports::{BoxError, Context, events::{Emitter, EventSource}};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Room {
    ///     name: String,
    /// }
    /// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// # struct Said { room: String }
    /// # async fn is_member(_: &str, _: &str) -> Result<bool, BoxError> { Ok(true) }
    ///
    /// async fn may_enter(cx: Context, room: Arc<Room>) -> Result<bool, BoxError> {
    ///     match cx.caller() {
    ///         Some(caller) => is_member(caller.id(), &room.name).await,
    ///         None => Ok(false),
    ///     }
    /// }
    ///
    /// let said = Emitter::<Said>::new();
    /// let source = EventSource::emitted(&said, |_, room: &Room, said| said.room == room.name).allow(may_enter);
    /// ```
    pub fn allow<F, Fut>(mut self, allows: F) -> Self
    where
        F: Fn(Context, Arc<A>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.allows.push(Arc::new(move |cx, arguments| allows(cx, arguments).boxed()));
        self
    }

    /// How long a client is to wait between polls, and how long a stream waits between reads of an upstream. The
    /// default is one second for emitted events, and five for an upstream.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval.max(SHORTEST_POLL_INTERVAL);
        self
    }
}

impl<A> fmt::Debug for EventSource<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventSource").finish_non_exhaustive()
    }
}
