//! The rules of revision 2026-07-28: metadata on every request, and on every result.

use std::future::ready;

use bytes::Bytes;
use http::Extensions;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    Endpoint, Quota,
    exchange::{Exchange, Peer},
};
use crate::{
    call::{Context, Envelope, Negotiated},
    schema::protocol::ListenParams,
    wire::{
        Error, ErrorCode, Id, Member, Method, ProtocolVersion, Quoted, RawJson, Refusal, Reply,
        Request, Shape, allowance, encode,
        json::{self, Members},
        key,
    },
};

pub(super) fn accept(
    endpoint: &Endpoint,
    peer: Option<&Peer>,
    id: Id,
    request: Request,
    envelope: Envelope,
) -> Result<Exchange, Refusal> {
    let negotiated = match check(endpoint, &request) {
        Ok(negotiated) => negotiated,
        Err(error) => return Err(Refusal::new(Some(id), error)),
    };
    let ours = endpoint.clone();
    if *request.method() != Method::LISTEN {
        let cx = endpoint.context(Some(id), request, negotiated, envelope);
        return match endpoint.ticket_of(&cx) {
            Ok(None) => Exchange::start(endpoint, cx, peer, Quota::Call, |cx| async move {
                ours.call(&cx, None).await
            }),
            Ok(Some(ticket)) => {
                Exchange::start(endpoint, cx, peer, Quota::Answer, |cx| ours.resume(cx, ticket))
            }
            Err(expired) => {
                Exchange::start(endpoint, cx, peer, Quota::Call, |_| ready(Err(expired)))
            }
        };
    }
    // A listener lasts, and would keep the connection's buffer.
    let cx =
        endpoint.context(Some(id), request.copy(), negotiated, envelope.copy(Extensions::new()));
    match peer {
        Some(peer) => {
            let ending = peer.ending();
            Exchange::start(endpoint, cx, Some(peer), Quota::Listen, |cx| listen(ours, cx, ending))
        }
        None => {
            // Tasks have the grace period, and no poll gets through to tell of their end.
            let follows_tasks = cx
                .received()
                .params()
                .is_ok_and(|it: ListenParams| it.notifications.task_ids.is_some());
            let shutdown = &endpoint.0.shutdown;
            let end = if follows_tasks { &shutdown.wound_down } else { &shutdown.stopping };
            let stopping = end.child_token().cancelled_owned();
            Exchange::start(endpoint, cx, None, Quota::Listen, |cx| listen(ours, cx, stopping))
        }
    }
}

/// A listener never ends by itself, so at the end of the session it is told that this is on purpose.
async fn listen(
    endpoint: Endpoint,
    cx: Context,
    ending: impl Future<Output = ()>,
) -> Result<Reply, Error> {
    tokio::select! {
        biased;
        outcome = endpoint.listen(cx.clone()) => outcome,
        () = ending => Reply::new(&serde_json::json!({"_meta": {key::SUBSCRIPTION_ID: cx.request_id()}})),
    }
}

fn check(endpoint: &Endpoint, request: &Request) -> Result<Negotiated, Error> {
    let missing = |key| Error::invalid_params(format!("Invalid params: _meta needs {key:?}"));
    let Some(requested) = request.protocol_version() else {
        return Err(missing(key::VERSION));
    };
    let version = endpoint.protocol(&requested)?;
    if !version.is_modern() {
        return Err(super::legacy::not_initialized(endpoint));
    }
    if !request.member(Member::Capabilities).is_some_and(|json| json.starts_with('{')) {
        return Err(missing(key::CAPABILITIES));
    }
    let log_level = request.member(Member::LogLevel).map(json::parse).transpose();
    let log_level = log_level
        .map_err(|reason| Error::invalid_params(format!("Invalid {}: {reason}", key::LOG_LEVEL)))?;
    match *request.method() {
        Method::INITIALIZE
        | Method::PING
        | Method::SET_LOG_LEVEL
        | Method::RESOURCES_SUBSCRIBE
        | Method::RESOURCES_UNSUBSCRIBE => Err(Error::method_not_found(request.method())),
        _ => Ok(Negotiated { version, handshake: None, log_level }),
    }
}

pub(super) fn unsupported(endpoint: &Endpoint, requested: &str) -> Error {
    #[derive(Serialize)]
    struct Data<'a> {
        supported: &'a [ProtocolVersion],
        requested: &'a str,
    }
    let supported = endpoint.protocols();
    let message = format!(
        "Unsupported protocol version {}; this server's protocols are {}",
        Quoted(requested),
        ProtocolVersion::list(supported),
    );
    // The modern code tells a client not to fall back to `initialize`, so a server with no modern
    // revision must not use it.
    let code = if supported.iter().any(|version| version.is_modern()) {
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
    } else {
        ErrorCode::INVALID_REQUEST
    };
    Error::protocol(code, message).with_data(&Data { supported, requested })
}

const COMPLETE: &str = r#""resultType":"complete""#;

/// Adds to a result whatever the revision requires and the handler left out.
pub(super) fn respond(endpoint: &Endpoint, cx: &Context, mut reply: Reply) -> Result<Bytes, Error> {
    let method = cx.received().method();
    // A result that says nothing about caching is neither kept nor shared.
    let (ttl, scope) = match (method.is_cacheable(), reply.is_public) {
        (false, _) => ("", ""),
        (true, false) => (r#""ttlMs":0"#, r#""cacheScope":"private""#),
        (true, true) => (r#""ttlMs":0"#, r#""cacheScope":"public""#),
    };
    let signature = reply.signature.take();
    let signed = signature.as_ref().or(cx.output().signature.get()).map_or("", |it| it);
    if reply.shape == Shape::Plain && *method != Method::DISCOVER {
        let additions = [COMPLETE, ttl, scope, signed];
        return Ok(encode::result(cx.request_id(), &additions, reply.into_json()));
    }

    let versions = serde_json::value::to_raw_value(endpoint.protocols())?;
    let mut members: Members<&RawValue> = allowance::from_str(reply.json().as_str())?;
    members.0.retain(|(name, value)| {
        value.get() != "null" || !["resultType", "ttlMs", "cacheScope", "_meta"].contains(&&**name)
    });
    if *method == Method::DISCOVER {
        members.set("supportedVersions", &versions);
    }
    let meta = match members.remove("_meta") {
        Some(meta) => &format!(r#""_meta":{}"#, sign(meta, signed)?.as_str()),
        None => signed,
    };
    let result_type = members.get("resultType").and_then(|name| json::string(name.get()));
    let is_complete = result_type.as_deref().is_none_or(|name| name == "complete");
    let if_lacking =
        |key, member| if is_complete && members.get(key).is_none() { member } else { "" };
    let additions = [
        if_lacking("resultType", COMPLETE),
        if_lacking("ttlMs", ttl),
        if_lacking("cacheScope", scope),
        meta,
    ];
    Ok(encode::result(cx.request_id(), &additions, RawJson::new(&members)?))
}

/// Merges the server's name into a `_meta` that the handler wrote.
fn sign(meta: &RawValue, signature: &str) -> Result<RawJson, Error> {
    let mut entries: Members = allowance::from_str(meta.get())?;
    if let Some(signed) = signature.strip_prefix(r#""_meta":"#)
        && entries.get(key::SERVER_INFO).is_none()
    {
        entries.0.extend(serde_json::from_str::<Members>(signed)?.0);
    }
    RawJson::new(&entries)
}
