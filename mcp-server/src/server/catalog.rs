//! Things with unique names, listed in pages in the order in which they were added.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Serialize;

use mcp_core::{
    Error, ErrorKind, RawJson, Reply, Request, exchange::Quoted, protocol::ListParams,
    schema::replies,
};
use parking_lot::Mutex;

pub(super) struct Catalog<T> {
    noun: &'static str,
    /// The member of a list result that holds the entries.
    pub(super) plural: &'static str,
    /// Whether anything was ever added. A capability is never taken back.
    offered: AtomicBool,
    /// Whether the server has said that entries come later.
    expects_more: AtomicBool,
    entries: Mutex<Entries<T>>,
}

struct Entries<T> {
    by_name: BTreeMap<String, Arc<Entry<T>>>,
    in_order: BTreeMap<u64, Arc<Entry<T>>>,
    added: u64,
}

pub(super) struct Entry<T> {
    pub(super) listing: Listing,
    pub(super) position: u64,
    pub(super) item: T,
}

#[derive(Clone)]
pub(super) struct Listing {
    pub(super) name: String,
    /// Serialized once.
    pub(super) json: RawJson,
    /// Whether every revision takes it as it is.
    pub(super) is_plain: bool,
    /// The same in all copies of one registration, whatever their names.
    pub(super) origin: Arc<()>,
}

impl Listing {
    pub(super) fn new(name: &str, listed: &impl Serialize) -> Result<Self, Error> {
        Ok(Self {
            name: name.into(),
            json: RawJson::new(listed)?,
            is_plain: true,
            origin: Arc::default(),
        })
    }
}

impl<T> Catalog<T> {
    pub(super) fn new(noun: &'static str, plural: &'static str) -> Self {
        let entries =
            Mutex::new(Entries { by_name: BTreeMap::new(), in_order: BTreeMap::new(), added: 0 });
        Self { noun, plural, offered: false.into(), expects_more: false.into(), entries }
    }

    pub(super) fn is_offered(&self) -> bool {
        self.offered.load(Relaxed)
    }

    pub(super) fn offer(&self) {
        self.offered.store(true, Relaxed);
    }

    pub(super) fn expect_more(&self) {
        self.expects_more.store(true, Relaxed);
        self.offer();
    }

    pub(super) fn expects_more(&self) -> bool {
        self.expects_more.load(Relaxed)
    }

    pub(super) fn add(&self, listing: Listing, item: T) -> Result<Arc<Entry<T>>, Error> {
        let (name, mut entries) = (&listing.name, self.entries.lock());
        if name.is_empty() {
            return Err(self.mistake(name, "needs a name"));
        }
        if entries.by_name.contains_key(name) {
            return Err(self.mistake(name, "is registered twice"));
        }
        entries.added += 1;
        let entry = Arc::new(Entry { listing, position: entries.added, item });
        entries.by_name.insert(entry.listing.name.clone(), entry.clone());
        entries.in_order.insert(entry.position, entry.clone());
        self.offer();
        Ok(entry)
    }

    /// Leaves another registration with that name alone.
    pub(super) fn remove(&self, Listing { name, origin, .. }: &Listing) -> bool {
        // Dropped after the lock, as it holds a user's function.
        let _removed;
        let mut entries = self.entries.lock();
        let is_there =
            entries.by_name.get(name).is_some_and(|it| Arc::ptr_eq(&it.listing.origin, origin));
        _removed = is_there
            .then(|| entries.by_name.remove(name).map(|it| entries.in_order.remove(&it.position)));
        is_there
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Entry<T>>> {
        self.entries.lock().by_name.get(name).cloned()
    }

    /// `test` runs under the lock, and so must be no code of a user's.
    pub(super) fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        self.entries.lock().in_order.values().any(|entry| test(&entry.item))
    }

    /// The entries after `position`. The lock is not held between them, so user code may run there.
    pub(super) fn after(&self, mut position: u64) -> impl Iterator<Item = Arc<Entry<T>>> {
        std::iter::from_fn(move || {
            let entry = self.entries.lock().in_order.range(position + 1..).next()?.1.clone();
            position = entry.position;
            Some(entry)
        })
    }

    /// One page. Its cursor names its last entry, and so stays good until that entry is removed.
    pub(super) fn list(
        &self,
        request: &Request,
        page_size: usize,
        is_visible: impl Fn(&Entry<T>) -> bool,
    ) -> Result<Reply, Error> {
        let start = match self.start(request)? {
            Some(entry) if !is_visible(&entry) => return Err(stale()),
            entry => entry.map_or(0, |entry| entry.position),
        };
        let mut visible = self.after(start).filter(|entry| is_visible(entry));
        let page: Vec<_> = visible.by_ref().take(page_size).collect();
        let next = match (page.last(), visible.next()) {
            (Some(last), Some(_)) => format!(r#","nextCursor":"{}""#, self.cursor(last)),
            _ => String::new(),
        };
        let listings: Vec<_> = page.iter().map(|entry| entry.listing.json.as_str()).collect();
        let json = format!(r#"{{"{}":[{}]{next}}}"#, self.plural, listings.join(","));
        let is_plain = page.iter().all(|entry| entry.listing.is_plain);
        replies::written(json, is_plain)
    }

    /// The entry that the request's cursor names.
    pub(super) fn start(&self, request: &Request) -> Result<Option<Arc<Entry<T>>>, Error> {
        let cursor = request.params::<ListParams>()?.cursor.filter(|cursor| !cursor.is_empty());
        cursor.map(|cursor| self.resolve(&cursor).ok_or_else(stale)).transpose()
    }

    fn cursor(&self, entry: &Entry<T>) -> String {
        BASE64_URL_SAFE_NO_PAD
            .encode(format!("{}:{}:{}", self.plural, entry.position, entry.listing.name))
    }

    fn resolve(&self, cursor: &str) -> Option<Arc<Entry<T>>> {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
        self.get(text.splitn(3, ':').last()?).filter(|entry| self.cursor(entry) == cursor)
    }

    pub(super) fn unknown(&self, name: &str) -> Error {
        Error::invalid_params(format!("Unknown {} {}", self.noun, Quoted(name)))
    }

    pub(super) fn mistake(&self, name: &str, reason: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Config, format!("The {} {} {reason}", self.noun, Quoted(name)))
    }
}

pub(super) fn stale() -> Error {
    Error::invalid_params("The cursor is stale or unknown; list again from the start")
}
