//! One open connection to the server, with all that the relay keeps about it.
//!
//! A connection serves one [`Group`] of callers. Once its `stop` token is cancelled it is closing, and only a session
//! that ends with it may still be given it. Any loss of state is noted before that, so the next call cannot miss it.

mod asking;
mod calls;
mod declared;
mod inbound;
mod roots;
mod state;
mod tasks;
mod turns;
mod upstream;

use std::{
    future::ready,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use futures::StreamExt;
use mcp_client::Client;
use mcp_core::{
    CallOptions, Caller, Error, Method, ProtocolVersion, Request,
    protocol::{ClientCapabilities, LogLevel, ServerCapabilities},
};
use serde::Serialize;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub(super) use self::{
    calls::{CallKind, Registration, RunningCall},
    inbound::{Audience, Inbound, InboundSettings, SessionMailbox},
    roots::RootsGoTo,
    state::{Sent, ServerState},
    tasks::ServerTasks,
    turns::{Turn, Turns},
    upstream::Upstream,
};
use super::{
    capabilities::lists_legacy_tasks,
    followers::Followers,
    losses::{Loss, Losses},
    need::Group,
};

/// How long a request of the relay's own may take. Calls go on whether or not it is answered.
pub(super) const OWN_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to the server.
pub(super) struct Connection {
    pub(super) group: Group,
    pub(super) client: Client,
    /// The handler of `client`, which gets what the server sends.
    pub(super) inbound: Arc<Inbound>,
    /// The listeners of the whole group.
    pub(super) followers: Arc<Followers>,
    /// The caller for whom the connection was opened. It ends when that caller loses access.
    pub(super) caller: Option<Caller>,
    /// The capabilities of that caller.
    pub(super) capabilities: ClientCapabilities,
    pub(super) turns: Turns,
    pub(super) tasks: ServerTasks,
    pub(super) state: ServerState,
    /// The relay's losses, to which the connection adds its own.
    pub(super) losses: Arc<Losses>,
    /// Cancelled to have the connection closed.
    pub(super) stop: CancellationToken,
    /// Why it was stopped, unless that was for the end of its session or of the relay.
    pub(super) stopped_for: OnceLock<Loss>,
    /// Set once the server tells of changes.
    pub(super) follows_changes: OnceCell<()>,
    /// Whether the catalog has compared its tools with those that its callers were shown.
    pub(super) has_been_compared: AtomicBool,
    /// Whether it serves a session that learns of a loss by ending too.
    pub(super) ends_its_session: bool,
    /// Whether a call goes on in a new session when the old one is lost. That is so for a remote server on behalf of
    /// this process's own user, whose host cannot open a session itself.
    pub(super) reopens_lost_session: bool,
    /// Whether it serves a session on stdio, whose host would take the end of that session for a crash.
    pub(super) serves_stdio_session: bool,
    /// Whether it is made anew when it is lost.
    pub(super) reconnects: bool,
}

impl Connection {
    pub(super) fn revision(&self) -> ProtocolVersion {
        self.client.protocol_version()
    }

    pub(super) fn is_modern(&self) -> bool {
        self.revision().is_modern()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Whether calls that take questions or logs must go elsewhere, since those could be a stray call's. A server's state
    /// counts for more than its logs, so one that has state is spent only once it has had a question refused.
    pub(super) fn is_spent(&self) -> bool {
        let calls = &self.inbound.calls;
        calls.has_confused_a_question() || (calls.has_stray() && !self.state.exists())
    }

    /// Has the connection closed, and sees to it that its callers hear of any state that they lose.
    pub(super) fn stop_for(&self, loss: Loss) {
        if self.is_closing() || self.stopped_for.set(loss).is_err() {
            return;
        }
        if self.state.exists() && !self.ends_its_session {
            self.losses.note(&self.group, loss);
        }
        self.stop.cancel();
    }

    /// Has the server tell the followers of changes from now on, unless it does so already. They are also told of what
    /// may have been missed while the connection was down.
    pub(super) async fn follow_changes(&self) -> Result<(), Error> {
        let beginning = async || {
            let followers = self.followers.clone();
            let missed = self.client.changes().await?;
            let telling = missed.for_each(move |change| {
                followers.tell(&change);
                ready(())
            });
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(telling));
            Ok(())
        };
        self.follows_changes.get_or_try_init(beginning).await.copied()
    }

    /// Sends a caller's request. The call `uses_state` if it relies on what earlier calls have left on this connection.
    pub(super) async fn send(
        &self,
        request: &Request,
        options: CallOptions,
        uses_state: bool,
    ) -> Sent {
        if !uses_state {
            Sent::WithState(self.client.send(request, options).await)
        } else if self.reopens_lost_session {
            Box::pin(self.state.send_anyway(&self.client, request, options)).await
        } else {
            let sent = Box::pin(self.state.send_if_intact(&self.client, request, options)).await;
            if let Sent::NotAtAll { is_news: true } = sent {
                // This request tells of the loss. If it is only a read, the next call of a tool must tell of it too.
                self.losses.note(&self.group, Loss::Crashed);
                let _ = self.losses.tell(&self.group, request.method()).await;
            }
            sent
        }
    }

    /// Whether the server has the tasks of the modern era.
    pub(super) fn serves_tasks(&self) -> bool {
        self.inbound.upstream().has_tasks_extension
    }

    /// Keeps the connection open for the time to live of a task, if the task would end with it. That is so for a
    /// child process, which has its tasks to itself.
    pub(super) fn keep_open_for(&self, ttl_ms: Option<i64>) {
        if !self.inbound.upstream().has_streams {
            self.tasks.note_lifetime(ttl_ms);
        }
    }

    /// Applies the level of the session's `logging/setLevel`.
    pub(super) async fn set_log_level(&self, level: LogLevel) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Params {
            level: LogLevel,
        }
        self.inbound.set_log_level(level);
        if !self.is_modern() {
            // A server that refuses may log all the same, and the level then holds on the relay's side.
            let request = Request::new(Method::SET_LOG_LEVEL, &Params { level })?;
            let options = CallOptions::new().with_timeout(OWN_REQUEST_TIMEOUT);
            let _ = self.client.send(&request, options).await;
        }
        Ok(())
    }
}

/// Something that a server need not have. Asking an old server for it all the same may crash that server.
#[derive(Clone, Copy)]
pub(super) enum OptionalFeature {
    Resources,
    Prompts,
    Skills,
    DirectoryReads,
    Events,
    /// The `tasks/list` of 2025-11-25.
    ListOfTasks,
}

impl OptionalFeature {
    /// The feature that `method` belongs to, if it belongs to one.
    pub(super) fn of(method: &Method) -> Option<Self> {
        match method.as_str().split_once('/')? {
            ("resources", "directory/read") => Some(Self::DirectoryReads),
            ("skills", _) => Some(Self::Skills),
            ("resources", _) => Some(Self::Resources),
            ("prompts", _) => Some(Self::Prompts),
            ("events", _) => Some(Self::Events),
            ("tasks", "list") => Some(Self::ListOfTasks),
            _ => None,
        }
    }

    /// Whether a server with these capabilities has the feature.
    pub(super) fn is_among(self, declared: &ServerCapabilities) -> bool {
        match self {
            Self::Resources => declared.resources.is_some(),
            Self::Prompts => declared.prompts.is_some(),
            Self::Skills => declared.has_skills(),
            Self::DirectoryReads => declared.reads_directories(),
            Self::Events => declared.events().is_some(),
            Self::ListOfTasks => lists_legacy_tasks(declared),
        }
    }
}
