//! An exchange that is polled on a task of its own, no faster than its items are taken.
//!
//! The task ends, and so cancels the call, as soon as nobody is left to take the items.

use std::task::{self, Poll};

use futures::StreamExt;
use tokio::sync::mpsc;

use super::{Exchange, outgoing::Outgoing};

/// The receiving end of an exchange that runs on another task.
pub(super) struct OwnTask {
    items: mpsc::Receiver<Outgoing>,
    has_response: bool,
}

impl OwnTask {
    pub(super) fn spawn(mut exchange: Exchange) -> Self {
        let has_response = exchange.has_response();
        let (sender, items) = mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = forward(&mut exchange, &sender) => {}
            }
            // The call has been released by the time that the receiver sees the end of the items.
            drop(exchange);
        });
        Self { items, has_response }
    }

    /// Whether a response was owed when the exchange moved to its task.
    pub(super) fn has_response(&self) -> bool {
        self.has_response
    }

    pub(super) fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Outgoing>> {
        self.items.poll_recv(task)
    }
}

/// Sends on the exchange's items. It waits for room first, so the handler does not run while an item is untaken.
async fn forward(exchange: &mut Exchange, sender: &mpsc::Sender<Outgoing>) {
    while let Ok(room) = sender.reserve().await
        && let Some(item) = exchange.next().await
    {
        room.send(item);
    }
}
