//! The parked calls of one endpoint, and who gives way when there is no room.
//!
//! A parked call costs its caller no connection, so these have a limit of their own, below that of all calls.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use crate::{
    call::Context,
    caller::Caller,
    endpoint::exchange::Detached,
    wire::{Error, ErrorCode},
};

/// Where a request wants a parked call sent.
pub(super) type Claim = oneshot::Sender<Detached>;

type Identity = Option<String>;

pub(super) struct Table {
    max_calls: usize,
    max_bytes: usize,
    bytes: usize,
    last_number: u64,
    calls: BTreeMap<u64, Entry>,
    by_caller: BTreeMap<Identity, Holdings>,
}

struct Entry {
    cx: Context,
    size: usize,
    /// Leads to the task that keeps the call. Dropping it stops the call.
    keeper: oneshot::Sender<Claim>,
}

/// The calls of one identity, from the oldest.
#[derive(Default)]
struct Holdings {
    numbers: BTreeSet<u64>,
    bytes: usize,
}

fn identity(cx: &Context) -> Identity {
    cx.caller().map(Caller::id).map(String::from)
}

impl Table {
    pub(super) fn new(max_calls: usize, max_bytes: usize) -> Self {
        Self {
            max_calls,
            max_bytes,
            bytes: 0,
            last_number: 0,
            calls: BTreeMap::new(),
            by_caller: BTreeMap::new(),
        }
    }

    /// Gives a call its number, and its keeper the place at which a claim will come.
    pub(super) fn insert(
        &mut self,
        cx: &Context,
        size: usize,
    ) -> Result<(u64, oneshot::Receiver<Claim>), Error> {
        let caller = identity(cx);
        while self.calls.len() >= self.max_calls {
            self.make_room(&caller, 1, |holdings| holdings.numbers.len(), "max_waiting_calls")?;
        }
        while self.bytes + size > self.max_bytes {
            self.make_room(&caller, size, |holdings| holdings.bytes, "max_call_bytes")?;
        }
        let (keeper, claim) = oneshot::channel();
        self.last_number += 1;
        self.bytes += size;
        self.calls.insert(self.last_number, Entry { cx: cx.clone(), size, keeper });
        let holdings = self.by_caller.entry(caller).or_default();
        holdings.numbers.insert(self.last_number);
        holdings.bytes += size;
        Ok((self.last_number, claim))
    }

    /// Stops the oldest call of whoever holds the most, unless `caller` would hold as much with `more`.
    fn make_room(
        &mut self,
        caller: &Identity,
        more: usize,
        measure: fn(&Holdings) -> usize,
        setting: &'static str,
    ) -> Result<(), Error> {
        let own = self.by_caller.get(caller).map_or(0, measure);
        let largest = self.by_caller.values().max_by_key(|holdings| measure(holdings));
        let larger = largest.filter(|holdings| measure(holdings) > own + more);
        let Some(&oldest) = larger.and_then(|holdings| holdings.numbers.first()) else {
            // Not `OVERLOADED`, which would tell the caller that nothing has run.
            let message = format!(
                "The call was stopped at its question, as too many are waiting for answers; try again later, or raise {setting}"
            );
            return Err(Error::protocol(ErrorCode::INTERNAL_ERROR, message).with_setting(setting));
        };
        self.remove(oldest);
        Ok(())
    }

    pub(super) fn context(&self, number: u64) -> Option<Context> {
        self.calls.get(&number).map(|entry| entry.cx.clone())
    }

    /// Takes a call out, and returns the way to its keeper.
    pub(super) fn remove(&mut self, number: u64) -> Option<oneshot::Sender<Claim>> {
        let entry = self.calls.remove(&number)?;
        let caller = identity(&entry.cx);
        self.bytes -= entry.size;
        if let Some(holdings) = self.by_caller.get_mut(&caller) {
            holdings.numbers.remove(&number);
            holdings.bytes -= entry.size;
            if holdings.numbers.is_empty() {
                self.by_caller.remove(&caller);
            }
        }
        Some(entry.keeper)
    }
}
