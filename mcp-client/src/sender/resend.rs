//! When a request that has failed is sent again.
//!
//! A request that may have run is never sent again, unless it is safe to repeat. Any other is sent again only if
//! the server certainly did not take it: it was not sent, the server was busy, or the server has another revision.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Error, ErrorKind, Method,
    retry::{Backoff, patiently},
};
use tokio::time::Instant;

use super::clock::later_of_last_pause;
use crate::{
    busy::BusyWaits,
    call_settings::CallSettings,
    config::ClientConfig,
    connection::{self, Connection, ConnectionManager},
};

/// How often a request that the server certainly did not take is sent again.
const MAX_RESENDS: u32 = 4;
/// How often a request that is safe to repeat is sent again when it was lost. It may be what crashes the server.
const MAX_REPEATS: u32 = 2;

/// How often one request has been tried, and how long it has waited.
pub(super) struct Resends<'a> {
    config: &'a ClientConfig,
    connections: &'a Arc<ConnectionManager>,
    /// Paces and counts all tries but those that a busy server has asked for.
    backoff: Backoff,
    busy: BusyWaits,
    /// How often the request has been sent again although it may have run.
    repeats: u32,
}

impl<'a> Resends<'a> {
    pub(super) fn new(config: &'a ClientConfig, connections: &'a Arc<ConnectionManager>) -> Self {
        Self {
            config,
            connections,
            backoff: Backoff::default(),
            busy: BusyWaits::default(),
            repeats: 0,
        }
    }

    /// The part of the request's timeout that has gone on waiting for a connection or for a busy server.
    pub(super) fn waited(&self) -> Duration {
        self.busy.spent()
    }

    /// Gets a new connection for the request. While the server cannot be reached, each attempt counts as a resend.
    pub(super) async fn connect(
        &mut self,
        method: &Method,
        settings: &CallSettings,
    ) -> Result<Arc<Connection>, Error> {
        loop {
            let error = match self.wait_for_connection(method, settings).await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            let is_unreachable = matches!(error.kind(), ErrorKind::Unsent | ErrorKind::Io);
            if !is_unreachable || connection::is_given_up(&error) || !self.may_resend() {
                return Err(error);
            }
            self.backoff.wait(Duration::ZERO).await;
            if let Some(connection) = self.connections.alive() {
                return Ok(connection);
            }
        }
    }

    /// Waits for one attempt to connect. If the call has a timeout of its own, the wait uses that up.
    async fn wait_for_connection(
        &mut self,
        method: &Method,
        settings: &CallSettings,
    ) -> Result<Arc<Connection>, Error> {
        let connections = self.connections;
        let Some(timeout) = settings.timeout else { return connections.get().await };
        let began = Instant::now();
        let left = timeout.saturating_sub(self.waited());
        let outcome = patiently(left, || connections.last_pause(), connections.get()).await;
        self.busy.spend(later_of_last_pause(connections, began).elapsed());
        outcome.unwrap_or_else(|| {
            let state = connections.states().get();
            let message = format!(
                "No connection came in {timeout:?} (timeout), so {method:?} was not sent. It is {state}"
            );
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Takes the `error` with which the request has failed on `connection`. Returns when it is time to send the
    /// request again, or fails with the call's error if it must not be sent again.
    pub(super) async fn wait_or_fail(
        &mut self,
        error: Error,
        connection: &Connection,
        method: &Method,
        settings: &CallSettings,
    ) -> Result<(), Error> {
        if self.busy.wait(&error, self.busy_limit(settings)).await {
            return Ok(());
        }
        if error.kind() == ErrorKind::Unsent {
            self.after_unsent(error, connection)?;
        } else if is_lost(&error) {
            self.after_loss(error, connection, method)?;
        } else {
            self.after_refusal(error, connection).await?;
        }
        self.backoff.wait(Duration::ZERO).await;
        Ok(())
    }

    /// How long the request may wait for a busy server in all.
    fn busy_limit(&self, settings: &CallSettings) -> Duration {
        let timeout = settings.timeout.unwrap_or(self.config.timeout);
        match &settings.passed_on {
            Some(options) => timeout.min(options.timeout()),
            None => timeout,
        }
    }

    /// The request did not reach a handler, so it may be sent again on a new connection.
    fn after_unsent(&self, error: Error, connection: &Connection) -> Result<(), Error> {
        connection.retire(error.clone());
        // A 401 in a session that is new is about the key, and another session would not help.
        let is_denied = error.status() == Some(401) && self.backoff.failures() > 0;
        if is_denied || !self.may_resend() {
            return Err(error);
        }
        Ok(())
    }

    /// No answer came back, so the request may be sent again only if it is safe to repeat.
    fn after_loss(
        &mut self,
        error: Error,
        connection: &Connection,
        method: &Method,
    ) -> Result<(), Error> {
        if !method.is_safe_to_repeat() {
            // These statuses say by themselves that the request was not taken.
            if matches!(error.status(), Some(408 | 503)) {
                return Err(error);
            }
            let message =
                format!("The outcome of {method:?} is unknown, so it was not sent again: {error}");
            return Err(error.reworded(message));
        }
        if self.repeats == MAX_REPEATS || !self.connections.may_reach_server(connection) {
            return Err(error);
        }
        self.repeats += 1;
        Ok(())
    }

    /// The server has refused the request. It may be sent again only if a server of another revision has taken the
    /// place of the one that `connection` was made to, which a new connection shows.
    async fn after_refusal(&self, error: Error, connection: &Connection) -> Result<(), Error> {
        if !connection.may_be_outdated_by(&error) {
            return Err(error);
        }
        connection.retire(error.clone());
        match self.connections.get().await {
            Ok(new) if new.version() != connection.version() && self.may_resend() => Ok(()),
            _ => Err(error),
        }
    }

    fn may_resend(&self) -> bool {
        self.backoff.failures() < MAX_RESENDS && self.config.reconnects
    }
}

/// Whether no answer came back from the server itself: the connection broke, or a proxy has answered in its place.
fn is_lost(error: &Error) -> bool {
    let is_lost_by_a_proxy =
        matches!(error.status(), Some(408 | 502..=504)) && error.retry_after().is_none();
    matches!(error.kind(), ErrorKind::Closed | ErrorKind::Io) || is_lost_by_a_proxy
}
