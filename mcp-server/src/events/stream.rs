//! Serving one `events/stream`.
//!
//! A heartbeat has the cursor of what has been sent, never that of what has only been read. Heartbeats go on while the
//! source or a check is slow. The stream ends only with an error, which the endpoint turns into a termination if it is
//! one for good.

use std::{convert::Infallible, pin::Pin, sync::Arc, time::Duration};

use mcp_core::{
    BoxError, Context, Error, ErrorKind, Method, Notification,
    exchange::Quoted,
    listeners::tag,
    protocol::{EventStreamFailure, EventStreamStatus},
    retry::Backoff,
};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, Sleep, sleep};

use super::{
    feed::{Batch, Limit},
    subscription::Subscription,
};

/// The time between heartbeats if the client suggests none, and the bounds on its suggestion, in milliseconds.
const USUAL_HEARTBEAT: i64 = 30_000;
const SHORTEST_HEARTBEAT: i64 = 1000;
const LONGEST_HEARTBEAT: i64 = 300_000;
/// How much is read at a time.
const BATCH: Limit = Limit { events: 1000, bytes: 64 << 10 };

/// Sends the subscription's events to the caller of `cx`, until that fails.
pub(super) async fn stream(
    mut subscription: Subscription,
    suggested_heartbeat: Option<i64>,
    cx: Context,
) -> Result<Infallible, BoxError> {
    // A subscription that cannot even begin is refused, and no stream is opened.
    let mut batch = subscription.feed.read(BATCH).await?;
    subscription.check_if_any_events(&batch).await?;
    let mut output = Output::new(cx, suggested_heartbeat, batch.start.clone())?;
    if !batch.follows_gap {
        Box::pin(output.send_active(false)).await?;
    }
    loop {
        let has_more = batch.has_more;
        output.send_batch(batch, &subscription.name).await?;
        batch = next_batch(&mut subscription, has_more, &mut output).await?;
    }
}

/// Waits for a batch that the caller may have. A failure of the source is reported, and the read is tried again.
async fn next_batch(
    subscription: &mut Subscription,
    is_ready: bool,
    output: &mut Output,
) -> Result<Batch, BoxError> {
    let interval = subscription.poll_interval;
    if !is_ready {
        output.with_heartbeats(subscription.feed.wait(interval)).await?;
    }
    let mut backoff = Backoff::default();
    let batch = loop {
        match output.with_heartbeats(subscription.feed.read(BATCH)).await? {
            Ok(batch) => break batch,
            Err(error) => {
                Box::pin(output.send_failure(error.into(), &subscription.name)).await?;
                Box::pin(output.with_heartbeats(backoff.wait(interval))).await?;
            }
        }
    };
    output.with_heartbeats(subscription.check_if_any_events(&batch)).await??;
    Ok(batch)
}

/// What is sent to one subscriber.
struct Output {
    cx: Context,
    /// The `_meta` of every event.
    meta: Box<RawValue>,
    /// The place up to which everything has been sent.
    cursor: Arc<str>,
    heartbeat: Duration,
    last_sent: Instant,
    /// Ends no later than when a heartbeat is due. It is not moved at each event, which would cost more.
    timer: Pin<Box<Sleep>>,
}

impl Output {
    fn new(cx: Context, suggested_heartbeat: Option<i64>, cursor: Arc<str>) -> Result<Self, Error> {
        let heartbeat = suggested_heartbeat
            .unwrap_or(USUAL_HEARTBEAT)
            .clamp(SHORTEST_HEARTBEAT, LONGEST_HEARTBEAT);
        let heartbeat = Duration::from_millis(heartbeat.unsigned_abs());
        Ok(Self {
            meta: to_raw_value(&tag(&cx)?)?,
            cx,
            cursor,
            heartbeat,
            last_sent: Instant::now(),
            timer: Box::pin(sleep(heartbeat)),
        })
    }

    /// Waits for `work`, and sends the heartbeats that fall due meanwhile.
    async fn with_heartbeats<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                biased;
                outcome = &mut work => return Ok(outcome),
                () = &mut self.timer => Box::pin(self.send_heartbeat_if_due()).await?,
            }
        }
    }

    async fn send_heartbeat_if_due(&mut self) -> Result<(), Error> {
        if self.last_sent.elapsed() >= self.heartbeat {
            let status = EventStreamStatus::new().cursor(&*self.cursor).meta(tag(&self.cx)?);
            self.send(Notification::new(Method::EVENTS_HEARTBEAT, &status)?).await?;
        }
        self.timer.as_mut().reset(self.last_sent + self.heartbeat);
        Ok(())
    }

    async fn send_batch(&mut self, batch: Batch, name: &str) -> Result<(), Error> {
        if batch.follows_gap {
            self.cursor = batch.start;
            Box::pin(self.send_active(true)).await?;
        }
        if !batch.events.is_empty() {
            for event in &batch.events {
                self.cx.send_event(&event.pushed(name, &self.meta)).await?;
            }
            self.last_sent = Instant::now();
        }
        self.cursor = batch.end;
        if batch.has_more {
            // A long replay must not keep others waiting, nor the subscriber, if none of it is for that subscriber.
            tokio::task::yield_now().await;
            Box::pin(self.send_heartbeat_if_due()).await?;
        }
        Ok(())
    }

    async fn send_active(&mut self, follows_gap: bool) -> Result<(), Error> {
        let status = EventStreamStatus::new()
            .cursor(&*self.cursor)
            .truncated(follows_gap)
            .heartbeat_ms(self.heartbeat.as_millis() as i64)
            .meta(tag(&self.cx)?);
        self.send(Notification::new(Method::EVENTS_ACTIVE, &status)?).await
    }

    /// Tells of a failure of the source, whose cause goes only to the log. A refusal is returned, and ends the stream.
    async fn send_failure(&mut self, error: Error, name: &str) -> Result<(), Error> {
        if error.code().ends_subscription() && error.kind() == ErrorKind::Protocol {
            return Err(error);
        }
        tracing::warn!(
            "reading the events of {} failed: {}",
            Quoted(name),
            Quoted(&format!("{error:?}"))
        );
        let told = Error::other("The source of these events has failed, and will be read again");
        let failure = EventStreamFailure::new(&told).meta(tag(&self.cx)?);
        self.send(Notification::new(Method::EVENTS_ERROR, &failure)?).await
    }

    async fn send(&mut self, notification: Notification) -> Result<(), Error> {
        self.cx.notify(notification).await?;
        self.last_sent = Instant::now();
        Ok(())
    }
}
