//! Finding the transport and the revision that a server speaks.
//!
//! The transports are tried in order, each within the startup timeout. On each, the usual way is to send the probe
//! for the modern revision, which is `server/discover`, and `initialize` if the probe is refused or goes unanswered
//! for a while.

use std::{pin::pin, sync::Arc, time::Duration};

use mcp_core::{
    Endpoint, Error, ErrorKind, Handler, ProtocolVersion, Session, Transport,
    retry::{Backoff, patiently},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Connection, handshake::Handshake, offers::Offers, refusal};
use crate::config::{ClientConfig, RevisionChoice};

/// How long a server that has answered the probe late is given to answer `initialize` too.
const WAIT_FOR_SECOND_ANSWER: Duration = Duration::from_secs(10);
/// The first and the longest pause between two tries to reach a server that may be starting.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Makes connections to one server.
pub(super) struct Connector {
    transports: Vec<Box<dyn Transport>>,
    config: Arc<ClientConfig>,
    /// Takes what the server sends unasked, on every session.
    handler: Arc<dyn Handler>,
}

impl Connector {
    pub(super) fn new(
        transports: Vec<Box<dyn Transport>>,
        config: Arc<ClientConfig>,
        handler: Arc<dyn Handler>,
    ) -> Self {
        Self { transports, config, handler }
    }

    pub(super) fn transports(&self) -> &[Box<dyn Transport>] {
        &self.transports
    }

    /// Connects over the first transport that the server speaks. The error is that of the last attempt, with a text
    /// that tells of every attempt. A server that cannot be reached is tried again for the time `wait`.
    pub(super) async fn connect(
        &self,
        revision: RevisionChoice,
        wait: Duration,
    ) -> Result<Connection, Error> {
        if let Some(callback) = &self.config.before_connecting
            && let Err(error) = callback(()).await
        {
            return Err(Error::other(format!("Could not connect: {error}")));
        }
        let mut report = String::from("Could not connect.");
        let mut last_error = None;
        for (transport_index, transport) in self.transports.iter().enumerate() {
            let attempt = Attempt {
                transport: transport.as_ref(),
                transport_index,
                config: &self.config,
                handler: &self.handler,
                revision,
                wait,
                latest_session: Mutex::default(),
            };
            let error = match attempt.run().await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            report += &format!("\n- {}: {error}", transport.describe());
            // Another transport would fail in the same way, or the server is known to speak this one.
            let is_final = refusal::says_nothing(&error) || refusal::is_modern(&error);
            last_error = Some(error);
            if is_final {
                break;
            }
        }
        Err(match last_error {
            Some(error) => error.reworded(report),
            None => Error::new(ErrorKind::Config, report + " No transport was given."),
        })
    }
}

/// The attempt to connect over one transport. It opens a second session if the probe has ended the first, or if the
/// first has become a legacy one although the modern revision is preferred or needed.
struct Attempt<'a> {
    transport: &'a dyn Transport,
    transport_index: usize,
    config: &'a ClientConfig,
    handler: &'a Arc<dyn Handler>,
    revision: RevisionChoice,
    /// For how long a server that may be starting is tried again.
    wait: Duration,
    /// The session that was opened last, which may know why no answer comes.
    latest_session: Mutex<Option<Arc<dyn Session>>>,
}

