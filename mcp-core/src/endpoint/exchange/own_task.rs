//! An exchange that is polled on a task of its own, no faster than its items are taken.

use std::task::{self, Poll};

use futures::StreamExt;
use tokio::sync::mpsc;

use super::{Exchange, Outgoing};

pub(super) struct OwnTask {
    items: mpsc::Receiver<Outgoing>,
    pub(super) has_response: bool,
}

impl OwnTask {
    pub(super) fn spawn(mut exchange: Exchange) -> Self {
        let has_response = exchange.has_response();
        let (sender, items) = mpsc::channel(1);
        let forwarder = sender.clone();
        let forwarding = async move {
            while let Ok(room) = forwarder.reserve().await
                && let Some(item) = exchange.next().await
            {
                room.send(item);
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = forwarding => {}
            }
        });
        Self { items, has_response }
    }

    pub(super) fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Outgoing>> {
        self.items.poll_recv(task)
    }
}
