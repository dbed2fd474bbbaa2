//! One request: its timeout, its progress, and when it may be sent again.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Shared,
    call::{Settings, TaskRole},
    calls::OwnStream,
    connection::{Connection, unlimited},
    meta::with_meta,
    reconnect::MAX_RESTARTS,
};
use mcp_core::{
    Error, ErrorKind, Method, Reply, Request,
    retry::{Backoff, patiently},
    schema::waiting::has_tasks,
};

/// How often a request that the server certainly did not take is sent again.
const RESENDS: u32 = 4;
/// How often a request that changes nothing is sent again when it was lost. It may be what crashes the server.
const REPEATS: u32 = 2;
/// How often a request waits for a server that says it is busy.
const BUSY_WAITS: u32 = 10;

/// Waits for a busy server as long as it asks, within a time limit.
#[derive(Default)]
pub(super) struct BusyWaits {
    backoff: Backoff,
    spent: Duration,
}

impl BusyWaits {
    /// Says whether it has waited, and so the request is to be sent again.
    pub(super) async fn wait(&mut self, error: &Error, limit: Duration) -> bool {
        let Some(wait) =
            error.retry_after().filter(|wait| *wait < limit.saturating_sub(self.spent))
        else {
            return false;
        };
        if self.backoff.failures() == BUSY_WAITS {
            return false;
        }
        let began = Instant::now();
        // The backoff is for a server that says zero, and spreads callers that were refused together.
        let _ =
            tokio::time::timeout(wait + Duration::from_millis(250), self.backoff.wait(wait)).await;
        self.spent += began.elapsed();
        true
    }
}

/// Whether the request may have run, though no answer came back.
fn is_lost(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Closed | ErrorKind::Io)
}

fn is_lost_by_a_proxy(error: &Error) -> bool {
    matches!(error.status(), Some(408 | 502..=504)) && error.retry_after().is_none()
}

/// Whether a legacy server may have a question before it answers.
fn may_ask(method: &Method) -> bool {
    method.standard_name().is_none()
        || matches!(*method, Method::TOOLS_CALL | Method::PROMPTS_GET | Method::RESOURCES_READ)
}

/// Or nothing more the second time.
fn changes_nothing(method: &Method) -> bool {
    matches!(
        *method,
        Method::TOOLS_LIST
            | Method::PROMPTS_LIST
            | Method::PROMPTS_GET
            | Method::RESOURCES_LIST
            | Method::RESOURCE_TEMPLATES_LIST
            | Method::RESOURCES_READ
            | Method::COMPLETE
            | Method::TASKS_UPDATE
            | Method::TASKS_CANCEL
            | Method::DISCOVER
            | Method::TASKS_GET
    )
}

