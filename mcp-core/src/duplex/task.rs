//! The task that runs a driver, and the one that takes its place if a call blocks it.
//!
//! The driver is set down, outside the task, for as long as a handler runs on that task. That is the
//! only moment at which another task can pick it up.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::{runtime::Handle, sync::oneshot};

use super::{
    driver::{Driver, Started},
    inline::InlineScores,
};
use crate::{
    endpoint::{
        exchange::Peer,
        watchdog::{Watchdog, Watched},
    },
    wire::{Error, ErrorKind},
};
use parking_lot::Mutex;

struct Shared {
    peer: Peer,
    scores: Arc<InlineScores>,
    runtime: Handle,
    slot: Mutex<Slot>,
}

#[derive(Default)]
struct Slot {
    /// The driver, while a call is starting.
    driver: Option<Box<Driver>>,
    /// Counts the calls that have started so.
    calls: u64,
    /// That count when the watchdog last looked.
    calls_seen: u64,
    is_watched: bool,
    /// Where each call that has been left behind goes when it stops blocking, by its number.
    blocked: Vec<(u64, oneshot::Sender<Started>)>,
}

/// Wakes all who wait on the session if its task panics or the runtime drops it.
struct Finish(Option<Peer>);

impl Finish {
    fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for Finish {
    fn drop(&mut self) {
        if let Some(peer) = &self.0 {
            peer.finish(Err(Error::new(ErrorKind::Closed, "The session's task was stopped")));
        }
    }
}

pub(super) fn spawn(driver: Driver) {
    let (peer, scores) = (driver.peer.clone(), driver.scores.clone());
    let shared = Shared { peer, scores, runtime: Handle::current(), slot: Mutex::default() };
    Arc::new(shared).spawn(Box::new(driver));
}

impl Shared {
    fn spawn(self: Arc<Self>, driver: Box<Driver>) {
        let finish = Finish(Some(self.peer.clone()));
        self.runtime.clone().spawn(async move {
            let mut held = Some(driver);
            let outcome = poll_fn(|task| self.turn(&mut held, task)).await;
            let outcome = match (outcome, held) {
                (Ok(()), Some(driver)) => driver.close().await,
                (Ok(()), None) => return finish.dismiss(),
                (Err(error), _) => Err(error),
            };
            self.peer.finish(outcome);
            drop(finish);
        });
    }

    /// Ends with the session, or with `held` empty when another task has the driver.
    fn turn(
        self: &Arc<Self>,
        held: &mut Option<Box<Driver>>,
        task: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let Some(mut driver) = held.take() else { return Poll::Ready(Ok(())) };
        let mut turn = driver.begin_turn(task);
        while let Some((exchange, key)) = driver.read(&mut turn, task)? {
            // What has no key must keep its order, so nothing may overtake it.
            if key.is_none() {
                driver.carry_on(Started::new(exchange, key, &self.scores, task), &mut turn);
                continue;
            }
            let call = self.set_down(driver);
            let started = Started::new(exchange, key, &self.scores, task);
            driver = match self.pick_up(call) {
                Ok(driver) => driver,
                Err(successor) => {
                    if let Some(successor) = successor {
                        let _ = successor.send(started);
                    }
                    return Poll::Ready(Ok(()));
                }
            };
            driver.carry_on(started, &mut turn);
        }
        let is_over = driver.end_turn(&turn, task)?;
        *held = Some(driver);
        if is_over { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Returns the number of the call that is about to start.
    fn set_down(self: &Arc<Self>, driver: Box<Driver>) -> u64 {
        let mut slot = self.slot.lock();
        slot.driver = Some(driver);
        slot.calls += 1;
        let (call, was_watched) = (slot.calls, std::mem::replace(&mut slot.is_watched, true));
        drop(slot);
        if !was_watched {
            Watchdog::watch(Arc::downgrade(self) as _, &self.runtime);
        }
        call
    }

    fn pick_up(&self, call: u64) -> Result<Box<Driver>, Option<oneshot::Sender<Started>>> {
        let mut slot = self.slot.lock();
        let is_ours = slot.calls == call;
        slot.driver.take_if(|_| is_ours).ok_or_else(|| {
            let mut ours = slot.blocked.extract_if(.., |(number, _)| *number == call);
            ours.next().map(|(_, successor)| successor)
        })
    }
}

impl Watched for Shared {
    fn check(self: Arc<Self>) -> bool {
        let mut slot = self.slot.lock();
        let calls = slot.calls;
        if std::mem::replace(&mut slot.calls_seen, calls) != calls {
            return true;
        }
        slot.is_watched = false;
        if let Some(mut driver) = slot.driver.take() {
            let _runtime = self.runtime.enter();
            slot.blocked.push((calls, driver.await_blocked()));
            drop(slot);
            self.clone().spawn(driver);
        }
        false
    }
}
