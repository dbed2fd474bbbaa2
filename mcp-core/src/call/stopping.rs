//! Runs a cancelled tool on until it can be dropped safely.
//!
//! Dropping a future stops it at whichever `await` it has reached, which for a tool may be between two writes that
//! belong together. So a tool that writes is dropped only at a *stopping point*: a call of `Context::progress` or
//! `Context::ask`. From its cancellation until then, the tool is *stopping*.
//!
//! A tool may have several branches, as with `join!`. One branch may reach a stopping point while another is
//! between two writes, so the first stopping point cannot end the tool. The two sides work together instead:
//!
//! - At each stopping point, the tool awaits [`stay_if_stopping`]. In a tool that is stopping, that never returns,
//!   and it does not keep the waker.
//! - [`run_until_stopped`] polls the tool, and watches the waker. A branch that waits for anything real, such as a
//!   timer or a socket, must keep the waker or have used it. Once a branch has reached a stopping point and no
//!   branch has kept or used the waker, nothing in the tool can go on, and the tool is safe to drop.

use std::{
    cell::Cell,
    future::{pending, poll_fn},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll, Wake, Waker},
};

tokio::task_local! {
    /// Present only during a poll of a tool that is stopping. It becomes true when a branch of the tool reaches a
    /// stopping point in that poll.
    ///
    /// This is not a flag on the call, because it must be seen only by code that [`run_until_stopped`] polls. The
    /// middleware around the tool, and any task that the tool has spawned, share the call but must go on.
    static HAS_REACHED_STOPPING_POINT: Cell<bool>;
}

/// Whether the code that calls this is a part of a tool that is stopping.
pub(super) fn is_stopping() -> bool {
    HAS_REACHED_STOPPING_POINT.try_with(|_| ()).is_ok()
}

/// Resolves once the code that awaits it is a part of a tool that is stopping.
pub(super) fn until_stopping() -> impl Future<Output = ()> {
    // A tool is polled as soon as it begins stopping, so this needs no waker.
    poll_fn(|_| if is_stopping() { Poll::Ready(()) } else { Poll::Pending })
}

/// A stopping point. It never returns to a tool that is stopping, and returns at once to any other code.
pub(super) async fn stay_if_stopping() {
    if is_stopping() {
        HAS_REACHED_STOPPING_POINT.with(|has_reached| has_reached.set(true));
        pending::<()>().await;
    }
}

/// How a tool that was stopping has ended.
pub(super) enum Ending<T> {
    /// The tool has run to its end, and returned this.
    Returned(T),
    /// A branch is at a stopping point and no other branch can go on, so the tool may be dropped.
    Stopped,
}

/// Polls `tool` as a tool that is stopping, until it returns or is safe to drop. This sets no limit on the time.
pub(super) fn run_until_stopped<F: Future + Unpin>(
    tool: &mut F,
) -> impl Future<Output = Ending<F::Output>> {
    // A branch announces its stopping point only in the poll in which it gets there, so that is remembered here.
    let mut has_reached_stopping_point = false;
    poll_fn(move |task| {
        let observed = poll_and_observe(tool, task.waker());
        has_reached_stopping_point |= observed.has_reached_stopping_point;
        match observed.poll {
            Poll::Ready(output) => Poll::Ready(Ending::Returned(output)),
            Poll::Pending if has_reached_stopping_point && !observed.can_go_on => {
                Poll::Ready(Ending::Stopped)
            }
            Poll::Pending => Poll::Pending,
        }
    })
}

/// What one poll of a tool that is stopping has shown.
struct ObservedPoll<T> {
    poll: Poll<T>,
    /// Whether a branch has reached a stopping point in this poll.
    has_reached_stopping_point: bool,
    /// Whether a branch has kept or used the waker, and so expects to be polled again.
    can_go_on: bool,
}

/// Polls `tool` once. The poll gets a new waker, so that the wakers of earlier polls do not count.
fn poll_and_observe<F: Future + Unpin>(tool: &mut F, waker: &Waker) -> ObservedPoll<F::Output> {
    let watched = Arc::new(WatchedWaker { inner: waker.clone(), was_used: AtomicBool::new(false) });
    let mut has_reached_stopping_point = false;
    let poll = HAS_REACHED_STOPPING_POINT.sync_scope(Cell::new(false), || {
        let waker = Waker::from(watched.clone());
        let poll = Pin::new(tool).poll(&mut task::Context::from_waker(&waker));
        has_reached_stopping_point = HAS_REACHED_STOPPING_POINT.with(Cell::get);
        poll
    });
    let can_go_on = match Arc::into_inner(watched) {
        // Nobody has kept the waker. A branch that merely yields has used it instead.
        Some(watched) => watched.was_used.into_inner(),
        // Another reference exists, so a branch has kept the waker.
        None => true,
    };
    ObservedPoll { poll, has_reached_stopping_point, can_go_on }
}

/// A waker that passes each wake-up on to `inner`, and notes that there was one.
struct WatchedWaker {
    inner: Waker,
    was_used: AtomicBool,
}

impl Wake for WatchedWaker {
    fn wake(self: Arc<Self>) {
        self.was_used.store(true, Relaxed);
        self.inner.wake_by_ref();
    }
}
