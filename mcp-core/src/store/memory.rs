//! The store within one process.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::Instant;

use super::{Fanout, Store};
use crate::wire::Error;
use parking_lot::Mutex;

/// Lets several endpoints in one process act as replicas, as in a test. Clones share their contents.
///
/// ```
/// use mcp_transports::{Endpoint, EndpointConfig, Server, store::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_transports::Error> {
/// let config = EndpointConfig::new().store(MemoryStore::new()).state_keys([[7; 32].into()]);
/// let replica = || Endpoint::with_config(Server::new("notes", "1.0.0"), config.clone());
/// let (first, second) = (replica()?, replica()?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    entries: BTreeMap<String, Entry>,
    /// The size at which expired entries are next cleared out.
    prune_at: usize,
    topics: BTreeMap<String, Fanout>,
}

/// A record is a log whose one event has the number 0.
struct Entry {
    events: BTreeMap<u64, Bytes>,
    touched: Instant,
    lifetime: Duration,
}

impl State {
    fn live(&mut self, key: &str) -> Option<&mut Entry> {
        self.entries.get_mut(key).filter(|entry| entry.touched.elapsed() < entry.lifetime)
    }

    fn write(&mut self, key: &str, lifetime: Duration) -> &mut BTreeMap<u64, Bytes> {
        if self.entries.len() >= self.prune_at {
            self.entries.retain(|_, entry| entry.touched.elapsed() < entry.lifetime);
            self.prune_at = 1024.max(2 * self.entries.len());
        }
        let events =
            self.live(key).map(|entry| std::mem::take(&mut entry.events)).unwrap_or_default();
        let entry = Entry { events, touched: Instant::now(), lifetime };
        &mut self.entries.entry(key.to_owned()).insert_entry(entry).into_mut().events
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn load(&self, key: &str, extend: Option<Duration>) -> Result<Option<Bytes>, Error> {
        Ok(self.0.lock().live(key).and_then(|entry| {
            if let Some(lifetime) = extend {
                (entry.touched, entry.lifetime) = (Instant::now(), lifetime);
            }
            entry.events.get(&0).cloned()
        }))
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        lifetime: Duration,
    ) -> Result<bool, Error> {
        let mut state = self.0.lock();
        let matches =
            state.live(key).and_then(|entry| entry.events.get(&0)).map(|it| &it[..]) == old;
        if matches {
            state.write(key, lifetime).insert(0, Bytes::copy_from_slice(new));
        }
        Ok(matches)
    }

    async fn remove(&self, key: &str) -> Result<(), Error> {
        self.0.lock().entries.remove(key);
        Ok(())
    }

    async fn append(
        &self,
        key: &str,
        number: u64,
        event: &[u8],
        keep_from: u64,
        lifetime: Duration,
    ) -> Result<(), Error> {
        let mut state = self.0.lock();
        let events = state.write(key, lifetime);
        if events.range(number..).next().is_none() {
            events.insert(number, Bytes::copy_from_slice(event));
            *events = events.split_off(&keep_from);
        }
        Ok(())
    }

    async fn read(&self, key: &str, after: u64) -> Result<Vec<(u64, Bytes)>, Error> {
        let mut state = self.0.lock();
        let later = state
            .live(key)
            .into_iter()
            .flat_map(|entry| entry.events.range(after.saturating_add(1)..));
        Ok(later.take(64).map(|(number, event)| (*number, event.clone())).collect())
    }

    async fn publish(&self, topic: &str, message: &[u8]) -> Result<bool, Error> {
        Ok(self
            .0
            .lock()
            .topics
            .get(topic)
            .is_some_and(|it| it.send(Some(Bytes::copy_from_slice(message)))))
    }

    fn subscribe(&self, topic: &str) -> BoxStream<'static, Option<Bytes>> {
        stream::iter([None])
            .chain(self.0.lock().topics.entry(topic.to_owned()).or_default().stream())
            .boxed()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
