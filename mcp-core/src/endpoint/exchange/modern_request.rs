//! Starting a modern request, whether it came alone or on a connection that has a session.
//!
//! It is one of three things, each with a [`Quota`] of its own: a new call, the answers to a parked call, or a
//! request that stays open.
//!
//! A *parked* call waits for its caller's answers, and the request that brings them has the call's [`Ticket`] as its
//! `requestState`. A request that stays open is a *listener*.

use std::{future::ready, sync::Arc};

use http::Extensions;
use tokio_util::sync::CancellationToken;

use super::{Exchange, call::CallRegistry};
use crate::{
    call::{
        Context, Envelope,
        ask::{Ticket, answers_in, not_waiting},
    },
    endpoint::{Endpoint, admission::Quota, modern, parked, subscription},
    schema::protocol::{EventType, ListenParams},
    wire::{Error, Id, Refusal, Reply, Request},
};

/// Starts a request that has no session.
pub(in crate::endpoint) fn accept(
    endpoint: &Endpoint,
    id: Id,
    request: Request,
    envelope: Envelope,
) -> Result<Exchange, Refusal> {
    let cx = checked_context(endpoint, id, request, envelope)?;
    if !cx.received().method().stays_open() {
        return start_call(endpoint, None, cx);
    }
    // In a shutdown, tasks go on for the grace period, but no request for their status gets through. Only a listener
    // can tell of their end, so one that follows tasks stays until the work of `on_shutdown` is over.
    let ending = if follows_tasks(cx.received()) {
        endpoint.wound_down_token()
    } else {
        endpoint.stopping_token()
    };
    start_listener(endpoint, None, cx, ending)
}

/// Starts a request that `session` can cancel. If the request stays open, it does so until `ending` is cancelled.
pub(super) fn accept_in_session(
    endpoint: &Endpoint,
    session: Arc<dyn CallRegistry>,
    ending: &CancellationToken,
    id: Id,
    request: Request,
    envelope: Envelope,
) -> Result<Exchange, Refusal> {
    let cx = checked_context(endpoint, id, request, envelope)?;
    if cx.received().method().stays_open() {
        start_listener(endpoint, Some(session), cx, ending.clone())
    } else {
        start_call(endpoint, Some(session), cx)
    }
}

/// The context for a request, or its refusal if it breaks the rules of the modern revision.
#[inline]
fn checked_context(
    endpoint: &Endpoint,
    id: Id,
    request: Request,
    envelope: Envelope,
) -> Result<Context, Refusal> {
    let negotiated = match modern::check(endpoint.protocols(), &request) {
        Ok(negotiated) => negotiated,
        Err(error) => return Err(Refusal::new(Some(id), error)),
    };
    if request.method().stays_open() {
        // A listener lasts, and without copies it would keep the connection's whole buffer alive.
        let request = request.copy();
        let envelope = envelope.copy(Extensions::new());
        return Ok(endpoint.context(Some(id), request, negotiated, envelope));
    }
    Ok(endpoint.context(Some(id), request, negotiated, envelope))
}

/// Starts a new call, or resumes the parked call whose ticket the request brings.
fn start_call(
    endpoint: &Endpoint,
    session: Option<Arc<dyn CallRegistry>>,
    cx: Context,
) -> Result<Exchange, Refusal> {
    let owned = endpoint.clone();
    match parked::ticket_of(&cx) {
        Ok(None) => Exchange::start(endpoint, session, cx, Quota::Call, |cx| async move {
            owned.dispatcher().call(&cx).await
        }),
        Ok(Some(ticket)) => {
            Exchange::start(endpoint, session, cx, Quota::Answer, |cx| resume(owned, cx, ticket))
        }
        // The error is the outcome of a call and not a refusal, so observers are told of it as of any failed call.
        Err(expired) => {
            Exchange::start(endpoint, session, cx, Quota::Call, |_| ready(Err(expired)))
        }
    }
}

/// Gives a request's answers to the call that is parked under `ticket`, at this replica or another.
async fn resume(endpoint: Endpoint, cx: Context, ticket: Ticket) -> Result<Reply, Error> {
    let answers = answers_in(cx.received())?;
    if ticket.replica == endpoint.parked().replica() {
        return endpoint.parked().resume(&cx, ticket.number, answers).await;
    }
    let replicas = endpoint.replicas().ok_or_else(not_waiting)?;
    replicas.resume(&cx, ticket, answers).await
}

fn start_listener(
    endpoint: &Endpoint,
    session: Option<Arc<dyn CallRegistry>>,
    cx: Context,
    ending: CancellationToken,
) -> Result<Exchange, Refusal> {
    let is_subscription = cx.received().method().terminated_by().is_some();
    let started = Exchange::start(endpoint, session, cx, Quota::Listen, |cx| {
        listen(endpoint.clone(), cx, ending)
    });
    started.map_err(|mut refusal| {
        // Only a limit refuses a request here, and the events extension has a code of its own for that.
        if is_subscription {
            refusal.error = EventType::too_many_subscriptions(refusal.error.message());
        }
        refusal
    })
}

/// Runs a listener until `ending`. A listener never ends by itself, so its caller then gets a result, which says that
/// the end is on purpose.
async fn listen(
    endpoint: Endpoint,
    cx: Context,
    ending: CancellationToken,
) -> Result<Reply, Error> {
    tokio::select! {
        biased;
        outcome = subscription::watched(&cx, endpoint.dispatcher().listen(&cx)) => outcome,
        () = ending.cancelled() => subscription::last_reply(&cx),
    }
}

fn follows_tasks(listen: &Request) -> bool {
    listen.params::<ListenParams>().is_ok_and(|params| params.notifications.task_ids.is_some())
}
