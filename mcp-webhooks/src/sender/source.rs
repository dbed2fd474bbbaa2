//! Reading a subscription's events from the endpoint, as its subscriber would.
//!
//! The requests pass all the middleware in the subscriber's name. So a source that opens shows that the subscriber may
//! have these events, and it fails once that is no longer so.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use mcp_core::{
    Context, Error, ErrorCode, ErrorKind, Method, Notification, Request,
    exchange::{Detached, Step},
    protocol::{
        DeliveryMode, EventOccurrence, EventParams, EventStreamFailure, EventStreamStatus,
        EventType, PollEventsResult,
    },
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// How long a poll, or the opening of a stream, may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const USUAL_HEARTBEAT: Duration = Duration::from_secs(30);
/// With no replay, a source is read for this long after its successor has opened, for the events that are on their way.
const OVERLAP: Duration = Duration::from_millis(250);
const EVENTS_IN_A_POLL: i64 = 16;
const DEFAULT_POLL_MS: i64 = 5000;
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// What one poll, or one message of a stream, has brought.
#[derive(Default)]
pub(super) struct Batch {
    /// Whether events before these may have been missed.
    pub(super) follows_gap: bool,
    pub(super) events: Vec<EventOccurrence>,
    /// The place after all these events.
    pub(super) cursor: Option<String>,
    /// From when the next poll may be under way, if the source polls.
    pub(super) next_poll: Option<Instant>,
}

/// Batches, and then the error that has ended them. The first batch comes at once, and says that the source is open.
pub(super) type Source = BoxStream<'static, Result<Batch, Error>>;

/// A source that has brought its first batch, and so has shown that the caller of `cx` may have its events.
pub(super) struct Opened {
    pub(super) cx: Context,
    pub(super) source: Source,
    pub(super) first: Batch,
    time: Instant,
}

impl Opened {
    pub(super) async fn new(
        cx: Context,
        cursor: Option<String>,
        max_age_ms: Option<i64>,
    ) -> Result<Self, Error> {
        let mut source = open(cx.clone(), cursor, max_age_ms, USUAL_HEARTBEAT);
        let mut first = next(&mut source).await?;
        // An event type with no replay has no place that could have been passed.
        first.follows_gap &= first.cursor.is_some();
        Ok(Self { cx, source, first, time: Instant::now() })
    }

    /// Waits until this source can take the place of an older one with no loss.
    pub(super) async fn after_overlap(self) -> Self {
        if self.first.cursor.is_none() {
            sleep_until(self.time + OVERLAP).await;
        }
        self
    }
}

/// The events after `cursor` of the subscription that `cx` has asked for. Nothing is sent until the source is polled.
pub(super) fn open(
    cx: Context,
    cursor: Option<String>,
    max_age_ms: Option<i64>,
    heartbeat: Duration,
) -> Source {
    let reader = Reader { cx, cursor, max_age_ms, heartbeat, way: Way::Unknown };
    let batches = stream::try_unfold(reader, |mut reader| async move {
        let batch = reader.next().await?;
        Ok(Some((batch, reader)))
    });
    batches.boxed()
}

/// The next batch. It is safe to cancel.
pub(super) async fn next(source: &mut Source) -> Result<Batch, Error> {
    source.next().await.unwrap_or_else(|| Err(ended()))
}

/// Whether opening the source again would only give this error again.
pub(super) fn is_lasting(error: &Error) -> bool {
    let code = error.code();
    code.ends_subscription()
        || [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND].contains(&code)
}

struct Reader {
    cx: Context,
    cursor: Option<String>,
    max_age_ms: Option<i64>,
    heartbeat: Duration,
    way: Way,
}

enum Way {
    Unknown,
    /// A stream that says nothing for longer than `patience` is dead.
    Stream {
        call: Detached,
        patience: Duration,
    },
    Poll {
        wait: Duration,
    },
}

impl Reader {
    async fn next(&mut self) -> Result<Batch, Error> {
        match &mut self.way {
            Way::Unknown => self.begin().await,
            Way::Stream { call, patience } => Ok(within(*patience, read(call)).await?.0),
            Way::Poll { wait } => {
                sleep(*wait).await;
                self.poll().await
            }
        }
    }

    /// Opens a stream, or polls if the event type has no streams.
    async fn begin(&mut self) -> Result<Batch, Error> {
        match self.open_stream().await {
            Err(error) if is_unoffered(&error) => {}
            outcome => return outcome,
        }
        self.poll().await.map_err(|error| match error.code() {
            ErrorCode::METHOD_NOT_FOUND => Error::method_not_found(&Method::EVENTS_SUBSCRIBE),
            _ if is_unoffered(&error) => {
                let name = self.cx.received().name().unwrap_or_default();
                EventType::unsupported(&name, &DeliveryMode::WEBHOOK)
            }
            _ => error,
        })
    }

