//! One open connection to the server, with all that the relay keeps about it.
//!
//! A connection serves one [`Group`] of callers. Once its `stop` token is cancelled it is closing, and only its own
//! session may still be given it.

mod calls;
mod inbound;
mod roots;
mod tasks;
mod turns;
mod upstream;

use std::{sync::Arc, time::Duration};

use mcp_client::Client;
use mcp_core::{
    CallOptions, Caller, Error, Method, Notification, ProtocolVersion, Request,
    protocol::{ClientCapabilities, LogLevel, Task},
};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

pub(super) use self::{
    calls::{CallKind, Registration, RunningCall},
    inbound::{Inbound, InboundSettings, SessionMailbox},
    roots::RootsGoTo,
    tasks::ServerTasks,
    turns::{Turn, Turns},
    upstream::Upstream,
};
use super::{capabilities::lists_legacy_tasks, followers::Followers, need::Group};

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
    /// Cancelled to have the connection closed.
    pub(super) stop: CancellationToken,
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

    /// Whether the server has declared `feature`.
    pub(super) fn declares(&self, feature: OptionalFeature) -> bool {
        let declared = self.client.server().capabilities;
        match feature {
            OptionalFeature::Resources => declared.resources.is_some(),
            OptionalFeature::Prompts => declared.prompts.is_some(),
            OptionalFeature::ListOfTasks => lists_legacy_tasks(&declared),
        }
    }

    /// Whether the server has the tasks of the modern era.
    pub(super) fn serves_tasks(&self) -> bool {
        self.inbound.upstream().has_tasks_extension
    }

    /// Keeps the connection open for the time to live of `task`, if the task would end with it. That is so for a
    /// child process, which has its tasks to itself.
    pub(super) fn keep_open_for(&self, task: &Task) {
        if !self.inbound.upstream().has_streams {
            self.tasks.note_lifetime(task);
        }
    }

    /// Applies a session's `logging/setLevel`, which the endpoint hands on as a notification.
    pub(super) async fn set_log_level(&self, notification: &Notification) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Params {
            level: LogLevel,
        }
        self.inbound.set_log_level(notification.params::<Params>()?.level);
        if !self.is_modern() {
            // A server that refuses may log all the same, and the level then holds on the relay's side.
            let request = Request::new(Method::SET_LOG_LEVEL, &notification.raw_params())?;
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
    /// The `tasks/list` of 2025-11-25.
    ListOfTasks,
}

impl OptionalFeature {
    /// The feature that `method` belongs to, if it belongs to one.
    pub(super) fn of(method: &Method) -> Option<Self> {
        match method.as_str().split_once('/')? {
            ("resources", _) => Some(Self::Resources),
            ("prompts", _) => Some(Self::Prompts),
            ("tasks", "list") => Some(Self::ListOfTasks),
            _ => None,
        }
    }
}
