//! Following event streams, and opening them again when they break.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method as Verb, header::ACCEPT};
use mcp_core::{
    Error, ErrorKind, Method, Notification, Reply,
    exchange::{Envelope, Message},
    retry::Backoff,
};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Event, Events,
    event_parser::Position,
    incoming::Asked,
    session::{State, is_forgotten},
};

/// How often in a row resuming a call may bring nothing before the call fails.
const MAX_RESUMES: u32 = 5;
/// How many empty streams in a row may follow each other within a second.
const QUICK_POLLS: u32 = 32;
/// How long a stream may go on after its response, for its connection to be used again.
const DRAINING: Duration = Duration::from_secs(1);
/// The longest that a busy server is left alone at its own request.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

/// How a stream ended.
enum End {
    Answered(Result<Reply, Error>),
    /// With whether it brought any message, which alone counts as progress.
    Broke(bool),
}

/// The waits between the streams that follow each other.
#[derive(Default)]
struct Pauses {
    backoff: Backoff,
    /// How many in a row have brought nothing.
    polls: u32,
}

impl Pauses {
    /// Waits as the server has asked, or else ever longer.
    async fn wait(&mut self, position: &Position, failure: Option<&Error>) {
        let retry = position.retry();
        self.polls = self.polls.saturating_add(1);
        match (retry, failure) {
            (Some(retry), None) if self.polls <= QUICK_POLLS => sleep(retry).await,
            (Some(retry), None) => sleep(retry.max(Duration::from_secs(1))).await,
            _ => {
                let asked =
                    failure.and_then(Error::retry_after).map(|wait| wait.min(MAX_RETRY_AFTER));
                self.backoff.wait(asked.max(retry).unwrap_or_default()).await;
            }
        }
    }
}

impl State {
    async fn follow(
        self: &Arc<Self>,
        events: &mut Events,
        asked: Option<&Asked<'_>>,
    ) -> Result<End, Error> {
        let mut progressed = false;
        loop {
            let (event, is_last) = match events.next().await {
                Ok(Some(event)) => (Some(event), false),
                Ok(None) => (events.unfinished(), true),
                Err(error) if error.kind() == ErrorKind::Io => (None, true),
                Err(error) => return Err(error),
            };
            // Of an event that is unfinished or has another name, only a whole response counts.
            let counts = |event: &Event| {
                !is_last && event.name == "message"
                    || matches!(
                        self.local.decode(event.data.clone()),
                        Ok(Message::Response(Some(_), _))
                    )
            };
            if let Some(Event { data, .. }) = event.filter(counts) {
                progressed = true;
                if let Some(outcome) = self.receive(data, asked) {
                    return Ok(End::Answered(outcome));
                }
            }
            if is_last {
                return Ok(End::Broke(progressed));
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
        let mut events = self.send(Verb::GET, headers, None).await?.events().await?;
        events.position().clone_from(position);
        Ok(events)
    }

    /// Reads the stream of one request up to its response.
    pub(super) async fn await_response(
        self: &Arc<Self>,
        mut events: Events,
        asked: &Asked<'_>,
    ) -> Result<Reply, Error> {
        let lost = |reason: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Io, format!("The stream ended before the response{reason}"))
        };
        let mut pauses = Pauses::default();
        loop {
            match self.follow(&mut events, Some(asked)).await? {
                End::Answered(outcome) => {
                    if let Ok(place) = self.draining.clone().try_acquire_owned() {
                        tokio::spawn(async move {
                            drop((timeout(DRAINING, events.drain()).await, place))
                        });
                    }
                    return outcome;
                }
                End::Broke(true) => pauses = Pauses::default(),
                End::Broke(false) => {}
            }
            let (position, mut failure) = (events.position().clone(), None);
            if asked.is_modern || position.last_id.is_empty() {
                return Err(lost(&""));
            }
            events = loop {
                // A server that asks to be polled may well have nothing to say for a while.
                if pauses.backoff.failures() >= MAX_RESUMES && position.retry.is_zero() {
                    return Err(lost(&format!(
                        ", and {MAX_RESUMES} attempts to resume it brought nothing"
                    )));
                }
                pauses.wait(&position, failure.as_ref()).await;
                match self.open(&position).await {
                    Ok(events) => break events,
                    Err(error) if is_passing(&error) && pauses.backoff.failures() < MAX_RESUMES => {
                        failure = Some(error)
                    }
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
        let (mut position, mut pauses, mut has_worked) =
            (Position::default(), Pauses::default(), false);
        let (mut missed, mut opening) = (false, Some(opening));
        loop {
            let opened = self.open(&position).await;
            opening.take();
            let failure = opened.as_ref().err().cloned();
            match opened {
                Ok(mut events) => {
                    if missed {
                        self.report_changes();
                    }
                    let (opened, end) =
                        (tokio::time::Instant::now(), self.follow(&mut events, None).await);
                    let lasted = opened.elapsed().as_secs() >= 10;
                    let progressed = lasted || matches!(end, Ok(End::Broke(true)));
                    let is_first = !has_worked;
                    if progressed {
                        pauses = Pauses::default();
                    }
                    (position, has_worked) = (events.position().clone(), true);
                    if let Err(error) = end {
                        tracing::warn!("the server's stream was cut off: {error}");
                        position.last_id.clear();
                    }
                    if position.last_id.is_empty() {
                        self.stream_gap.notify_waiters();
                    }
                    // A stream that ends at once each time is no news.
                    missed = position.last_id.is_empty() && (progressed || is_first);
                }
                Err(error)
                    if has_worked
                        && position.last_id.is_empty()
                        && is_forgotten(&error)
                        && error.status() != Some(401) =>
                {
                    return self.ended.cancel();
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
                Err(error) => return tracing::debug!("going on with POST alone: {error}"),
            }
            pauses.wait(&position, failure.as_ref()).await;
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
    match error.status() {
        None => matches!(error.kind(), ErrorKind::Io | ErrorKind::Unsent),
        Some(status) => matches!(status, 408 | 429 | 500 | 502..=504) && !is_forgotten(error),
    }
}
