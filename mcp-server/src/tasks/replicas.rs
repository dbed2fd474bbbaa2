//! Tasks in a store: their records, the bus that tells of changes, and the lease of each replica.
//!
//! A replica renews one lease for all that it runs. Whoever reads a task whose runner has none fails it.
//! A store that is full may evict either key, so before anyone acts on a missing one, the replicas are asked
//! to write it again.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Engine,
    record::{Record, TaskId},
};
use mcp_core::{
    Error,
    store::{self, Store, unavailable},
};
use parking_lot::Mutex;

const TOPIC: &str = "tasks";
const LEASE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
/// How many records are edited at once. After an outage every runner comes at the same moment.
const MAX_EDITS: usize = 128;
/// How often an edit starts again because another came first.
const MAX_RACES: usize = 32;
/// How often, and at which interval, a key that was asked for again is looked for.
const RECOVERY_LOOKS: usize = 10;
const RECOVERY_INTERVAL: Duration = Duration::from_millis(50);
/// How many records are looked for at once, since any caller can name one that never was.
const MAX_RECOVERIES: usize = 128;

pub(super) struct Replicas {
    store: Arc<dyn Store>,
    id: u64,
    renewed: Mutex<Option<Instant>>,
    /// When the store was last seen to fail or to come back.
    steady_since: Mutex<Instant>,
    edits: Semaphore,
    recoveries: Semaphore,
    _tasks: JoinSet<()>,
}

/// Who must look at a task's record again.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Audience {
    All,
    Listeners,
    Runner,
    /// The runner's replica only checks that it still has the task.
    Nobody,
    /// The replica that has the task, which writes its record and its lease again if they are missing.
    Keeper,
}

#[derive(Serialize, Deserialize)]
struct Signal {
    /// Its sender has told those in its own process already.
    from: u64,
    task: String,
    runner: u64,
    audience: Audience,
}

fn record_key(id: TaskId) -> String {
    format!("task:{id}")
}

fn lease_key(replica: u64) -> String {
    format!("task-runner:{replica:x}")
}

