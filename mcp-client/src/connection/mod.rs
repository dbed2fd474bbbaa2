//! A client's connection: a session whose revision is settled.
//!
//! The [`ConnectionManager`] holds the current [`Connection`], and replaces a lost one. To make one it has `detect`
//! find the transport and the era, with the messages of `handshake`. A connection that has been retired is never
//! given to a new call.
//!
//! `refusal` reads what a failed handshake tells about the server, `offers` chooses the revision to offer next,
//! `crashes` paces the restarts of a child process, and `listener` holds a connection's `subscriptions/listen`.

mod crashes;
mod detect;
mod handshake;
mod listener;
mod manager;
mod offers;
mod refusal;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::FutureExt;
use mcp_core::{CallOptions, Error, ErrorCode, ErrorKind, ProtocolVersion, Session};
use tokio::{sync::OnceCell, time::Instant};
use tokio_util::sync::CancellationToken;

use self::listener::ListenerSlot;
pub(crate) use self::{
    crashes::is_given_up,
    listener::Listener,
    manager::{ConnectionManager, StopOnDrop},
};
use crate::server_info::ServerInfo;

/// A connection or a listener that has lasted this long has worked, so the failures before it no longer count.
pub(crate) const STABLE_AFTER: Duration = Duration::from_secs(10);

/// One session whose revision is settled.
pub(crate) struct Connection {
    pub(crate) session: Arc<dyn Session>,
    pub(crate) server: ServerInfo,
    /// The `subscriptions/listen` on a modern connection, which ends when the connection is dropped.
    pub(crate) listener: ListenerSlot,
    /// Whether the server lets a tool's call be a task of 2025-11-25.
    pub(crate) takes_legacy_tasks: bool,
    /// Which of the client's transports the session is on.
    transport_index: usize,
    opened: Instant,
    /// Cancelled when new calls must not use the connection. Calls in progress go on.
    retired: CancellationToken,
    /// The first reason for which the connection was retired.
    retired_for: OnceLock<Error>,
    /// Set once the loss of the connection has been reported.
    loss_reported: OnceCell<()>,
}

impl Connection {
    fn new(session: Arc<dyn Session>, server: ServerInfo, transport_index: usize) -> Self {
        Self {
            session,
            takes_legacy_tasks: takes_legacy_tasks(&server),
            server,
            listener: ListenerSlot::default(),
            transport_index,
            opened: Instant::now(),
            retired: CancellationToken::new(),
            retired_for: OnceLock::new(),
            loss_reported: OnceCell::new(),
        }
    }

    pub(crate) fn version(&self) -> ProtocolVersion {
        self.server.protocol_version
    }

    pub(crate) fn is_modern(&self) -> bool {
        self.version().is_modern()
    }

    /// Whether the server has the events extension, which only the modern revision can have.
    pub(crate) fn has_events(&self) -> bool {
        self.is_modern() && self.server.capabilities.events().is_some()
    }

    /// Whether the server is a process that was started for this connection.
    fn is_to_a_child(&self) -> bool {
        self.server.process_id.is_some()
    }

    /// Whether the connection is neither retired nor known to be closed.
    pub(crate) fn is_alive(&self) -> bool {
        !self.retired.is_cancelled() && self.session.closed().now_or_never().is_none()
    }

    /// Keeps new calls from using the connection.
    pub(crate) fn retire(&self, reason: Error) {
        let _ = self.retired_for.set(reason);
        self.retired.cancel();
    }

    /// Waits until the connection is retired or its session is closed.
    pub(crate) async fn ended(&self) {
        self.retired.run_until_cancelled(self.session.closed()).await;
    }

    /// Why the connection has ended. For a child that has ended, this waits until its whole process group has.
    async fn why_lost(&self) -> Error {
        let closed = self.session.closed().now_or_never();
        let retired_for = self.retired_for.get().cloned();
        let diagnosis = self.session.diagnosis().await;
        match (closed, diagnosis) {
            (Some(Ok(())), Some(diagnosis)) => {
                Error::new(ErrorKind::Closed, format!("The connection was lost: {diagnosis}"))
            }
            (Some(Err(error)), Some(diagnosis)) => {
                let message = format!("{error}: {diagnosis}");
                error.reworded(message)
            }
            (Some(Err(error)), None) => error,
            _ => retired_for.unwrap_or_else(|| {
                Error::new(ErrorKind::Closed, "The server has ended the connection")
            }),
        }
    }

    /// Whether `error` is how a server of the other era turns a request away. Such a server may have taken the
    /// place of the one that this connection was made to.
    pub(crate) fn may_be_outdated_by(&self, error: &Error) -> bool {
        if error.code() == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION {
            return true;
        }
        let is_usual_for_modern =
            error.code() == ErrorCode::INVALID_PARAMS || refusal::is_modern(error);
        self.is_modern() && error.status() == Some(400) && !is_usual_for_modern
    }
}

fn takes_legacy_tasks(server: &ServerInfo) -> bool {
    let declared = serde_json::to_value(&server.capabilities).unwrap_or_default();
    !server.protocol_version.is_modern() && declared.pointer("/tasks/requests/tools/call").is_some()
}

/// The options for a request whose time the client keeps itself, so that the session sets no limit.
pub(crate) fn without_timeout() -> CallOptions {
    CallOptions::new().with_timeout(Duration::MAX)
}
