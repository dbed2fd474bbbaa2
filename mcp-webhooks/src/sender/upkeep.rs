//! What a replica does in the background: it hears the others, keeps its lease, and adopts the subscriptions of one
//! that has gone.
//!
//! While all replicas live, the work grows with their number and not with that of the subscriptions. While there are no
//! subscriptions, the store is not asked anything.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all};
use mcp_core::{Error, random, store::Heard};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    directory::Directory,
    engine::Engine,
    replicas::{LEASE_LIFETIME, RENEWAL, Replicas, Signal},
    running::{Command, Running},
};

/// How often the leases of the other owners are looked at.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a replica waits before it searches again for subscriptions that it had no room for.
const SEARCH_INTERVAL: Duration = Duration::from_secs(30);

/// Runs until the engine stops.
pub(super) async fn run(engine: Arc<Engine>) {
    let services = &engine.services;
    let Some(replicas) = &services.replicas else { return };
    let owners_changed = Notify::new();
    let work = async {
        tokio::join!(
            listen(replicas, &services.running, &owners_changed),
            keep_lease(replicas, &services.running),
            watch_owners(&engine, replicas, &owners_changed),
        )
    };
    services.stopping.run_until_cancelled(work).await;
}

/// A missed signal about a subscription does no harm, since its owner looks at the record before it posts.
async fn listen(replicas: &Replicas, running: &Running, owners_changed: &Notify) {
    let mut signals = replicas.signals();
    while let Some(heard) = signals.next().await {
        match heard {
            Heard::Message(Signal::Changed(id)) => running.offer(&id, Command::Check),
            Heard::Message(Signal::Wanted { id, owner }) if owner == replicas.id => {
                running.offer(&id, Command::HandOver);
            }
            Heard::Message(Signal::Wanted { .. }) => {}
            Heard::Message(Signal::Owners) | Heard::Gap | Heard::Unreadable => {
                owners_changed.notify_one();
            }
        }
    }
}

async fn keep_lease(replicas: &Replicas, running: &Running) {
    loop {
        sleep(RENEWAL).await;
        // The store logs its own failures, and the next turn tries again.
        let _ = replicas.tend_lease(|| running.is_empty()).await;
    }
}

async fn watch_owners(engine: &Engine, replicas: &Replicas, owners_changed: &Notify) {
    let Some(directory) = &replicas.directory else { return };
    let mut search = Search { engine, replicas, directory, is_unfinished: false };
    owners_changed.notified().await;
    loop {
        match search.look().await {
            Ok(Found::NoOwners) => owners_changed.notified().await,
            Ok(Found::AllOwned) => drop(timeout(LOOK_INTERVAL, owners_changed.notified()).await),
            Ok(Found::Orphans) => sleep(SEARCH_INTERVAL).await,
            // Leases run out while the store is away, so their holders get the time to take them again.
            Err(_) => sleep(LEASE_LIFETIME).await,
        }
    }
}

/// How the subscriptions stand after a look.
enum Found {
    NoOwners,
    AllOwned,
    /// Some have no owner, and this replica could not adopt them.
    Orphans,
}

struct Search<'a> {
    engine: &'a Engine,
    replicas: &'a Replicas,
    directory: &'a Directory,
    /// Whether the last search has failed in part. A write that has failed may still have made this replica an owner.
    is_unfinished: bool,
}

impl Search<'_> {
    /// Looks for owners that have no lease, and adopts their subscriptions.
    async fn look(&mut self) -> Result<Found, Error> {
        let owners = self.directory.owners().await?;
        if owners.is_empty() && !self.is_unfinished {
            return Ok(Found::NoOwners);
        }
        let mut gone = BTreeSet::new();
        for owner in owners {
            if !self.replicas.is_alive(owner).await? {
                gone.insert(owner);
            }
        }
        if !gone.is_empty() || self.is_unfinished {
            self.is_unfinished = true;
            if !self.adopt_all(&gone).await? {
                return Ok(Found::Orphans);
            }
            self.is_unfinished = false;
        }
        for owner in gone {
            self.directory.remove_owner(owner).await?;
        }
        Ok(Found::AllOwned)
    }

    /// Says whether every subscription has an owner now.
    async fn adopt_all(&self, gone: &BTreeSet<u64>) -> Result<bool, Error> {
        let mut is_complete = true;
        // Each replica begins at another page, so that they share the subscriptions out.
        let first_page = random::number() as u8;
        for page in 0..=u8::MAX {
            let ids = self.directory.ids_on(page.wrapping_add(first_page)).await?;
            for outcome in join_all(ids.iter().map(|id| self.adopt_if_orphan(id, gone))).await {
                if let Err(error) = outcome
                    && std::mem::take(&mut is_complete)
                {
                    tracing::warn!("some webhooks of another replica are not taken over: {error}");
                }
            }
        }
        Ok(is_complete)
    }

    async fn adopt_if_orphan(&self, id: &str, gone: &BTreeSet<u64>) -> Result<(), Error> {
        let Some(record) = self.replicas.load(id).await? else { return Ok(()) };
        let is_orphan = match record.owner {
            Some(owner) if owner == self.replicas.id => {
                self.engine.services.running.get(id).is_none()
            }
            Some(owner) => gone.contains(&owner),
            None => true,
        };
        if is_orphan { self.engine.adopt(&record).await } else { Ok(()) }
    }
}
