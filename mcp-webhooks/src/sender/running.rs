//! The table of the subscriptions that this process delivers, and the commands that each takes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcp_core::{Error, protocol::SubscribeEventsResult};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{record::Terms, source::Opened};

/// Requests take turns, so only signals from other replicas can be waiting besides one request's command.
const MAX_COMMANDS: usize = 4;

pub(super) enum Command {
    /// Go on in the name of the caller that has opened this source. If `reply` is dropped, the subscription is no longer here.
    Refresh {
        opened: Box<Opened>,
        terms: Terms,
        grant: Duration,
        reply: oneshot::Sender<Result<SubscribeEventsResult, Error>>,
    },
    /// Stop at once, and post this error if there is one.
    End(Option<Error>),
    /// Look at the record again.
    Check,
    /// Stop, so that another replica can go on.
    HandOver,
}

/// Clones share the table.
#[derive(Clone, Default)]
pub(super) struct Running(Arc<Mutex<HashMap<String, mpsc::Sender<Command>>>>);

/// A subscription's place in the table. Dropping it takes the subscription out.
pub(super) struct Inbox {
    running: Running,
    id: String,
    pub(super) commands: mpsc::Receiver<Command>,
}

impl Running {
    /// Adds a subscription that is not in the table.
    pub(super) fn add(&self, id: &str) -> Inbox {
        let (sender, commands) = mpsc::channel(MAX_COMMANDS);
        self.0.lock().insert(id.to_owned(), sender);
        Inbox { running: self.clone(), id: id.to_owned(), commands }
    }

    pub(super) fn get(&self, id: &str) -> Option<mpsc::Sender<Command>> {
        self.0.lock().get(id).cloned()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Gives a command to a subscription, if it is here and is not busy with others.
    pub(super) fn offer(&self, id: &str, command: Command) {
        if let Some(commands) = self.get(id) {
            let _ = commands.try_send(command);
        }
    }
}

impl Drop for Inbox {
    // The channel closes only after this, so whoever sees it closed may add the id again.
    fn drop(&mut self) {
        self.running.0.lock().remove(&self.id);
    }
}
