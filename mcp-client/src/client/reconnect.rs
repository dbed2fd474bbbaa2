//! The current connection, making a new one when it is lost, and giving up on a child that keeps crashing.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{
    ConnectionState as State, connection::Connection, detect, inbox::Inbox, state::States,
};
use mcp_core::{Error, ErrorKind, Transport};
use parking_lot::Mutex;

/// A connection that has lasted this long was real progress.
pub(super) const STABLE: Duration = Duration::from_secs(10);
/// The wait before a child's second restart in a row. It doubles up to `REST`.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// How long calls fail at once after the client has given up.
const REST: Duration = Duration::from_secs(30);
/// The setting that the error names when it has.
pub(super) const MAX_RESTARTS: &str = "max_restarts";

type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, Error>>>;

pub(super) struct Connections {
    transports: Vec<Box<dyn Transport>>,
    inbox: Arc<Inbox>,
    latest: Mutex<Arc<Connection>>,
    /// All who need a connection meanwhile share its outcome.
    attempt: Mutex<Option<Attempt>>,
    crashes: Mutex<Crashes>,
    pub(super) states: States,
    /// In which the client was made, and so logs.
    pub(super) span: Span,
    /// Set when the client is closed or dropped.
    stopped: CancellationToken,
}

/// The times in a row that a child has failed to start, or has ended before it was `STABLE`.
#[derive(Default)]
struct Crashes {
    count: u32,
    next_start: Option<Instant>,
    given_up: Option<Error>,
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "The client is closed")
}

impl Connections {
    pub(super) async fn open(
        transports: Vec<Box<dyn Transport>>,
        inbox: Arc<Inbox>,
        stopped: CancellationToken,
    ) -> Result<Arc<Self>, Error> {
        let states = States::new(inbox.config.on_state.clone());
        let first = detect::connect(&transports, &inbox, &inbox.config).await;
        let first = Arc::new(first.inspect_err(|error| states.set(State::Failed(error.clone())))?);
        let (latest, (attempt, crashes)) = (Mutex::new(first.clone()), Default::default());
        let connections = Arc::new(Self {
            transports,
            inbox,
            latest,
            attempt,
            crashes,
            states,
            span: Span::current(),
            stopped,
        });
        connections.adopt(first);
        Ok(connections)
    }

    pub(super) fn latest(&self) -> Arc<Connection> {
        self.latest.lock().clone()
    }

    pub(super) fn last_pause(&self) -> Option<std::time::Instant> {
        self.transports.iter().filter_map(|transport| transport.last_pause()).max()
    }

    /// See [`Transport::identity`].
    pub(super) async fn identity(&self, connection: &Connection) -> Option<u64> {
        self.transports.get(connection.transport)?.identity().await
    }

    /// The current connection, unless it is known to be dead.
    pub(super) fn alive(&self) -> Option<Arc<Connection>> {
        Some(self.latest()).filter(|it| it.is_alive() && !self.stopped.is_cancelled())
    }

