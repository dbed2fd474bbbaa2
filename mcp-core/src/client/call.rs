//! A typed call, as its caller sets it up.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;

use super::{Client, inbox::OnProgress};
use crate::{
    CallOptions, Error, ErrorCode, Method, Reply, Request,
    protocol::{Progress, repair},
};

/// A call that starts when it is awaited. Dropping its future cancels it on the server too.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<T> {
    client: Client,
    request: Result<Request, Error>,
    settings: Settings,
    result: PhantomData<fn() -> T>,
}

#[derive(Default)]
pub(super) struct Settings {
    pub(super) timeout: Option<Duration>,
    pub(super) on_progress: Option<OnProgress>,
    /// Set if any result is returned as it is, and its questions and progress are left to someone else.
    pub(super) as_is: Option<CallOptions>,
}

impl Client {
    pub(super) async fn call(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<Reply, Error> {
        match self.shared.call(request, settings).await {
            // Refused before it ran, for want of a header that the tool's schema asks for.
            Err(error)
                if error.code() == ErrorCode::HEADER_MISMATCH
                    && error.status() == Some(400)
                    && *request.method() == Method::TOOLS_CALL =>
            {
                Box::pin(async {
                    self.list_tools().await?;
                    self.shared.call(request, settings).await
                })
                .await
            }
            outcome => outcome,
        }
    }
}

impl<T> Call<T> {
    pub(super) fn new(client: &Client, request: Result<Request, Error>) -> Self {
        Self { client: client.clone(), request, settings: Settings::default(), result: PhantomData }
    }

    /// Replaces [`ClientConfig::timeout`](crate::ClientConfig::timeout) for this call.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Takes the call's progress, in order and before its result. The callback must be quick.
    pub fn on_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.settings.on_progress = Some(Arc::new(callback));
        self
    }
}

impl<T: DeserializeOwned + 'static> IntoFuture for Call<T> {
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'static, Result<T, Error>>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let (client, request) = (self.client, self.request?);
            let reply = client.call(&request, &self.settings).await?;
            let repaired = |error| repair(request.method(), reply.json()).ok_or(error)?.parse();
            reply.parse().or_else(repaired).map_err(|error| {
                Error::other(format!("The result of {:?} is malformed: {error}", request.method()))
            })
        }
        .boxed()
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}
