//! What is followed and how, as all the modes need to know it.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Error, ErrorCode, RawJson,
    exchange::Quoted,
    protocol::{DeliveryMode, EventParams, EventType},
};

use super::{
    backlog::{Backlog, Queue},
    receiving::Receiver,
};
use crate::client::Client;

/// What the user has chosen with the methods of [`Follow`](super::Follow), which explain each.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) mode: Option<DeliveryMode>,
    pub(super) receiver: Option<Arc<dyn Receiver>>,
    pub(super) max_age: Option<Duration>,
    pub(super) heartbeat: Option<Duration>,
    pub(super) min_poll_interval: Duration,
}

/// One event type with its arguments, at one server.
pub(super) struct Subscription {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) arguments: RawJson,
    pub(super) settings: Settings,
    pub(super) backlog: Backlog,
}

impl Subscription {
    /// The params that name this subscription.
    pub(super) fn params(&self) -> EventParams {
        EventParams::new(&self.name).arguments(self.arguments.clone())
    }

    /// The params that ask for the events after those in the backlog.
    pub(super) fn params_to_resume(&self) -> EventParams {
        let mut params = self.params();
        params.cursor = self.backlog.read(Queue::cursor);
        params.max_age_ms = self.settings.max_age.map(milliseconds);
        params
    }

    /// The best of the modes that the server offers for `event_type`, or the one that the user insists on.
    pub(super) fn choose_mode(&self, event_type: &EventType) -> Result<DeliveryMode, Error> {
        if let Some(mode) = &self.settings.mode {
            if !event_type.offers(mode) {
                return Err(EventType::unsupported(&self.name, mode));
            }
            return Ok(mode.clone());
        }
        if self.settings.receiver.is_some() && event_type.offers(&DeliveryMode::WEBHOOK) {
            return Ok(DeliveryMode::WEBHOOK);
        }
        let mut modes = [DeliveryMode::PUSH, DeliveryMode::POLL].into_iter();
        modes.find(|mode| event_type.offers(mode)).ok_or_else(|| {
            let name = Quoted(&self.name);
            let message = if event_type.offers(&DeliveryMode::WEBHOOK) {
                format!("The event type {name} is offered only by webhook, which needs a receiver")
            } else {
                format!("The event type {name} is not offered by push, poll or webhook")
            };
            Error::protocol(ErrorCode::UNSUPPORTED, message)
        })
    }

    /// The error for an event type that the server does not list.
    pub(super) fn not_listed(&self) -> Error {
        let server = self.client.server();
        let message = if !server.protocol_version.is_modern() {
            let version = server.protocol_version;
            format!("Events need revision 2026-07-28, and this connection has {version}")
        } else if server.capabilities.events().is_none() {
            "The server does not offer events".to_owned()
        } else {
            format!("The server has no event type {}", Quoted(&self.name))
        };
        Error::protocol(ErrorCode::NOT_FOUND, message)
    }
}

/// A time as it is sent.
pub(super) fn milliseconds(time: Duration) -> i64 {
    // JavaScript's whole numbers end here.
    const LARGEST: u128 = (1 << 53) - 1;
    time.as_millis().min(LARGEST) as i64
}

/// A time that a server has sent, unless it is negative.
pub(super) fn duration(milliseconds: Option<i64>) -> Option<Duration> {
    Some(Duration::from_millis(milliseconds?.try_into().ok()?))
}
