//! The future that serves one message. A panic in it fails its own call, and nothing else.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    task::{self, Poll},
};

use futures::future::BoxFuture;

use crate::{
    call::Context,
    wire::{Error, Reply},
};

/// The future that runs the handler for one message, with all that the endpoint does around it.
pub(super) type Work = BoxFuture<'static, Result<Reply, Error>>;

/// Polls the work of the call `cx`, and turns a panic into that call's error.
#[inline]
pub(super) fn poll(
    work: &mut Work,
    cx: &Context,
    task: &mut task::Context<'_>,
) -> Poll<Result<Reply, Error>> {
    match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(task))) {
        Ok(progress) => progress,
        Err(_) => Poll::Ready(Err(cx.panicked())),
    }
}
