//! Running a [`Handler`] for a whole call: a caller's call, or a listener's trial read.
//!
//! A *trial read* finds out whether a caller may hear of a resource's changes, and a [`ReadJudge`] runs it. See
//! `context::reading`.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use futures::FutureExt;

use super::Handler;
use crate::{
    call::context::{Context, ReadJudge},
    wire::{Error, ErrorKind, Reply, Request},
};

impl Context {
    /// Runs `handler` as the first handler of this call. It gets the request that was received, unless another is
    /// given `instead`.
    pub(crate) fn run_handler(
        &self,
        handler: &dyn Handler,
        instead: Option<Request>,
    ) -> impl Future<Output = Result<Reply, Error>> + Send {
        self.run_first_layer(instead, move |request, cx| handler.call(request, cx))
    }
}

/// The judge of a listener that has a handler of its own.
#[async_trait]
impl ReadJudge for Arc<dyn Handler> {
    async fn run(&self, cx: &Context) -> Result<Reply, Error> {
        run_catching(self.as_ref(), cx).await
    }
}

/// The judge of an endpoint, whose calls must not keep its handler alive. A handler that is gone allows nothing.
#[async_trait]
impl ReadJudge for Weak<dyn Handler> {
    async fn run(&self, cx: &Context) -> Result<Reply, Error> {
        let Some(handler) = self.upgrade() else {
            return Err(Error::new(ErrorKind::Closed, "The server has stopped"));
        };
        run_catching(handler.as_ref(), cx).await
    }
}

async fn run_catching(handler: &dyn Handler, cx: &Context) -> Result<Reply, Error> {
    let outcome = AssertUnwindSafe(cx.run_handler(handler, None)).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(cx.panicked()))
}
