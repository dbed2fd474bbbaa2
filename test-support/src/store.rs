//! A store in memory that counts its traffic, and can be made to misbehave.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::stream::BoxStream;
use mcp_core::{
    EndpointConfig, Error, async_trait,
    store::{MemoryStore, Store, unavailable},
};

#[derive(Default)]
pub struct Spy {
    store: MemoryStore,
    /// The bytes of keys and values, in both directions.
    pub traffic: AtomicUsize,
    /// How often a log has been read.
    pub reads: AtomicUsize,
    /// How many of the next messages are reported as heard, and lost.
    pub losses: AtomicUsize,
    /// How many of the next events are reported as written, and lost.
    pub lost_appends: AtomicUsize,
    pub repeats_messages: AtomicBool,
    pub is_away: AtomicBool,
}

impl Spy {
    /// Another way to the same data, which counts and misbehaves by itself.
    pub fn another_connection(&self) -> Arc<Self> {
        Arc::new(Self { store: self.store.clone(), ..Self::default() })
    }

    /// The settings of a replica on this store.
    pub fn replica(self: &Arc<Self>) -> EndpointConfig {
        EndpointConfig::new().store(self.clone()).state_keys([[1; 32].into()])
    }

    fn count(&self, key: &str, values: usize) -> Result<(), Error> {
        self.traffic.fetch_add(key.len() + values, SeqCst);
        if self.is_away.load(SeqCst) { Err(unavailable("it is away")) } else { Ok(()) }
    }
}

#[async_trait]
impl Store for Spy {
    async fn load(&self, key: &str, extend: Option<Duration>) -> Result<Option<Bytes>, Error> {
        let record = self.store.load(key, extend).await?;
        self.count(key, record.as_ref().map_or(0, Bytes::len))?;
        Ok(record)
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        life: Duration,
    ) -> Result<bool, Error> {
        self.count(key, old.map_or(0, <[u8]>::len) + new.len())?;
        self.store.swap(key, old, new, life).await
    }

    async fn remove(&self, key: &str) -> Result<(), Error> {
        self.count(key, 0)?;
        self.store.remove(key).await
    }

    async fn append(
        &self,
        key: &str,
        number: u64,
        event: &[u8],
        keep: u64,
        life: Duration,
    ) -> Result<(), Error> {
        self.count(key, event.len())?;
        if self.lost_appends.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Ok(());
        }
        self.store.append(key, number, event, keep, life).await
    }

    async fn read(&self, key: &str, after: u64) -> Result<Vec<(u64, Bytes)>, Error> {
        let page = self.store.read(key, after).await?;
        self.reads.fetch_add(1, SeqCst);
        self.count(key, page.iter().map(|(_, event)| event.len()).sum())?;
        Ok(page)
    }

    async fn publish(&self, topic: &str, message: &[u8]) -> Result<bool, Error> {
        self.count(topic, message.len())?;
        if self.losses.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Ok(true);
        }
        if self.repeats_messages.load(SeqCst) {
            self.store.publish(topic, message).await?;
        }
        self.store.publish(topic, message).await
    }

    fn subscribe(&self, topic: &str) -> BoxStream<'static, Option<Bytes>> {
        self.store.subscribe(topic)
    }
}
