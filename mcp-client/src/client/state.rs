//! How a client's connection stands, and telling those who watch it.

use std::{fmt, sync::Arc};

use futures::{Stream, StreamExt, stream};
use tokio::sync::broadcast::{self, error::RecvError};

use super::Client;
use mcp_core::Error;
use parking_lot::Mutex;

/// How a [`Client`]'s connection stands. An error tells why, and for a child process it has the exit
/// status and the end of its stderr.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ConnectionState {
    /// The first connection is being made.
    Connecting,
    /// Calls go to the server.
    Ready,
    /// The connection was lost, and the next call will make another.
    Disconnected(Error),
    /// The connection was lost, and another is being made.
    Reconnecting(Error),
    /// The client has given up. [`Client::reconnect`] tries again.
    Failed(Error),
    /// The client is closed.
    Closed,
}

impl ConnectionState {
    /// Whether it is [`ConnectionState::Ready`].
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready)
    }

    /// What went wrong, if something did.
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Disconnected(error) | Self::Reconnecting(error) | Self::Failed(error) => {
                Some(error)
            }
            Self::Connecting | Self::Ready | Self::Closed => None,
        }
    }
}

/// A word, followed by the error if there is one.
impl fmt::Display for ConnectionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connecting => f.write_str("connecting"),
            Self::Ready => f.write_str("ready"),
            Self::Disconnected(error) => write!(f, "disconnected: {error}"),
            Self::Reconnecting(error) => write!(f, "reconnecting: {error}"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Closed => f.write_str("closed"),
        }
    }
}

pub(super) type OnState = Arc<dyn Fn(&ConnectionState) + Send + Sync>;

pub(super) struct States {
    current: Mutex<ConnectionState>,
    watchers: broadcast::Sender<ConnectionState>,
    callback: Option<OnState>,
}

impl States {
    pub(super) fn new(callback: Option<OnState>) -> Self {
        callback.as_ref().inspect(|callback| callback(&ConnectionState::Connecting));
        let current = Mutex::new(ConnectionState::Connecting);
        Self { current, watchers: broadcast::Sender::new(16), callback }
    }

    pub(super) fn get(&self) -> ConnectionState {
        self.current.lock().clone()
    }

    pub(super) fn set(&self, state: ConnectionState) {
        {
            let mut current = self.current.lock();
            if matches!(*current, ConnectionState::Closed)
                || current.to_string() == state.to_string()
            {
                return;
            }
            *current = state.clone();
            let _ = self.watchers.send(state.clone());
        }
        self.callback.as_ref().inspect(|callback| callback(&state));
    }

    pub(super) fn watch(&self) -> impl Stream<Item = ConnectionState> + Send + Unpin + use<> {
        let current = self.current.lock();
        let first = (current.clone(), self.watchers.subscribe());
        let later = stream::unfold(first, async |(last, mut receiver)| {
            if matches!(last, ConnectionState::Closed) {
                return None;
            }
            loop {
                match receiver.recv().await {
                    Ok(state) => return Some((state.clone(), (state, receiver))),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        stream::iter([current.clone()]).chain(later).boxed()
    }
}

impl Client {
    /// How the connection stands now.
    pub fn state(&self) -> ConnectionState {
        self.shared.connections.states.get()
    }

    /// The state as it is now, and then each that follows, until the client is closed or dropped. A
    /// reader that falls more than 16 behind misses the oldest.
    ///
    /// ```
    /// use futures::StreamExt;
    /// use mcp_transports::{Client, Endpoint, Server, memory::InMemory};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), mcp_transports::Error> {
    /// let client = Client::connect(InMemory::new(Endpoint::new(Server::new("s", "1"))?)).await?;
    /// let states = client.states().map(|state| state.to_string());
    /// client.close().await?;
    /// assert_eq!(states.collect::<Vec<_>>().await, ["ready", "closed"]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn states(&self) -> impl Stream<Item = ConnectionState> + Send + Unpin + use<> {
        self.shared.connections.states.watch()
    }
}
