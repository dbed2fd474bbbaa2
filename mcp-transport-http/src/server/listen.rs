//! GET: the stream of a legacy session's messages that belong to no call, or the rest of any of its
//! streams after a break.

use http::{Response, StatusCode, request::Parts};

use super::{accept::Accept, log::EventId, lookup::Sessions, streams};
use crate::{
    body::Body,
    event,
    guard::{Guard, Rejection},
    headers::LAST_EVENT_ID,
};

/// Answers a GET that names a session.
pub(super) async fn listen(
    guard: &Guard,
    sessions: &Sessions,
    request: Parts,
) -> Result<Response<Body>, Rejection> {
    guard.admit(&request, None)?;
    let session = sessions.find(&request).await?;
    if !Accept::of(&request.headers).events {
        let message = "A GET is answered with an event stream; Accept must allow text/event-stream";
        return Err(Rejection::new(StatusCode::NOT_ACCEPTABLE, message));
    }
    let last_seen = match request.headers.get(&LAST_EVENT_ID) {
        Some(id) if !id.is_empty() => Some(EventId::parse(id.as_bytes())?),
        _ => None,
    };
    let events = streams::open_or_resume(session, last_seen).await?;
    Ok(event::response(None, event::write(events), guard))
}
