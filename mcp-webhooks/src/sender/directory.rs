//! The lists by which a replica finds the subscriptions of one that has gone, since a store cannot be searched.
//!
//! One record lists the replicas that may own subscriptions. The ids of the subscriptions are spread over *pages*, so
//! that a change rewrites few of them. A list may have too much, but never too little: an entry is made first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mcp_core::{
    Error,
    store::{self, Store, Update},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{grant::LONGEST_GRANT, record::Time};

const OWNERS_KEY: &str = "webhook-owners";
const LIFETIME: Duration = LONGEST_GRANT.saturating_add(Duration::from_secs(3600));

/// When each subscription expires, by its id.
type Page = BTreeMap<String, Time>;

pub(super) struct Directory(Arc<dyn Store>);

fn page_key(page: u8) -> String {
    format!("webhook-page:{page:02x}")
}

/// An id ends in hex digits, and the last two are its page.
fn page_key_of(id: &str) -> String {
    let digits = id.get(id.len().saturating_sub(2)..).unwrap_or_default();
    page_key(u8::from_str_radix(digits, 16).unwrap_or_default())
}

fn read<List: Default + DeserializeOwned>(bytes: Option<&[u8]>) -> Result<List, Error> {
    bytes.map_or_else(|| Ok(List::default()), store::decode)
}

impl Directory {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        Self(store)
    }

    pub(super) async fn owners(&self) -> Result<BTreeSet<u64>, Error> {
        read(self.0.load(OWNERS_KEY, None).await?.as_deref())
    }

    /// Lists a replica, and has the list last. Says whether the replica is new to it.
    pub(super) async fn add_owner(&self, replica: u64) -> Result<bool, Error> {
        self.0.load(OWNERS_KEY, Some(LIFETIME)).await?;
        self.edit(OWNERS_KEY, |owners: &mut BTreeSet<u64>| owners.insert(replica)).await
    }

    pub(super) async fn remove_owner(&self, replica: u64) -> Result<(), Error> {
        self.edit(OWNERS_KEY, |owners: &mut BTreeSet<u64>| owners.remove(&replica)).await.map(drop)
    }

    pub(super) async fn ids_on(&self, page: u8) -> Result<Vec<String>, Error> {
        let page: Page = read(self.0.load(&page_key(page), None).await?.as_deref())?;
        Ok(page.into_keys().collect())
    }

    pub(super) async fn add(&self, id: &str, expires: Time) -> Result<(), Error> {
        let now = Time::now();
        let key = page_key_of(id);
        let added = self.edit(&key, |page: &mut Page| {
            page.retain(|_, expires| *expires > now);
            page.insert(id.to_owned(), expires);
            true
        });
        added.await.map(drop)
    }

    /// Removes an entry, unless a new subscription with the same id has made it anew.
    pub(super) async fn remove(&self, id: &str, expires: Time) -> Result<(), Error> {
        let key = page_key_of(id);
        let removed = self.edit(&key, |page: &mut Page| {
            page.get(id) == Some(&expires) && page.remove(id).is_some()
        });
        removed.await.map(drop)
    }

    /// Applies `change` to a list. Both say whether anything has changed.
    async fn edit<List: Default + Serialize + DeserializeOwned>(
        &self,
        key: &str,
        change: impl Fn(&mut List) -> bool,
    ) -> Result<bool, Error> {
        store::update(&*self.0, key, |bytes| {
            let mut list = read(bytes)?;
            if !change(&mut list) {
                return Ok(Update::Keep(false));
            }
            Ok(Update::Write { record: store::encode(&list)?, lifetime: LIFETIME, outcome: true })
        })
        .await
    }
}
