//! Running a part of `main` on one of the runtime's workers.
//!
//! The work must be dropped as soon as its caller is, with any port that it holds. Aborting a task would drop the
//! work only later, so the caller and the task share it.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, instrument::WithSubscriber};

/// A handle to a future, which is dropped with the first of its handles.
#[derive(Clone)]
struct SharedWork(Arc<Mutex<Option<BoxFuture<'static, ()>>>>);

impl SharedWork {
    fn poll(&self, cx: &mut Context) -> Poll<()> {
        match &mut *self.0.lock() {
            Some(work) => work.poll_unpin(cx),
            None => Poll::Ready(()),
        }
    }
}

impl Drop for SharedWork {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

/// Awaits `work` on a task of its own, and passes on its panic. Dropping this future drops the work at once.
pub(super) async fn run(work: impl Future<Output = ()> + Send + 'static) {
    let work = work.in_current_span().with_current_subscriber().boxed();
    let callers_handle = SharedWork(Arc::new(Mutex::new(Some(work))));
    let tasks_handle = callers_handle.clone();
    let task = tokio::spawn(poll_fn(move |cx| tasks_handle.poll(cx)));
    if let Err(error) = AbortOnDropHandle::new(task).await
        && let Ok(panic) = error.try_into_panic()
    {
        std::panic::resume_unwind(panic);
    }
}
