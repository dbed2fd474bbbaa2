//! Listening to one part on behalf of one listener of the merge.
//!
//! The listener hears of each change under the name that it has subscribed by. After any time in which the part was
//! not listened to, it hears that everything has changed.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Change, Context, Error, ErrorCode, Method, Notification, RawJson, Request,
    exchange::Step,
    listeners::{lists, notification},
    protocol::{ListenParams, SubscriptionFilter},
    retry::Backoff,
    wire::uri,
};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{links::Links, part::Part, parts::Parts, tasks::with_prefixed_id, uris::UriRouter};
use crate::members::{text_of, with_member};

/// A `subscriptions/listen` that has lasted this long is opened again with little delay.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The least delay before a part is listened to again.
const MIN_RETRY_WAIT: Duration = Duration::from_secs(1);

/// The resources of one part that a listener wants, under the URIs that the part knows.
#[derive(Default)]
pub(super) struct WantedUris {
    /// Those that the listener names as the part does.
    pub(super) plain: Vec<String>,
    /// Those that the listener names by an alias.
    pub(super) aliased: Vec<String>,
}

/// Follows one part for one listener.
pub(super) struct Follower {
    pub(super) part: Arc<Part>,
    /// The `subscriptions/listen` for the part.
    pub(super) request: Request,
    pub(super) uris: WantedUris,
    /// All that the listener wants of any part, under its own names.
    pub(super) wanted: SubscriptionFilter,
    pub(super) to_listener: mpsc::Sender<Notification>,
    /// The merge's parts and links, which decide about the links in a task.
    pub(super) parts: Parts,
    pub(super) links: Arc<Mutex<Links>>,
    pub(super) cx: Context,
}

impl Follower {
    /// Listens, and does so again whenever that ends, for as long as the part has anything to tell of.
    ///
    /// `acknowledge` gets what the part agrees to, and is dropped if the first attempt fails.
    pub(super) async fn run(self, acknowledge: oneshot::Sender<SubscriptionFilter>) {
        let mut acknowledge = Some(acknowledge);
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            let is_worth_repeating = self.listen_once(acknowledge.take()).await;
            if !is_worth_repeating {
                return;
            }
            if began.elapsed() >= STABLE_AFTER {
                backoff = Backoff::default();
            }
            backoff.wait(MIN_RETRY_WAIT).await;
        }
    }

    /// Runs one `subscriptions/listen` to its end. Returns whether another could bring anything.
    async fn listen_once(
        &self,
        mut acknowledge: Option<oneshot::Sender<SubscriptionFilter>>,
    ) -> bool {
        let mut call = self.cx.listen_to(self.part.handler.clone(), self.request.clone());
        while let Step::Notified(notification) = call.step().await {
            if *notification.method() != Method::LISTEN_ACKNOWLEDGED {
                self.pass_on(notification).await;
                continue;
            }
            let params = notification.params::<ListenParams>();
            let agreed = params.map(|params| params.notifications).unwrap_or_default();
            let has_agreed_to_nothing = agreed == SubscriptionFilter::new();
            let is_in_time = match acknowledge.take() {
                Some(acknowledge) => acknowledge.send(self.in_listeners_names(agreed)).is_ok(),
                None => false,
            };
            if !is_in_time {
                self.tell_of_everything().await;
            }
            if has_agreed_to_nothing {
                return false;
            }
        }
        !call.into_reply().is_err_and(|error| is_refusal(&error))
    }

    /// What the part has agreed to, under the names that the listener uses.
    fn in_listeners_names(&self, mut agreed: SubscriptionFilter) -> SubscriptionFilter {
        for id in agreed.task_ids.iter_mut().flatten() {
            *id = self.part.task_id(id);
        }
        let agreed_uris = agreed.resource_subscriptions.take().unwrap_or_default();
        agreed.resource_subscriptions(self.listeners_uris(|own| is_within_any(own, &agreed_uris)))
    }

    /// The listener's names for the wanted resources whose own URIs `is_included` accepts.
    fn listeners_uris(&self, is_included: impl Fn(&str) -> bool) -> Vec<String> {
        let plain = self.uris.plain.iter().filter(|own| is_included(own)).cloned();
        let aliased = self.uris.aliased.iter().filter(|own| is_included(own));
        plain.chain(aliased.map(|own| self.part.alias(own))).collect()
    }

    /// Tells of all that may have changed while nobody listened to the part.
    async fn tell_of_everything(&self) {
        let resources = self.listeners_uris(|_| true).into_iter().map(Change::Resource);
        let changes: Vec<Change> = lists(&self.wanted).chain(resources).collect();
        for change in changes {
            if let Ok(notification) = notification(change, &self.cx) {
                self.send(notification).await;
            }
        }
    }

    /// Passes on one of the part's notifications, under the names that the listener uses.
    async fn pass_on(&self, notification: Notification) {
        let Some(params) = notification.raw_params() else { return self.send(notification).await };
        let renamed_params = match *notification.method() {
            Method::TASK_CHANGED => self.task_for_listener(&params),
            Method::RESOURCE_UPDATED => match text_of(&params, "uri") {
                Some(own) if is_within_any(&own, &self.uris.aliased) => {
                    // A resource may be wanted under both of its names.
                    if is_within_any(&own, &self.uris.plain) {
                        self.send(notification.clone()).await;
                    }
                    with_member(&params, "uri", &self.part.alias(&own)).ok()
                }
                _ => None,
            },
            _ => None,
        };
        let method = notification.method().clone();
        let renamed = renamed_params.and_then(|params| Notification::new(method, &params).ok());
        self.send(renamed.unwrap_or(notification)).await;
    }

    /// `task` with an id and with links that lead to the part.
    fn task_for_listener(&self, task: &RawJson) -> Option<RawJson> {
        let router = UriRouter::new(&self.parts, &self.links);
        let relinked = router.relinked(task, &self.part, None, &self.cx);
        with_prefixed_id(relinked.as_ref().unwrap_or(task), &self.part)
    }

    async fn send(&self, notification: Notification) {
        // This fails only when the listener has gone, which ends the follower too.
        let _ = self.to_listener.send(notification).await;
    }
}

/// Whether `uri` is one of `wholes`, or a part of one.
fn is_within_any(uri: &str, wholes: &[String]) -> bool {
    wholes.iter().any(|whole| uri::is_within(uri, whole))
}

/// Whether the part has refused to be listened to, and so would refuse again.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error.code(),
        ErrorCode::METHOD_NOT_FOUND
            | ErrorCode::INVALID_PARAMS
            | ErrorCode::LEGACY_RESOURCE_NOT_FOUND
    )
}
