//! Following event streams, and opening them again when they break.

use std::sync::Arc;

use http::{HeaderValue, Method as Verb, header::ACCEPT};
use mcp_core::{
    Backoff, Error, ErrorKind, Id, Method, Notification, Reply,
    exchange::{Envelope, Message},
};
use tokio::sync::oneshot;

use super::{
    Events,
    event_parser::Position,
    session::{State, is_forgotten},
};

/// How often in a row resuming a call may bring nothing before the call fails.
const MAX_RESUMES: u32 = 5;

/// How a stream ended.
enum End {
    Answered(Result<Reply, Error>),
    /// With whether it brought any message, which alone counts as progress.
    Broke(bool),
}

impl State {
    async fn follow(
        self: &Arc<Self>,
        events: &mut Events,
        awaited: Option<&Id>,
        envelope: &Envelope,
    ) -> Result<End, Error> {
        let mut progressed = false;
        loop {
            let event = match events.next().await {
                Ok(Some(event)) if event.name == "message" => event,
                Ok(Some(_)) => continue,
                Err(error) if error.kind() != ErrorKind::Io => return Err(error),
                Ok(None) | Err(_) => return Ok(End::Broke(progressed)),
            };
            progressed = true;
            match self.local.decode(event.data) {
                Ok(Message::Response(id, outcome))
                    if awaited.is_some() && (id.is_none() || id.as_ref() == awaited) =>
                {
                    return Ok(End::Answered(outcome));
                }
                Ok(message) => self.deliver(message, envelope.clone()),
                Err(refusal) if awaited.is_some() && refusal.id() == awaited => {
                    return Err(Error::other(format!(
                        "The response was refused: {}",
                        refusal.error()
                    )));
                }
                Err(refusal) => tracing::warn!("skipped an event: {}", refusal.error()),
            }
        }
    }

    async fn open(&self, position: &Position) -> Result<Events, Error> {
        let mut headers = self.headers();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Some(id) = HeaderValue::from_maybe_shared(position.last_id.clone())
            .ok()
            .filter(|id| !id.is_empty())
        {
            headers.insert("last-event-id", id);
        }
        let mut events = self.remote.send(Verb::GET, headers, None).await?.events().await?;
        events.position().clone_from(position);
        Ok(events)
    }

    /// Reads the stream of one request up to its response.
    pub(super) async fn await_response(
        self: &Arc<Self>,
        mut events: Events,
        id: &Id,
        envelope: &Envelope,
        resumable: bool,
    ) -> Result<Reply, Error> {
        let lost = |reason: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Io, format!("The stream ended before the response{reason}"))
        };
        let mut backoff = Backoff::default();
        loop {
            match self.follow(&mut events, Some(id), envelope).await? {
                End::Answered(outcome) => return outcome,
                End::Broke(true) => backoff = Backoff::default(),
                End::Broke(false) => {}
            }
            let position = events.position().clone();
            if !resumable || position.last_id.is_empty() {
                return Err(lost(&""));
            }
            events = loop {
                // A server that asks to be polled may well have nothing to say for a while.
                if backoff.failures() >= MAX_RESUMES && position.retry.is_zero() {
                    return Err(lost(&format!(
                        ", and {MAX_RESUMES} attempts to resume it brought nothing"
                    )));
                }
                backoff.wait(position.retry).await;
                match self.open(&position).await {
                    Ok(events) => break events,
                    Err(error) if is_passing(&error) && backoff.failures() < MAX_RESUMES => {}
                    Err(error) => {
                        return Err(lost(&format!(", and could not be resumed: {error}")));
                    }
                }
            };
        }
    }

    /// Keeps the session's own stream open, for as long as the server offers one. `opening` is
    /// dropped once the first attempt has its answer.
    pub(super) async fn listen(self: Arc<Self>, opening: oneshot::Sender<()>) {
        let (mut position, mut backoff, mut has_worked) =
            (Position::default(), Backoff::default(), false);
        let (mut missed, mut opening) = (false, Some(opening));
        loop {
            let opened = self.open(&position).await;
            opening.take();
            match opened {
                Ok(mut events) => {
                    if missed {
                        self.report_changes();
                    }
                    let (opened, end) = (
                        tokio::time::Instant::now(),
                        self.follow(&mut events, None, &Envelope::new()).await,
                    );
                    let lasted = opened.elapsed().as_secs() >= 10;
                    if lasted || matches!(end, Ok(End::Broke(true))) {
                        backoff = Backoff::default();
                    }
                    (position, has_worked) = (events.position().clone(), true);
                    if let Err(error) = end {
                        tracing::warn!("the server's stream was cut off: {error}");
                        position.last_id.clear();
                    }
                    missed = position.last_id.is_empty() && backoff.failures() == 0;
                }
                // 409: the server has not yet noticed that our last stream is dead. 401: a call will log in.
                Err(error)
                    if is_passing(&error)
                        || error.status() == Some(409)
                        || has_worked && error.status() == Some(401) =>
                {
                    missed |= has_worked && position.last_id.is_empty();
                }
                Err(_) if !position.last_id.is_empty() => {
                    (position.last_id, missed) = (Default::default(), true)
                }
                Err(error) if has_worked && is_forgotten(&error) => return self.ended.cancel(),
                Err(error) => return tracing::debug!("going on with POST alone: {error}"),
            }
            backoff.wait(position.retry).await;
        }
    }

    /// After a gap in the stream, anything may have changed unheard. An update that names no resource
    /// stands for all that are followed.
    fn report_changes(self: &Arc<Self>) {
        for method in [
            Method::TOOLS_CHANGED,
            Method::PROMPTS_CHANGED,
            Method::RESOURCES_CHANGED,
            Method::RESOURCE_UPDATED,
        ] {
            Notification::new(method, &())
                .into_iter()
                .for_each(|it| self.deliver(Message::Notification(it), Envelope::new()));
        }
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Unsent)
        || matches!(error.status(), Some(408 | 429 | 500 | 502..=504))
}