    async fn open_stream(&mut self) -> Result<Batch, Error> {
        let params = self.params()?.heartbeat_ms(self.heartbeat.as_millis() as i64);
        let mut call = self.cx.call_endpoint(Request::new(Method::EVENTS_STREAM, &params)?);
        let (mut batch, heartbeat_ms) = within(REQUEST_TIMEOUT, read(&mut call)).await?;
        // A server may name its newest place here, and only then replay what lies before it.
        if self.cursor.is_some() && batch.cursor.is_some() && !batch.follows_gap {
            batch.cursor = self.cursor.take();
        }
        let patience = 3 * wait_of(heartbeat_ms.unwrap_or_default()).max(USUAL_HEARTBEAT);
        self.way = Way::Stream { call, patience };
        Ok(batch)
    }

    async fn poll(&mut self) -> Result<Batch, Error> {
        let params = self.params()?.max_events(EVENTS_IN_A_POLL);
        let mut call = self.cx.call_endpoint(Request::new(Method::EVENTS_POLL, &params)?);
        let reply = within(REQUEST_TIMEOUT, async {
            while let Step::Notified(_) = call.step().await {}
            call.take_reply()
        });
        let result: PollEventsResult = reply.await?.parse()?;
        let wait = match result.has_more {
            Some(true) if result.cursor != self.cursor => Duration::ZERO,
            Some(true) => SHORTEST_WAIT,
            _ => wait_of(result.next_poll_ms.unwrap_or(DEFAULT_POLL_MS)),
        };
        self.way = Way::Poll { wait };
        self.cursor = result.cursor.clone();
        self.max_age_ms = None;
        let follows_gap = result.truncated == Some(true);
        Ok(Batch {
            follows_gap,
            events: result.events,
            cursor: result.cursor,
            next_poll: Some(Instant::now() + wait),
        })
    }

    /// The subscriber's params, without its URL and its secret.
    fn params(&self) -> Result<EventParams, Error> {
        let sent: EventParams = self.cx.received().params()?;
        let mut params = EventParams::new(sent.name);
        params.arguments = sent.arguments;
        params.meta = sent.meta;
        params.cursor = self.cursor.clone();
        params.max_age_ms = self.max_age_ms;
        Ok(params)
    }
}

/// The next batch of a stream, and the milliseconds between heartbeats if its message names them.
async fn read(call: &mut Detached) -> Result<(Batch, Option<i64>), Error> {
    while let Step::Notified(notification) = call.step().await {
        if let Some(read) = understand(&notification)? {
            return Ok(read);
        }
    }
    Err(call.take_reply().err().unwrap_or_else(ended))
}

fn understand(notification: &Notification) -> Result<Option<(Batch, Option<i64>)>, Error> {
    match *notification.method() {
        Method::EVENTS_ACTIVE | Method::EVENTS_HEARTBEAT => {
            let status: EventStreamStatus = notification.params()?;
            let follows_gap = status.truncated == Some(true);
            let batch = Batch { follows_gap, cursor: status.cursor, ..Batch::default() };
            Ok(Some((batch, status.heartbeat_ms)))
        }
        Method::EVENT => {
            let batch = match notification.params::<EventOccurrence>() {
                Ok(mut event) => {
                    Batch { cursor: event.cursor.take(), events: vec![event], ..Batch::default() }
                }
                // Reading it again would not help, so it is lost.
                Err(_) => Batch { follows_gap: true, ..Batch::default() },
            };
            Ok(Some((batch, None)))
        }
        Method::EVENTS_TERMINATED => Err(notification.params::<EventStreamFailure>()?.error.into()),
        _ => Ok(None),
    }
}

/// Whether the error says that the event type cannot be followed in the way that was tried.
fn is_unoffered(error: &Error) -> bool {
    #[derive(serde::Deserialize)]
    struct Unsupported {
        feature: String,
    }

    let data = error.data().and_then(|data| data.parse::<Unsupported>().ok());
    match error.code() {
        ErrorCode::UNSUPPORTED => data.is_none_or(|data| data.feature == "deliveryMode"),
        code => code == ErrorCode::METHOD_NOT_FOUND,
    }
}

fn wait_of(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds.max(0).unsigned_abs()).clamp(SHORTEST_WAIT, LONGEST_WAIT)
}

async fn within<T>(
    time: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let outcome = timeout(time, work).await;
    outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "The events' source is silent")))
}

fn ended() -> Error {
    Error::other("The stream of events has ended")
}
