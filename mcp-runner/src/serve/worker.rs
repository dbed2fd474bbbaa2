//! Running a part of `main` on a worker.

use std::{
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Poll,
};

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, instrument::WithSubscriber};

#[derive(Clone)]
struct Work(Arc<Mutex<Option<BoxFuture<'static, ()>>>>);

impl Work {
    fn lock(&self) -> MutexGuard<'_, Option<BoxFuture<'static, ()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.lock().take();
    }
}

/// Awaits `work` on a task of its own. Dropping this drops the work at once, with any port that it holds,
/// where an abort alone would do so later.
pub(super) async fn run(work: impl Future<Output = ()> + Send + 'static) {
    let work = work.in_current_span().with_current_subscriber().boxed();
    let ours = Work(Arc::new(Mutex::new(Some(work))));
    let theirs = ours.clone();
    let polling = poll_fn(move |task| {
        theirs.lock().as_mut().map_or(Poll::Ready(()), |it| it.poll_unpin(task))
    });
    let outcome = AbortOnDropHandle::new(tokio::spawn(polling)).await;
    if let Some(panic) = outcome.err().and_then(|error| error.try_into_panic().ok()) {
        std::panic::resume_unwind(panic);
    }
}
