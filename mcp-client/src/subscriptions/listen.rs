//! Opening the listener of a modern connection: a `subscriptions/listen` request that stays open.
//!
//! The server acknowledges it with a notification, and then tells of changes for as long as the request lasts.
//! The old listener goes only when the new one is acknowledged, so no change falls between the two.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use mcp_core::{
    Error, ErrorKind, Method, RawJson, Request,
    exchange::Quoted,
    protocol::{ListCapability, ListenParams, ServerCapabilities, SubscriptionFilter},
    retry::patiently,
};
use tokio::task::JoinSet;

use super::Subscriptions;
use crate::{
    changes::{Acknowledgements, OwnListener},
    connection::{Connection, Listener, without_timeout},
    meta::ClientMeta,
};

impl Subscriptions {
    /// Gives a modern connection a listener for the lists and for all resources that are followed now. Returns what
    /// the server has agreed to, unless it did not say. Callers that wait for their turn together share one listener.
    pub(crate) async fn listen(
        &self,
        connection: &Connection,
    ) -> Result<Option<Arc<SubscriptionFilter>>, Error> {
        let slot = &connection.listener;
        let asked = self.draw_number();
        let mut current = slot.current.lock().await;
        // Another caller has opened a listener since, which covers what this caller follows.
        if current.number > asked {
            return Ok(current.agreed.clone());
        }

        let mut next = Listener { number: self.draw_number(), ..Listener::default() };
        // The claim keeps the cache from asking for a listener of its own.
        slot.status.claim();
        let wanted = self.wanted_filter(&connection.server.capabilities);
        if wanted != SubscriptionFilter::new() {
            let request = Request::new(Method::LISTEN, &ListenParams::new(wanted.clone()))?;
            let request = ClientMeta::new(&self.config, connection.version()).add_to(&request)?;
            let mut acknowledgements = self.feed.acknowledgements();
            next.task.spawn(self.keep_open(connection, request));
            if let Err(error) = self.acknowledged(&mut acknowledgements, &mut next.task).await {
                // The end of a listener that never began is no loss to recover from. The end of the old one is.
                if current.task.try_join_next().is_none() {
                    slot.status.withdraw_end();
                }
                return Err(error);
            }
            next.agreed = acknowledgements.borrow().clone().map(Arc::new);
        }
        if let Some(agreed) = next.agreed.as_deref()
            && *agreed != wanted
        {
            let agreed = RawJson::new(agreed)?;
            tracing::warn!(
                "the server will tell of only some changes: {}",
                Quoted(agreed.as_str())
            );
        }
        *current = next;
        Ok(current.agreed.clone())
    }

    /// A number that is higher than all before it.
    fn draw_number(&self) -> u64 {
        self.last_number.fetch_add(1, SeqCst) + 1
    }

    /// The changes to ask for: those of each list that the server tells of, and those of the followed resources.
    fn wanted_filter(&self, server: &ServerCapabilities) -> SubscriptionFilter {
        let mut filter = SubscriptionFilter::new();
        filter.tools_list_changed = wants_changes_of(&server.tools);
        filter.prompts_list_changed = wants_changes_of(&server.prompts);
        filter.resources_list_changed = wants_changes_of(&server.resources);
        filter.events_list_changed = wants_changes_of(&server.events());
        let followed = self.feed.followed();
        if !followed.is_empty() {
            filter.resource_subscriptions = Some(followed);
        }
        filter
    }

    /// The work of a listener's task: sends `request`, waits until it ends, and returns why it has.
    fn keep_open(
        &self,
        connection: &Connection,
        request: Request,
    ) -> impl Future<Output = Error> + Send + use<> {
        let session = connection.session.clone();
        let status = connection.listener.status.clone();
        let feed = self.feed.clone();
        let acknowledgements = feed.acknowledgements();
        async move {
            let options = without_timeout().with_extension(OwnListener);
            let error = session.request(request, options).await.err();
            // Changes may be missed from here on. If the server has refused the listener, the claim stays, so that
            // the cache does not ask again.
            let was_acknowledged = acknowledgements.has_changed().unwrap_or_default();
            if was_acknowledged {
                status.release();
                feed.invalidate_everything();
            }
            status.report_end();
            error.unwrap_or_else(|| Error::other("The server ended subscriptions/listen at once"))
        }
    }

    /// Waits for the acknowledgement of a new listener. It fails if the listener's `task` ends first, or if the
    /// client's timeout passes.
    async fn acknowledged(
        &self,
        acknowledgements: &mut Acknowledgements,
        task: &mut JoinSet<Error>,
    ) -> Result<(), Error> {
        let next = acknowledgements.changed();
        let in_time = patiently(self.config.timeout, || self.connections.last_pause(), next);
        tokio::select! {
            biased;
            acknowledgement = in_time => match acknowledgement {
                Some(_) => Ok(()),
                None => Err(Error::new(ErrorKind::Timeout, "subscriptions/listen was not acknowledged")),
            },
            Some(Ok(error)) = task.join_next() => Err(error),
        }
    }
}

/// A filter's entry for one list: `true` if the server tells of that list's changes, and otherwise left out.
fn wants_changes_of(list: &Option<ListCapability>) -> Option<bool> {
    let is_told_of = list.as_ref().is_some_and(|list| list.list_changed == Some(true));
    is_told_of.then_some(true)
}
