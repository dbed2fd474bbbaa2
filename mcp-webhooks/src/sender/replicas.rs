//! Subscriptions in a store: their records, who owns each, and the signals between replicas.
//!
//! A record names its *owner*, the one replica that delivers it. A replica has one lease for all that it owns, and none
//! while it owns nothing. A subscription that has ended leaves an empty record for a while, so that its owner can tell
//! an `events/unsubscribe` from a store that has lost the record.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use mcp_core::{
    Error, random,
    store::{self, Heard, Lease, Store, Topic, Update},
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{directory::Directory, record::Record};

pub(super) const LEASE_LIFETIME: Duration = Duration::from_secs(6);
pub(super) const RENEWAL: Duration = Duration::from_secs(2);
/// How long an owner is given to hand a subscription over, and how often its record is looked at meanwhile.
const HANDOVER_TIME: Duration = Duration::from_secs(2);
const HANDOVER_INTERVAL: Duration = Duration::from_millis(25);
const EMPTY_RECORD_LIFETIME: Duration = Duration::from_secs(60);

/// What replicas tell each other. The records are the truth, and a signal only makes a change known sooner.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Signal {
    /// The record of this subscription has ended, or has a new owner.
    Changed(String),
    /// Another replica has taken a refresh, and waits for `owner` to let the subscription go.
    Wanted { id: String, owner: u64 },
    /// A replica has begun to own subscriptions, or has stopped.
    Owners,
}

/// What an owner finds when it looks at a record.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Ours,
    /// It has ended, or has another owner.
    NotOurs,
    /// The store has lost it.
    Missing,
}

/// This replica's way to the subscriptions of all replicas.
pub(super) struct Replicas {
    /// This replica, as records name it.
    pub(super) id: u64,
    store: Arc<dyn Store>,
    signals: Topic<Signal>,
    lease: Lease,
    has_lease: Mutex<bool>,
    /// Absent if no caller can be restored, since nobody then looks for subscriptions.
    pub(super) directory: Option<Directory>,
}

fn record_key(id: &str) -> String {
    format!("webhook:{id}")
}

fn lease_key(replica: u64) -> String {
    format!("webhook-lease:{replica:x}")
}

/// The record in `bytes`, unless there is none or it is empty.
fn read(bytes: Option<&[u8]>) -> Result<Option<Record>, Error> {
    bytes.map_or(Ok(None), store::decode)
}

fn write<T>(record: &Record, lifetime: Duration, outcome: T) -> Result<Update<T>, Error> {
    // A store takes no lifetime of zero.
    let lifetime = lifetime.max(Duration::from_millis(1));
    Ok(Update::Write { record: store::encode(record)?, lifetime, outcome })
}

impl Replicas {
    pub(super) fn new(store: Arc<dyn Store>, restores_callers: bool) -> Self {
        let id = random::number();
        Self {
            id,
            signals: Topic::new(store.clone(), "webhooks"),
            lease: Lease::new(store.clone(), lease_key(id), Vec::from("1"), LEASE_LIFETIME),
            has_lease: Mutex::new(false),
            directory: restores_callers.then(|| Directory::new(store.clone())),
            store,
        }
    }

    pub(super) fn signals(&self) -> impl Stream<Item = Heard<Signal>> + Send + Unpin + use<> {
        self.signals.subscribe()
    }

    async fn signal(&self, signal: Signal) {
        // The store logs its own failures.
        let _ = self.signals.publish(&signal).await;
    }

    pub(super) async fn load(&self, id: &str) -> Result<Option<Record>, Error> {
        read(self.store.load(&record_key(id), None).await?.as_deref())
    }

    pub(super) async fn is_alive(&self, replica: u64) -> Result<bool, Error> {
        Ok(self.store.load(&lease_key(replica), None).await?.is_some())
    }

    /// Takes the lease, unless this replica has it. That must come before a record names it.
    async fn take_lease(&self) -> Result<(), Error> {
        let mut has_lease = self.has_lease.lock().await;
        if !*has_lease {
            self.renew_lease().await?;
            *has_lease = true;
        }
        Ok(())
    }

    async fn renew_lease(&self) -> Result<(), Error> {
        self.lease.renew().await?;
        if let Some(directory) = &self.directory
            && directory.add_owner(self.id).await?
        {
            self.signal(Signal::Owners).await;
        }
        Ok(())
    }

    /// Renews the lease, or gives it up if this replica `owns_nothing`.
    pub(super) async fn tend_lease(&self, owns_nothing: impl Fn() -> bool) -> Result<(), Error> {
        let mut has_lease = self.has_lease.lock().await;
        if !*has_lease {
            return Ok(());
        }
        if !owns_nothing() {
            return self.renew_lease().await;
        }
        *has_lease = false;
        if let Some(directory) = &self.directory {
            directory.remove_owner(self.id).await?;
        }
        self.lease.release().await
    }

