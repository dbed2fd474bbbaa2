//! The entries of one list, by name and in the order in which they were added.
//!
//! Names are unique, and a position is never given out twice. No code of a user's runs under the lock, not even
//! the `Drop` of a function that is removed.
//!
//! The *name* of a resource is its URI. A [*part*](crate::parts) is a server that was merged into another, its
//! *whole*. The whole's catalog has a copy of each of the part's entries.

use std::{collections::BTreeMap, fmt, sync::Arc};

use mcp_core::{
    Context, Error, ErrorKind, RawJson, exchange::Quoted, lists::List, protocol::Resource,
};
use parking_lot::Mutex;
use serde::Serialize;

use crate::{filters::Subject, parts::Part, work::Work};

/// What a catalog holds: a tool, a prompt, a resource or a resource template, with its function.
pub(crate) trait Item: Sized + Send + Sync + 'static {
    /// The list that items of this type are in.
    fn list() -> &'static List;

    /// What filters see of this item. For a template that is being read, `uri` is the URI that is read.
    fn subject(&self, uri: Option<&str>) -> Subject;

    /// The resources that filters must show to a caller too, if that caller is to see this item.
    fn shown_only_with(&self) -> &[Arc<Resource>] {
        &[]
    }

    /// The copy of this item of `part` that the whole lists.
    fn copy_for_whole(&self, part: &Part) -> Self;

    /// The error for a caller who names an item that does not exist, or that is hidden from that caller.
    fn unknown(name: &str) -> Error {
        Self::list().unknown(name)
    }

    /// The error for a program that registers an item wrongly. `reason` ends the sentence.
    fn mistake(name: &str, reason: impl fmt::Display) -> Error {
        let noun = Self::list().noun;
        Error::new(ErrorKind::Config, format!("The {noun} {} {reason}", Quoted(name)))
    }
}

/// How an item appears in its list.
#[derive(Clone)]
pub(crate) struct Listing {
    /// The name of a tool or a prompt, the URI of a resource, or the text of a template.
    pub(crate) name: String,
    /// The normal spelling of a resource's URI, if the URI is listed in another spelling.
    pub(crate) normal_uri: Option<String>,
    /// The definition, which is serialized only once.
    pub(crate) json: RawJson,
    /// Whether the definition suits every revision of the protocol, so that it is never rewritten for an older one.
    pub(crate) is_plain: bool,
    /// Its address identifies one registration: all copies in wholes share it, whatever their names.
    pub(crate) registration: Arc<()>,
}

impl Listing {
    pub(crate) fn new(name: &str, definition: &impl Serialize) -> Result<Self, Error> {
        Ok(Self {
            name: name.into(),
            normal_uri: None,
            json: RawJson::new(definition)?,
            is_plain: true,
            registration: Arc::default(),
        })
    }
}

/// An item in a catalog.
pub(crate) struct Entry<T> {
    pub(crate) listing: Listing,
    /// Its place in the order of the list, counted from 1.
    pub(crate) position: u64,
    pub(crate) item: T,
    /// What this entry is a copy of, if it comes from a part.
    pub(crate) original: Option<Original<T>>,
}

/// The entry of a part that an entry of the whole stands for.
pub(crate) struct Original<T> {
    pub(crate) part: Arc<Part>,
    pub(crate) entry: Arc<Entry<T>>,
}

impl<T> Entry<T> {
    /// Calls `start` with the item and the context of the server that has registered it. Each part on the way
    /// there maps the errors of the work.
    pub(crate) fn start_in_own_server<E>(
        &self,
        cx: Context,
        start: impl FnOnce(&T, Context) -> Result<Work, E>,
    ) -> Result<Work, E> {
        let Some(Original { part, entry }) = &self.original else {
            return start(&self.item, cx);
        };
        let work = entry.start_in_own_server(part.context(cx), start)?;
        Ok(part.errors.apply_to(work))
    }
}

/// The entries of one list of one server.
pub(crate) struct Catalog<T>(Mutex<Indexes<T>>);

struct Indexes<T> {
    by_name: BTreeMap<String, Arc<Entry<T>>>,
    by_position: BTreeMap<u64, Arc<Entry<T>>>,
    /// The listed URIs by their normal spellings, where the two differ.
    listed_uris: BTreeMap<String, String>,
    last_position: u64,
}