impl Shared {
    pub(super) async fn deliver(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<Reply, Error> {
        let config = &self.inbox.config;
        let (mut backoff, mut busy, mut repeats) = (Backoff::default(), BusyWaits::default(), 0);
        let timeout = settings.timeout.unwrap_or(config.timeout);
        let timeout = settings.as_is.as_ref().map_or(timeout, |it| it.timeout().min(timeout));
        loop {
            let connection = match self.connections.alive() {
                Some(connection) => Ok(connection),
                None => Box::pin(self.new_connection(request, settings, &mut busy.spent)).await,
            };
            let connection = match connection {
                Ok(connection) => connection,
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unsent | ErrorKind::Io)
                        && error.setting() != Some(MAX_RESTARTS)
                        && self.may_resend(&backoff) =>
                {
                    backoff.wait(Duration::ZERO).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let error = match self.send(&connection, request, settings, busy.spent).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let is_reachable =
                !self.stopped.is_cancelled() && (config.reconnects || connection.is_alive());
            if Box::pin(busy.wait(&error, timeout)).await {
                continue;
            } else if error.kind() == ErrorKind::Unsent {
                connection.retire(error.clone());
                // A 401 in a session that is new is about the key.
                let is_denied = error.status() == Some(401) && backoff.failures() > 0;
                if is_denied || !self.may_resend(&backoff) {
                    return Err(error);
                }
            } else if is_lost(&error) || is_lost_by_a_proxy(&error) {
                if !changes_nothing(request.method()) && !matches!(error.status(), Some(408 | 503))
                {
                    let method = request.method();
                    let message = format!(
                        "The outcome of {method:?} is unknown, so it was not sent again: {error}"
                    );
                    return Err(error.reworded(message));
                }
                if !changes_nothing(request.method()) || !is_reachable || repeats == REPEATS {
                    return Err(error);
                }
                repeats += 1;
            } else if !Box::pin(self.is_replaced(&connection, &error)).await
                || !self.may_resend(&backoff)
            {
                return Err(error);
            }
            backoff.wait(Duration::ZERO).await;
        }
    }

    /// Waits for a connection. That uses up a call's own timeout, of which `spent` has gone already.
    async fn new_connection(
        &self,
        request: &Request,
        settings: &Settings,
        spent: &mut Duration,
    ) -> Result<Arc<Connection>, Error> {
        let Some(timeout) = settings.timeout else { return self.connection().await };
        let (began, last_pause) = (Instant::now(), || self.connections.last_pause());
        let left = timeout.saturating_sub(*spent);
        let outcome = patiently(left, last_pause, self.connection()).await;
        *spent += last_pause().map_or(began, |it| began.max(it.into())).elapsed();
        outcome.unwrap_or_else(|| {
            let (method, state) = (request.method(), self.connections.states.get());
            let message = format!("No connection came in {timeout:?} (timeout), so {method:?} was not sent. It is {state}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    fn may_resend(&self, backoff: &Backoff) -> bool {
        backoff.failures() < RESENDS && self.inbox.config.reconnects
    }

    /// Whether a server of another revision has taken the place of the one that we met.
    async fn is_replaced(&self, connection: &Connection, refusal: &Error) -> bool {
        if !connection.may_be_outdated_by(refusal) {
            return false;
        }
        connection.retire(refusal.clone());
        let now = self.connection().await;
        now.is_ok_and(|now| now.server.protocol_version != connection.server.protocol_version)
    }

    /// `waited` is the part of its timeout that has gone already.
    async fn send(
        &self,
        connection: &Connection,
        request: &Request,
        settings: &Settings,
        waited: Duration,
    ) -> Result<Reply, Error> {
        let (config, version) = (&self.inbox.config, connection.server.protocol_version);
        let mut options = settings.as_is.clone().unwrap_or_else(unlimited);
        if let Some(tool) = request.name().filter(|_| *request.method() == Method::TOOLS_CALL)
            && let Some(mirrors) = self.mirrors.lock().get(&*tool)
        {
            options = options.with_mirrored(mirrors.values(request.arguments()?)?);
        }
        let takes_tasks = match *request.method() {
            Method::TASKS_GET | Method::TASKS_UPDATE | Method::TASKS_CANCEL => true,
            _ => settings.task == TaskRole::Maker && has_tasks(&connection.server.capabilities),
        };
        if settings.as_is.is_some() {
            return connection
                .session
                .request(with_meta(request, config, version, None, takes_tasks)?, options)
                .await;
        }

        let started = Instant::now();
        let may_be_asked = config.can_answer() && !version.is_modern() && may_ask(request.method());
        let tracked =
            self.inbox.calls.track(settings, may_be_asked.then(|| settings.info(request)), started);
        if may_be_asked {
            options = options.with_extension(OwnStream(tracked.1.clone()));
        }
        // Progress extends the timeout, so it is always asked for.
        let response = connection
            .session
            .request(with_meta(request, config, version, Some(&tracked.1), takes_tasks)?, options);

        let whole = settings.timeout.unwrap_or(config.timeout);
        let (timeout, limit) =
            (whole.saturating_sub(waited), config.max_timeout.max(whole).saturating_sub(waited));
        // Progress counts only until it would extend the call beyond its limit.
        let began = || self.connections.last_pause().map_or(started, |it| started.max(it.into()));
        let last_sign_of_life = || {
            let (heard, began) = (tracked.last_sign_of_life()?, began());
            Some((began + heard.duration_since(began).min(limit - timeout)).into())
        };
        if let Some(outcome) = patiently(timeout, last_sign_of_life, response).await {
            tracked.finish();
            return outcome;
        }
        let (time, setting) = if limit > timeout && began().elapsed() >= limit {
            (config.max_timeout, "max_timeout")
        } else {
            (whole, "timeout")
        };
        let method = request.method();
        let message =
            format!("No result of {method:?} came in {time:?} ({setting}), so it was cancelled");
        Err(Error::new(ErrorKind::Timeout, message))
    }
}
