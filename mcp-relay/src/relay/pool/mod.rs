//! Lending connections to callers, and opening them within a limit.
//!
//! Each connection holds one vacancy from before it is opened until after it has closed.

mod connector;
mod supervisor;
mod table;

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use mcp_core::{Context, Error, ErrorCode, ProtocolVersion, protocol::ClientCapabilities};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tracing::Span;

pub(super) use self::{
    connector::Connector,
    table::{Lease, Table},
};
use self::{connector::Opened, supervisor::Supervisor, table::Search};
use super::{
    closing::Closing,
    connection::Connection,
    followers::Followers,
    need::{Group, Need, Usage},
};

const DEFAULT_MAX_CONNECTIONS: u32 = 32;
/// How long a call waits for room.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The user's function that says which calls of one identity may share a connection.
type Separate = dyn Fn(&Context) -> String + Send + Sync;

/// A relay's connections. Clones share the connections, and each has its own settings.
#[derive(Clone)]
pub(super) struct Pool {
    pub(super) connector: Connector,
    /// See `Relay::idle_timeout`.
    pub(super) idle_timeout: Option<Duration>,
    /// See `Relay::separate_by`.
    pub(super) separate: Option<Arc<Separate>>,
    max_connections: u32,
    /// A permit for each connection that may still be opened.
    vacancies: Arc<Semaphore>,
    table: Arc<Table>,
    closing: Closing,
    span: Span,
}

impl Pool {
    pub(super) fn new(connector: Connector, closing: Closing, span: Span) -> Self {
        Self {
            connector,
            idle_timeout: None,
            separate: None,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            vacancies: Arc::new(Semaphore::new(DEFAULT_MAX_CONNECTIONS as usize)),
            table: Arc::default(),
            closing,
            span,
        }
    }

    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    pub(super) fn closing(&self) -> &Closing {
        &self.closing
    }

    pub(super) fn max_connections(&self) -> u32 {
        self.max_connections
    }

    /// Sets the limit, which is at most 65,535.
    pub(super) fn set_max_connections(&mut self, connections: usize) {
        self.max_connections = connections.min(u16::MAX.into()) as u32;
        self.vacancies = Arc::new(Semaphore::new(self.max_connections as usize));
    }

    /// How many connections there are, with those that are being opened or closed.
    pub(super) fn connection_count(&self) -> usize {
        self.max_connections as usize - self.vacancies.available_permits()
    }

    /// Closes every connection, and waits until each has given back its vacancy.
    pub(super) async fn close(&self) {
        self.closing.begin();
        let _all = self.vacancies.acquire_many(self.max_connections).await;
        self.vacancies.close();
    }

    /// What the caller of `cx` needs of a connection in its own revision.
    pub(super) fn need(&self, cx: &Context, usage: Usage) -> Need {
        let revision = cx.protocol_version();
        let group = match cx.session() {
            Some(session) => Group::Session(session.info().number()),
            None => self.group_of_calls(cx, revision),
        };
        let capabilities = if revision.is_modern() {
            self.connector.declared_capabilities(cx)
        } else {
            // With no session a legacy caller cannot be asked, whatever it declares.
            ClientCapabilities::new()
        };
        Need { group, usage, capabilities, roots: None }
    }

    /// What a legacy caller needs for a call that only the modern era can serve.
    pub(super) fn modern_need(&self, cx: &Context) -> Need {
        let group = self.group_of_calls(cx, ProtocolVersion::V2026_07_28);
        Need { group, usage: Usage::Shared, capabilities: ClientCapabilities::new(), roots: None }
    }

    fn group_of_calls(&self, cx: &Context, revision: ProtocolVersion) -> Group {
        Group::Calls {
            identity: cx.caller().map(|caller| caller.id().to_owned()),
            separation: self.separate.as_ref().map(|separate| separate(cx)),
            revision,
        }
    }

    /// A connection for `need`: one that is there, or comes free, or is opened, whichever is first.
    pub(super) async fn lease(&self, need: &Need, cx: &Context) -> Result<Lease, Error> {
        let deadline = Instant::now() + MAX_WAIT;
        let mut opening: Option<JoinHandle<Result<Lease, Error>>> = None;
        // Keeps a connection that this call has opened from making room before the next search.
        let mut _opened = None;
        loop {
            // Taken before the search, so that no change in between is missed.
            let changed = self.table.changed();
            self.closing.check()?;
            let is_full = match self.table.search(need, opening.is_none(), &self.vacancies) {
                Search::Found(lease) => return Ok(lease),
                Search::Open { vacancy, followers } => {
                    opening = Some(self.spawn_opening(need, cx, vacancy, followers));
                    false
                }
                Search::Wait => false,
                Search::Full if need.group.is_session() => return Err(self.all_are_busy()),
                Search::Full => true,
            };
            tokio::select! {
                biased;
                Some(outcome) = OptionFuture::from(opening.as_mut()) => {
                    opening = None;
                    _opened = Some(outcome.map_err(Error::other)??);
                }
                () = changed => _opened = None,
                () = sleep_until(deadline), if is_full => return Err(self.all_are_busy()),
            }
        }
    }

    /// Opens a connection on a task of its own, so that a slow start is not lost with the call that caused it.
    fn spawn_opening(
        &self,
        need: &Need,
        cx: &Context,
        vacancy: OwnedSemaphorePermit,
        followers: Arc<Followers>,
    ) -> JoinHandle<Result<Lease, Error>> {
        let pool = self.clone();
        let group = need.group.clone();
        let opening = self.connector.prepare(need, followers, cx);
        // A second task, so that the table hears how the opening ends even if the user's `connect` panics.
        let connecting = tokio::spawn(opening.run(self.closing.clone()));
        tokio::spawn(async move {
            let outcome = connecting.await.map_err(Error::other).flatten();
            pool.table.finish_opening(&group, || Ok(pool.supervise(outcome?, vacancy)))
        })
    }

    /// Starts the task that looks after a new connection.
    fn supervise(&self, opened: Opened, vacancy: OwnedSemaphorePermit) -> Arc<Connection> {
        let connection = Arc::new(opened.connection);
        let supervisor = Supervisor {
            connection: connection.clone(),
            table: self.table.clone(),
            vacancy,
            idle_timeout: self.idle_timeout,
            closing: self.closing.clone(),
            span: self.span.clone(),
        };
        tokio::spawn(supervisor.run(opened.between_calls));
        connection
    }

    fn all_are_busy(&self) -> Error {
        let message = format!(
            "All {} connections to the server are busy; try again later, or raise max_connections",
            self.max_connections
        );
        Error::protocol(ErrorCode::OVERLOADED, message).with_setting("max_connections")
    }
}
