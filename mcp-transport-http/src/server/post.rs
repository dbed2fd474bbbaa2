//! POST: finding out which era and session a message belongs to, and starting its call there.
//!
//! A refusal carries the id of the refused request, once the body has been read.
//!
//! The era is modern (MCP 2026-07-28, with no handshake and no session) or legacy (any earlier revision).

use std::mem::take;

use http::{HeaderMap, Response, StatusCode, request::Parts};
use mcp_core::{
    Error, Id, Method, ProtocolVersion, Request,
    exchange::{Envelope, Message, Peer},
};

use super::{
    StreamableHttpInner,
    accept::Accept,
    answer,
    call::Call,
    lookup::{Sessions, session_info},
    sharing::is_for_a_running_call,
};
use crate::{auth::Access, body::Body, config::ResponseMode, guard::Rejection, mirror};

/// The specification's guess for a client that sends no revision header.
const ASSUMED_VERSION: ProtocolVersion = ProtocolVersion::V2025_03_26;

/// What the body and the headers of a POST say about its era.
#[derive(Clone, Copy)]
enum Era {
    /// The body is a modern request, or the header names a modern revision.
    Modern(Option<ProtocolVersion>),
    /// The body is a legacy `initialize`, which agrees on the revision by itself, whatever the header says.
    Handshake,
    /// Any other legacy message, with the revision in its header.
    Legacy(Option<ProtocolVersion>),
}

impl StreamableHttpInner {
    /// Answers a POST whose caller has been let in with `access`.
    pub(super) async fn post(
        &self,
        parts: &mut Parts,
        body: impl http_body::Body,
        access: &Access,
    ) -> Result<Response<Body>, Rejection> {
        let message = match self.guard.read(parts, body).await {
            Ok(message) => message,
            Err(rejection) => return Err(Box::pin(self.settle_unreadable(parts, rejection)).await),
        };
        let id = message.request_id().cloned();
        if !stays_open(&message) {
            access.outlast_expiry();
        }
        access.extend_to_webhooks(parts, &message);
        let answering = async {
            self.guard.admit(parts, Some(&message))?;
            let mode = self.response_mode(&message, &parts.headers)?;
            let mut call = self.start(message, parts, mode).await?;
            answer::respond(&mut call, mode, &self.guard).await
        };
        answering.await.map_err(|rejection| rejection.with_id(id.as_ref()))
    }

    /// Tells the session of a body that was refused. If that was the client's answer to a question, the call that
    /// awaits the answer must fail now, and not at its timeout.
    async fn settle_unreadable(&self, request: &Parts, rejection: Rejection) -> Rejection {
        if let Some(sessions) = &self.sessions
            && let Ok(session) = sessions.find(request).await
        {
            session.peer().settle(rejection.refusal());
        }
        rejection
    }

    /// The form of the answer: the configured one, as far as the message and `Accept` leave a choice.
    fn response_mode(
        &self,
        message: &Message,
        headers: &HeaderMap,
    ) -> Result<ResponseMode, Rejection> {
        let accept = Accept::of(headers);
        if stays_open(message) {
            if !accept.events {
                return Err(not_acceptable("text/event-stream"));
            }
            return Ok(ResponseMode::Stream);
        }
        match accept {
            Accept { json: true, events: true } => Ok(self.guard.config().response_mode),
            Accept { json: false, events: true } => Ok(ResponseMode::Stream),
            Accept { json: false, events: false } if message.request_id().is_some() => {
                Err(not_acceptable("application/json or text/event-stream"))
            }
            Accept { events: false, .. } => Ok(ResponseMode::Json),
        }
    }

