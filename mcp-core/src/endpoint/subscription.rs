//! A request that stays open and follows one thing by name, as `events/stream` does.
//!
//! Middleware judges a request once, at its start, and the caller may lose its access long before the request ends.
//! So the request is put to the handler again from time to time, as a *trial* whose output goes nowhere. A
//! subscription that is refused for good is told so with the notification that its method has for that.

use std::time::Duration;

use http::Extensions;
use serde_json::json;

use super::detached::{Detached, Step};
use crate::{
    call::Context,
    listeners::tag,
    schema::protocol::EventStreamFailure,
    wire::{Error, ErrorKind, Notification, Reply, Request},
};

/// How often an open subscription is tried again.
const TRIAL_INTERVAL: Duration = Duration::from_secs(10);
/// How long a trial may take. Any doubt ends the subscription, and its client then asks anew.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(30);

impl Context {
    /// Sends `request` to this call's endpoint as a new call by the same caller, so that it passes all the middleware.
    /// Its output comes to you, and it does not end with this call. If it stays open, it is checked and ended as a
    /// caller's own would be. Webhooks are built on it.
    pub fn call_endpoint(&self, request: Request) -> Detached {
        let cx = self.apart(request, Extensions::new());
        let inner = cx.clone().never_outermost();
        let work = Box::pin(async move {
            // No transport sees this request, so its scopes are checked here.
            if inner.caller().is_some_and(|caller| !caller.is_permitted(inner.received())) {
                return Err(Error::forbidden("This caller's key does not allow that"));
            }
            watched(&inner, inner.run_from_the_start()).await
        });
        Detached::new(cx, work, None)
    }

    /// A context with this call's caller and request, to keep for [`Context::call_endpoint`] long after this call. It
    /// holds on to nothing of this call's connection.
    pub fn lasting(&self) -> Self {
        self.apart(self.received().copy(), Extensions::new())
    }
}

/// Runs `handler`, which serves the request of `cx`. If that request is a subscription, it runs only for as long as
/// the caller may have it.
pub(super) async fn watched(
    cx: &Context,
    handler: impl Future<Output = Result<Reply, Error>>,
) -> Result<Reply, Error> {
    let Some(terminated) = cx.received().method().terminated_by() else { return handler.await };
    // Boxed, to keep the future of every other listener small.
    let refusal = Box::pin(until_refused(cx));
    let outcome = tokio::select! {
        biased;
        outcome = handler => outcome,
        error = refusal => Err(error),
    };
    match outcome {
        Err(error) if error.code().ends_subscription() && cx.output().is_acknowledged() => {
            let params = EventStreamFailure::new(&error).meta(tag(cx)?);
            Box::pin(cx.notify(Notification::new(terminated, &params)?)).await?;
            last_reply(cx)
        }
        outcome => outcome,
    }
}

/// The result of a request that stays open, which says that its end is on purpose.
pub(super) fn last_reply(cx: &Context) -> Result<Reply, Error> {
    Reply::new(&json!({"_meta": tag(cx)?}))
}

async fn until_refused(cx: &Context) -> Error {
    loop {
        tokio::time::sleep(TRIAL_INTERVAL).await;
        match Box::pin(tokio::time::timeout(TRIAL_TIMEOUT, trial(cx))).await {
            Ok(Ok(())) => {}
            Ok(Err(refusal)) => return refusal,
            Err(_) => {
                let message =
                    "The server could not tell in time whether this subscription may go on";
                return Error::new(ErrorKind::Timeout, message);
            }
        }
    }
}

/// Puts the request of `cx` to the handler again. It is let in if the handler accepts it, or begins to serve it.
async fn trial(cx: &Context) -> Result<(), Error> {
    let trial = cx.for_trial();
    let inner = trial.clone().never_outermost();
    let mut call =
        Detached::new(trial, Box::pin(async move { inner.run_from_the_start().await }), None);
    loop {
        match call.step().await {
            Step::Notified(_) if call.context().output().is_acknowledged() => return Ok(()),
            Step::Notified(_) | Step::Asked => {}
            Step::Succeeded | Step::Failed => return call.into_reply().map(drop),
        }
    }
}
