//! Code around a handler.

use std::{fmt, sync::Arc};

use async_trait::async_trait;

use super::{Context, Handler};
use crate::{
    endpoint::Endpoint,
    wire::{Error, Notification, Reply, Request},
};

/// A handler with a function around its requests, made by [`Handler::around`].
pub struct Around<F> {
    next: Arc<dyn Handler>,
    function: F,
}

impl<F> Around<F> {
    pub(super) fn new(inner: impl Handler, function: F) -> Self {
        Self { next: Arc::new(Next(inner)), function }
    }
}

#[async_trait]
impl<F, Fut> Handler for Around<F>
where
    F: Fn(Request, Context, Arc<dyn Handler>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Reply, Error>> + Send,
{
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let function = |request, cx| (self.function)(request, cx, self.next.clone());
        cx.run_layer("around", true, request, function).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        self.next.notify(notification, cx).await;
    }

    fn attach(&self, endpoint: &Endpoint) -> Result<(), Error> {
        self.next.attach(endpoint)
    }
}

/// Makes a layer of the inner handler, which may not make one itself.
struct Next<H>(H);

#[async_trait]
impl<H: Handler> Handler for Next<H> {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        cx.nest("next", request, |request, cx| self.0.call(request, cx)).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        let cx = cx.showing(&notification.0);
        self.0.notify(notification, cx).await;
    }

    fn attach(&self, endpoint: &Endpoint) -> Result<(), Error> {
        self.0.attach(endpoint)
    }
}

impl<F> fmt::Debug for Around<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Around").finish_non_exhaustive()
    }
}
