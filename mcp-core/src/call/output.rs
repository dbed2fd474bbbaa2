//! What a call sends ahead of its response: progress, logs and other notifications.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;

use super::{Context, Negotiated, outbox::Outbox};
use crate::session::CallOptions;
use crate::{
    schema::protocol::{JsonObject, LogLevel, LogMessage, Progress, ResourceParams},
    wire::{
        Error, ErrorKind, Id, Member, Method, Notification, RawJson, Reply, Request, encode,
        json::Members, key,
    },
};
use parking_lot::Mutex;

/// Where a call's output goes.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) outbox: Outbox,
    last_progress: Mutex<Option<f64>>,
    /// Whether a request that has brought answers asks for progress, although the first did not.
    is_progress_wanted_later: AtomicBool,
    /// Whether a listener has been acknowledged. A handler that takes it over from another must not do so again.
    is_acknowledged: AtomicBool,
    /// That of the first server to reply, for a reply that middleware has made anew.
    pub(crate) signature: OnceLock<Arc<str>>,
}

impl Context {
    /// Sends a log message to the caller, if it wants this level. A modern caller names its level in
    /// each request and otherwise gets none; a legacy one gets `Info` and above until it sets one.
    #[doc(alias("logging", "notifications/message"))]
    pub async fn log(&self, level: LogLevel, data: impl Into<serde_json::Value>) {
        if self.wants(level)
            && let Ok(message) =
                Notification::new(Method::LOG_MESSAGE, &LogMessage::new(level, data))
        {
            // As with progress, a call that has ended needs no log.
            let _ = self.notify(message).await;
        }
    }

    fn wants(&self, level: LogLevel) -> bool {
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
        // Decided in the queue, because clones on other tasks may be reporting too.
        let has_grown = || {
            let mut last = self.output().last_progress.lock();
            let has_grown = last.is_none_or(|last| value > last);
            if has_grown {
                *last = Some(value);
            }
            has_grown
        };
        // The only failure is that the call has ended, when progress no longer matters.
        let _ = self.output().outbox.send_if(frame, has_grown).await;
        tokio::task::yield_now().await;
    }

    fn progress_frame(&self, mut progress: Progress) -> Option<Bytes> {
        let token = self.progress_token().filter(|_| progress.progress.is_finite())?;
        progress.total.take_if(|total| !total.is_finite());
        let params = serde_json::to_string(&progress.progress_token(token)).ok()?;
        Some(encode::call_of(None, &Method::PROGRESS, Some(&params)))
    }

    pub(crate) fn progress_token(&self) -> Option<Id> {
        match self.received().member(Member::ProgressToken) {
            Some(token) => Id::from_json(token),
            // The request that passes the report on puts its own token there.
            None => self.output().is_progress_wanted_later.load(Relaxed).then(|| Id::from(0)),
        }
    }

    /// Has progress reported from now on, whether or not the call's own request has asked for it.
    pub(crate) fn want_progress(&self) {
        self.output().is_progress_wanted_later.store(true, Relaxed);
    }

    /// Sends what another call has sent as this call's own, with progress under this call's token.
    pub async fn pass_on(&self, notification: Notification) {
        if *notification.method() != Method::PROGRESS {
            // One that is malformed, or comes after the end, must not cost the caller its result.
            let _ = self.notify(notification).await;
        } else if let Ok(progress) = notification.params() {
            self.progress(progress).await;
        }
    }

    /// Sends a notification that belongs to this call, ahead of its response. It fails once the
    /// call has ended. A log message is left out if it is below the level that the caller has asked for.
    pub async fn notify(&self, mut notification: Notification) -> Result<(), Error> {
        if *notification.method() == Method::LOG_MESSAGE {
            let Negotiated { version, log_level, .. } = &self.origin().negotiated;
            let level = notification.params::<LogMessage>()?.level;
            if log_level.map_or(version.is_modern(), |least| level < least) {
                return Ok(());
            }
        }
        if *notification.method() == Method::RESOURCE_UPDATED
            && !notification
                .params()
                .is_ok_and(|updated: ResourceParams| self.is_permitted_to_read(&updated.uri))
        {
            return Ok(());
        }
        if *notification.method() == Method::LISTEN_ACKNOWLEDGED
            && self.output().is_acknowledged.swap(true, Relaxed)
        {
            return Ok(());
        }
        if *self.received().method() == Method::LISTEN && !self.protocol_version().is_modern() {
            notification = untagged(&notification)?;
        }
        self.output().outbox.send(encode::notification(&notification)).await?;
        // Lets the frame leave now, even if the handler goes on to compute without awaiting.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Sends a request to a legacy caller, as it is, on this call's stream, and waits for the response.
    /// It is for passing on a legacy server's request; otherwise [`Context::ask`] serves both eras.
    ///
    /// It fails with [`ErrorKind::Unsent`] if the call has ended, or has no session or no stream.
    pub async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        let Some(session) = self.session().filter(|_| !self.origin().envelope.response_only) else {
            return Err(Error::new(
                ErrorKind::Unsent,
                "This call has no stream to send a request on",
            ));
        };
        session.request(request, options.within(self)).await
    }

    /// Waits until the call has ended: answered, failed or cancelled.
    pub async fn ended(&self) {
        self.output().outbox.ended().await;
    }
}

/// A change notification without the id of a subscription that the client never made.
fn untagged(notification: &Notification) -> Result<Notification, Error> {
    let mut params: Members = notification.params()?;
    if let Some(meta) = params.remove("_meta") {
        let mut meta: JsonObject = meta.parse()?;
        meta.remove(key::SUBSCRIPTION_ID);
        if !meta.is_empty() {
            params.set("_meta", RawJson::new(&meta)?);
        }
    }
    Notification::new(
        notification.method().clone(),
        &Some(params).filter(|params| !params.0.is_empty()),
    )
}
