//! One topic of the bus, within one process.

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::broadcast;

/// Hands one topic's items to the subscribers in this process, for an implementation of
/// [`Store::subscribe`](super::Store::subscribe). One that is 1,024 behind misses some, and is told.
#[derive(Debug)]
pub struct Fanout(broadcast::Sender<Option<Bytes>>);

impl Fanout {
    /// Says whether there was any subscriber.
    pub fn send(&self, item: Option<Bytes>) -> bool {
        self.0.send(item).is_ok()
    }

    /// The items from now on.
    pub fn stream(&self) -> BoxStream<'static, Option<Bytes>> {
        let next = async |mut items: broadcast::Receiver<_>| match items.recv().await {
            Err(broadcast::error::RecvError::Closed) => None,
            item => Some((item.unwrap_or_default(), items)),
        };
        stream::unfold(self.0.subscribe(), next).boxed()
    }
}

impl Default for Fanout {
    fn default() -> Self {
        Self(broadcast::Sender::new(1024))
    }
}
