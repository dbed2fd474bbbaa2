//! What the tasks of this process take, against the limits.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::time::Instant;

use super::{Settings, record::TaskId};
use mcp_core::{Context, Error, ErrorCode};
use parking_lot::Mutex;

/// What a running task takes besides its texts.
pub(super) const RUNNING: usize = 4096;
/// And what an outcome does.
pub(super) const KEPT: usize = 512;

type Owner = Option<Arc<str>>;

pub(super) struct Ledger {
    settings: Settings,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    all: Usage,
    by_caller: HashMap<Arc<str>, Usage>,
    /// The outcomes in the order in which they expire.
    kept: VecDeque<Kept>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Usage {
    running: usize,
    bytes: usize,
}

struct Kept {
    id: TaskId,
    until: Instant,
    owner: Owner,
    bytes: usize,
}

/// A running task's share. When it is dropped, the bytes of a task that was made stay counted for the
/// time to live.
pub(super) struct Share {
    ledger: Arc<Ledger>,
    owner: Owner,
    bytes: usize,
    /// The task whose record is kept.
    pub(super) task: Option<TaskId>,
}

impl Accounts {
    fn change(&mut self, owner: &Owner, from: Usage, to: Usage) {
        let apply = |usage: &mut Usage| {
            usage.running = usage.running - from.running + to.running;
            usage.bytes = usage.bytes - from.bytes + to.bytes;
            *usage == Usage::default()
        };
        apply(&mut self.all);
        if let Some(owner) = owner
            && apply(self.by_caller.entry(owner.clone()).or_default())
        {
            self.by_caller.remove(owner);
        }
    }

    /// The setting that leaves no room for `more`, if one does.
    fn limit(&self, owner: &Owner, more: Usage, settings: &Settings) -> Option<&'static str> {
        let own = owner.as_ref().map(|it| self.by_caller.get(it).copied().unwrap_or_default());
        let exceeds = |used: usize, more: usize, limit| more > 0 && used + more > limit;
        if exceeds(self.all.running, more.running, settings.max_running) {
            Some("max_running")
        } else if own
            .is_some_and(|it| exceeds(it.running, more.running, settings.max_running_per_caller))
        {
            Some("max_running_per_caller")
        } else if exceeds(self.all.bytes, more.bytes, settings.max_bytes)
            || own.is_some_and(|it| exceeds(it.bytes, more.bytes, settings.max_bytes / 4))
        {
            Some("max_bytes")
        } else {
            None
        }
    }
}

impl Ledger {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, accounts: Mutex::default() })
    }

    pub(super) fn admit(self: &Arc<Self>, cx: &Context, bytes: usize) -> Result<Share, Error> {
        let (owner, usage) = (cx.caller().map(|it| it.id().into()), Usage { running: 1, bytes });
        let mut accounts = self.accounts.lock();
        if let Some(setting) = accounts.limit(&owner, usage, &self.settings) {
            let message =
                format!("There is no room for another task; try again later, or raise {setting}");
            return Err(Error::protocol(ErrorCode::OVERLOADED, message).with_setting(setting));
        }
        accounts.change(&owner, Usage::default(), usage);
        Ok(Share { ledger: self.clone(), owner, bytes, task: None })
    }

    /// Gives back the bytes of the outcomes whose time is over, and says whose they were.
    pub(super) fn expire(&self) -> Vec<TaskId> {
        let (mut accounts, now, mut expired) = (self.accounts.lock(), Instant::now(), Vec::new());
        while let Some(Kept { id, owner, bytes, .. }) =
            accounts.kept.pop_front_if(|it| it.until <= now)
        {
            accounts.change(&owner, Usage { running: 0, bytes }, Usage::default());
            expired.push(id);
        }
        expired
    }
}

impl Share {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Says whether there was room, as there always is for less.
    #[must_use]
    pub(super) fn resize(&mut self, bytes: usize) -> bool {
        let mut accounts = self.ledger.accounts.lock();
        let more = Usage { running: 0, bytes: bytes.saturating_sub(self.bytes) };
        if accounts.limit(&self.owner, more, &self.ledger.settings).is_some() {
            return false;
        }
        accounts.change(
            &self.owner,
            Usage { running: 0, bytes: self.bytes },
            Usage { running: 0, bytes },
        );
        self.bytes = bytes;
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (mut accounts, bytes) = (self.ledger.accounts.lock(), self.bytes);
        let left = Usage { running: 0, bytes: self.task.map_or(0, |_| bytes) };
        accounts.change(&self.owner, Usage { running: 1, bytes }, left);
        if let Some(id) = self.task {
            let until = Instant::now() + self.ledger.settings.time_to_live;
            accounts.kept.push_back(Kept { id, until, owner: self.owner.take(), bytes });
        }
    }
}
