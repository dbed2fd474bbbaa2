//! The methods that only the revisions before 2026-07-28 have.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Endpoint,
    exchange::{Exchange, Peer},
    observer, subscriptions,
};
use crate::{
    call::{Context, Envelope, Handshake, Negotiated},
    schema::protocol::{
        DiscoverResult, Implementation, LogLevel, ResourceParams, ServerCapabilities,
    },
    wire::{
        Error, Id, Method, Notification, ProtocolVersion, RawJson, Refusal, Reply, Request,
        json::Members, key,
    },
};

/// The most that a session keeps of a client's capabilities, and of its description.
const MAX_KEPT: usize = 8 * 1024;

pub(super) fn accept(
    peer: &Peer,
    id: Id,
    request: Request,
    envelope: Envelope,
) -> Result<Exchange, Refusal> {
    let endpoint = peer.endpoint();
    let negotiated = match *request.method() {
        // Answered even under overload, and before the handshake. Some hosts give the second an id.
        Method::PING | Method::INITIALIZED => return Ok(answered(endpoint, &id, &request, Ok(()))),
        // Settled before the next message is read: clients send on without waiting for the result.
        Method::INITIALIZE => {
            negotiate(peer, &request).inspect(|negotiated| peer.set_negotiated(negotiated))
        }
        _ => peer.negotiated().ok_or_else(|| not_initialized(endpoint)),
    };
    let negotiated = negotiated.map_err(|error| Refusal::new(Some(id.clone()), error))?;
    let outcome = match *request.method() {
        Method::SET_LOG_LEVEL => match request.params() {
            Ok(Level { level }) => {
                let negotiated = Negotiated { log_level: Some(level), ..negotiated };
                peer.set_negotiated(&negotiated);
                return start(peer, endpoint.context(Some(id), request, negotiated, envelope));
            }
            Err(error) => Err(error),
        },
        Method::RESOURCES_UNSUBSCRIBE => {
            request.params().map(|ResourceParams { uri, .. }| peer.subscriptions().unsubscribe(uri))
        }
        Method::LISTEN => Err(Error::method_not_found(request.method())),
        _ => return start(peer, endpoint.context(Some(id), request, negotiated, envelope)),
    };
    Ok(answered(endpoint, &id, &request, outcome))
}

fn answered(
    endpoint: &Endpoint,
    id: &Id,
    request: &Request,
    outcome: Result<(), Error>,
) -> Exchange {
    let outcome = outcome.map(|()| Reply::empty());
    let failure = observer::failure(&outcome);
    endpoint.observers().tell(|it| it.call_ended(request.method(), Duration::ZERO, failure));
    Exchange::answered(id, outcome)
}

#[derive(Deserialize)]
pub(super) struct Level {
    pub(super) level: LogLevel,
}

fn start(peer: &Peer, cx: Context) -> Result<Exchange, Refusal> {
    let ours = peer.clone();
    match *cx.received().method() {
        Method::INITIALIZE => {
            // With replicas, the client's next message may go to another.
            peer.handshake().begin(peer.endpoint().store().is_none());
            peer.start(cx, |cx| async move {
                let outcome = initialize(cx, &ours).await;
                ours.handshake().note_answer();
                outcome
            })
        }
        Method::RESOURCES_SUBSCRIBE => peer.start(cx, |cx| subscriptions::subscribe(cx, ours)),
        Method::SET_LOG_LEVEL => peer.start(cx, |cx| report_log_level(cx, ours)),
        _ => peer.start(cx, |cx| async move { ours.endpoint().call(&cx, None).await }),
    }
}

/// The level holds already. A handler that passes calls on must learn of it even if no call follows.
async fn report_log_level(cx: Context, peer: Peer) -> Result<Reply, Error> {
    peer.endpoint().0.handler.notify(Notification(cx.received().clone()), cx).await;
    Ok(Reply::empty())
}

pub(super) fn not_initialized(endpoint: &Endpoint) -> Error {
    let (modern, legacy): (Vec<ProtocolVersion>, _) =
        endpoint.protocols().iter().partition(|version| version.is_modern());
    let ways = [
        legacy.first().map(|_| "send initialize first".to_owned()),
        modern.first().map(|version| format!("set {:?} to {version} in _meta", key::VERSION)),
    ];
    let ways = ways.into_iter().flatten().collect::<Vec<_>>().join(", or ");
    Error::invalid_params(format!("The request's revision is not settled: {ways}"))
}

fn negotiate(peer: &Peer, request: &Request) -> Result<Negotiated, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        protocol_version: String,
        capabilities: Option<RawJson>,
        client_info: Option<RawJson>,
    }
    let Params { protocol_version: requested, capabilities, client_info } = request.params()?;
    let endpoint = peer.endpoint();
    let served = || endpoint.protocols().iter().copied().filter(|version| !version.is_modern());
    let version = (served().find(|version| Some(*version) == ProtocolVersion::find(&requested)))
        .or_else(|| served().next())
        .ok_or_else(|| super::modern::unsupported(endpoint, &requested))?;

    let capabilities = capabilities.unwrap_or(RawJson::empty_object());
    if capabilities.as_str().len() > MAX_KEPT {
        let message = format!("Invalid params: capabilities are over {MAX_KEPT} bytes");
        return Err(Error::invalid_params(message));
    }
    let client = client_info.and_then(|info| {
        let mut info = Implementation::read_loosely(info.as_str())?;
        info.icons = None;
        let written = RawJson::new(&info).ok().filter(|info| info.as_str().len() <= MAX_KEPT)?;
        // A copy has no spare room.
        Some(RawJson::trusted(written.as_str()))
    });
    Ok(Negotiated {
        handshake: Some(Arc::new(Handshake { capabilities, client, session: peer.downgrade() })),
        ..Negotiated::bare(version)
    })
}

/// Answers `initialize` from the handler's answer to `server/discover`.
async fn initialize(cx: Context, peer: &Peer) -> Result<Reply, Error> {
    #[derive(Serialize, Deserialize)]
    struct Params {
        #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
        meta: Option<RawJson>,
    }
    let discover = Request::new(Method::DISCOVER, &cx.received().params::<Params>()?)?;
    let reply = peer.endpoint().call(&cx, Some(discover)).await?;
    let found: DiscoverResult = reply.parse()?;
    let mut capabilities = found.capabilities;
    let ServerCapabilities { tools, prompts, resources, .. } = &mut capabilities;
    let mut lists = tools.iter_mut().chain(prompts).chain(resources);
    if peer.is_stateless() {
        // With no session there is no stream to tell of changes on.
        lists.for_each(|list| (list.list_changed, list.subscribe) = (None, None));
    } else if lists.any(|list| list.list_changed == Some(true))
        && let Err(error) = subscriptions::follow_lists(&cx, peer).await
    {
        tracing::warn!("a session will hear of no changes: {error}");
    }

    let mut meta = found.meta.unwrap_or_default();
    let info = match meta.remove(key::SERVER_INFO) {
        Some(info) => serde_json::from_value(info)?,
        None => Implementation::new("unnamed", "0"),
    };
    // Members that we do not know stay.
    let mut result: Members = reply.parse()?;
    result.0.retain(|(name, value)| {
        value.as_str() != "null" && !["supportedVersions", "_meta"].contains(&&**name)
    });
    result.set("protocolVersion", RawJson::new(&cx.protocol_version())?);
    result.set("capabilities", RawJson::new(&capabilities)?);
    result.set("serverInfo", RawJson::new(&info)?);
    if !meta.is_empty() {
        result.set("_meta", RawJson::new(&meta)?);
    }
    Reply::new(&result)
}
