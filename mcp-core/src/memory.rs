//! Sessions within one process, for tests. Messages are still encoded and decoded.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, channel::mpsc};
use http::Extensions;

use crate::{
    call::Envelope,
    caller::Caller,
    duplex::{self, Frame},
    endpoint::Endpoint,
    session::{Session, SessionInfo, Transport},
    wire::{Error, ErrorKind},
};

/// Connects two endpoints, and returns the session of each.
pub fn pair(a: Endpoint, b: Endpoint) -> (Arc<dyn Session>, Arc<dyn Session>) {
    connect(&a, &b, None)
}

/// `b` takes `a` for `caller`.
fn connect(
    a: &Endpoint,
    b: &Endpoint,
    caller: Option<&Caller>,
) -> (Arc<dyn Session>, Arc<dyn Session>) {
    let (to_a, from_b) = mpsc::channel(16);
    let (to_b, from_a) = mpsc::channel(16);
    (side(a, None, from_b, to_b), side(b, caller.cloned(), from_a, to_a))
}

fn side(
    local: &Endpoint,
    caller: Option<Caller>,
    from: mpsc::Receiver<Bytes>,
    to: mpsc::Sender<Bytes>,
) -> Arc<dyn Session> {
    let to = to.sink_map_err(|_| Error::new(ErrorKind::Closed, "The other side has closed"));
    let info = SessionInfo::new("memory").with_caller(caller.clone());
    let Some(caller) = caller else { return duplex::spawn(local, info, from.map(Ok), to) };
    let (endpoint, mut extensions) = (local.clone(), Extensions::new());
    extensions.insert(caller);
    let identified = move |bytes| match endpoint.decode(bytes) {
        Ok(message) => Ok(Frame::message(message, Envelope::new().extensions(extensions.clone()))),
        Err(refusal) => Ok(Frame::refused_already(refusal)),
    };
    duplex::spawn(local, info, from.map(identified), to)
}

/// The transport to an endpoint in this process.
///
/// ```
/// use mcp_transports::{Client, Endpoint, Server, memory::InMemory};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_transports::Error> {
/// let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
/// let client = Client::connect(InMemory::new(Endpoint::new(server)?)).await?;
/// assert_eq!(client.call_tool("now", ()).await?.text(), "noon");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct InMemory(Endpoint, Option<Caller>);

impl InMemory {
    /// Each connection will be a new session of `remote`.
    pub fn new(remote: Endpoint) -> Self {
        Self(remote, None)
    }

    /// Has the endpoint take every call for one of `caller`, as if that had logged in.
    ///
    /// ```
    /// use mcp_transports::{Caller, Client, Context, Endpoint, Server, memory::InMemory};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), mcp_transports::Error> {
    /// let me = |cx: Context, ()| async move { cx.caller().map_or("nobody", Caller::id).to_owned() };
    /// let endpoint = Endpoint::new(Server::new("s", "1").tool("me", "Who is calling", me))?;
    /// let client = Client::connect(InMemory::new(endpoint).caller(Caller::new("tenant-1"))).await?;
    /// assert_eq!(client.call_tool("me", ()).await?.text(), "tenant-1");
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn caller(self, caller: Caller) -> Self {
        Self(self.0, Some(caller))
    }
}

#[async_trait]
impl Transport for InMemory {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        let (ours, theirs) = connect(&local, &self.0, self.1.as_ref());
        tokio::spawn(async move { theirs.closed().await });
        Ok(ours)
    }

    async fn identity(&self) -> Option<u64> {
        Some(0)
    }
}
