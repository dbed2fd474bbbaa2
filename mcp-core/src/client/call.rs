//! One call: its timeout, its progress, its rounds of questions, and when it may be sent again.

use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    Client, Shared,
    connection::{Connection, unlimited, with_meta},
    inbox::{InProgress, OnProgress},
};
use crate::{
    Backoff, CallOptions, Error, ErrorCode, ErrorKind, Id, Method, Reply, Request,
    exchange::{Quoted, patiently},
    protocol::{InputRequiredResult, Progress},
    schema::retry,
};

/// How often a request that the server certainly did not take is sent again.
const RESENDS: u32 = 4;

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
            let reply = client.call(&request, &self.settings).await;
            reply?.parse().map_err(|error| {
                Error::other(format!("The result of {:?} is malformed: {error}", request.method()))
            })
        }
        .boxed()
    }
}

/// Forgets a progress token when its request ends, so that late reports are ignored.
struct Token<'a>(&'a Shared, Id);

impl Drop for Token<'_> {
    fn drop(&mut self) {
        self.0.inbox.calls.lock().by_token.remove(&self.1);
    }
}

impl Shared {
    pub(super) async fn call(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<Reply, Error> {
        let mut reply = self.deliver(request, settings).await?;
        if settings.as_is.is_some() {
            return Ok(reply);
        }
        for round in 0.. {
            match reply.result_type()?.as_deref() {
                Some("input_required") if round < self.inbox.config.max_rounds => {}
                Some("input_required") => break,
                // Any other type belongs to an extension, which only a raw call can have asked for.
                Some(other)
                    if other != "complete"
                        && self.inbox.config.capabilities.extensions.is_none() =>
                {
                    return Err(Error::other(format!(
                        "The result has the unknown type {}",
                        Quoted(other)
                    )));
                }
                _ => return Ok(reply),
            }
            let asked: InputRequiredResult = reply.parse()?;
            let mut answers = BTreeMap::new();
            for (key, question) in asked.input_requests.into_iter().flatten() {
                let question = Request::new(question.method, &question.params)?;
                answers.insert(key, self.inbox.answer(&question).await?.json().clone());
            }
            if answers.is_empty() {
                tokio::time::sleep(retry::PAUSE).await;
            }
            let again = retry::answered(request, &answers, asked.request_state.as_deref())?;
            reply = self.deliver(&again, settings).await?;
        }
        Err(self.inbox.too_many_rounds())
    }

    async fn deliver(&self, request: &Request, settings: &Settings) -> Result<Reply, Error> {
        let mut backoff = Backoff::default();
        loop {
            let error = match self.connection().await {
                Ok(connection) => match self.send(&connection, request, settings).await {
                    Err(error) if error.kind() == ErrorKind::Unsent => {
                        connection.retired.cancel();
                        error
                    }
                    Err(error) if matches!(error.kind(), ErrorKind::Closed | ErrorKind::Io) => {
                        let message = format!(
                            "The outcome of {:?} is unknown, so it was not sent again: {error}",
                            request.method()
                        );
                        return Err(error.reworded(message));
                    }
                    Err(error) if connection.may_be_outdated_by(&error) => {
                        connection.retired.cancel();
                        let now = self
                            .connection()
                            .await
                            .map(|connection| connection.server.protocol_version);
                        if !now.is_ok_and(|version| version != connection.server.protocol_version) {
                            return Err(error);
                        }
                        error
                    }
                    outcome => return outcome,
                },
                Err(error) if matches!(error.kind(), ErrorKind::Unsent | ErrorKind::Io) => error,
                Err(error) => return Err(error),
            };
            if backoff.failures() == RESENDS || !self.inbox.config.reconnects {
                return Err(error);
            }
            backoff.wait(Duration::ZERO).await;
        }
    }

    async fn send(
        &self,
        connection: &Connection,
        request: &Request,
        settings: &Settings,
    ) -> Result<Reply, Error> {
        let (config, version) = (&self.inbox.config, connection.server.protocol_version);
        let mut options = settings.as_is.clone().unwrap_or_else(unlimited);
        if let Some(tool) = request.name().filter(|_| *request.method() == Method::TOOLS_CALL)
            && let Some(mirrors) = self.mirrors.lock().get(&*tool)
        {
            options = options.with_mirrored(mirrors.values(request.arguments()?)?);
        }
        if settings.as_is.is_some() {
            return connection
                .session
                .request(with_meta(request, config, version, None)?, options)
                .await;
        }

        let started = Instant::now();
        let token = {
            let mut calls = self.inbox.calls.lock();
            calls.last_token += 1;
            let id = Id::from(calls.last_token);
            let call = InProgress {
                on_progress: settings.on_progress.clone(),
                last_sign_of_life: started,
                questions: 0,
            };
            calls.by_token.insert(id.clone(), call);
            Token(self, id)
        };
        // Progress extends the timeout, so it is always asked for.
        let response = connection
            .session
            .request(with_meta(request, config, version, Some(&token.1))?, options);

        let timeout = settings.timeout.unwrap_or(config.timeout);
        let limit = config.max_timeout.max(timeout);
        // Progress counts only until it would extend the call beyond its limit.
        let began = || self.connections.last_pause().map_or(started, |it| started.max(it.into()));
        let last_sign_of_life = || {
            let calls = self.inbox.calls.lock();
            let heard = calls.by_token.get(&token.1).map(|call| call.last_sign_of_life);
            let (heard, began) = (heard.max((calls.answering > 0).then(Instant::now))?, began());
            Some((began + heard.duration_since(began).min(limit - timeout)).into())
        };
        if let Some(outcome) = patiently(timeout, last_sign_of_life, response).await {
            return outcome;
        }
        let (time, setting) = if limit > timeout && began().elapsed() >= limit {
            (limit, "max_timeout")
        } else {
            (timeout, "timeout")
        };
        let method = request.method();
        let message =
            format!("No result of {method:?} came in {time:?} ({setting}), so it was cancelled");
        Err(Error::new(ErrorKind::Timeout, message))
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}
