//! Sessions within one process, for tests. Messages are still encoded and decoded.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, channel::mpsc};

use crate::{
    call::{Session, SessionInfo},
    endpoint::Endpoint,
    session::{Transport, duplex},
    wire::{Error, ErrorKind},
};

/// Connects two endpoints, and returns the session of each.
pub fn pair(a: Endpoint, b: Endpoint) -> (Arc<dyn Session>, Arc<dyn Session>) {
    let (to_a, from_b) = mpsc::channel(16);
    let (to_b, from_a) = mpsc::channel(16);
    (side(&a, from_b, to_b), side(&b, from_a, to_a))
}

fn side(
    local: &Endpoint,
    from: mpsc::Receiver<Bytes>,
    to: mpsc::Sender<Bytes>,
) -> Arc<dyn Session> {
    let to = to.sink_map_err(|_| Error::new(ErrorKind::Closed, "The other side has closed"));
    duplex::spawn(local, SessionInfo::new("memory"), from.map(Ok), to)
}

/// The transport to an endpoint in this process.
#[derive(Clone, Debug)]
pub struct InMemory(Endpoint);

impl InMemory {
    /// Each connection will be a new session of `remote`.
    pub fn new(remote: Endpoint) -> Self {
        Self(remote)
    }
}

#[async_trait]
impl Transport for InMemory {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        let (ours, theirs) = pair(local, self.0.clone());
        tokio::spawn(async move { theirs.closed().await });
        Ok(ours)
    }
}
