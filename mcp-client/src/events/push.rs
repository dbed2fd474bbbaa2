//! Following events on one `events/stream`, for as long as that lasts.
//!
//! The stream's notifications are taken where the connection is read, which keeps their order and never waits.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Error, ErrorKind, Method, Notification, RawJson,
    protocol::{EventStreamFailure, EventStreamStatus},
};
use tokio::{sync::watch, time::timeout};

use super::{
    backlog::{Answer, Backlog, News},
    inlet::{Delivery, Ending, Inlet},
    subscription::{Subscription, duration, milliseconds},
};
use crate::inbox::EventListener;

/// The time between heartbeats if the server names none.
const USUAL_HEARTBEAT: Duration = Duration::from_secs(30);
/// After this many heartbeats have failed to come, a stream is dead.
const MISSED_HEARTBEATS: u32 = 3;

/// Opens a stream, and returns when it has ended or is given up.
pub(super) async fn follow(subscription: &Subscription) -> Ending {
    let mut params = subscription.params_to_resume();
    params.heartbeat_ms = subscription.settings.heartbeat.map(milliseconds);
    let stream = Arc::new(OpenStream {
        asked_from: params.cursor.clone(),
        backlog: subscription.backlog.clone(),
        inlet: Inlet::new(subscription.backlog.clone()),
        heartbeat: watch::Sender::new(None),
    });
    let taker = stream.clone();
    let listener = EventListener(Arc::new(move |notification| taker.take(notification)));
    let call = subscription.client.request::<RawJson>(Method::EVENTS_STREAM, &params);

    let ending = tokio::select! {
        biased;
        ending = stream.inlet.ended() => ending,
        outcome = call.keep_open(listener, stream.confirmed()) => match outcome {
            Ok(()) if stream.is_confirmed() => Ending::Closed,
            Ok(()) => Ending::Failed(Error::other("The server ended events/stream at once")),
            Err(error) => Ending::Failed(error),
        },
        error = stream.fallen_silent() => Ending::Failed(error),
    };
    // What still comes on this stream must not mix with the next. A termination just before the result counts first.
    stream.inlet.shut(ending);
    stream.inlet.ended().await
}

/// The client's end of one stream.
struct OpenStream {
    /// The cursor that the stream was opened with.
    asked_from: Option<String>,
    backlog: Backlog,
    inlet: Inlet,
    /// The time between heartbeats, once the server has confirmed the stream. Each notification marks it as changed.
    heartbeat: watch::Sender<Option<Duration>>,
}

impl OpenStream {
    fn take(&self, notification: &Notification) {
        self.heartbeat.send_modify(|_| {});
        if let Err(error) = self.read(notification) {
            let method = notification.method();
            let error = Error::other(format!("The server sent a malformed {method:?}: {error}"));
            match *method {
                Method::EVENTS_TERMINATED => self.inlet.shut(Ending::Terminated(error)),
                // It may have told of a gap, which a new stream will tell of again.
                Method::EVENTS_ACTIVE => self.inlet.shut(Ending::Failed(error)),
                _ => self.tell_of(error),
            }
        }
    }

    fn read(&self, notification: &Notification) -> Result<(), Error> {
        match *notification.method() {
            Method::EVENT => {
                // The params are copied, since they may be a slice of a much larger buffer.
                let json = RawJson::new(&notification.raw_params())?;
                self.inlet.take(Delivery::Event(json));
            }
            Method::EVENTS_ACTIVE => self.take_confirmation(notification.params()?),
            Method::EVENTS_HEARTBEAT => {
                let EventStreamStatus { cursor, .. } = notification.params()?;
                if cursor.is_some() {
                    self.backlog.edit(|queue| self.inlet.set_cursor(queue, cursor));
                }
            }
            Method::EVENTS_ERROR => {
                let EventStreamFailure { error, .. } = notification.params()?;
                self.tell_of(error.into());
            }
            Method::EVENTS_TERMINATED => {
                let EventStreamFailure { error, .. } = notification.params()?;
                self.inlet.take(Delivery::Terminated(error.into()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes `notifications/events/active`, which begins the stream, and later tells of a gap in it.
    fn take_confirmation(&self, status: EventStreamStatus) {
        let granted = duration(status.heartbeat_ms).filter(|granted| !granted.is_zero());
        let earlier = *self.heartbeat.borrow();
        self.heartbeat.send_replace(granted.or(earlier).or(Some(USUAL_HEARTBEAT)));
        let is_truncated = status.truncated == Some(true);
        if earlier.is_some() {
            if is_truncated {
                self.inlet.take(Delivery::Gap(status.cursor));
            }
            return;
        }
        let answer =
            Answer { asked_from: self.asked_from.clone(), cursor: status.cursor, is_truncated };
        self.backlog.edit(|queue| {
            queue.start(&answer);
            // The events that are replayed are still to come, and the server's cursor may be past them.
            if answer.has_skipped() || !answer.is_replay() {
                self.inlet.set_cursor(queue, answer.cursor);
            }
        });
    }

    fn tell_of(&self, error: Error) {
        self.inlet.add_with_cursor(None, |queue| queue.add(News::Error(error)));
    }

    fn is_confirmed(&self) -> bool {
        self.heartbeat.borrow().is_some()
    }

    async fn confirmed(&self) {
        let _ = self.heartbeat.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until the stream has been silent for so long that it must be dead.
    async fn fallen_silent(&self) -> Error {
        self.confirmed().await;
        let mut signs_of_life = self.heartbeat.subscribe();
        loop {
            let heartbeat = signs_of_life.borrow_and_update().unwrap_or(USUAL_HEARTBEAT);
            let limit = heartbeat.saturating_mul(MISSED_HEARTBEATS);
            if timeout(limit, signs_of_life.changed()).await.is_err() {
                let message = format!("The stream of events has had no heartbeat for {limit:?}");
                return Error::new(ErrorKind::Timeout, message);
            }
        }
    }
}