impl Attempt<'_> {
    /// Connects within the startup timeout.
    async fn run(&self) -> Result<Connection, Error> {
        let connecting = Box::pin(self.connect_once_started());
        match self.within(self.config.startup_timeout, connecting).await {
            Some(outcome) => outcome,
            None => Err(self.too_slow().await),
        }
    }

    /// Connects, and tries again for as long as the server may be starting and is waited for.
    async fn connect_once_started(&self) -> Result<Connection, Error> {
        let began = Instant::now();
        let mut failures = 0;
        loop {
            let error = match self.connect().await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            let time_left = self.wait.saturating_sub(began.elapsed());
            if time_left.is_zero() || !self.may_be_starting(&error) {
                return Err(error);
            }
            sleep(Backoff::doubled(FIRST_PAUSE, failures, LONGEST_PAUSE).min(time_left)).await;
            failures += 1;
        }
    }

    /// Whether `error` may mean that the server is not up yet. It does not once there has been a login, or a session
    /// with a connection of its own, such as a child's.
    fn may_be_starting(&self, error: &Error) -> bool {
        let session = self.latest_session.lock().clone();
        refusal::may_be_starting(error)
            && self.transport.last_pause().is_none()
            && session.is_none_or(|session| session.info().kind().is_http())
    }

    /// Opens a session, and settles its revision in the way that the client's choice calls for.
    async fn connect(&self) -> Result<Connection, Error> {
        let session = self.open_session().await?;
        match self.revision {
            RevisionChoice::Pinned(version) if version.is_modern() => {
                self.probe(&session).await.map_err(explain_pinned_probe)
            }
            RevisionChoice::Pinned(_) | RevisionChoice::Legacy { .. } => {
                self.initialize(&session).await
            }
            RevisionChoice::Any { .. } if self.transport.is_legacy_only() => {
                self.initialize(&session).await
            }
            RevisionChoice::Any { .. } if self.revision.names_legacy() => {
                self.initialize_then_probe(&session).await
            }
            RevisionChoice::Any { .. } => self.probe_then_initialize(&session).await,
        }
    }

    /// For a client that prefers a legacy revision: the probe is sent only if `initialize` is refused. If both
    /// fail, the error is that of `initialize`.
    async fn initialize_then_probe(&self, session: &Arc<dyn Session>) -> Result<Connection, Error> {
        let error = match self.initialize(session).await {
            Err(error) if refusal::may_answer_probe(&error) => error,
            settled => return settled,
        };
        match self.within(self.config.probe_timeout, self.probe(session)).await {
            Some(Ok(modern)) => Ok(modern),
            Some(Err(_)) | None => Err(error),
        }
    }

    /// The usual way: `initialize` is sent only if the probe is refused, or is not answered in time.
    async fn probe_then_initialize(&self, session: &Arc<dyn Session>) -> Result<Connection, Error> {
        let mut probing = pin!(self.probe(session));
        // Nothing is sent until this is polled.
        let mut initializing = pin!(self.initialize(session));
        let probe_error = match self.within(self.config.probe_timeout, &mut probing).await {
            Some(Ok(modern)) => return Ok(modern),
            Some(Err(error)) => error,
            // Some legacy servers ignore the probe, and some modern ones are slow to start.
            None => tokio::select! {
                biased;
                probed = &mut probing => match probed {
                    Ok(modern) => return self.after_late_probe(modern, initializing).await,
                    Err(error) => error,
                },
                initialized = &mut initializing => match initialized {
                    Ok(legacy) => return Ok(legacy),
                    Err(error) => return self.after_failed_initialize(error, probing).await,
                },
            },
        };
        self.after_failed_probe(probe_error, initializing).await
    }

    /// The probe has succeeded, but only after `initialize` was sent too. A server that accepts both treats the
    /// session as a legacy one from then on, so a client that prefers the modern revision opens another. So does any
    /// client of a server with events, which the legacy era does not have.
    async fn after_late_probe(
        &self,
        modern: Connection,
        initializing: impl Future<Output = Result<Connection, Error>>,
    ) -> Result<Connection, Error> {
        let Ok(Ok(legacy)) = timeout(WAIT_FOR_SECOND_ANSWER, initializing).await else {
            return Ok(modern);
        };
        if !self.revision.names_modern() && !modern.has_events() {
            return Ok(legacy);
        }
        let _ = legacy.session.close().await;
        let session = self.open_session().await?;
        self.probe(&session).await
    }

    /// `initialize` has failed while the probe is still unanswered. If the server has refused it, the server is
    /// running, and may yet answer the probe.
    async fn after_failed_initialize(
        &self,
        error: Error,
        probing: impl Future<Output = Result<Connection, Error>>,
    ) -> Result<Connection, Error> {
        let is_refused = error.kind() == ErrorKind::Peer || error.status().is_some();
        if !is_refused {
            return Err(error);
        }
        // A refusal with a modern code shows that the server knows the probe, so its answer is worth the full wait.
        let limit = if refusal::is_modern(&error) {
            self.config.startup_timeout
        } else {
            self.config.timeout
        };
        match timeout(limit, probing).await {
            Ok(Ok(modern)) => Ok(modern),
            Ok(Err(_)) | Err(_) => Err(error),
        }
    }

    /// The probe has failed. Goes on with `initialize`, if a legacy server might have failed in that way.
    async fn after_failed_probe(
        &self,
        probe_error: Error,
        initializing: impl Future<Output = Result<Connection, Error>>,
    ) -> Result<Connection, Error> {
        if !refusal::may_accept_initialize(&probe_error) {
            return Err(probe_error);
        }
        let initialized = match initializing.await {
            // The server has exited on the probe.
            Err(error) if refusal::is_session_gone(&error) => {
                let session = self.open_session().await?;
                self.initialize(&session).await
            }
            initialized => initialized,
        };
        initialized.map_err(|error| explain_both(probe_error, error))
    }

    async fn open_session(&self) -> Result<Arc<dyn Session>, Error> {
        let mut endpoint = Endpoint::client(self.handler.clone());
        if let Some(wire_log) = &self.config.wire_log {
            endpoint = endpoint.with_wire_log(wire_log.clone());
        }
        if let Some(secrets) = &self.config.secrets {
            endpoint = endpoint.with_secrets(secrets.clone());
        }
        let session = self.transport.connect(endpoint).await?;
        *self.latest_session.lock() = Some(session.clone());
        Ok(session)
    }

    async fn probe(&self, session: &Arc<dyn Session>) -> Result<Connection, Error> {
        let server = Handshake::new(session.as_ref(), self.config).probe().await?;
        Ok(Connection::new(session.clone(), server, self.transport_index))
    }

    /// Sends `initialize`, and again with another revision for as long as a refusal points to one.
    async fn initialize(&self, session: &Arc<dyn Session>) -> Result<Connection, Error> {
        let mut offers = Offers::new(self.revision);
        let mut outcome = self.offer(session, offers.current()).await;
        while outcome.as_ref().is_err_and(|error| offers.move_on(error)) {
            outcome = Box::pin(self.offer_again(session, offers.current())).await;
        }
        outcome
    }

    /// Makes a further offer. Some servers exit when they have refused one, and are then started again.
    async fn offer_again(
        &self,
        session: &Arc<dyn Session>,
        version: ProtocolVersion,
    ) -> Result<Connection, Error> {
        match self.offer(session, version).await {
            Err(error) if refusal::is_session_gone(&error) => {
                self.offer(&self.open_session().await?, version).await
            }
            outcome => outcome,
        }
    }

    async fn offer(
        &self,
        session: &Arc<dyn Session>,
        version: ProtocolVersion,
    ) -> Result<Connection, Error> {
        let handshake = Handshake::new(session.as_ref(), self.config);
        let server = handshake.initialize(self.revision, version).await?;
        Ok(Connection::new(session.clone(), server, self.transport_index))
    }

    /// The output of `work`, unless it takes longer than `limit`. Time in which the transport waits for a person,
    /// as for a login, does not count.
    fn within<F: Future>(
        &self,
        limit: Duration,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> {
        patiently(limit, || self.transport.last_pause(), work)
    }

    /// The error for a server that has not answered within the startup timeout.
    async fn too_slow(&self) -> Error {
        let limit = self.config.startup_timeout;
        let mut message =
            format!("No answer came in {limit:?}; raise startup_timeout if it is slow to start");
        let session = self.latest_session.lock().take();
        if let Some(session) = session
            && let Some(diagnosis) = session.diagnosis().await
        {
            message += &format!(": {diagnosis}");
        }
        Error::new(ErrorKind::Timeout, message)
    }
}

/// The error for a failed probe when the modern revision is pinned. It names the pin if that may be the cause.
fn explain_pinned_probe(error: Error) -> Error {
    let message = format!("server/discover: {error}");
    if refusal::says_nothing(&error) {
        return error.reworded(message);
    }
    error.reworded(message + "; unpin the protocol if the server is older").with_setting("protocol")
}

/// The error for a server that has failed both the probe and `initialize`.
fn explain_both(probe_error: Error, initialize_error: Error) -> Error {
    let is_same_failure = (refusal::says_nothing(&probe_error)
        && probe_error.status() == initialize_error.status())
        || probe_error.to_string() == initialize_error.to_string();
    if is_same_failure {
        // The first error is the one to keep, since it may tell why a login failed.
        let message = format!("server/discover and initialize: {probe_error}");
        return probe_error.reworded(message);
    }
    let message = format!("server/discover: {probe_error}; then initialize: {initialize_error}");
    initialize_error.reworded(message)
}
