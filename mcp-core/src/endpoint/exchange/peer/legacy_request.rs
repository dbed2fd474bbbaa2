//! Starting a legacy request in its session.
//!
//! The handler never gets a request that only the legacy revisions have: each is answered here, or is translated.
//! What a request changes in the session holds before the next message is read.

use std::time::Duration;

use super::{Peer, following};
use crate::{
    call::{Context, Envelope, Negotiated},
    endpoint::{
        exchange::Exchange,
        legacy::{self, Discovery, Initialize, Level},
        observer, revisions,
    },
    schema::protocol::ResourceParams,
    wire::{Error, Id, Method, Refusal, Reply, Request},
};

/// Answers the request at once, or starts the call that will.
pub(super) fn accept(
    peer: &Peer,
    id: Id,
    request: Request,
    envelope: Envelope,
) -> Result<Exchange, Refusal> {
    // These are answered even under overload, and before the handshake. `notifications/initialized` is among
    // them because some hosts give it an id.
    if matches!(*request.method(), Method::PING | Method::INITIALIZED) {
        return Ok(answer_at_once(peer, &id, &request, Ok(())));
    }
    let mut negotiated = match negotiated_for(peer, &request) {
        Ok(negotiated) => negotiated,
        Err(error) => return Err(Refusal::new(Some(id), error)),
    };
    match *request.method() {
        Method::SET_LOG_LEVEL => match request.params() {
            Ok(Level { level }) => {
                negotiated.log_level = Some(level);
                peer.set_negotiated(&negotiated);
            }
            Err(error) => return Ok(answer_at_once(peer, &id, &request, Err(error))),
        },
        Method::RESOURCES_UNSUBSCRIBE => {
            let outcome = unsubscribe(peer, &request);
            return Ok(answer_at_once(peer, &id, &request, outcome));
        }
        _ if request.method().is_modern_only() => {
            let error = Error::method_not_found(request.method());
            return Ok(answer_at_once(peer, &id, &request, Err(error)));
        }
        _ => {}
    }
    start(peer, peer.endpoint().context(Some(id), request, negotiated, envelope))
}

/// What holds for this request. An `initialize` settles that here, before it is answered, since clients send on
/// without waiting for its result.
fn negotiated_for(peer: &Peer, request: &Request) -> Result<Negotiated, Error> {
    let served = peer.endpoint().protocols();
    if *request.method() != Method::INITIALIZE {
        return peer.negotiated().ok_or_else(|| revisions::not_settled(served));
    }
    let Initialize { version, capabilities, client } = Initialize::read(request, served)?;
    let handshake = peer.new_handshake(capabilities, client);
    let negotiated = Negotiated { version, handshake: Some(handshake), log_level: None };
    peer.set_negotiated(&negotiated);
    Ok(negotiated)
}

/// Answers a request that needs no handler with an empty result or an error, and tells the observers.
fn answer_at_once(peer: &Peer, id: &Id, request: &Request, outcome: Result<(), Error>) -> Exchange {
    let outcome = outcome.map(|()| Reply::empty());
    let failure = observer::failure_kind(&outcome);
    let observers = peer.endpoint().observers();
    observers.tell(|observer| observer.call_ended(request.method(), Duration::ZERO, failure));
    Exchange::answered(id, outcome)
}

fn unsubscribe(peer: &Peer, request: &Request) -> Result<(), Error> {
    let ResourceParams { uri, .. } = request.params()?;
    peer.subscriptions().unsubscribe(&uri);
    Ok(())
}

/// Starts the call for a request that needs the handler.
fn start(peer: &Peer, cx: Context) -> Result<Exchange, Refusal> {
    let owned = peer.clone();
    match *cx.received().method() {
        Method::INITIALIZE => {
            // With replicas, the client's next message may go to another replica, so it is not waited for.
            let awaits_client = peer.endpoint().store().is_none();
            peer.handshake_progress().begin(awaits_client);
            peer.start_call(cx, |cx| async move {
                let outcome = initialize(&owned, cx).await;
                owned.handshake_progress().note_answer();
                outcome
            })
        }
        Method::RESOURCES_SUBSCRIBE => peer.start_call(cx, |cx| following::subscribe(owned, cx)),
        Method::SET_LOG_LEVEL => peer.start_call(cx, |cx| report_log_level(owned, cx)),
        _ => peer.start_call(cx, |cx| async move { owned.endpoint().dispatcher().call(&cx).await }),
    }
}

/// Answers `initialize` from the handler's answer to `server/discover`, and starts to follow the lists.
async fn initialize(peer: &Peer, cx: Context) -> Result<Reply, Error> {
    let discover = legacy::discover_request(cx.received())?;
    let reply = peer.endpoint().dispatcher().call_translated(&cx, discover).await?;
    let mut discovery = Discovery::read(reply)?;
    if peer.is_stateless() {
        // With no session there is no stream to tell of changes on.
        discovery.withdraw_change_notifications();
    } else if discovery.announces_list_changes()
        && let Err(error) = following::follow_lists(peer, &cx).await
    {
        tracing::warn!("a session will hear of no changes: {error}");
    }
    discovery.into_initialize_result(cx.protocol_version())
}

/// Gives a `logging/setLevel` to the handler as a notification. The level holds already, but a handler that passes
/// calls on must learn of it even if no call follows.
async fn report_log_level(peer: Peer, cx: Context) -> Result<Reply, Error> {
    peer.endpoint().dispatcher().notify(cx).await;
    Ok(Reply::empty())
}
