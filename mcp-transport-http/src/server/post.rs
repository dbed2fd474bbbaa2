//! POST: finding out which era and session a message belongs to.

use std::mem::take;

use http::{HeaderMap, Response, StatusCode, request::Parts};
use mcp_core::{
    Method, ProtocolVersion,
    exchange::{Envelope, Message, Peer},
};

use super::{
    Shared,
    accept::Accept,
    answer::{self, Call},
    replicas::is_for_a_running_call,
    session_info,
};
use crate::{Body, ResponseMode, auth::Access, guard::Rejection};

fn is_listener(message: &Message) -> bool {
    matches!(message, Message::Request(_, request) if *request.method() == Method::LISTEN)
}

impl Shared {
    pub(super) async fn post(
        &self,
        parts: &mut Parts,
        body: impl http_body::Body,
        access: &Access,
    ) -> Result<Response<Body>, Rejection> {
        let message = match self.guard.read(&parts.headers, body).await {
            Ok(message) => message,
            Err(rejection) => return Err(Box::pin(self.settle(parts, rejection)).await),
        };
        let id = message.request_id().cloned();
        if !is_listener(&message) {
            access.outlast_expiry();
        }
        let answering = async {
            self.guard.admit(parts, Some(&message))?;
            let mode = self.mode(&message, &parts.headers)?;
            let mut call = self.start(message, parts, mode).await?;
            answer::respond(&mut call, mode, &self.guard).await
        };
        answering.await.map_err(|rejection| rejection.with_id(id.as_ref()))
    }

    fn mode(&self, message: &Message, headers: &HeaderMap) -> Result<ResponseMode, Rejection> {
        let refuse = |types| {
            Err(Rejection::new(StatusCode::NOT_ACCEPTABLE, format!("Accept must allow {types}")))
        };
        let listens = is_listener(message);
        match Accept::of(headers) {
            Accept { events: true, .. } if listens => Ok(ResponseMode::Stream),
            Accept { events: false, .. } if listens => refuse("text/event-stream"),
            Accept { events: true, json: true } => Ok(self.guard.config().response_mode),
            Accept { events: true, json: false } => Ok(ResponseMode::Stream),
            Accept { json: false, .. } if message.request_id().is_some() => {
                refuse("application/json or text/event-stream")
            }
            Accept { .. } => Ok(ResponseMode::Json),
        }
    }

    /// A call that awaits an unreadable response must fail now, and not at its timeout.
    async fn settle(&self, request: &Parts, rejection: Rejection) -> Rejection {
        if let Some(sessions) = &self.sessions
            && let Ok(lease) = sessions.find(request).await
        {
            lease.peer().settle(rejection.refusal());
        }
        rejection
    }

    async fn start(
        &self,
        message: Message,
        parts: &mut Parts,
        mode: ResponseMode,
    ) -> Result<Call, Rejection> {
        let request = match &message {
            Message::Request(_, request) => Some(request),
            _ => None,
        };
        let envelope = |parts: &mut Parts| {
            Envelope::new()
                .headers(take(&mut parts.headers))
                .extensions(take(&mut parts.extensions))
                .response_only(mode == ResponseMode::Json)
                .span(self.guard.span_for_call())
        };
        let says_modern = request.is_some_and(mcp_core::Request::is_modern);
        // `initialize` agrees on the revision in its body, whatever the header says.
        let opens = !says_modern && request.is_some_and(|it| *it.method() == Method::INITIALIZE);
        let version = if says_modern || opens { None } else { self.version(&parts.headers)? };
        let is_modern = says_modern || version.is_some_and(ProtocolVersion::is_modern);

        let message = match message {
            Message::Request(id, request) if is_modern => {
                crate::mirror::check(&parts.headers, &request)?;
                let envelope = envelope(parts).check_param(crate::mirror::check_param);
                return Ok(Call::modern(self.endpoint.accept(id, request, envelope)?));
            }
            other => other,
        };
        match &self.sessions {
            Some(sessions) if opens => {
                let peer = Peer::new(&self.endpoint, session_info(parts));
                let exchange = peer.accept(message, envelope(parts))?;
                Ok(Call::opening(exchange, sessions.open(peer)?))
            }
            Some(sessions)
                if !is_modern && sessions.are_shared() && is_for_a_running_call(&message) =>
            {
                let lease = Box::pin(sessions.deliver(parts, &message)).await?;
                let exchange = lease.peer().accept(message, envelope(parts))?;
                Ok(Call::legacy(exchange, Some(lease), &self.guard))
            }
            Some(sessions) if !is_modern => {
                let (lease, mut requests) = (sessions.find(parts).await?, Vec::new());
                if lease.shared().is_some() {
                    Box::pin(lease.share(&message)).await?;
                    requests.extend(message.members().filter_map(Message::request_id).cloned());
                }
                let exchange = lease.peer().accept(message, envelope(parts))?;
                Ok(Call::legacy(exchange, Some(lease), &self.guard).owing(requests))
            }
            _ => {
                // The specification's guess for a client that sends no revision header.
                let guess = ProtocolVersion::V2025_03_26;
                let version = match version {
                    None if !opens => self.endpoint.protocol(guess.as_str())?,
                    _ => version.unwrap_or(guess),
                };
                let peer = Peer::stateless(&self.endpoint, session_info(parts), version);
                Ok(Call::legacy(peer.accept(message, envelope(parts))?, None, &self.guard))
            }
        }
    }
}
