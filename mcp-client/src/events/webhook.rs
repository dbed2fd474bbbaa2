//! Following events by webhook: subscribing, refreshing in time, and unsubscribing.
//!
//! A server gives up on a delivery after a few attempts, and its cursor then passes that event. So a subscription
//! whose deliveries have failed is given up, and a new one at another URL has the events replayed.
//!
//! A refresh makes a new subscription if the server has lost the old one, and its result does not say so. With no
//! replay that is a gap, so the client looks for the signs of it.

use std::time::{Duration, SystemTime};

use mcp_core::{
    Error, ErrorCode, ErrorKind, Method, RawJson,
    exchange::Quoted,
    protocol::{DeliveryMode, DeliveryStatus, SubscribeEventsResult, WebhookDelivery},
};
use tokio::time::{Instant, timeout};

use super::{
    backlog::{Answer, News, Queue},
    inlet::{Ending, Inlet},
    receiving::Registration,
    subscription::{Subscription, milliseconds},
};

/// How long the server is asked to keep a subscription. One that a crash leaves behind ends after this.
const LIFETIME: Duration = Duration::from_secs(600);
/// The least time between two refreshes.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// What is taken to be left of a subscription whose end cannot be read, or has passed by our clock.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(30);
/// How long `events/unsubscribe` is waited for.
const UNSUBSCRIBE_TIME: Duration = Duration::from_secs(5);

/// One subscription at the server, and its place at the receiver. It outlasts a refresh that fails.
pub(super) struct Webhook {
    registration: Box<dyn Registration>,
    inlet: Inlet,
    /// Whether the server may have the subscription.
    may_exist: bool,
    /// When the latest grant runs out, if it does.
    expiry: Option<Expiry>,
    /// Whether a result has had `deliveryStatus`, which a server sends only for a subscription that it had already.
    has_had_status: bool,
}

/// The end of a grant by both clocks. The steady one may stand still while the machine sleeps, and the other may be set back.
#[derive(Clone, Copy)]
struct Expiry {
    steady: Instant,
    wall: SystemTime,
}

impl Expiry {
    fn after(lifetime: Duration) -> Option<Self> {
        let steady = Instant::now().checked_add(lifetime)?;
        let wall = SystemTime::now().checked_add(lifetime)?;
        Some(Self { steady, wall })
    }

    fn has_passed(self) -> bool {
        Instant::now() >= self.steady || SystemTime::now() >= self.wall
    }
}

impl Webhook {
    pub(super) fn open(subscription: &Subscription) -> Result<Self, Error> {
        let Some(receiver) = &subscription.settings.receiver else {
            let message =
                "Following events by webhook needs a receiver; give one to Follow::webhook";
            return Err(Error::new(ErrorKind::Config, message));
        };
        let inlet = Inlet::new(subscription.backlog.clone());
        let registration =
            receiver.register(&subscription.name, &subscription.arguments, inlet.clone())?;
        Ok(Self { registration, inlet, may_exist: false, expiry: None, has_had_status: false })
    }

    /// Whether the webhook takes no more deliveries, so that the next attempt needs another.
    pub(super) fn is_shut(&self) -> bool {
        self.inlet.ending().is_some()
    }

    /// Subscribes, and refreshes the subscription until that fails or the webhook shuts.
    pub(super) async fn follow(&mut self, subscription: &Subscription) -> Ending {
        let mut is_start = true;
        let mut wait = Duration::ZERO;
        loop {
            if let Ok(ending) = timeout(wait, self.inlet.ended()).await {
                self.may_exist &= !matches!(ending, Ending::Terminated(_));
                return ending;
            }
            match self.subscribe(subscription, is_start).await {
                Ok(lifetime) => wait = (lifetime.min(LIFETIME) / 2).max(SHORTEST_WAIT),
                Err(error) => return Ending::Failed(error),
            }
            // Until a refresh has shown whether this server sends `deliveryStatus`, its restart would go unnoticed.
            if is_start
                && !self.has_had_status
                && subscription.backlog.read(Queue::cursor).is_none()
            {
                wait = SHORTEST_WAIT;
            }
            is_start = false;
        }
    }

