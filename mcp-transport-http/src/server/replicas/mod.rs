//! Legacy sessions that any replica can serve.
//!
//! The store has each session's record, and a replica that is asked makes itself a copy. A call runs
//! where it arrived; answers and cancellations reach it over the bus, and its stream through a log.

mod inbox;
pub(super) mod records;
mod signals;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use mcp_core::{
    Endpoint, Error, RawJson,
    exchange::{Message, Peer, Snapshot},
    store::{self, Store},
};
use tokio::{sync::watch, task::JoinSet};

pub(super) use self::inbox::is_for_a_running_call;
use self::{
    inbox::Allowance,
    records::{Event, Record},
};
use super::{
    sessions::{Lease, Sessions},
    streams::Followers,
};
use crate::{HttpConfig, guard::SessionId};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);
/// How often a record is tried while other replicas keep changing it.
const MAX_SWAPS: usize = 100;

pub(super) struct Replica {
    pub(super) id: u32,
    pub(super) endpoint: Endpoint,
    pub(super) store: Arc<dyn Store>,
    pub(super) config: HttpConfig,
    _tasks: JoinSet<()>,
}

/// What a replica knows of a session beyond its [`Peer`]. Streams watch it.
#[derive(Default)]
pub(super) struct Known {
    /// The record as last applied. Empty until it is stored.
    record: Bytes,
    revision: u64,
    /// The session's own stream.
    pub(super) listening: Option<u32>,
    pub(super) followers: Followers,
    /// How many signals have asked for the record to be loaded again, and are not yet served.
    reloads: u32,
    inbox: Allowance,
}

pub(super) type Copy = watch::Sender<Known>;

impl Replica {
    pub(super) fn new(
        endpoint: &Endpoint,
        config: &HttpConfig,
        sessions: Weak<Sessions>,
    ) -> Option<Self> {
        let (store, id, mut tasks) =
            (endpoint.store()?.clone(), (mcp_core::random::number() as u32), JoinSet::new());
        tasks.spawn(signals::listen(&*store, sessions));
        let (beating, key) = (store.clone(), records::replica_key(id));
        tasks.spawn(async move {
            loop {
                if let Ok(None) = beating.load(&key, Some(3 * HEARTBEAT)).await {
                    let _ = beating.swap(&key, None, b"", 3 * HEARTBEAT).await;
                }
                tokio::time::sleep(HEARTBEAT).await;
            }
        });
        Some(Self { id, endpoint: endpoint.clone(), store, config: config.clone(), _tasks: tasks })
    }

    /// The session's record, whose life this extends. It is the one round trip of a quick call.
    async fn load(&self, session: SessionId) -> Result<Option<Bytes>, Error> {
        self.store
            .load(&records::session_key(session), Some(self.config.session_idle_timeout))
            .await
    }

    /// How often a stream shows that it is still there, well within the time in which anything expires.
    pub(super) fn upkeep(&self) -> Duration {
        let shortest = self.config.abandon_timeout.min(self.config.session_idle_timeout);
        (shortest / 4).clamp(Duration::from_millis(10), Duration::from_secs(3600))
    }

    /// This replica's copy of the session, brought up to date, if `caller` has such a session.
    pub(super) async fn find(
        &self,
        sessions: &Arc<Sessions>,
        id: SessionId,
        request: &http::request::Parts,
    ) -> Result<Option<Lease>, Error> {
        let (caller, Some(bytes)) = (crate::guard::identity(request), self.load(id).await?) else {
            sessions.lease(id, |_| true).inspect(Lease::end);
            return Ok(None);
        };
        let lease = match sessions.lease(id, |owner| owner == caller) {
            Some(lease) => lease,
            None if store::decode::<Record>(&bytes)?.owner.as_deref() != caller => return Ok(None),
            None => sessions.insert(id, Peer::new(&self.endpoint, super::session_info(request)))?,
        };
        lease.apply(bytes, false).await?;
        Ok(Some(lease))
    }
}

