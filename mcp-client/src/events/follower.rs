//! The task that keeps one subscription up: it chooses the mode, and decides after each attempt whether to make another.
//!
//! Until the server has first accepted the subscription, any failure is the user's to deal with. From then on only a
//! failure that waiting cannot cure is.

use futures::StreamExt;
use mcp_core::{Error, ErrorCode, ErrorKind, protocol::DeliveryMode, retry::Backoff};
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    backlog::{News, Queue},
    inlet::Ending,
    poll, push,
    subscription::Subscription,
    webhook::Webhook,
};
use crate::{client::Client, connection::STABLE_AFTER, state::ConnectionState};

/// The state of that task.
pub(super) struct Follower {
    subscription: Subscription,
    /// The mode in use. With none, the next attempt lists the event types first.
    mode: Option<DeliveryMode>,
    /// The error that has said that the event type has changed or gone, until a new list shows which.
    outdated_by: Option<Error>,
    webhook: Option<Webhook>,
}

impl Follower {
    pub(super) fn new(subscription: Subscription) -> Self {
        Self { subscription, mode: None, outdated_by: None, webhook: None }
    }

    /// Follows the events until that fails for good, the reader has gone, or the client is closed. It fails only if
    /// the server could not be told to forget a webhook.
    pub(super) async fn run(mut self) -> Result<(), Error> {
        let backlog = self.subscription.backlog.clone();
        let client = self.subscription.client.clone();
        tokio::select! {
            biased;
            () = closed(&client) => return Ok(()),
            () = backlog.until(|queue| queue.is_closed) => {}
            error = self.keep_following() => backlog.edit(|queue| {
                queue.add(News::Failed(error));
                queue.is_closed = true;
            }),
        }
        self.close_webhook().await
    }

    /// Makes one attempt after another, and returns the error after which there is to be no more.
    async fn keep_following(&mut self) -> Error {
        let backlog = self.subscription.backlog.clone();
        let mut backoff = Backoff::default();
        loop {
            backlog.until(Queue::has_room).await;
            let since = Instant::now();
            let earlier_starts = backlog.read(|queue| queue.starts);
            let lists_first = self.mode.is_none();
            let ending = self.attempt().await.unwrap_or_else(Ending::Failed);
            let has_started = backlog.read(|queue| queue.starts) > earlier_starts;

            let pause = ending.pause();
            let is_behind = matches!(ending, Ending::Behind);
            if let Err(error) = self.recover(ending, has_started || !lists_first) {
                return error;
            }
            if self.mode.is_none() || self.webhook.as_ref().is_some_and(Webhook::is_shut) {
                // If the server is not told, the subscription runs out by itself.
                let _ = self.close_webhook().await;
            }
            if has_started && since.elapsed() >= STABLE_AFTER {
                backoff = Backoff::default();
            }
            if !is_behind {
                backoff.wait(pause).await;
            }
        }
    }

    /// Follows the events for as long as one stream, one run of polls or one webhook lasts.
    async fn attempt(&mut self) -> Result<Ending, Error> {
        let mode = match &self.mode {
            Some(mode) => mode.clone(),
            None => self.list_and_choose_mode().await?,
        };
        if mode == DeliveryMode::PUSH {
            return Ok(push::follow(&self.subscription).await);
        }
        if mode == DeliveryMode::POLL {
            let Err(error) = poll::follow(&self.subscription).await;
            return Err(error);
        }
        if mode != DeliveryMode::WEBHOOK {
            return Err(Error::new(ErrorKind::Config, format!("The client has no mode {mode}")));
        }
        let webhook = match &mut self.webhook {
            Some(webhook) => webhook,
            none => none.insert(Webhook::open(&self.subscription)?),
        };
        Ok(webhook.follow(&self.subscription).await)
    }

    async fn list_and_choose_mode(&mut self) -> Result<DeliveryMode, Error> {
        let subscription = &self.subscription;
        if self.outdated_by.is_some() {
            subscription.client.clear_cache();
        }
        let listed = subscription.client.list_events().await?;
        let outdated_by = self.outdated_by.take();
        let Some(event_type) = listed.iter().find(|listed| listed.name == subscription.name) else {
            return Err(outdated_by.unwrap_or_else(|| subscription.not_listed()));
        };
        let mode = subscription.choose_mode(event_type)?;
        subscription.backlog.edit(|queue| {
            queue.mode = Some(mode.clone());
            if let Some(error) = outdated_by {
                queue.add(News::Error(error));
            }
        });
        Ok(self.mode.insert(mode).clone())
    }

    /// Prepares the next attempt after one that has had this `ending`, or fails if there is to be none.
    /// `may_be_outdated` says whether the event type may have changed since it was listed.
    fn recover(&mut self, ending: Ending, may_be_outdated: bool) -> Result<(), Error> {
        let backlog = &self.subscription.backlog;
        match ending {
            Ending::Behind | Ending::Closed => {}
            Ending::Failed(error) | Ending::Terminated(error)
                if may_be_outdated
                    && matches!(error.code(), ErrorCode::NOT_FOUND | ErrorCode::UNSUPPORTED) =>
            {
                self.mode = None;
                self.outdated_by = Some(error);
            }
            // The list is fresh, so it is the cursor that belongs to the old schema.
            Ending::Failed(error)
                if self.mode.is_some()
                    && is_schema_changed(&error)
                    && backlog.read(Queue::cursor).is_some() =>
            {
                self.mode = None;
                backlog.edit(Queue::forget_cursor);
            }
            Ending::Failed(error) | Ending::Terminated(error)
                if backlog.read(|queue| queue.starts > 0) && self.may_pass(&error) =>
            {
                backlog.edit(|queue| queue.add(News::Error(error)));
            }
            Ending::Failed(error) | Ending::Terminated(error) => return Err(error),
        }
        Ok(())
    }

    /// Whether a later attempt may work after one has failed with `error`.
    fn may_pass(&self, error: &Error) -> bool {
        let is_refused = error.code().ends_subscription()
            || matches!(
                error.code(),
                ErrorCode::INVALID_PARAMS
                    | ErrorCode::METHOD_NOT_FOUND
                    | ErrorCode::HEADER_MISMATCH
                    | ErrorCode::MISSING_CLIENT_CAPABILITY
                    | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
            );
        // The transport has tried a new token already, and each further attempt might open a login page.
        let is_denied = matches!(error.status(), Some(401 | 403));
        let has_given_up = matches!(self.subscription.client.state(), ConnectionState::Failed(_));
        let is_ours = error.kind() == ErrorKind::Config;
        !(is_refused || is_denied || has_given_up || is_ours || error.is_lasting())
    }

    async fn close_webhook(&mut self) -> Result<(), Error> {
        match self.webhook.take() {
            Some(webhook) => webhook.unsubscribe(&self.subscription).await,
            None => Ok(()),
        }
    }
}

/// However the task ends, its reader must not wait for more.
impl Drop for Follower {
    fn drop(&mut self) {
        self.subscription.backlog.close();
    }
}

/// Waits until `client` is closed.
async fn closed(client: &Client) {
    let mut states = client.states();
    while states.next().await.is_some() {}
}

/// Whether `error` says that the event type's schemas are no longer those that the subscription began with.
fn is_schema_changed(error: &Error) -> bool {
    #[derive(Deserialize)]
    struct Details {
        reason: String,
    }

    let details = error.data().and_then(|data| data.parse::<Details>().ok());
    error.code() == ErrorCode::UNSUPPORTED
        && details.is_some_and(|details| details.reason == "schema_changed")
}
