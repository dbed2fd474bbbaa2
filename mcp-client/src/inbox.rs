//! What a server sends unasked: questions, progress, logs, changes and events.
//!
//! The inbox is the handler at the client's end of every session. It only hands each message to its owner, and holds
//! no connection, so a session never keeps itself alive through its handler.

use std::sync::Arc;

use mcp_core::{
    Change, Context, Error, Handler, Method, Notification, Reply, Request, async_trait,
    listeners::MAX_URI,
    lists::List,
    protocol::{ListenParams, LogMessage, Progress, ResourceParams, repair},
    wire::{json, key},
};
use serde::de::DeserializeOwned;

use crate::{
    changes::{ChangeFeed, OwnListener},
    config::ClientConfig,
    in_progress::InProgress,
    questions,
    task_listener::TaskListener,
};

/// The handler of a server's requests and notifications.
pub(crate) struct Inbox {
    config: Arc<ClientConfig>,
    in_progress: Arc<InProgress>,
    changes: Arc<ChangeFeed>,
}

/// Is attached to an `events/stream` of the client's own, and takes the stream's notifications. It must not wait.
#[derive(Clone)]
pub(crate) struct EventListener(pub(crate) Arc<dyn Fn(&Notification) + Send + Sync>);

#[async_trait]
impl Handler for Inbox {
    /// Answers a legacy server's question.
    async fn call(&self, question: Request, cx: Context) -> Result<Reply, Error> {
        if let Some(handler) = &self.config.handler {
            return handler.call(question, cx).await;
        }
        let max_rounds = self.config.max_rounds;
        let Some(tracked) = self.in_progress.track_question(&question, cx.extension(), max_rounds)
        else {
            return Err(questions::too_many_rounds(max_rounds));
        };
        let answering = self.config.callbacks.answer(&question, tracked.call.clone());
        match tracked.abandoned.run_until_cancelled(answering).await {
            Some(answer) => answer,
            None => Err(Error::other("The call that this question is for was cancelled")),
        }
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        // What comes for the `subscriptions/listen` of one task is only for whoever follows that task.
        if let Some(listener) = cx.extension::<TaskListener>() {
            listener.take(&notification);
            return;
        }
        // Over HTTP a stream of events may bring other notifications too, such as logs.
        if let Some(EventListener(take)) = cx.extension()
            && notification.method().is_about_events()
            && *notification.method() != Method::EVENTS_CHANGED
        {
            take(&notification);
            return;
        }
        if let Err(error) = self.take(&notification, &cx) {
            tracing::warn!("skipped a notification: {error}");
        }
        if let Some(handler) = &self.config.handler {
            handler.notify(notification, cx).await;
        }
    }
}

impl Inbox {
    pub(crate) fn new(
        config: Arc<ClientConfig>,
        in_progress: Arc<InProgress>,
        changes: Arc<ChangeFeed>,
    ) -> Self {
        Self { config, in_progress, changes }
    }

    /// Hands a notification to whoever it is for. It fails if the params cannot be read.
    fn take(&self, notification: &Notification, cx: &Context) -> Result<(), Error> {
        match *notification.method() {
            Method::PROGRESS => self.take_progress(repaired_params(notification)?),
            Method::LOG_MESSAGE => self.take_log(repaired_params(notification)?),
            Method::LISTEN_ACKNOWLEDGED => self.take_acknowledgement(notification, cx),
            Method::RESOURCE_UPDATED => self.take_resource_update(notification)?,
            _ => {
                if let Some(list) = List::changed_by(notification.method()) {
                    self.take_change(list.change.clone());
                } else if let Some(callback) = &self.config.on_notification {
                    callback(notification.clone());
                }
            }
        }
        Ok(())
    }

    fn take_progress(&self, progress: Progress) {
        if let Some(token) = progress.progress_token.as_ref().and_then(json::our_id)
            && let Some(callback) = self.in_progress.note_progress(&token)
        {
            callback(progress);
        }
    }

    fn take_log(&self, message: LogMessage) {
        if let Some(on_log) = &self.config.on_log
            && message.level >= on_log.level
        {
            (on_log.callback)(message);
        }
    }

    /// Notes the acknowledgement of the client's own listener. An acknowledgement that names another subscription is
    /// ignored: it may be a late one, of a listener that was given up.
    fn take_acknowledgement(&self, notification: &Notification, cx: &Context) {
        let params = notification.params::<ListenParams>().ok();
        let meta = params.as_ref().and_then(|params| params.meta.as_ref());
        let names_a_subscription = meta.is_some_and(|meta| meta.contains_key(key::SUBSCRIPTION_ID));
        if cx.extension::<OwnListener>().is_some() || !names_a_subscription {
            self.changes.acknowledge(params.map(|params| params.notifications));
        }
    }

    fn take_change(&self, change: Change) {
        // A user with a handler hears of the change there.
        if self.config.handler.is_some() {
            self.changes.invalidate(&change);
        } else {
            self.changes.announce(change);
        }
    }

    fn take_resource_update(&self, notification: &Notification) -> Result<(), Error> {
        // An update that names no resource may be about any of the followed ones.
        if notification.raw_params().is_none() {
            self.changes.announce_followed();
            return Ok(());
        }
        let ResourceParams { uri, .. } = notification.params()?;
        if uri.len() <= MAX_URI {
            self.take_change(Change::Resource(uri));
        } else {
            // The queue of changes is bounded by count and not by size. In place of so long a URI, it gets the
            // resources that the URI may be a part of.
            self.changes.announce_followed();
        }
        Ok(())
    }
}

/// A notification's params, which are repaired if they cannot be read as they were sent.
fn repaired_params<T: DeserializeOwned>(notification: &Notification) -> Result<T, Error> {
    notification.params().or_else(|error| {
        let sent = notification.raw_params();
        match sent.and_then(|sent| repair(notification.method(), &sent)) {
            Some(repaired) => repaired.parse(),
            None => Err(error),
        }
    })
}
