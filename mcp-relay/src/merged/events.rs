//! Passing a subscription to the part whose event type it names.
//!
//! Each event has the name of its type, which must be the one that the caller knows. A stream lasts only while its
//! caller has that very part.

use std::sync::Arc;

use mcp_core::{
    Context, Error, ErrorCode, Method, Notification, RawJson, Reply, Request, exchange::Step,
    lists::EVENTS, wire::json::Members,
};

use super::{
    names::{self, Named},
    part::Part,
    parts::Parts,
};
use crate::members::{with_member, with_param};

/// Serves a request that names an event type.
pub(super) async fn pass_to_part(
    parts: &Parts,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    let name = request.name().unwrap_or_default();
    let Named { part, own_name } = names::resolve(parts, &EVENTS, &name, &request, cx).await?;
    let own_request = with_param(&request, "name", &own_name)?;
    let outcome = match *request.method() {
        Method::EVENTS_STREAM if !cx.is_trial_read() => {
            stream(parts, &part, &name, own_request, cx).await
        }
        Method::EVENTS_POLL => {
            part.call(own_request, cx).await.and_then(|polled| with_events_named(&polled, &name))
        }
        _ => part.call(own_request, cx).await,
    };
    // The merge has the extension even if this part has not.
    outcome.map_err(|error| match error.code() {
        ErrorCode::METHOD_NOT_FOUND => EVENTS.unknown(&name),
        _ => error,
    })
}

/// Passes on what `part` sends for `request`, with each event under `name`.
async fn stream(
    parts: &Parts,
    part: &Arc<Part>,
    name: &str,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    let mut table = parts.watch();
    let mut call = cx.listen_to(part.handler.clone(), request);
    loop {
        let step = tokio::select! {
            step = call.step() => Some(step),
            Ok(()) = table.changed() => None,
        };
        check_part(parts, part, name, cx)?;
        match step {
            Some(Step::Notified(notification)) => pass_on(notification, name, cx).await?,
            Some(Step::Succeeded | Step::Failed) => return call.into_reply(),
            _ => {}
        }
    }
}

/// Fails unless `name` still leads this caller to `part`.
fn check_part(parts: &Parts, part: &Arc<Part>, name: &str, cx: &Context) -> Result<(), Error> {
    match parts.of_prefixed(name, cx) {
        Some(current) if Arc::ptr_eq(&current, part) => Ok(()),
        Some(_) => Err(Error::protocol(
            ErrorCode::OVERLOADED,
            "The server has been replaced; subscribe again",
        )),
        None => Err(EVENTS.unknown(name)),
    }
}

async fn pass_on(notification: Notification, name: &str, cx: &Context) -> Result<(), Error> {
    if *notification.method() != Method::EVENT {
        return cx.notify(notification).await;
    }
    let mut event: Members = notification.params()?;
    event.set("name", RawJson::new(name)?);
    cx.send_event(&event).await
}

/// The result of a poll, with each event under `name`.
fn with_events_named(polled: &Reply, name: &str) -> Result<Reply, Error> {
    let result: Members = polled.parse()?;
    let Some(events) = result.get("events") else { return Ok(polled.clone()) };
    let mut renamed = Vec::new();
    for event in events.parse::<Option<Vec<RawJson>>>()?.unwrap_or_default() {
        renamed.push(with_member(&event, "name", name)?);
    }
    Reply::new(&with_member(polled.json(), "events", &renamed)?)
}
