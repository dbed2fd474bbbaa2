//! Sending to the caller ahead of the response: progress, logs, other notifications, and legacy requests.
//!
//! A caller gets only the logs and progress that it has asked for, and hears of no resource that its transport would
//! not let it read. Every sender waits while the caller is behind.

use bytes::Bytes;
use serde::Serialize;

use super::Context;
use crate::{
    schema::protocol::{JsonObject, LogLevel, LogMessage, Progress, ResourceParams},
    session::CallOptions,
    wire::{
        Error, ErrorKind, Id, Method, Notification, RawJson, Reply, Request, encode, json::Members,
        key,
    },
};

impl Context {
    /// Sends a log message to the caller, if it wants this level. A modern caller names its level in
    /// each request and otherwise gets none; a legacy one gets `Info` and above until it sets a level.
    #[doc(alias("logging", "notifications/message"))]
    pub async fn log(&self, level: LogLevel, data: impl Into<serde_json::Value>) {
        if self.wants_log(level)
            && let Ok(message) =
                Notification::new(Method::LOG_MESSAGE, &LogMessage::new(level, data))
        {
            // As with progress, a call that has ended needs no log.
            let _ = self.notify(message).await;
        }
    }

    /// The least level of log message that the caller has asked for, in this request or in its session.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.origin().negotiated.log_level
    }

    fn wants_log(&self, level: LogLevel) -> bool {
        self.origin().negotiated.least_logged().is_some_and(|least| level >= least)
    }

    /// Tells the caller how far the call has come, waiting while the caller is behind.
    ///
    /// Nothing is sent if the caller did not ask for progress, if the value has not grown, or once
    /// the call has ended. A tool whose call is [cancelled](Context::is_cancelled) is stopped here, so report
    /// between pieces of work that can stand alone.
    #[doc(alias("notifications/progress", "progressToken"))]
    pub async fn progress(&self, progress: Progress) {
        self.send_progress(progress).await;
        self.stop_if_cancelled().await;
    }

    async fn send_progress(&self, progress: Progress) {
        let value = progress.progress;
        let Some(frame) = self.progress_frame(progress) else {
            // A loop whose only await is this one must still be open to cancellation.
            return tokio::task::coop::consume_budget().await;
        };
        // Whether the value has grown is decided in the queue, because clones on other tasks may be reporting too.
        // The only failure is that the call has ended, when progress no longer matters.
        let _ = self.outbox().send_if(frame, || self.output().advance_progress(value)).await;
        // Lets the frame leave now, even if the handler goes on to compute without awaiting.
        tokio::task::yield_now().await;
    }

    /// The notification for `progress`, or `None` if nobody has asked for progress or JSON cannot hold the value.
    fn progress_frame(&self, mut progress: Progress) -> Option<Bytes> {
        let token = self.progress_token()?;
        if !progress.progress.is_finite() {
            return None;
        }
        if progress.total.is_some_and(|total| !total.is_finite()) {
            progress.total = None;
        }
        let params = serde_json::to_string(&progress.progress_token(token)).ok()?;
        Some(encode::call_of(None, &Method::PROGRESS, Some(&params)))
    }

    /// The token to report progress under, or `None` while nobody has asked for progress.
    pub(crate) fn progress_token(&self) -> Option<Id> {
        self.output().progress_token(self.received())
    }

    /// Has progress reported from now on, whether or not the call's own request has asked for it.
    pub(crate) fn want_progress(&self) {
        self.output().want_progress();
    }

    /// Sends what another call has sent as this call's own, with progress under this call's token.
    pub async fn pass_on(&self, notification: Notification) {
        if *notification.method() != Method::PROGRESS {
            // A notification that is malformed, or comes after the end, must not cost the caller its result.
            let _ = self.notify(notification).await;
        } else if let Ok(progress) = notification.params() {
            self.progress(progress).await;
        }
    }

    /// Sends a notification that belongs to this call, ahead of its response. It fails once the
    /// call has ended. A log message is left out if it is below the level that the caller has asked for.
    pub async fn notify(&self, mut notification: Notification) -> Result<(), Error> {
        if !self.admit(&notification)? {
            return Ok(());
        }
        if *self.received().method() == Method::LISTEN && !self.protocol_version().is_modern() {
            // The endpoint has made this subscription on the legacy client's behalf, so the client knows no such id.
            notification = without_subscription_id(&notification)?;
        }
        self.outbox().send(encode::notification(&notification)).await?;
        // Lets the frame leave now, even if the handler goes on to compute without awaiting.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Sends a `notifications/events/event` with `params` on the stream that this call serves. It costs less than
    /// [`Context::notify`], and events that follow each other leave together.
    pub fn send_event<'a, P: Serialize>(
        &'a self,
        params: &P,
    ) -> impl Future<Output = Result<(), Error>> + use<'a, P> {
        let params = serde_json::to_string(params);
        let frame = params.map(|params| encode::call_of(None, &Method::EVENT, Some(&params)));
        async move { self.outbox().send(frame?).await }
    }

    /// Decides whether `notification` goes to the caller. Only a listener's first acknowledgement is admitted.
    fn admit(&self, notification: &Notification) -> Result<bool, Error> {
        match *notification.method() {
            Method::LOG_MESSAGE => {
                let message: LogMessage = notification.params()?;
                Ok(self.origin().negotiated.accepts_log(message.level))
            }
            Method::RESOURCE_UPDATED => {
                let updated = notification.params::<ResourceParams>();
                Ok(updated.is_ok_and(|updated| self.is_permitted_to_read(&updated.uri)))
            }
            Method::LISTEN_ACKNOWLEDGED => Ok(self.output().claim_acknowledgement()),
            Method::EVENTS_ACTIVE => {
                self.output().claim_acknowledgement();
                Ok(true)
            }
            _ => Ok(true),
        }
    }

    /// Sends a request to a legacy caller, as it is, on this call's stream, and waits for the response.
    /// It is for passing on a legacy server's request; otherwise [`Context::ask`] serves both eras.
    ///
    /// It fails with [`ErrorKind::Unsent`] if the call has ended, or has no session or no stream.
    pub async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        if self.origin().envelope.response_only {
            return Err(no_stream());
        }
        let session = self.session().ok_or_else(no_stream)?;
        session.request(request, options.within(self.call.clone())).await
    }
}

fn no_stream() -> Error {
    Error::new(ErrorKind::Unsent, "This call has no stream to send a request on")
}

/// A change notification without the subscription's id, and without a `_meta` or params that held nothing else.
fn without_subscription_id(notification: &Notification) -> Result<Notification, Error> {
    let mut params: Members = notification.params()?;
    if let Some(meta) = params.remove("_meta") {
        let mut meta: JsonObject = meta.parse()?;
        meta.remove(key::SUBSCRIPTION_ID);
        if !meta.is_empty() {
            params.set("_meta", RawJson::new(&meta)?);
        }
    }
    let params = if params.0.is_empty() { None } else { Some(params) };
    Notification::new(notification.method().clone(), &params)
}
