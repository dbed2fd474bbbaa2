//! Following a server's changes, in both eras and across connections.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use tokio::{sync::broadcast::error::RecvError, task::JoinSet, time::Instant};

use super::{
    Client, Shared,
    connection::{Connection, Listener, unlimited},
    inbox::{Inbox, OwnListener},
    meta::with_meta,
    reconnect::STABLE,
};
use mcp_core::{
    Change, Error, ErrorKind, Method, RawJson, Request,
    exchange::Quoted,
    protocol::{ListCapability, ListenParams, ResourceParams, SubscriptionFilter},
    retry::{Backoff, patiently},
    wire::uri,
};

/// Each attempt after a 401 may open a login page, for a user who is not there.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Wanted {
    uris: BTreeSet<String>,
    /// Counts the times that a listener has been asked for.
    revision: u64,
    supervised: bool,
}

impl Inbox {
    /// All that may have changed while nobody was listening.
    fn everything(&self) -> Vec<Change> {
        [vec![Change::Tools, Change::Prompts, Change::Resources], self.followed()].concat()
    }

    /// Whether the client reconnects unasked.
    pub(super) fn is_supervised(&self) -> bool {
        self.wanted.lock().supervised
    }

    pub(super) fn followed(&self) -> Vec<Change> {
        self.wanted.lock().uris.iter().cloned().map(Change::Resource).collect()
    }
}

impl Client {
    /// The changes from now on: to the server's lists, and to the resources that are subscribed to.
    ///
    /// From here on the client reconnects by itself. Whenever changes may have been missed, because
    /// of that or because the stream was not read, it reports everything as changed.
    #[doc(alias("subscriptions/listen", "list_changed"))]
    pub async fn changes(
        &self,
    ) -> Result<impl Stream<Item = Change> + Send + Unpin + use<>, Error> {
        let (inbox, receiver) = (self.shared.inbox.clone(), self.shared.inbox.changes.subscribe());
        self.follow(None).await?;
        let batches = stream::unfold((receiver, inbox), |(mut receiver, inbox)| async move {
            let changes = match receiver.recv().await {
                Ok(change) => vec![change],
                Err(RecvError::Lagged(_)) => inbox.everything(),
                Err(RecvError::Closed) => return None,
            };
            Some((stream::iter(changes), (receiver, inbox)))
        });
        Ok(batches.flatten().take_until(self.shared.stopped.clone().cancelled_owned()).boxed())
    }

    /// Adds a resource to those whose changes come on [`Client::changes`], which may also name a part
    /// of it. It fails if the server refuses, or leaves it out of its acknowledgement.
    pub async fn subscribe(&self, uri: &str) -> Result<(), Error> {
        // The Python SDK 1.x never declares it, so a legacy server is asked all the same.
        let is_legacy = !self.protocol_version().is_modern();
        let resources = self.server().capabilities.resources;
        if !resources.is_some_and(|it| is_legacy || it.subscribe == Some(true)) {
            return Err(Error::other("The server does not offer subscriptions to resources"));
        }
        let wanted = &self.shared.inbox.wanted;
        let is_new = wanted.lock().uris.insert(uri.to_owned());
        let agreed = self.follow(Some((Method::RESOURCES_SUBSCRIBE, uri))).await;
        let is_left_out = |agreed: &Arc<SubscriptionFilter>| {
            let uris = agreed.resource_subscriptions.as_deref().unwrap_or_default();
            !uris.iter().any(|agreed| agreed == uri)
                && !uris.iter().any(|agreed| uri::normal(agreed) == uri::normal(uri))
        };
        let outcome = agreed.and_then(|agreed| match agreed.filter(is_left_out) {
            Some(_) => Err(Error::invalid_params(format!(
                "The server did not agree to tell of {}",
                Quoted(uri)
            ))),
            None => Ok(()),
        });
        outcome.inspect_err(|_| wanted.lock().uris.retain(|other| !is_new || other != uri))
    }

    /// Undoes [`Client::subscribe`].
    pub async fn unsubscribe(&self, uri: &str) -> Result<(), Error> {
        let was_there = self.shared.inbox.wanted.lock().uris.remove(uri);
        if was_there {
            self.follow(Some((Method::RESOURCES_UNSUBSCRIBE, uri))).await?;
        }
        Ok(())
    }

    /// Returns what a modern server has agreed to.
    async fn follow(
        &self,
        legacy_step: Option<(Method, &str)>,
    ) -> Result<Option<Arc<SubscriptionFilter>>, Error> {
        let (connection, mut agreed) = (self.shared.connection().await?, None);
        match legacy_step {
            _ if connection.is_modern() => agreed = self.shared.listen(&connection).await?,
            Some((method, uri)) => {
                drop(self.request::<RawJson>(method, ResourceParams::new(uri)).await?)
            }
            None => {}
        }
        if !std::mem::replace(&mut self.shared.inbox.wanted.lock().supervised, true) {
            let shared = self.shared.clone();
            tokio::spawn(
                shared.stopped.clone().run_until_cancelled_owned(supervise(shared, connection)),
            );
        }
        Ok(agreed)
    }
}

