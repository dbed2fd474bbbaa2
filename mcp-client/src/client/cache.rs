//! Lists and reads that a modern server lets us keep.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::{Client, connection::Connection};
use mcp_core::{Change, Method, RawJson, wire::uri};
use parking_lot::Mutex;

const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: usize = 16 << 20;
const MAX_TTL: Duration = Duration::from_secs(24 * 3600);
/// How long the first result that is kept waits for the server to agree to tell of changes.
const LISTENING: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// All its pages, since a kept page's cursor may not outlast a change.
    List(&'static str),
    Resource(String),
}

impl Key {
    pub(super) fn list(method: &Method) -> Self {
        Self::List(method.standard_name().unwrap_or_default())
    }

    fn is_changed_by(&self, change: &Change) -> bool {
        let is = |method| *self == Self::list(&method);
        match (change, self) {
            (Change::Tools, _) => is(Method::TOOLS_LIST),
            (Change::Prompts, _) => is(Method::PROMPTS_LIST),
            (Change::Resources, _) => !is(Method::TOOLS_LIST) && !is(Method::PROMPTS_LIST),
            (Change::Resource(changed), Self::Resource(kept)) => {
                let (changed, kept) = (uri::normal(changed), uri::normal(kept));
                let is_in = |part, whole| uri::parents(part).any(|parent| parent == whole);
                changed == kept || is_in(&changed, &kept) || is_in(&kept, &changed)
            }
            _ => false,
        }
    }
}

#[derive(Default)]
pub(super) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_key: BTreeMap<Key, Entry>,
    /// Counts the changes, since a result that was on its way during one may be older than it.
    changes: u64,
}

struct Entry {
    pages: Arc<[RawJson]>,
    bytes: usize,
    expires: Instant,
    /// Whose it is, unless it is public.
    identity: Option<u64>,
}

impl Cache {
    pub(super) fn clear(&self) {
        self.remove(|_| true);
    }

    pub(super) fn forget(&self, change: &Change) {
        self.remove(|key| key.is_changed_by(change));
    }

    fn remove(&self, is_stale: impl Fn(&Key) -> bool) {
        let mut entries = self.0.lock();
        entries.changes += 1;
        entries.by_key.retain(|key, _| !is_stale(key));
    }
}

impl Entries {
    /// Those that would expire first make room.
    fn insert(&mut self, key: Key, entry: Entry) {
        let now = Instant::now();
        self.by_key.retain(|_, entry| now < entry.expires);
        self.by_key.insert(key, entry);
        let mut bytes: usize = self.by_key.values().map(|entry| entry.bytes).sum();
        while (bytes > MAX_BYTES || self.by_key.len() > MAX_ENTRIES)
            && let Some((first, _)) = self.by_key.iter().min_by_key(|(_, entry)| entry.expires)
        {
            let first = first.clone();
            bytes -= self.by_key.remove(&first).map_or(0, |entry| entry.bytes);
        }
    }
}

pub(super) enum Lookup {
    Kept(Arc<[RawJson]>),
    Missing(Fetch),
}

/// A result on its way, which is kept if all its pages allow that.
#[derive(Default)]
pub(super) struct Fetch(Option<Box<Keepable>>);

struct Keepable {
    key: Key,
    connection: Arc<Connection>,
    changes: u64,
    identity: Option<u64>,
    is_public: bool,
    expires: Instant,
    pages: Vec<RawJson>,
    bytes: usize,
}

impl Fetch {
    pub(super) fn add(&mut self, page: &RawJson) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Hints {
            ttl_ms: f64,
            cache_scope: Option<String>,
        }
        self.0 = self.0.take().and_then(|mut it| {
            let Hints { ttl_ms, cache_scope } = page.parse().ok()?;
            let ttl = Duration::from_millis(ttl_ms as u64).min(MAX_TTL);
            it.bytes += page.as_str().len();
            if ttl.is_zero() || it.bytes > MAX_BYTES {
                return None;
            }
            it.expires = it.expires.min(Instant::now() + ttl);
            it.is_public &= cache_scope.as_deref() == Some("public");
            // A copy, since the page may be a slice of a much larger buffer.
            it.pages.push(RawJson::new(page).ok()?);
            Some(it)
        });
    }

    pub(super) async fn keep(self, client: &Client) {
        let (Some(it), shared) = (self.0, &client.shared) else { return };
        if !it.is_public
            && (it.identity.is_none()
                || it.identity != shared.connections.identity(&it.connection).await)
        {
            return;
        }
        // A modern server tells of changes only to a client that listens.
        if it.connection.start_listening() {
            let (shared, connection) = (shared.clone(), it.connection.clone());
            let stopped = shared.stopped.clone();
            let listening = async move { drop(shared.listen(&connection).await) };
            let _ = timeout(LISTENING, tokio::spawn(stopped.run_until_cancelled_owned(listening)))
                .await;
        }
        let mut entries = shared.inbox.cache.0.lock();
        if entries.changes == it.changes {
            let Keepable { key, pages, bytes, expires, identity, is_public, .. } = *it;
            let identity = identity.filter(|_| !is_public);
            entries.insert(key, Entry { pages: pages.into(), bytes, expires, identity });
        }
    }
}

impl Client {
    /// Forgets the lists and resources that are [kept](crate::ClientConfig::cache), so that the server
    /// is asked for them again.
    pub fn clear_cache(&self) {
        self.shared.inbox.cache.clear();
    }

    pub(super) async fn look_up(&self, key: Key) -> Lookup {
        let (inbox, connections) = (&self.shared.inbox, &self.shared.connections);
        let Some(connection) =
            connections.alive().filter(|it| inbox.config.caches && it.is_modern())
        else {
            return Lookup::Missing(Fetch::default());
        };
        let (identity, now) = (connections.identity(&connection).await, Instant::now());
        let entries = inbox.cache.0.lock();
        if let Some(entry) = entries.by_key.get(&key)
            && now < entry.expires
            && entry.identity.is_none_or(|owner| Some(owner) == identity)
        {
            return Lookup::Kept(entry.pages.clone());
        }
        let bytes = if let Key::Resource(uri) = &key { uri.len() } else { 0 };
        Lookup::Missing(Fetch(Some(Box::new(Keepable {
            key,
            connection,
            changes: entries.changes,
            identity,
            is_public: true,
            expires: now + MAX_TTL,
            pages: Vec::new(),
            bytes,
        }))))
    }
}
