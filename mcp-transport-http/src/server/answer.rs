//! Turning an exchange into a response. Its first item decides between JSON and an event stream. Under `serve`
//! it is polled by the connection's own task, with no spawn and no channel.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream},
};
use http::{Response, StatusCode};
use mcp_core::{
    ErrorCode, Id,
    exchange::{Exchange, Outgoing},
};

use super::{sessions::Lease, streams};
use crate::{
    Body, ResponseMode,
    event::{self, Event},
    guard::{Guard, Rejection},
    headers::SESSION_ID,
    timeout::within,
};

/// The exchange of one POST.
pub(super) struct Call {
    /// Absent once it has ended.
    exchange: Option<Exchange>,
    kind: Kind,
    /// Keeps the session from expiring while the call runs.
    lease: Option<Lease>,
    /// With replicas, the requests that another must fail if this one dies.
    requests: Vec<Id>,
    /// That of a legacy call, which outlives its connection.
    guard: Option<Guard>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Modern,
    Legacy,
    /// An `initialize` that has a new session.
    Opening,
}

impl Call {
    fn new(exchange: Option<Exchange>, kind: Kind, lease: Option<Lease>) -> Self {
        Self { exchange, kind, lease, requests: Vec::new(), guard: None }
    }

    pub(super) fn modern(exchange: Exchange) -> Self {
        Self::new(Some(exchange), Kind::Modern, None)
    }

    pub(super) fn legacy(exchange: Exchange, lease: Option<Lease>, guard: &Guard) -> Self {
        let mut call = Self::new(Some(exchange), Kind::Legacy, lease);
        call.guard = Some(guard.clone());
        call
    }

    pub(super) fn opening(exchange: Exchange, lease: Lease) -> Self {
        Self::new(Some(exchange), Kind::Opening, Some(lease))
    }

    pub(super) fn owing(mut self, requests: Vec<Id>) -> Self {
        self.requests = requests;
        self
    }

    fn take_rest(&mut self) -> Self {
        let mut rest = Self::new(self.exchange.take(), self.kind, self.lease.take());
        rest.guard = self.guard.take();
        rest
    }

    /// Runs a notification up to its first wait, by when most are done. Dropping it moves any other to a task.
    async fn start_notification(&mut self, is_in_place: bool) {
        let mut call = self.take_rest();
        let starting = async move { drop(call.next().now_or_never()) };
        if is_in_place {
            starting.await;
        } else {
            let _ = tokio::spawn(starting).await;
        }
    }

    /// Drops what comes before the response.
    async fn response(&mut self) -> Option<Outgoing> {
        self.filter(|item| std::future::ready(item.is_response())).next().await
    }

    /// The events of `first` and of all that follows it. In a session they go through the log,
    /// which a JSON answer never touches.
    fn take_events(&mut self, first: Option<Outgoing>, guard: &Guard) -> BoxStream<'static, Event> {
        if self.kind == Kind::Legacy
            && let Some(lease) = self.lease.take()
        {
            let (rest, requests) = (self.exchange.take(), std::mem::take(&mut self.requests));
            return streams::call_stream(lease, first, rest, requests, guard).into_stream().boxed();
        }
        let endpoint = guard.endpoint().clone();
        let event = move |item: Outgoing| Event::new(item.into_frame(), &endpoint);
        let rest = self.take_rest();
        stream::iter(first.map(&event)).chain(rest.map(event)).boxed()
    }

    /// To a legacy client 404 means that its session is gone, so its errors all travel as 200.
    fn status(&self, response: &Outgoing) -> StatusCode {
        match response.error_code().filter(|_| self.kind == Kind::Modern) {
            Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            Some(
                ErrorCode::HEADER_MISMATCH
                | ErrorCode::MISSING_CLIENT_CAPABILITY
                | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
            ) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        }
    }
}

impl Stream for Call {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        let Some(exchange) = &mut self.exchange else { return Poll::Ready(None) };
        let item = std::task::ready!(exchange.poll_next_unpin(task));
        if item.as_ref().is_none_or(Outgoing::is_response) {
            self.exchange = None;
        }
        Poll::Ready(item)
    }
}

impl Drop for Call {
    /// A closed connection cancels a modern call, but not a legacy one.
    fn drop(&mut self) {
        if let Some(guard) = &self.guard
            && let Some(exchange) = self.exchange.take()
        {
            streams::run_unread(exchange, self.lease.take(), guard);
        }
        // Nobody has learnt this session's id.
        if self.kind == Kind::Opening
            && let Some(lease) = &self.lease
        {
            lease.end();
        }
    }
}

pub(super) async fn respond(
    call: &mut Call,
    mode: ResponseMode,
    guard: &Guard,
) -> Result<Response<Body>, Rejection> {
    let config = guard.config();
    if !call.exchange.as_ref().is_some_and(Exchange::has_response) {
        Box::pin(call.start_notification(config.calls_in_place)).await;
        return Ok(Body::status(StatusCode::ACCEPTED));
    }
    if !config.calls_in_place {
        call.exchange = call.exchange.take().map(Exchange::on_own_task);
    }
    // The first item commits the status, and for `initialize` the session's header.
    let first = if mode == ResponseMode::Json || call.kind == Kind::Opening {
        call.response().await
    } else {
        within(config.stream_after, call.next()).await.flatten()
    };
    let succeeded = first.as_ref().is_some_and(|response| response.error_code().is_none());
    if let Some(lease) = call.lease.as_ref().filter(|_| call.kind == Kind::Opening && succeeded) {
        Box::pin(lease.publish()).await?;
    }
    let opened = call.lease.take_if(|_| call.kind == Kind::Opening && succeeded);

    let status = first.as_ref().map_or(StatusCode::OK, |first| call.status(first));
    let is_streamed = |response: &Outgoing| match mode {
        ResponseMode::Auto => response.frame().len() > config.stream_above,
        _ => mode == ResponseMode::Stream,
    };
    let mut response = match first {
        Some(item) if item.is_response() && (status != StatusCode::OK || !is_streamed(&item)) => {
            Body::result(status, item.into_frame(), guard.endpoint())
        }
        // The call was cancelled, and JSON has no empty form.
        None if mode == ResponseMode::Json => Body::status(StatusCode::NO_CONTENT),
        first => event::response(None, event::write(call.take_events(first, guard)), guard),
    };
    if let Some(lease) = opened {
        response.headers_mut().insert(&SESSION_ID, lease.header());
    }
    Ok(response)
}