    /// Sends `events/subscribe`, takes its result, and returns how long the subscription lasts.
    async fn subscribe(
        &mut self,
        subscription: &Subscription,
        is_start: bool,
    ) -> Result<Duration, Error> {
        let delivery = self.registration.delivery().mode(DeliveryMode::WEBHOOK);
        let params =
            subscription.params_to_resume().delivery(delivery).ttl_ms(milliseconds(LIFETIME));
        self.registration.bind(None);
        let existed = std::mem::replace(&mut self.may_exist, true);
        let outcome = subscription.client.request(Method::EVENTS_SUBSCRIBE, &params).await;
        let result: SubscribeEventsResult = outcome.inspect_err(|error| {
            self.may_exist = existed || error.kind() != ErrorKind::Peer;
        })?;
        self.registration.bind(Some(&result.id));

        let answer = Answer {
            asked_from: params.cursor,
            cursor: result.cursor,
            is_truncated: result.truncated == Some(true),
        };
        let has_status = result.delivery_status.is_some();
        let may_be_new =
            self.expiry.is_some_and(Expiry::has_passed) || (self.has_had_status && !has_status);
        let lifetime = result.refresh_before.as_deref().map(time_until);
        self.expiry = lifetime.and_then(Expiry::after);
        self.has_had_status |= has_status;

        let failure = result.delivery_status.as_ref().and_then(failure_in);
        subscription.backlog.edit(|queue| {
            if is_start {
                queue.start(&answer);
            } else if answer.has_skipped() || (may_be_new && !answer.is_replay()) {
                queue.add_gap();
            }
            match failure {
                Some(error) if answer.is_replay() => self.inlet.shut(Ending::Failed(error)),
                // Nothing can be replayed, so the server's own further attempts are the best hope.
                Some(error) if !queue.is_full() => {
                    queue.add(News::Error(error));
                    queue.add_gap();
                }
                Some(_) => queue.add_gap(),
                None => {}
            }
            self.inlet.set_cursor(queue, answer.cursor);
        });
        Ok(lifetime.unwrap_or(LIFETIME))
    }

    /// Takes no more deliveries, and tells the server so.
    pub(super) async fn unsubscribe(self, subscription: &Subscription) -> Result<(), Error> {
        self.inlet.shut(Ending::Closed);
        if !self.may_exist {
            return Ok(());
        }
        let params =
            subscription.params().delivery(WebhookDelivery::new(self.registration.delivery().url));
        let call = subscription.client.request::<RawJson>(Method::EVENTS_UNSUBSCRIBE, params);
        match call.deadline(Instant::now() + UNSUBSCRIBE_TIME).await {
            Err(error) if error.code() != ErrorCode::NOT_FOUND => Err(error),
            _ => Ok(()),
        }
    }
}

/// The error for deliveries that fail, if `status` says that they do.
fn failure_in(status: &DeliveryStatus) -> Option<Error> {
    if status.active && status.last_error.is_none() {
        return None;
    }
    let reason = Quoted(status.last_error.as_deref().unwrap_or("no reason is given"));
    let message = format!("The server's deliveries to the webhook have failed: {reason}");
    Some(Error::protocol(ErrorCode::CALLBACK_ENDPOINT_ERROR, message).with_data(status))
}

/// How long it is until a time in ISO 8601.
fn time_until(text: &str) -> Duration {
    let left = read_time(text).and_then(|time| time.duration_since(SystemTime::now()).ok());
    left.unwrap_or(UNKNOWN_LIFETIME)
}

/// Reads a time such as `2026-02-19T16:30:00Z` or `2026-02-19T18:30:00.5+02:00`. humantime knows only UTC.
fn read_time(text: &str) -> Option<SystemTime> {
    let text = text.trim().to_ascii_uppercase();
    let zone_start = text.rfind(['+', '-']).filter(|start| text[..*start].contains(':'));
    let Some(zone_start) = zone_start else { return humantime::parse_rfc3339_weak(&text).ok() };
    let (local, zone) = text.split_at(zone_start);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let digits = format!("{:0<4}", zone[1..].replace(':', ""));
    let hours_and_minutes = u64::from(digits.parse::<u16>().ok()?);
    let offset = Duration::from_mins(hours_and_minutes / 100 * 60 + hours_and_minutes % 100);
    if zone.starts_with('+') { local.checked_sub(offset) } else { local.checked_add(offset) }
}
