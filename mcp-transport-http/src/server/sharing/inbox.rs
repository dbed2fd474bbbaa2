//! A client's answers and cancellations, on their way to whichever replica runs the call.
//!
//! They go over the bus. The last few are also stored in the session's inbox, for a replica that was not listening.

use bytes::Bytes;
use mcp_core::{
    Error, Method, RawJson,
    exchange::{Envelope, Message},
    store::{self, Update},
};

use super::SharedSession;
use crate::server::{
    records::{self, SessionEvent},
    view::InboxTraffic,
};

/// How many messages an inbox keeps, and how many bytes besides its newest message.
const MAX_KEPT: usize = 16;
const MAX_KEPT_BYTES: usize = 64 * 1024;

/// An inbox is stored whole each time. So in each period a session may cause only so many bytes of traffic for it,
/// and its further messages go by the bus alone. A call cannot go on without an answer, so answers get more.
const TRAFFIC_FOR_CANCELLATIONS: usize = 32 * 1024;
const TRAFFIC_FOR_ANSWERS: usize = 1 << 20;
/// What an attempt to store the inbox is taken to cost beyond the inbox's bytes.
const ATTEMPT_OVERHEAD: usize = 512;

/// Whether `message` is an answer or a cancellation.
pub(in crate::server) fn is_for_a_running_call(message: &Message) -> bool {
    match message {
        Message::Notification(notification) => *notification.method() == Method::CANCELLED,
        Message::Response(..) => true,
        _ => false,
    }
}

/// Sends an answer or a cancellation to the other replicas.
pub(super) async fn pass_on(shared: SharedSession<'_>, message: &Message) -> Result<(), Error> {
    let json: RawJson = serde_json::from_slice(&message.encode())?;
    let max_traffic = match message {
        Message::Response(..) => TRAFFIC_FOR_ANSWERS,
        _ => TRAFFIC_FOR_CANCELLATIONS,
    };
    store_message(shared, &json, max_traffic).await?;
    shared.replica.tell(shared.session.id(), SessionEvent::Message(json)).await
}

/// Gives an answer or a cancellation to the calls that run here. A late or repeated one finds no call, and does
/// nothing.
pub(in crate::server) fn accept_passed_on(shared: SharedSession<'_>, message: Bytes) {
    if let Ok(message) = shared.replica.endpoint.decode(message) {
        let _ = shared.session.peer().accept(message, Envelope::new());
    }
}

/// Gives every message in the stored inbox to the calls that run here.
pub(super) async fn accept_stored(shared: SharedSession<'_>) {
    let key = records::inbox_key(shared.session.id());
    let Ok(Some(inbox)) = shared.replica.store.load(&key, None).await else { return };
    let Ok(messages) = store::decode::<Vec<RawJson>>(&inbox) else { return };
    for message in messages {
        accept_passed_on(shared, message.as_str().to_owned().into());
    }
}

/// Adds `message` to the stored inbox, unless the session has already caused more than `max_traffic`.
async fn store_message(
    shared: SharedSession<'_>,
    message: &RawJson,
    max_traffic: usize,
) -> Result<(), Error> {
    let traffic = &shared.view.inbox_traffic;
    // The first attempt is charged before its load, so that a session over its limit costs the store nothing.
    if !charge_attempt(traffic, max_traffic) {
        return Ok(());
    }
    let key = records::inbox_key(shared.session.id());
    let mut is_retry = false;
    let updating = store::update(&*shared.replica.store, &key, |old| {
        if is_retry && !charge_attempt(traffic, max_traffic) {
            return Ok(Update::Keep(()));
        }
        is_retry = true;
        let record = inbox_with(message, old)?;
        // The old inbox travels twice: once when it is loaded, and once to be compared.
        traffic.add(2 * old.map_or(0, <[u8]>::len) + record.len());
        Ok(Update::Write { record, lifetime: shared.replica.abandon_timeout, outcome: () })
    });
    updating.await
}

/// Says whether the session may make another attempt, and if so counts that attempt's overhead.
fn charge_attempt(traffic: &InboxTraffic, max_traffic: usize) -> bool {
    if traffic.total() > max_traffic {
        return false;
    }
    traffic.add(ATTEMPT_OVERHEAD);
    true
}

/// The inbox that has `newest` first, whatever its size, and then the messages of `old` that fit.
fn inbox_with(newest: &RawJson, old: Option<&[u8]>) -> Result<Vec<u8>, Error> {
    let earlier: Vec<RawJson> = match old {
        Some(old) => store::decode(old)?,
        None => Vec::new(),
    };
    let mut kept = vec![newest];
    let mut room = MAX_KEPT_BYTES;
    for message in &earlier {
        if let Some(left) = room.checked_sub(message.as_str().len()) {
            room = left;
            kept.push(message);
        }
    }
    kept.truncate(MAX_KEPT);
    store::encode(&kept)
}