/// Restores the subscriptions each time that they are lost.
async fn supervise(shared: Arc<Shared>, mut connection: Arc<Connection>) {
    let mut backoff = Backoff::default();
    loop {
        let since = Instant::now();
        tokio::select! {
            _ = connection.session.closed() => {}
            () = connection.retired.cancelled() => {}
            () = connection.listener_ended.notified() => {}
        }
        if !shared.inbox.config.reconnects && !connection.is_alive() {
            return;
        }
        drop(connection);
        if since.elapsed() >= STABLE {
            backoff = Backoff::default();
        }
        let mut pause = Duration::ZERO;
        connection = loop {
            backoff.wait(pause).await;
            if shared.connections.has_given_up() {
                let mut states = shared.connections.states.watch();
                while states.next().await.is_some_and(|state| !state.is_ready()) {}
                backoff = Backoff::default();
            }
            match shared.restore().await {
                Ok(connection) => break connection,
                Err(_) if shared.connections.has_given_up() => {}
                Err(error) => {
                    tracing::warn!(parent: &shared.connections.span, "subscriptions are not restored yet: {:?}", error.to_string());
                    let asked = error.retry_after().unwrap_or_default().min(AFTER_REFUSAL);
                    pause = if error.status() == Some(401) { AFTER_REFUSAL } else { asked };
                }
            }
        };
        shared.inbox.report(shared.inbox.everything());
    }
}

impl Shared {
    async fn restore(&self) -> Result<Arc<Connection>, Error> {
        let connection = self.connection().await?;
        if connection.is_modern() {
            // A server that no longer takes this may have been replaced by an older one.
            let is_other_server = |error: &Error| {
                error.kind() == ErrorKind::Unsent || connection.may_be_outdated_by(error)
            };
            self.listen(&connection).await.inspect_err(|error| {
                _ = is_other_server(error).then(|| connection.retire(error.clone()))
            })?;
            return Ok(connection);
        }
        let uris = self.inbox.wanted.lock().uris.clone();
        for uri in uris {
            let request = Request::new(Method::RESOURCES_SUBSCRIBE, &ResourceParams::new(uri))?;
            let asking = connection.session.request(request, unlimited());
            let outcome =
                patiently(self.inbox.config.timeout, || self.connections.last_pause(), asking)
                    .await;
            match outcome.ok_or_else(|| {
                Error::new(ErrorKind::Timeout, "resources/subscribe was not answered")
            })? {
                // One resource that has gone must not keep the others from being followed.
                Err(error) if error.kind() == ErrorKind::Peer => {
                    tracing::warn!("a subscription was refused: {error}")
                }
                outcome => drop(outcome?),
            }
        }
        Ok(connection)
    }

    /// Replaces a modern connection's listener. The old one goes only when the new one is acknowledged.
    /// Those who wait for their turn meanwhile share the next.
    pub(super) async fn listen(
        &self,
        connection: &Connection,
    ) -> Result<Option<Arc<SubscriptionFilter>>, Error> {
        let next_revision = || {
            let mut wanted = self.inbox.wanted.lock();
            wanted.revision += 1;
            wanted.revision
        };
        let asked = next_revision();
        let mut current = connection.listener.lock().await;
        if current.revision > asked {
            return Ok(current.agreed.clone());
        }
        let revision = next_revision();
        connection.start_listening();
        let (has, config) = (&connection.server.capabilities, &self.inbox.config);
        let tells =
            |list: &Option<ListCapability>| list.as_ref()?.list_changed.filter(|tells| *tells);
        let mut filter = SubscriptionFilter::new();
        (filter.tools_list_changed, filter.prompts_list_changed) =
            (tells(&has.tools), tells(&has.prompts));
        filter.resources_list_changed = tells(&has.resources);
        filter.resource_subscriptions =
            Some(self.inbox.wanted.lock().uris.iter().cloned().collect::<Vec<_>>())
                .filter(|uris| !uris.is_empty());
        let (mut next, mut agreed) = (JoinSet::new(), None);
        if filter != SubscriptionFilter::new() {
            let request = with_meta(
                &Request::new(Method::LISTEN, &ListenParams::new(filter.clone()))?,
                config,
                connection.server.protocol_version,
                None,
                false,
            )?;
            let (session, ended) = (connection.session.clone(), connection.listener_ended.clone());
            let mut latest = self.inbox.acknowledged.subscribe();
            let acknowledged =
                patiently(config.timeout, || self.connections.last_pause(), latest.changed());
            let (inbox, is_listening) = (self.inbox.clone(), connection.is_listening.clone());
            let heard = self.inbox.acknowledged.subscribe();
            next.spawn(async move {
                let error =
                    session.request(request, unlimited().with_extension(OwnListener)).await.err();
                // Changes may be missed from here on. A server that refuses is not asked again for the cache.
                if heard.has_changed().unwrap_or_default() {
                    is_listening.store(false, Relaxed);
                    inbox.cache.clear();
                }
                ended.notify_one();
                error.unwrap_or_else(|| {
                    Error::other("The server ended subscriptions/listen at once")
                })
            });
            let outcome = tokio::select! {
                biased;
                outcome = acknowledged => outcome.ok_or_else(|| Error::new(ErrorKind::Timeout, "subscriptions/listen was not acknowledged")),
                Some(Ok(error)) = next.join_next() => Err(error),
            };
            // The end of a listener that never began is no loss to recover from.
            if outcome.is_err() && current.task.try_join_next().is_none() {
                futures::FutureExt::now_or_never(connection.listener_ended.notified());
            }
            drop(outcome?);
            agreed = latest.borrow().clone();
            if let Some(agreed) = agreed.as_ref().filter(|agreed| **agreed != filter) {
                tracing::warn!(
                    "the server will tell of only some changes: {}",
                    Quoted(RawJson::new(agreed)?.as_str())
                );
            }
        }
        *current = Listener { task: next, revision, agreed: agreed.map(Arc::new) };
        Ok(current.agreed.clone())
    }
}
