//! One event: as an author makes it, and as it is sent.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use mcp_core::{Error, exchange::Message};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// The most bytes that an event's payload may have as JSON.
const MAX_PAYLOAD: usize = 1 << 20;
/// How deep a payload may be nested. The message around it adds a few levels, and clients take 128.
const MAX_DEPTH: usize = 100;
/// The most bytes that an event's id may have.
pub(super) const MAX_ID: usize = 1024;
/// The last millisecond that ISO 8601 can write, in the year 9999.
const LAST_MILLISECOND: u64 = 253_402_300_799_999;

/// A payload, with what else there is to say about its event. Wherever one is taken, a bare payload will do too.
///
/// ```
/// use mcp_transports::events::NewEvent;
///
/// #[derive(serde::Serialize)]
/// struct Paid {
///     cents: u64,
/// }
///
/// let event = NewEvent::new(Paid { cents: 950 }).id("evt_17").to("ada");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewEvent<P> {
    payload: P,
    id: Option<String>,
    time: Option<SystemTime>,
    recipient: Option<String>,
}

impl<P> NewEvent<P> {
    /// An event that has happened now, and gets a new id.
    pub fn new(payload: P) -> Self {
        Self { payload, id: None, time: None, recipient: None }
    }

    /// The upstream's own id for the event, of up to 1,024 bytes. Clients drop an event whose id they have seen.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// When the event happened.
    pub fn at(mut self, time: SystemTime) -> Self {
        self.time = Some(time);
        self
    }

    /// Sends the event only to the caller with this [identity](mcp_core::Caller::id).
    pub fn to(mut self, caller: impl Into<String>) -> Self {
        self.recipient = Some(caller.into());
        self
    }
}

impl<P> From<P> for NewEvent<P> {
    fn from(payload: P) -> Self {
        Self::new(payload)
    }
}

/// An event that is fit to be sent. It is also what a store keeps, so its members are part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) id: String,
    /// When it happened, in milliseconds since 1970.
    pub(super) time: u64,
    /// The identity of the only caller that may get it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) recipient: Option<String>,
    pub(super) data: Box<RawValue>,
}

impl Record {
    /// Checks `event`, and writes its payload. `new_id` is given that payload if it has no id.
    pub(super) fn new<P: Serialize>(
        event: NewEvent<P>,
        new_id: impl FnOnce(&RawValue) -> Result<String, Error>,
    ) -> Result<Self, Error> {
        let data = to_raw_value(&event.payload)?;
        check_payload(data.get())?;
        let id = match event.id {
            Some(id) if (1..=MAX_ID).contains(&id.len()) => id,
            Some(_) => {
                return Err(Error::other(format!("An event's id must have 1 to {MAX_ID} bytes")));
            }
            None => new_id(&data)?,
        };
        let time = milliseconds(event.time.unwrap_or_else(SystemTime::now));
        Ok(Self { id, time, recipient: event.recipient, data })
    }

    /// Whether the caller with this identity may get it.
    pub(super) fn is_for(&self, caller: Option<&str>) -> bool {
        self.recipient.is_none() || self.recipient.as_deref() == caller
    }
}

/// Fails unless a client can read a message with this payload. One that could not would never get past it.
fn check_payload(json: &str) -> Result<(), Error> {
    let size = json.len();
    if !json.starts_with('{') {
        return Err(Error::other("An event's payload must be a JSON object"));
    }
    if size > MAX_PAYLOAD {
        return Err(Error::other(format!(
            "An event's payload can have {MAX_PAYLOAD} bytes, and this one has {size}"
        )));
    }
    let message = format!(r#"{{"jsonrpc":"2.0","method":"","params":{{"data":{json}}}}}"#);
    match Message::decode(message.into(), MAX_DEPTH + 2) {
        Ok(_) => Ok(()),
        Err(_) => {
            Err(Error::other(format!("An event's payload is nested more than {MAX_DEPTH} deep")))
        }
    }
}

/// The milliseconds from 1970 to `time`. An earlier time counts as 1970.
pub(super) fn milliseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_millis()).unwrap_or(u64::MAX)
}

/// An event at its place in a source. All its subscribers share it.
#[derive(Debug)]
pub(super) struct Occurrence {
    pub(super) record: Record,
    /// Its time, in ISO 8601.
    timestamp: String,
    /// The place just after it.
    pub(super) cursor: Arc<str>,
}

/// An occurrence as one subscriber is sent it: a [`protocol::EventOccurrence`](mcp_core::protocol::EventOccurrence) that
/// borrows its members.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sent<'a> {
    event_id: &'a str,
    name: &'a str,
    timestamp: &'a str,
    data: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<&'a str>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<&'a RawValue>,
}

impl Occurrence {
    pub(super) fn new(record: Record, cursor: Arc<str>) -> Self {
        let time = UNIX_EPOCH + Duration::from_millis(record.time.min(LAST_MILLISECOND));
        Self { timestamp: humantime::format_rfc3339_millis(time).to_string(), record, cursor }
    }

    /// About how many bytes it has when it is sent.
    pub(super) fn size(&self) -> usize {
        self.record.id.len() + self.record.data.get().len() + self.cursor.len() + 128
    }

    /// As an entry of a poll's result, for the event type `name`.
    pub(super) fn polled<'a>(&'a self, name: &'a str) -> Sent<'a> {
        Sent {
            event_id: &self.record.id,
            name,
            timestamp: &self.timestamp,
            data: &self.record.data,
            cursor: None,
            meta: None,
        }
    }

    /// As a notification on the stream that `meta` names.
    pub(super) fn pushed<'a>(&'a self, name: &'a str, meta: &'a RawValue) -> Sent<'a> {
        Sent { cursor: Some(&self.cursor), meta: Some(meta), ..self.polled(name) }
    }
}
