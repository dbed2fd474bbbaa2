//! Restoring the subscriptions each time that the connection or its listener is lost.
//!
//! Changes may have been missed meanwhile, so everything is reported as changed once they are restored.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use mcp_core::{
    Error, ErrorKind, Method, Request,
    protocol::ResourceParams,
    retry::{Backoff, patiently},
};
use tokio::time::Instant;

use super::Subscriptions;
use crate::connection::{Connection, STABLE_AFTER, without_timeout};

/// The pause after a 401, since each attempt may open a login page for a user who is not there. No server can ask
/// for a longer pause than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// The background task that keeps a client's subscriptions in place.
pub(super) struct Supervisor {
    subscriptions: Arc<Subscriptions>,
    /// Paces the attempts. It begins anew only after subscriptions that have lasted, or a client that had given up.
    backoff: Backoff,
}

impl Supervisor {
    pub(super) fn new(subscriptions: Arc<Subscriptions>) -> Self {
        Self { subscriptions, backoff: Backoff::default() }
    }

    /// Watches `connection` and each one after it. It returns only if a lost connection is not to be replaced.
    pub(super) async fn run(mut self, mut connection: Arc<Connection>) {
        loop {
            let since = Instant::now();
            tokio::select! {
                () = connection.ended() => {}
                () = connection.listener.status.ended() => {}
            }
            if !self.subscriptions.config.reconnects && !connection.is_alive() {
                return;
            }
            drop(connection);
            if since.elapsed() >= STABLE_AFTER {
                self.backoff = Backoff::default();
            }
            connection = self.keep_trying().await;
            self.subscriptions.feed.announce_everything();
        }
    }

    /// Tries to restore the subscriptions until that works, and returns the connection that has them.
    async fn keep_trying(&mut self) -> Arc<Connection> {
        let connections = &self.subscriptions.connections;
        let mut pause = Duration::ZERO;
        loop {
            self.backoff.wait(pause).await;
            // A child that the client has given up on is started again only for the user.
            if connections.has_given_up() {
                self.wait_until_ready().await;
                self.backoff = Backoff::default();
            }
            match self.restore().await {
                Ok(connection) => return connection,
                Err(_) if connections.has_given_up() => {}
                Err(error) => {
                    let reason = error.to_string();
                    let span = connections.span();
                    tracing::warn!(parent: span, "subscriptions are not restored yet: {reason:?}");
                    pause = pause_after(&error);
                }
            }
        }
    }

    async fn wait_until_ready(&self) {
        let mut states = self.subscriptions.connections.states().watch();
        while let Some(state) = states.next().await {
            if state.is_ready() {
                return;
            }
        }
    }

    /// Makes one attempt to get a connection, and to subscribe on it to all that is followed.
    async fn restore(&self) -> Result<Arc<Connection>, Error> {
        let connection = self.subscriptions.connections.get().await?;
        if connection.is_modern() {
            self.listen_again(&connection).await?;
        } else {
            for uri in self.subscriptions.feed.followed() {
                self.subscribe_again(&connection, uri).await?;
            }
        }
        Ok(connection)
    }

    async fn listen_again(&self, connection: &Connection) -> Result<(), Error> {
        let Err(error) = self.subscriptions.listen(connection).await else { return Ok(()) };
        // A server that no longer takes a listener may have been replaced by an older one.
        if error.kind() == ErrorKind::Unsent || connection.may_be_outdated_by(&error) {
            connection.retire(error.clone());
        }
        Err(error)
    }

    /// Subscribes to one resource of a legacy server, on this very connection.
    async fn subscribe_again(&self, connection: &Connection, uri: String) -> Result<(), Error> {
        let Subscriptions { config, connections, .. } = &*self.subscriptions;
        let request = Request::new(Method::RESOURCES_SUBSCRIBE, &ResourceParams::new(uri))?;
        let response = connection.session.request(request, without_timeout());
        match patiently(config.timeout, || connections.last_pause(), response).await {
            Some(Ok(_)) => Ok(()),
            // One resource that has gone must not keep the others from being followed.
            Some(Err(error)) if error.kind() == ErrorKind::Peer => {
                tracing::warn!("a subscription was refused: {error}");
                Ok(())
            }
            Some(Err(error)) => Err(error),
            None => Err(Error::new(ErrorKind::Timeout, "resources/subscribe was not answered")),
        }
    }
}

/// The least time between an attempt that has failed with `error` and the next.
fn pause_after(error: &Error) -> Duration {
    if error.status() == Some(401) {
        return LONGEST_PAUSE;
    }
    error.retry_after().unwrap_or_default().min(LONGEST_PAUSE)
}