    /// Gives the lease up for good. This replica stays among the owners, so the others search for what it has left.
    pub(super) async fn leave(&self) -> Result<(), Error> {
        if std::mem::take(&mut *self.has_lease.lock().await) {
            self.lease.release().await?;
            self.signal(Signal::Owners).await;
        }
        Ok(())
    }

    /// Stores `new` as this replica's, with the progress of the record that it replaces. That one is returned.
    pub(super) async fn claim(
        &self,
        new: &Record,
        grant: Duration,
    ) -> Result<Option<Record>, Error> {
        self.take_lease().await?;
        self.list(new).await?;
        self.wait_for_handover(&new.id).await?;
        let earlier = store::update(&*self.store, &record_key(&new.id), |bytes| {
            let earlier = read(bytes)?;
            let mut record = Record { owner: Some(self.id), ..new.clone() };
            if let Some(earlier) = &earlier {
                record = record.continuing(earlier);
            }
            write(&record, grant, earlier)
        })
        .await?;
        if earlier.as_ref().is_some_and(|earlier| earlier.owner.is_some()) {
            self.signal(Signal::Changed(new.id.clone())).await;
        }
        Ok(earlier)
    }

    /// Asks a live owner to stop and to store how far it has come, so that nothing is sent twice.
    async fn wait_for_handover(&self, id: &str) -> Result<(), Error> {
        let Some(owner) = self.owner_of(id).await? else { return Ok(()) };
        if owner == self.id || !self.is_alive(owner).await? {
            return Ok(());
        }
        self.signal(Signal::Wanted { id: id.to_owned(), owner }).await;
        let deadline = Instant::now() + HANDOVER_TIME;
        while Instant::now() < deadline && self.owner_of(id).await? == Some(owner) {
            sleep(HANDOVER_INTERVAL).await;
        }
        Ok(())
    }

    async fn owner_of(&self, id: &str) -> Result<Option<u64>, Error> {
        Ok(self.load(id).await?.and_then(|record| record.owner))
    }

    /// Becomes the owner of an `orphan`, unless another replica has come first. Returns its record as it is now.
    pub(super) async fn adopt(&self, orphan: &Record) -> Result<Option<Record>, Error> {
        self.take_lease().await?;
        store::update(&*self.store, &record_key(&orphan.id), |bytes| match read(bytes)? {
            Some(record) if record.owner == orphan.owner => {
                let record = Record { owner: Some(self.id), ..record };
                write(&record, record.terms.expires.left(), Some(record.clone()))
            }
            _ => Ok(Update::Keep(None)),
        })
        .await
    }

    /// Enters a new or refreshed record in the directory.
    pub(super) async fn list(&self, record: &Record) -> Result<(), Error> {
        let Some(directory) = &self.directory else { return Ok(()) };
        directory.add(&record.id, record.terms.expires).await
    }

    /// Writes `record`, if this replica still owns it and it has changed.
    pub(super) async fn save(
        &self,
        record: &Record,
        lifetime: Duration,
    ) -> Result<Standing, Error> {
        let encoded = store::encode(record)?;
        store::update(&*self.store, &record_key(&record.id), |bytes| {
            match self.standing(bytes)? {
                Standing::Ours if bytes != Some(&encoded) => {
                    write(record, lifetime, Standing::Ours)
                }
                standing => Ok(Update::Keep(standing)),
            }
        })
        .await
    }

    fn standing(&self, bytes: Option<&[u8]>) -> Result<Standing, Error> {
        Ok(match read(bytes)? {
            Some(record) if record.owner == Some(self.id) => Standing::Ours,
            None if bytes.is_none() => Standing::Missing,
            _ => Standing::NotOurs,
        })
    }

    /// Ends a subscription if it is there and `may_end` agrees, and says whether it did.
    pub(super) async fn end(
        &self,
        id: &str,
        may_end: impl Fn(&Record) -> bool,
    ) -> Result<bool, Error> {
        let ended = store::update(&*self.store, &record_key(id), |bytes| match read(bytes)? {
            Some(record) if may_end(&record) => Ok(Update::Write {
                record: store::encode(&None::<Record>)?,
                lifetime: EMPTY_RECORD_LIFETIME,
                outcome: Some(record),
            }),
            _ => Ok(Update::Keep(None)),
        })
        .await?;
        let Some(record) = ended else { return Ok(false) };
        self.signal(Signal::Changed(id.to_owned())).await;
        if let Some(directory) = &self.directory {
            // An entry that is left over expires by itself.
            let _ = directory.remove(id, record.terms.expires).await;
        }
        Ok(true)
    }
}