impl Replicas {
    pub(super) fn join(store: Arc<dyn Store>, engine: Weak<Engine>) -> Self {
        let mut tasks = JoinSet::new();
        tasks.spawn(keep_lease(engine.clone()));
        let hearing = move |message| hear(engine.clone(), message);
        tasks.spawn(store.subscribe(TOPIC).for_each_concurrent(MAX_EDITS, hearing));
        Self {
            store,
            id: mcp_core::random::number(),
            renewed: Mutex::default(),
            steady_since: Mutex::new(Instant::now()),
            edits: Semaphore::new(MAX_EDITS),
            recoveries: Semaphore::new(MAX_RECOVERIES),
            _tasks: tasks,
        }
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    fn unsteady(&self) {
        *self.steady_since.lock() = Instant::now();
    }

    async fn get(&self, key: &str, extend: Option<Duration>) -> Result<Option<Bytes>, Error> {
        self.store.load(key, extend).await.inspect_err(|_| self.unsteady())
    }

    pub(super) async fn put(
        &self,
        id: TaskId,
        old: Option<&[u8]>,
        record: &Record,
    ) -> Result<bool, Error> {
        let (key, new) = (record_key(id), store::encode(record)?);
        self.store.swap(&key, old, &new, record.time_left()).await.inspect_err(|_| self.unsteady())
    }

    /// Says whether there was a lease to renew.
    pub(super) async fn renew(&self) -> Result<bool, Error> {
        let (key, began) = (lease_key(self.id), Instant::now());
        let was_there = self.get(&key, Some(LEASE)).await?.is_some();
        if !was_there {
            self.store.swap(&key, None, &store::encode(&())?, LEASE).await?;
        }
        *self.renewed.lock() = Some(began);
        Ok(was_there)
    }

    pub(super) async fn create(&self, id: TaskId, record: &Record) -> Result<(), Error> {
        if self.renewed.lock().is_none_or(|at| at.elapsed() > 2 * RENEWAL) {
            self.renew().await?;
        }
        // Nobody else has this id, so a refusal is of a write that the store's client has repeated.
        self.put(id, None, record).await.map(drop)
    }

    pub(super) async fn load(&self, id: TaskId) -> Result<Option<Record>, Error> {
        self.get(&record_key(id), None).await?.as_deref().map(store::decode).transpose()
    }

    /// See [`Engine::edit`]. It also says whether the record has changed.
    pub(super) async fn edit(
        &self,
        id: TaskId,
        lost: Option<&Record>,
        change: impl Fn(&mut Record) -> Result<bool, Error>,
    ) -> Result<Option<(bool, Record)>, Error> {
        let _turn = self.edits.acquire().await;
        for _ in 0..MAX_RACES {
            let old = self.get(&record_key(id), None).await?;
            let found = old.as_deref().map(store::decode).transpose()?;
            let Some(mut record) = found.or_else(|| lost.cloned()) else { return Ok(None) };
            let has_changed = change(&mut record)? || old.is_none();
            if !has_changed || self.put(id, old.as_deref(), &record).await? {
                return Ok(Some((has_changed, record)));
            }
        }
        Err(unavailable("the task keeps changing"))
    }

    /// Only the runner's part can fail, since listeners look again by themselves.
    pub(super) async fn tell(
        &self,
        id: TaskId,
        runner: u64,
        audience: Audience,
    ) -> Result<(), Error> {
        let signal = Signal { from: self.id, task: id.to_string(), runner, audience };
        match self.store.publish(TOPIC, &store::encode(&signal)?).await {
            Err(error) if audience == Audience::All && runner != self.id => Err(error),
            _ => Ok(()),
        }
    }

    /// Asks the replica that has a task to write its keys again, and says whether `key` has come back.
    async fn recover(&self, id: TaskId, key: &str) -> Result<bool, Error> {
        self.tell(id, 0, Audience::Keeper).await?;
        for _ in 0..RECOVERY_LOOKS {
            if self.get(key, None).await?.is_some() {
                return Ok(true);
            }
            sleep(RECOVERY_INTERVAL).await;
        }
        Ok(false)
    }

    pub(super) async fn recover_record(&self, id: TaskId) -> Result<(), Error> {
        let Ok(_turn) = self.recoveries.try_acquire() else {
            return Err(unavailable("too many unknown tasks are being looked for"));
        };
        self.recover(id, &record_key(id)).await.map(drop)
    }

    /// Whether the replica that runs a task is gone. One that is not is reminded of it, if need be.
    pub(super) async fn has_lost_runner(&self, id: TaskId, record: &Record) -> Result<bool, Error> {
        let lease = lease_key(record.runner);
        if self.get(&lease, None).await?.is_none() && !self.recover(id, &lease).await? {
            // While the store was away, nobody could renew a lease.
            return Ok(self.steady_since.lock().elapsed() >= LEASE);
        }
        if record.state.answers().is_some() {
            self.tell(id, record.runner, Audience::Runner).await?;
        } else if record.unchanged_for() >= LEASE {
            // A store that fails over can lose the last that a runner wrote.
            self.tell(id, record.runner, Audience::Nobody).await?;
        }
        Ok(false)
    }
}

async fn keep_lease(engine: Weak<Engine>) {
    loop {
        sleep(RENEWAL).await;
        if let Some(engine) = engine.upgrade().filter(|engine| engine.watchers.runs_any())
            && let Some(replicas) = engine.replicas()
        {
            // The store logs its own failures, and the next turn tries again.
            if replicas.renew().await.is_ok_and(|was_there| !was_there) {
                // The records may be lost too, and runners write those again.
                engine.watchers.tell_everyone();
            }
        }
    }
}

async fn hear(engine: Weak<Engine>, message: Option<Bytes>) {
    let Some(engine) = engine.upgrade() else { return };
    let Some(replicas) = engine.replicas() else { return };
    let Some(message) = message else {
        replicas.unsteady();
        return engine.watchers.tell_everyone();
    };
    let Ok(Signal { from, task, runner, audience }) = store::decode(&message) else { return };
    let Some(id) = TaskId::parse(&task).filter(|_| from != replicas.id) else { return };
    if audience == Audience::Keeper {
        // If it fails, the next poll asks again.
        return drop(engine.restore(id).await);
    }
    engine.tell(id, audience);
    if runner == replicas.id && !engine.watchers.runs(id) {
        // The next poll brings another signal.
        let _ = engine.abandon(id).await;
    }
}