    /// The current connection, or a new one if that is dead.
    pub(super) async fn get(self: &Arc<Self>) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.alive() {
            return Ok(connection);
        }
        if !self.inbox.config.reconnects {
            let message = "The connection has ended, and reconnect is off";
            return Err(Error::new(ErrorKind::Unsent, message));
        }
        self.attempt().await
    }

    /// Ends the current connection and makes another, whatever has happened before.
    pub(super) async fn replace(self: &Arc<Self>) -> Result<(), Error> {
        let old = self.latest();
        let reason = Error::new(ErrorKind::Closed, "A new connection was asked for");
        old.loss.get_or_init(async || self.states.set(State::Reconnecting(reason.clone()))).await;
        *self.crashes.lock() = Crashes::default();
        old.retire(reason);
        // Also if another caller has begun the attempt.
        let closing = tokio::spawn(async move { old.session.close().await });
        self.attempt_after(closing.map(drop)).await.map(drop)
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.crashes.lock().given_up.is_some()
    }

    /// Once `stopped` is set.
    pub(super) async fn close(&self) -> Result<(), Error> {
        self.states.set(State::Closed);
        let attempt = self.attempt.lock().clone();
        if let Some(attempt) = attempt {
            let _ = attempt.await;
        }
        // A session that the other side ended first is as closed as was asked for.
        let closed = self.latest().session.close().await;
        closed.or_else(|error| if error.kind() == ErrorKind::Closed { Ok(()) } else { Err(error) })
    }

    fn attempt(self: &Arc<Self>) -> Attempt {
        self.attempt_after(async {})
    }

    /// On a task of its own, so that a slow start is not lost with the call that caused it.
    fn attempt_after(
        self: &Arc<Self>,
        first: impl Future<Output = ()> + Send + 'static,
    ) -> Attempt {
        let mut slot = self.attempt.lock();
        if let Some(attempt) = slot.as_ref().filter(|attempt| attempt.peek().is_none()) {
            return attempt.clone();
        }
        let this = self.clone();
        let connecting = tokio::spawn(self.stopped.clone().run_until_cancelled_owned(async move {
            first.await;
            Box::pin(this.connect()).await
        }));
        let attempt = async { connecting.await.map_err(Error::other)?.ok_or_else(closed)? };
        let attempt = slot.insert(attempt.boxed().shared()).clone();
        // So that it counts as over even if all its callers have left.
        tokio::spawn(attempt.clone());
        attempt
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.alive() {
            return Ok(connection);
        }
        let old = self.latest();
        self.note_loss(&old).await;
        let next_start = {
            let crashes = self.crashes.lock();
            let next_start = crashes.next_start.filter(|time| Instant::now() < *time);
            if let Some(error) = crashes.given_up.as_ref().filter(|_| next_start.is_some()) {
                return Err(error.clone());
            }
            next_start
        };
        if let Some(reason) = self.states.get().error() {
            self.states.set(State::Reconnecting(reason.clone()));
        }
        if let Some(time) = next_start {
            sleep_until(time).await;
        }
        let (mut config, revision) = (self.inbox.config.clone(), old.server.protocol_version);
        // It is the same program, which the probe may crash.
        if old.is_to_a_child() && !revision.is_modern() {
            config.preferred = config.preferred.filter(|it| !it.is_modern()).or(Some(revision));
        }
        match detect::connect(&self.transports, &self.inbox, &config).await {
            Ok(connection) => {
                let connection = Arc::new(connection);
                self.crashes.lock().given_up = None;
                self.adopt(connection.clone());
                Ok(connection)
            }
            Err(error) => Err(self.note_failure(error, old.is_to_a_child())),
        }
    }

    fn adopt(self: &Arc<Self>, connection: Arc<Connection>) {
        self.inbox.cache.clear();
        *self.latest.lock() = connection.clone();
        self.states.set(State::Ready);
        let this = self.clone();
        tokio::spawn(async move {
            let lost = async {
                connection.retired.run_until_cancelled(connection.session.closed()).await;
                this.note_loss(&connection).await;
            };
            tokio::select! {
                biased;
                () = this.stopped.cancelled() => {}
                () = lost => {}
            }
        });
    }

    /// Finds out why a connection has ended and says so, once.
    async fn note_loss(&self, connection: &Connection) {
        let note = async || {
            if connection.opened.elapsed() >= STABLE {
                *self.crashes.lock() = Crashes::default();
            }
            let reason = connection.why_lost().await;
            if connection.is_to_a_child() && self.inbox.config.reconnects {
                tracing::warn!(parent: &self.span, "{reason}");
            }
            self.note_failure(reason, connection.is_to_a_child());
        };
        connection.loss.get_or_init(note).await;
    }

    /// Sets the state that follows, and returns the error for the calls.
    fn note_failure(&self, error: Error, is_crash: bool) -> Error {
        let config = &self.inbox.config;
        let given_up = is_crash.then(|| self.crashes.lock().add(&error, config.max_restarts));
        if let Some(error) = given_up.flatten().filter(|_| config.reconnects) {
            tracing::error!(parent: &self.span, "{:?}", error.to_string());
            self.states.set(State::Failed(error.clone()));
            return error;
        }
        self.states.set(match (config.reconnects, self.inbox.is_supervised()) {
            (false, _) => State::Failed(error.clone()),
            (true, false) => State::Disconnected(error.clone()),
            (true, true) => State::Reconnecting(error.clone()),
        });
        error
    }
}

impl Crashes {
    /// Returns the error with which the client gives up, if it does.
    fn add(&mut self, error: &Error, max_restarts: u32) -> Option<Error> {
        let earlier = self.count;
        self.count = earlier.saturating_add(1);
        self.given_up = (earlier >= max_restarts).then(|| {
            let message = format!(
                "The server keeps failing, so the client has given up after {earlier} restarts (max_restarts). {error}"
            );
            Error::new(ErrorKind::Unsent, message).with_setting(MAX_RESTARTS)
        });
        let wait = match earlier {
            _ if self.given_up.is_some() => REST,
            0 => Duration::ZERO,
            _ => FIRST_WAIT.saturating_mul(2u32.saturating_pow(earlier - 1)).min(REST),
        };
        self.next_start = Some(Instant::now() + wait);
        self.given_up.clone()
    }
}
