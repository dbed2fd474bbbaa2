//! One session whose revision is settled.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::{Notify, OnceCell},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{ServerInfo, detect};
use mcp_core::{CallOptions, Error, ErrorCode, ErrorKind, Session, protocol::SubscriptionFilter};

pub(super) struct Connection {
    pub(super) session: Arc<dyn Session>,
    pub(super) server: ServerInfo,
    /// Which of the client's transports it is on.
    pub(super) transport: usize,
    pub(super) opened: Instant,
    /// Set when new calls must not use it. Those in progress go on.
    pub(super) retired: CancellationToken,
    retired_for: OnceLock<Error>,
    /// Set once its loss has been reported.
    pub(super) loss: OnceCell<()>,
    /// The task of a modern `subscriptions/listen`.
    pub(super) listener: tokio::sync::Mutex<Listener>,
    pub(super) listener_ended: Arc<Notify>,
    /// Whether a listener has been asked for, and has not ended since it was acknowledged.
    pub(super) is_listening: Arc<AtomicBool>,
}

#[derive(Default)]
pub(super) struct Listener {
    pub(super) task: JoinSet<Error>,
    /// The revision of the wanted resources that it was made for.
    pub(super) revision: u64,
    pub(super) agreed: Option<Arc<SubscriptionFilter>>,
}

impl Connection {
    pub(super) fn new(session: Arc<dyn Session>, server: ServerInfo) -> Self {
        let (retired, retired_for, loss, listener, listener_ended, is_listening) =
            Default::default();
        Self {
            session,
            server,
            transport: 0,
            opened: Instant::now(),
            retired,
            retired_for,
            loss,
            listener,
            listener_ended,
            is_listening,
        }
    }

    pub(super) fn retire(&self, reason: Error) {
        let _ = self.retired_for.set(reason);
        self.retired.cancel();
    }

    /// For a child that has ended, this waits until all of its group has.
    pub(super) async fn why_lost(&self) -> Error {
        let ended = self.session.closed().now_or_never();
        let known = ended.clone().and_then(Result::err).or_else(|| self.retired_for.get().cloned());
        match (self.session.diagnosis().await, ended, known) {
            (Some(told), Some(Ok(())), _) => {
                Error::new(ErrorKind::Closed, format!("The connection was lost: {told}"))
            }
            (Some(told), Some(Err(error)), _) => {
                let message = format!("{error}: {told}");
                error.reworded(message)
            }
            (.., Some(error)) => error,
            _ => Error::new(ErrorKind::Closed, "The server has ended the connection"),
        }
    }

    /// Says whether it is the caller's turn to open a listener.
    pub(super) fn start_listening(&self) -> bool {
        !self.is_listening.swap(true, Relaxed)
    }

    pub(super) fn is_to_a_child(&self) -> bool {
        self.server.process_id.is_some()
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.retired.is_cancelled() && self.session.closed().now_or_never().is_none()
    }

    /// Whether this is how a request is turned away by a server of the other era, which may have
    /// taken the place of the one that we met.
    pub(super) fn may_be_outdated_by(&self, refusal: &Error) -> bool {
        let is_modern = refusal.code() == ErrorCode::INVALID_PARAMS || detect::is_modern(refusal);
        refusal.code() == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
            || self.is_modern() && refusal.status() == Some(400) && !is_modern
    }

    pub(super) fn is_modern(&self) -> bool {
        self.server.protocol_version.is_modern()
    }
}

/// For a request whose time the client keeps itself.
pub(super) fn unlimited() -> CallOptions {
    CallOptions::new().with_timeout(Duration::MAX)
}
