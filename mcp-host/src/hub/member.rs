//! Keeping one server connected, and its tools listed.

use std::time::Duration;

use futures::StreamExt;
use mcp_client::{Client, ConnectionState as State};
use mcp_core::{Change, Error, ErrorKind, protocol::Tool, retry::Backoff};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::table::Place;
use crate::Connect;

/// The least time between two listings, for a server that tells of changes without end.
const PAUSE: Duration = Duration::from_millis(250);
/// And the most, for one that tells of none.
const REFRESH: Duration = Duration::from_secs(300);

pub(super) async fn run(place: Place, settings: Connect, stop: CancellationToken) {
    if let Some(Some(client)) = stop.run_until_cancelled(Box::pin(connect(&place, settings))).await
    {
        place.set_client(client.clone());
        stop.run_until_cancelled(Box::pin(follow(&place, &client))).await;
        let _ = client.close().await;
    } else {
        stop.cancelled().await;
    }
    place.set_state(State::Closed);
}

/// A server at a URL may come up later. A program that cannot start needs a person.
async fn connect(place: &Place, settings: Connect) -> Option<Client> {
    let is_remote = place.entry.url().is_some();
    let mut backoff = Backoff::default();
    loop {
        match settings.clone().to_entry(&place.entry).await {
            Ok(client) => return Some(client),
            Err(error) if is_remote && may_pass(&error) => {
                place.set_state(State::Reconnecting(error.clone()));
                backoff.wait(error.retry_after().unwrap_or_default().min(REFRESH)).await;
            }
            Err(error) => {
                place.set_state(State::Failed(error));
                return None;
            }
        }
    }
}

fn may_pass(error: &Error) -> bool {
    use ErrorKind::{Closed, Io, Timeout, Unsent};
    match error.status() {
        Some(status) => matches!(status, 408 | 429 | 500..),
        None => matches!(error.kind(), Unsent | Io | Closed | Timeout),
    }
}

/// Runs until the client is closed.
async fn follow(place: &Place, client: &Client) {
    let stale = Notify::new();
    // A server is not ready until its tools have been listed once.
    let unlisted = watch::Sender::new(Some(State::Connecting));
    let show = |state: State| {
        place.set_state(unlisted.borrow().clone().filter(|_| state.is_ready()).unwrap_or(state));
    };
    let states = async {
        let mut states = client.states();
        while let Some(state) = states.next().await {
            if state.is_ready() {
                stale.notify_one();
            }
            show(state);
        }
    };
    let changes = async {
        match client.changes().await {
            Ok(mut changes) => loop {
                stale.notify_one();
                while changes.next().await? != Change::Tools {}
            },
            Err(error) => tracing::warn!("{:?} tells of no changes: {error}", place.entry.name()),
        }
        Some(())
    };
    let listings = async {
        let mut backoff = Backoff::default();
        loop {
            let _ = timeout(REFRESH, stale.notified()).await;
            // Or a listing would start a child that has been given up.
            if !client.state().is_ready() {
                continue;
            }
            match tools(client).await {
                Ok(tools) => {
                    place.set_tools(tools);
                    unlisted.send_replace(None);
                    show(client.state());
                    backoff = Backoff::default();
                    sleep(PAUSE).await;
                }
                Err(error) => {
                    let message = format!("Its tools could not be listed: {error}");
                    tracing::warn!("{:?}: {message}", place.entry.name());
                    let state = State::Reconnecting(error.reworded(message));
                    unlisted.send_modify(|it| *it = it.take().and(Some(state)));
                    show(client.state());
                    backoff.wait(PAUSE).await;
                    stale.notify_one();
                }
            }
        }
    };
    tokio::select! {
        biased;
        _ = futures::future::join(states, changes) => {}
        () = listings => {}
    }
}

/// Some servers have tools without declaring them, so each is asked.
async fn tools(client: &Client) -> Result<Vec<Tool>, Error> {
    let has_none = |error: &Error| {
        error.kind() == ErrorKind::Peer && client.server().capabilities.tools.is_none()
            || error.code() == mcp_core::ErrorCode::METHOD_NOT_FOUND
    };
    client.list_tools().await.or_else(|error| has_none(&error).then(Vec::new).ok_or(error))
}
