//! The tasks of one process: their records, wherever those lie, and their end at a shutdown.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{
    Settings,
    ledger::{Ledger, Share},
    record::{Record, State, TaskId},
    replicas::{Audience, Replicas},
    watchers::Watchers,
};
use mcp_core::{Context, Error, store::Store};
use parking_lot::Mutex;

/// The end of the grace period that is left for writing down which tasks were stopped.
const LAST_WRITES: Duration = Duration::from_secs(1);

pub(super) struct Engine {
    pub(super) settings: Settings,
    pub(super) watchers: Arc<Watchers>,
    ledger: Arc<Ledger>,
    /// With no store, all records. With one, a copy of each that has ended here, in case the store loses it.
    records: Mutex<HashMap<TaskId, Record>>,
    replicas: Option<Replicas>,
    is_draining: AtomicBool,
    is_stopped: AtomicBool,
}

pub(super) fn stopped() -> Error {
    Error::other(
        "The server that ran this task stopped before its end; it may have run in part, and was not run again",
    )
}

impl Engine {
    pub(super) fn new(settings: Settings, store: Option<&Arc<dyn Store>>) -> Arc<Self> {
        Arc::new_cyclic(|engine| Self {
            settings,
            watchers: Arc::default(),
            ledger: Ledger::new(settings),
            records: Mutex::default(),
            replicas: store.map(|store| Replicas::join(store.clone(), engine.clone())),
            is_draining: false.into(),
            is_stopped: false.into(),
        })
    }

    pub(super) fn replicas(&self) -> Option<&Replicas> {
        self.replicas.as_ref()
    }

    pub(super) fn admit(&self, cx: &Context, bytes: usize) -> Result<Share, Error> {
        self.expire();
        self.ledger.admit(cx, bytes)
    }

    pub(super) fn expire(&self) {
        self.ledger.expire().into_iter().for_each(|id| self.forget(id));
    }

    pub(super) fn new_record(&self, cx: &Context, state: State) -> Record {
        Record::new(cx, self.replicas().map_or(0, Replicas::id), state, &self.settings)
    }

    /// Once it returns, every replica finds the task.
    pub(super) async fn create(&self, id: TaskId, record: &Record) -> Result<(), Error> {
        if let Some(replicas) = self.replicas() {
            Box::pin(replicas.create(id, record)).await?;
        }
        if self.replicas.is_none() || record.state.is_final() {
            self.keep(id, record.clone());
        }
        Ok(())
    }

    /// Keeps a record in this process until it is forgotten.
    pub(super) fn keep(&self, id: TaskId, record: Record) {
        self.records.lock().insert(id, record);
    }

    /// Writes again what the store has lost of a task, if that task is this replica's.
    pub(super) async fn restore(&self, id: TaskId) -> Result<(), Error> {
        let Some(replicas) = self.replicas() else { return Ok(()) };
        let ended = self.records.lock().get(&id).cloned();
        if let Some(record) = ended {
            replicas.put(id, None, &record).await?;
        } else if self.watchers.runs(id) {
            self.watchers.tell_runner(id);
            replicas.renew().await?;
        }
        Ok(())
    }

    /// [`Engine::read`], for a caller that is about to be told that its task is unknown. A store that is full may
    /// have evicted the record, and then the replica that has the task writes it again.
    pub(super) async fn recover(&self, id: TaskId, cx: &Context) -> Result<Option<Record>, Error> {
        let Some(replicas) = self.replicas() else { return Ok(None) };
        self.restore(id).await?;
        replicas.recover_record(id).await?;
        self.read(id, cx).await
    }

    /// Forgets a task whose time is over. A store does that by itself.
    pub(super) fn forget(&self, id: TaskId) {
        self.records.lock().remove(&id);
    }

    /// The caller's task with this id. One whose runner is gone is failed first.
    pub(super) async fn read(&self, id: TaskId, cx: &Context) -> Result<Option<Record>, Error> {
        self.expire();
        let record = match self.replicas() {
            None => self.records.lock().get(&id).cloned(),
            Some(replicas) => Box::pin(replicas.load(id)).await?,
        };
        let Some(record) = record.filter(|record| record.is_of(cx)) else { return Ok(None) };
        let is_abandoned = match self.replicas() {
            _ if record.state.is_final() => false,
            Some(replicas) if replicas.id() != record.runner => {
                Box::pin(replicas.has_lost_runner(id, &record)).await?
            }
            _ => !self.watchers.runs(id),
        };
        if is_abandoned { Box::pin(self.abandon(id)).await } else { Ok(Some(record)) }
    }

    pub(super) async fn abandon(&self, id: TaskId) -> Result<Option<Record>, Error> {
        let fail = |record: &mut Record| {
            record.state = State::failed(&stopped());
            Ok(true)
        };
        self.edit(id, None, Audience::All, fail).await
    }

    /// Changes a record that is not final, tells `audience`, and returns the record. `change` says whether
    /// it has changed anything. Only a store can lose a record, and `lost` is what it then starts from.
    pub(super) async fn edit(
        &self,
        id: TaskId,
        lost: Option<&Record>,
        audience: Audience,
        change: impl Fn(&mut Record) -> Result<bool, Error>,
    ) -> Result<Option<Record>, Error> {
        let change = |record: &mut Record| {
            let has_changed = !record.state.is_final() && change(record)?;
            if has_changed {
                record.touch(&self.settings);
            }
            Ok(has_changed)
        };
        let edited = match self.replicas() {
            None => match self.records.lock().get_mut(&id) {
                Some(record) => Some((change(record)?, record.clone())),
                None => None,
            },
            Some(replicas) => replicas.edit(id, lost, change).await?,
        };
        let Some((has_changed, record)) = edited else { return Ok(None) };
        // A caller's request is told of even if it changes nothing: it may repeat one that was not.
        if has_changed || audience == Audience::All {
            self.tell(id, audience);
            if let Some(replicas) = self.replicas() {
                replicas.tell(id, record.runner, audience).await?;
            }
        }
        Ok(Some(record))
    }

    /// Tells those of `audience` who are in this process.
    pub(super) fn tell(&self, id: TaskId, audience: Audience) {
        if matches!(audience, Audience::All | Audience::Runner) {
            self.watchers.tell_runner(id);
        }
        if matches!(audience, Audience::All | Audience::Listeners) {
            self.watchers.tell_listeners(id);
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(SeqCst)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }

    /// Has every running task fail.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.watchers.tell_everyone();
    }

    /// Gives running tasks the grace period, as running calls have it, unless `cancelling` ends that early.
    pub(super) async fn drain(self: Arc<Self>, grace_period: Duration, cancelling: impl Future) {
        let finished = async || {
            while self.watchers.runs_any() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        self.is_draining.store(true, SeqCst);
        self.watchers.tell_everyone();
        tokio::select! {
            _ = timeout(grace_period - LAST_WRITES.min(grace_period / 2), finished()) => {}
            _ = cancelling => {}
        }
        self.stop();
        finished().await;
    }
}
