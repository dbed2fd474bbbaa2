//! What is known of each server, and telling those who watch.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{
    Stream, StreamExt,
    future::{BoxFuture, Shared},
    stream,
};
use mcp_client::{Client, ConnectionState};
use mcp_core::protocol::Tool;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::sync::CancellationToken;

use super::HubEvent;
use crate::ServerEntry;

/// How far a watcher may fall behind before it gets the present instead.
const MAX_EVENTS: usize = 256;

#[derive(Clone)]
pub(super) struct Table(Arc<Mutex<Rows>>);

pub(super) struct Rows {
    pub(super) rows: Vec<Row>,
    /// Until the hub is closed.
    pub(super) events: Option<broadcast::Sender<HubEvent>>,
}

pub(super) struct Row {
    pub(super) entry: Arc<ServerEntry>,
    pub(super) prefix: String,
    pub(super) state: ConnectionState,
    pub(super) client: Option<Client>,
    /// Each under its name in the hub, with the name that its server has for it.
    pub(super) tools: Vec<(Tool, String)>,
    pub(super) stop: CancellationToken,
    pub(super) stopped: Shared<BoxFuture<'static, ()>>,
}

impl Row {
    pub(super) fn offered(&self) -> &[(Tool, String)] {
        match self.state {
            ConnectionState::Failed(_) | ConnectionState::Closed => &[],
            _ => &self.tools,
        }
    }

    pub(super) fn event(&self) -> HubEvent {
        HubEvent::State { server: self.entry.name().to_owned(), state: self.state.clone() }
    }
}

impl Rows {
    pub(super) fn position(&self, server: &str) -> Option<usize> {
        self.rows.iter().position(|row| row.entry.name() == server)
    }

    pub(super) fn tell(&self, event: HubEvent) {
        self.events.as_ref().inspect(|events| drop(events.send(event)));
    }

    pub(super) fn set_state(&mut self, index: usize, state: ConnectionState) {
        let row = &mut self.rows[index];
        if row.state.to_string() == state.to_string() {
            return;
        }
        let offered = row.offered().len();
        row.state = state;
        let (event, has_other_tools) = (row.event(), row.offered().len() != offered);
        self.tell(event);
        if has_other_tools {
            self.tell(HubEvent::Tools);
        }
    }

    fn present(&self) -> (Vec<HubEvent>, Option<broadcast::Receiver<HubEvent>>) {
        let events = self.rows.iter().map(Row::event).chain([HubEvent::Tools]).collect();
        (events, self.events.as_ref().map(broadcast::Sender::subscribe))
    }
}

impl Table {
    pub(super) fn new() -> Self {
        let events = Some(broadcast::Sender::new(MAX_EVENTS));
        Self(Arc::new(Mutex::new(Rows { rows: Vec::new(), events })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Rows> {
        lock(&self.0)
    }

    pub(super) fn watch(&self) -> impl Stream<Item = HubEvent> + Send + Unpin + use<> {
        let ((first, receiver), table) = (self.lock().present(), Arc::downgrade(&self.0));
        let later = stream::unfold((receiver, table), async |(receiver, table)| {
            let mut receiver = receiver?;
            let (events, receiver) = match receiver.recv().await {
                Ok(event) => (vec![event], Some(receiver)),
                Err(RecvError::Lagged(_)) => lock(&*table.upgrade()?).present(),
                Err(RecvError::Closed) => return None,
            };
            Some((stream::iter(events), (receiver, table)))
        });
        stream::iter(first).chain(later.flatten()).boxed()
    }
}

fn lock(rows: &Mutex<Rows>) -> MutexGuard<'_, Rows> {
    rows.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One server's row, which it writes until it is replaced or removed.
pub(super) struct Place {
    pub(super) table: Table,
    pub(super) entry: Arc<ServerEntry>,
}

impl Place {
    fn edit(&self, change: impl FnOnce(&mut Rows, usize)) {
        let mut table = self.table.lock();
        if let Some(index) = table.rows.iter().position(|it| Arc::ptr_eq(&it.entry, &self.entry)) {
            change(&mut table, index);
        }
    }

    pub(super) fn set_state(&self, state: ConnectionState) {
        self.edit(|table, index| table.set_state(index, state));
    }

    pub(super) fn set_client(&self, client: Client) {
        self.edit(|table, index| table.rows[index].client = Some(client));
    }

    pub(super) fn set_tools(&self, tools: Vec<Tool>) {
        self.edit(|table, index| {
            let row = &mut table.rows[index];
            let own_names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
            let names = mcp_core::naming::for_entries(&row.prefix, &own_names);
            let rename = |(mut tool, name): (Tool, Option<String>)| {
                let own_name = std::mem::replace(&mut tool.name, name?);
                Some((tool, own_name))
            };
            let tools: Vec<_> = tools.into_iter().zip(names).filter_map(rename).collect();
            if tools != row.tools {
                row.tools = tools;
                table.tell(HubEvent::Tools);
            }
        });
    }
}