    /// Hands `message` to the endpoint or to its session. The call takes the headers and extensions out of `parts`.
    async fn start(
        &self,
        message: Message,
        parts: &mut Parts,
        mode: ResponseMode,
    ) -> Result<Call, Rejection> {
        let sessions = match (self.era(&message, &parts.headers)?, &self.sessions) {
            (Era::Legacy(_), Some(sessions)) => sessions,
            (Era::Handshake, Some(sessions)) => {
                return self.open_session(sessions, message, parts, mode);
            }
            (era, _) => return self.start_without_session(era, message, parts, mode),
        };
        // What only replicas need is boxed, to keep every request's future small.
        let session = if !sessions.are_shared() {
            sessions.find(parts).await?
        } else if is_for_a_running_call(&message) {
            Box::pin(sessions.find_and_share_patiently(parts, &message)).await?
        } else {
            Box::pin(sessions.find_and_share(parts, &message)).await?
        };
        // If this replica dies, another one answers these requests with an error.
        let mut requests = Vec::new();
        if sessions.are_shared() {
            requests.extend(message.members().filter_map(Message::request_id).cloned());
        }
        let exchange = session.peer().accept(message, self.envelope(parts, mode))?;
        Ok(Call::legacy(exchange, Some(session), &self.guard).owing(requests))
    }

    /// Fails if the era depends on the revision header, and that names no revision that is served.
    fn era(&self, message: &Message, headers: &HeaderMap) -> Result<Era, Error> {
        if let Message::Request(_, request) = message {
            if request.is_modern() {
                return Ok(Era::Modern(None));
            }
            if *request.method() == Method::INITIALIZE {
                return Ok(Era::Handshake);
            }
        }
        let version = self.version(headers)?;
        if version.is_some_and(ProtocolVersion::is_modern) {
            Ok(Era::Modern(version))
        } else {
            Ok(Era::Legacy(version))
        }
    }

    /// Starts the `initialize` of a new session.
    fn open_session(
        &self,
        sessions: &Sessions,
        message: Message,
        parts: &mut Parts,
        mode: ResponseMode,
    ) -> Result<Call, Rejection> {
        let peer = Peer::new(self.guard.endpoint(), session_info(parts));
        let exchange = peer.accept(message, self.envelope(parts, mode))?;
        Ok(Call::opening(exchange, sessions.open(peer)?))
    }

    /// Starts a modern request, or else gives the message a peer of its own: it is a modern client's notification,
    /// or the server is stateless.
    fn start_without_session(
        &self,
        era: Era,
        message: Message,
        parts: &mut Parts,
        mode: ResponseMode,
    ) -> Result<Call, Rejection> {
        let message = match (era, message) {
            (Era::Modern(_), Message::Request(id, request)) => {
                return self.start_modern(id, request, parts, mode);
            }
            (_, other) => other,
        };
        let endpoint = self.guard.endpoint();
        let version = match era {
            // This need not be a revision that is served, since `initialize` agrees on its own.
            Era::Handshake => ASSUMED_VERSION,
            Era::Modern(Some(version)) | Era::Legacy(Some(version)) => version,
            Era::Modern(None) | Era::Legacy(None) => endpoint.protocol(ASSUMED_VERSION.as_str())?,
        };
        let peer = Peer::stateless(endpoint, session_info(parts), version);
        let exchange = peer.accept(message, self.envelope(parts, mode))?;
        Ok(Call::legacy(exchange, None, &self.guard))
    }

    /// Starts a modern request, whose headers must mirror its body.
    fn start_modern(
        &self,
        id: Id,
        request: Request,
        parts: &mut Parts,
        mode: ResponseMode,
    ) -> Result<Call, Rejection> {
        mirror::check(&parts.headers, &request)?;
        let envelope = self.envelope(parts, mode).check_param(mirror::check_param);
        Ok(Call::modern(self.guard.endpoint().accept(id, request, envelope)?))
    }

    /// What the handler gets beside the message. This takes the headers and the extensions out of `parts`.
    fn envelope(&self, parts: &mut Parts, mode: ResponseMode) -> Envelope {
        Envelope::new()
            .headers(take(&mut parts.headers))
            .extensions(take(&mut parts.extensions))
            .response_only(mode == ResponseMode::Json)
            .span(self.guard.span_for_call())
    }
}

/// Whether `message` is a request that stays open, such as `subscriptions/listen`.
fn stays_open(message: &Message) -> bool {
    matches!(message, Message::Request(_, request) if request.method().stays_open())
}

fn not_acceptable(media_types: &str) -> Rejection {
    Rejection::new(StatusCode::NOT_ACCEPTABLE, format!("Accept must allow {media_types}"))
}