impl Lease {
    /// Brings the copy up to a record, unless it has seen a later one.
    async fn apply(&self, bytes: Bytes, anew: bool) -> Result<(), Error> {
        let Some((_, copy)) =
            self.shared().filter(|(_, copy)| anew || copy.borrow().record != bytes)
        else {
            return Ok(());
        };
        let (record, mut subscribing) = (store::decode::<Record>(&bytes)?, None);
        copy.send_if_modified(|known| {
            if record.revision >= known.revision {
                (known.record, known.revision, known.listening) =
                    (bytes, record.revision, record.listening);
                subscribing = Some(self.peer().restore(record.state, anew));
            }
            subscribing.is_some()
        });
        // On a task, because this is the only time that they are made.
        if let Some(subscribing) = subscribing {
            tokio::spawn(subscribing).await.map_err(Error::other)?;
        }
        Ok(())
    }

    /// Also extends the session's life. If the store is away, it says so when it is back.
    pub(super) async fn reload(&self) {
        // One that is still shaking hands has no record yet, and has not ended.
        let is_stored = |(_, copy): &(_, &Copy)| !copy.borrow().record.is_empty();
        let Some((replica, _)) = self.shared().filter(is_stored) else { return };
        match replica.load(self.id()).await {
            Ok(Some(bytes)) => drop(self.apply(bytes, false).await),
            Ok(None) => self.end(),
            Err(_) => {}
        }
    }

    /// Changes the record, tells the other replicas, and returns the record as it now is.
    async fn update(
        &self,
        replica: &Replica,
        mut change: impl FnMut(&mut Record) -> Result<(), Error>,
    ) -> Result<Bytes, Error> {
        let (key, lifetime) =
            (records::session_key(self.id()), replica.config.session_idle_timeout);
        for _ in 0..MAX_SWAPS {
            let old = replica
                .load(self.id())
                .await?
                .ok_or_else(|| Error::invalid_request("The session has ended"))?;
            let mut record: Record = store::decode(&old)?;
            change(&mut record)?;
            record.revision += 1;
            let new = store::encode(&record)?;
            if replica.store.swap(&key, Some(&old), &new, lifetime).await? {
                return replica.tell(self.id(), Event::Changed).await.map(|()| new.into());
            }
        }
        Err(store::unavailable("the session's record keeps changing"))
    }

    /// Makes `stream` the session's own, and says whether it had another. If one was `lost`, that must be it.
    pub(super) async fn listen_on(
        &self,
        replica: &Replica,
        stream: u32,
        lost: Option<u32>,
    ) -> Result<bool, Error> {
        let mut earlier = None;
        let change = |record: &mut Record| {
            // Asked of the record, since our copy may not yet have heard of a newer stream.
            if lost.is_some() && record.listening != lost {
                return Err(Error::invalid_request("A newer stream has taken this one's place"));
            }
            earlier = record.listening.replace(stream);
            Ok(())
        };
        let record = self.update(replica, change).await?;
        // What has been waiting here was sent on the earlier stream, if there was one.
        self.apply(record, earlier.is_some()).await?;
        Ok(earlier.is_some())
    }

    /// Stores a session that has just shaken hands.
    pub(super) async fn publish(&self) -> Result<(), Error> {
        let Some(((replica, copy), state)) = self.shared().zip(self.peer().snapshot()) else {
            return Ok(());
        };
        let record = store::encode(&Record {
            revision: 0,
            owner: self.owner().map(str::to_owned),
            listening: None,
            state,
        })?;
        replica
            .store
            .swap(
                &records::session_key(self.id()),
                None,
                &record,
                replica.config.session_idle_timeout,
            )
            .await?;
        copy.send_modify(|known| known.record = record.into());
        Ok(())
    }

    /// Lets the other replicas have the parts of `message` that concern them.
    pub(super) async fn share(&self, message: &Message) -> Result<(), Error> {
        let Some((replica, _)) = self.shared() else { return Ok(()) };
        for member in message.members() {
            match member {
                Message::Request(_, request) if Snapshot::is_changed_by(request) => {
                    self.update(replica, |record| record.state.note(request)).await?;
                    continue;
                }
                _ if is_for_a_running_call(member) => {}
                _ => continue,
            }
            let json: RawJson = serde_json::from_slice(&member.encode())?;
            self.pass_on(replica, json, matches!(member, Message::Response(..))).await?;
        }
        Ok(())
    }

    /// Ends the session on every replica.
    pub(super) async fn delete(&self) -> Result<(), Error> {
        if let Some((replica, _)) = self.shared() {
            replica.store.remove(&records::session_key(self.id())).await?;
            replica.tell(self.id(), Event::Changed).await?;
        }
        self.end();
        Ok(())
    }
}
