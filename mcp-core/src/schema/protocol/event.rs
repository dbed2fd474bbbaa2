//! The events extension: things that happen, which a client follows by polling, on a stream, or through a webhook.
//!
//! A *cursor* is a place in a subscription's events. Without one, a subscription starts from now.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    JsonObject,
    layout::{HasLayout, Layout},
    object::object,
    tool_schemas::input_schema,
};
use crate::{
    lists::EVENTS,
    wire::{Error, ErrorCode, Quoted, RawJson},
};

/// A way in which events reach a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DeliveryMode(Cow<'static, str>);

impl DeliveryMode {
    /// The client asks for new events from time to time, with `events/poll`.
    pub const POLL: Self = Self(Cow::Borrowed("poll"));
    /// The client keeps an `events/stream` open.
    pub const PUSH: Self = Self(Cow::Borrowed("push"));
    /// The server posts each event to a URL that the client has given it with `events/subscribe`.
    pub const WEBHOOK: Self = Self(Cow::Borrowed("webhook"));

    /// The name as it is sent.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DeliveryMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl HasLayout for DeliveryMode {
    const LAYOUT: Layout = Layout::Text;
}

object! {
    /// A kind of event that a server offers.
    struct EventType {
        /// The name that it is followed by.
        name: String = "name",
    } optional {
        /// A name for people.
        title: String = "title",
        /// When it happens, for the model.
        description: String = "description",
        /// The ways in which it can be followed. A server fills this in if unset.
        delivery: Vec<DeliveryMode> = "delivery",
        /// The JSON Schema of a subscription's arguments. A server derives it from the argument type if unset.
        input_schema: Value = "inputSchema" => input_schema,
        /// The JSON Schema of an event's payload. A server derives it from the payload type if unset.
        payload_schema: Value = "payloadSchema",
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// The result of `events/list`.
    struct ListEventsResult {
        /// One page of event types.
        events: Vec<EventType> = "events" or "[]",
    } optional {
        /// Where the next page starts.
        next_cursor: String = "nextCursor",
    }

    /// One event: an entry of a poll's result, the params of `notifications/events/event`, or a webhook's body.
    struct EventOccurrence {
        /// What tells a repeat from a new event, within one subscription.
        event_id: String = "eventId",
        /// The name of its type.
        name: String = "name",
        /// When it happened, in ISO 8601.
        timestamp: String = "timestamp",
        /// Its payload.
        data: RawJson = "data",
    } optional {
        /// The cursor to store once this event has been dealt with. A poll has one cursor for all its events.
        cursor: String = "cursor",
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// The params of `events/poll`, `events/stream`, `events/subscribe` and `events/unsubscribe`.
    struct EventParams {
        /// The name of the event type.
        name: String = "name",
    } optional {
        /// The subscription's arguments, such as a filter.
        arguments: RawJson = "arguments",
        /// Where to go on.
        cursor: String = "cursor",
        /// Leaves out the events after `cursor` that are older than this many milliseconds.
        max_age_ms: i64 = "maxAgeMs",
        /// The most events that a poll is to return.
        max_events: i64 = "maxEvents",
        /// How many milliseconds the client would like between a stream's heartbeats.
        heartbeat_ms: i64 = "heartbeatMs",
        /// Where a webhook's events go.
        delivery: WebhookDelivery = "delivery",
        /// For how many milliseconds the client would like a webhook to last.
        ttl_ms: i64 = "ttlMs",
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// The result of `events/poll`.
    struct PollEventsResult {
        /// The new events, in order.
        events: Vec<EventOccurrence> = "events" or "[]",
    } optional {
        /// Where the next poll goes on.
        cursor: String = "cursor",
        /// Whether events before these may have been missed.
        truncated: bool = "truncated",
        /// Whether more events are waiting, so that the next poll should come at once.
        has_more: bool = "hasMore",
        /// How many milliseconds to wait before the next poll.
        next_poll_ms: i64 = "nextPollMs",
    }

    /// The params of `notifications/events/active`, which begins a stream or tells of a gap in it, and of
    /// `notifications/events/heartbeat`, which has only the cursor.
    #[derive(Default)]
    struct EventStreamStatus {} optional {
        /// How far the stream has come.
        cursor: String = "cursor",
        /// Whether events before the cursor may have been missed.
        truncated: bool = "truncated",
        /// The most milliseconds that pass with no message on the stream.
        heartbeat_ms: i64 = "heartbeatMs",
        /// Metadata, which holds the id of the stream's request.
        meta: JsonObject = "_meta",
    }

    /// The params of `notifications/events/error`, after which a stream goes on, and of
    /// `notifications/events/terminated`, which ends it.
    struct EventStreamFailure {
        /// What has gone wrong.
        error: EventError = "error",
    } optional {
        /// Metadata, which holds the id of the stream's request.
        meta: JsonObject = "_meta",
    }

    /// The JSON-RPC error of a subscription. It converts to and from an [`Error`].
    struct EventError {
        /// Its code.
        code: ErrorCode = "code" or "-32603",
        /// What happened.
        message: String = "message" or r#""The subscription has failed""#,
    } optional {
        /// More about it.
        data: RawJson = "data",
    }

    /// Where a server is to post events.
    struct WebhookDelivery {
        /// An `https:` URL.
        url: String = "url",
    } optional {
        /// Always `webhook`. `events/unsubscribe` needs none.
        mode: DeliveryMode = "mode",
        /// What each delivery is signed with: `whsec_`, and 24 to 64 random bytes in Base64.
        secret: String = "secret",
    }

    /// The result of `events/subscribe`.
    struct SubscribeEventsResult {
        /// What each delivery has in its header `X-MCP-Subscription-Id`.
        id: String = "id",
    } optional {
        /// When the subscription ends unless it is sent again, in ISO 8601. With none it never ends.
        refresh_before: String = "refreshBefore",
        /// A cursor before which every event has been delivered or given up.
        cursor: String = "cursor",
        /// Whether events before the cursor may have been missed.
        truncated: bool = "truncated",
        /// How the deliveries have gone, if the subscription was there already.
        delivery_status: DeliveryStatus = "deliveryStatus",
    }

    /// How a webhook's deliveries have gone.
    struct DeliveryStatus {
        /// False if the server had stopped delivering after many failures.
        active: bool = "active" or "true",
    } optional {
        /// When a delivery last succeeded, in ISO 8601.
        last_delivery_at: String = "lastDeliveryAt",
        /// The kind of the last failure, such as `timeout` or `http_5xx`.
        last_error: String = "lastError",
        /// Since when deliveries have been failing, in ISO 8601.
        failed_since: String = "failedSince",
    }
}

impl EventType {
    /// The extension's name among either side's capabilities.
    pub const EXTENSION: &str = EVENTS.capability;

    /// Whether it can be followed in this way.
    pub fn offers(&self, mode: &DeliveryMode) -> bool {
        self.delivery.as_ref().is_some_and(|modes| modes.contains(mode))
    }

    /// The refusal of a `mode` that the event type `name` does not offer.
    pub fn unsupported(name: &str, mode: &DeliveryMode) -> Error {
        #[derive(Serialize)]
        struct Feature<'a> {
            feature: &'static str,
            value: &'a DeliveryMode,
        }

        let message = format!("The event type {} is not offered by {mode}", Quoted(name));
        Error::protocol(ErrorCode::UNSUPPORTED, message)
            .with_data(&Feature { feature: "deliveryMode", value: mode })
    }

    /// The refusal of one subscription too many. `message` says which limit is reached.
    pub fn too_many_subscriptions(message: impl Into<String>) -> Error {
        #[derive(Serialize)]
        struct Limit {
            limit: &'static str,
        }

        Error::protocol(ErrorCode::RESOURCE_EXHAUSTED, message)
            .with_data(&Limit { limit: "subscriptions" })
    }
}

impl From<&Error> for EventError {
    fn from(error: &Error) -> Self {
        Self { data: error.data().cloned(), ..Self::new(error.code(), error.message()) }
    }
}

impl From<EventError> for Error {
    fn from(error: EventError) -> Self {
        Self::from_peer(error.code, error.message, error.data)
    }
}