impl<T> Indexes<T> {
    fn get_by_normal_uri(&self, normal_uri: &str) -> Option<&Arc<Entry<T>>> {
        let listed = self.listed_uris.get(normal_uri).map_or(normal_uri, String::as_str);
        self.by_name.get(listed)
    }
}

impl<T: Item> Catalog<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Indexes {
            by_name: BTreeMap::new(),
            by_position: BTreeMap::new(),
            listed_uris: BTreeMap::new(),
            last_position: 0,
        }))
    }

    /// Adds an entry at the end. It fails if the name is empty or taken, which a URI also is in another spelling.
    pub(crate) fn add(
        &self,
        listing: Listing,
        item: T,
        original: Option<Original<T>>,
    ) -> Result<Arc<Entry<T>>, Error> {
        // A refused `item` is dropped after the lock is released, since parameters are dropped after locals.
        let mut indexes = self.0.lock();
        if listing.name.is_empty() {
            return Err(T::mistake(&listing.name, "needs a name"));
        }
        if indexes.by_name.contains_key(&listing.name) {
            return Err(T::mistake(&listing.name, "is registered twice"));
        }
        let normal_name = listing.normal_uri.as_ref().unwrap_or(&listing.name);
        if let Some(other) = indexes.get_by_normal_uri(normal_name) {
            let reason = format!("is registered twice, also as {}", Quoted(&other.listing.name));
            return Err(T::mistake(&listing.name, reason));
        }
        if let Some(normal_uri) = &listing.normal_uri {
            indexes.listed_uris.insert(normal_uri.clone(), listing.name.clone());
        }
        indexes.last_position += 1;
        let entry = Arc::new(Entry { listing, position: indexes.last_position, item, original });
        indexes.by_name.insert(entry.listing.name.clone(), entry.clone());
        indexes.by_position.insert(entry.position, entry.clone());
        Ok(entry)
    }

    /// Removes the entry with this name, unless it belongs to another registration. The entry is returned, so
    /// that its function is dropped after the lock is released.
    pub(crate) fn remove(&self, name: &str, registration: &Arc<()>) -> Option<Arc<Entry<T>>> {
        let mut indexes = self.0.lock();
        if !Arc::ptr_eq(&indexes.by_name.get(name)?.listing.registration, registration) {
            return None;
        }
        let entry = indexes.by_name.remove(name)?;
        indexes.by_position.remove(&entry.position);
        indexes.listed_uris.retain(|_, listed| listed != name);
        Some(entry)
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Entry<T>>> {
        self.0.lock().by_name.get(name).cloned()
    }

    /// The entry whose URI is `normal_uri`, in whichever spelling it is listed.
    pub(crate) fn get_by_normal_uri(&self, normal_uri: &str) -> Option<Arc<Entry<T>>> {
        self.0.lock().get_by_normal_uri(normal_uri).cloned()
    }

    /// Whether any entry passes `test`, which runs under the lock and so must call no code of a user's.
    pub(crate) fn any(&self, test: impl Fn(&Entry<T>) -> bool) -> bool {
        self.0.lock().by_position.values().any(|entry| test(entry))
    }

    /// The entries whose names begin with `prefix`, in the order of their names.
    #[cfg(feature = "skills")]
    pub(crate) fn starting_with(&self, prefix: &str) -> Vec<Arc<Entry<T>>> {
        let indexes = self.0.lock();
        let from_prefix = indexes.by_name.range(prefix.to_owned()..);
        let matching = from_prefix.take_while(|(name, _)| name.starts_with(prefix));
        matching.map(|(_, entry)| entry.clone()).collect()
    }

    /// All entries in order. The lock is not held between them, so a user's code may run there.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Arc<Entry<T>>> {
        self.entries_after(0)
    }

    /// [`Catalog::entries`], starting after `position`.
    pub(crate) fn entries_after(&self, mut position: u64) -> impl Iterator<Item = Arc<Entry<T>>> {
        std::iter::from_fn(move || {
            let indexes = self.0.lock();
            let (_, entry) = indexes.by_position.range(position + 1..).next()?;
            position = entry.position;
            Some(entry.clone())
        })
    }
}
