//! Listeners for changes, where the caller or the server is legacy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;

use super::{
    Relay,
    pool::{Key, Lease},
};
use mcp_client::Client;
use mcp_core::{
    Change, Context, Error, ErrorKind, Method, Notification, Reply, Request,
    listeners::{Listeners, MAX_URI, agree, notification},
    protocol::ResourceParams,
};
use parking_lot::Mutex;

/// Several connections to one server each report its change, at nearly the same time.
const REPEATS_WITHIN: Duration = Duration::from_millis(50);
const MAX_HELD: usize = 256;

/// The listeners of one pool. A change may happen on any of its connections, so each of those follows
/// every resource that is wanted.
#[derive(Default)]
pub(super) struct Followers {
    listeners: Listeners,
    /// Changes that wait for their repeats.
    held: Mutex<Vec<Change>>,
    /// How many listeners follow each resource.
    uris: Mutex<BTreeMap<String, usize>>,
    /// Held while subscribing or unsubscribing, which must not overtake each other.
    changing: tokio::sync::Mutex<()>,
}

impl Followers {
    pub(super) fn tell(&self, change: &Change) {
        self.listeners.tell(change);
    }

    /// Tells of a change shortly, and once, however many connections report it until then.
    pub(super) fn tell_once(self: &Arc<Self>, change: Change) {
        if matches!(&change, Change::Resource(uri) if uri.len() > MAX_URI) {
            return self.tell(&change);
        }
        let mut held = self.held.lock();
        if held.len() == MAX_HELD {
            held.drain(..).for_each(|change| self.tell(&change));
        }
        if held.is_empty() {
            let followers = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(REPEATS_WITHIN).await;
                followers.held.lock().drain(..).for_each(|change| followers.tell(&change));
            });
        }
        if !held.contains(&change) {
            held.push(change);
        }
    }

    /// Whether no resource is followed.
    pub(super) fn is_empty(&self) -> bool {
        self.uris.lock().is_empty()
    }

    pub(super) async fn subscribe_all(&self, client: &Client) {
        let uris: Vec<_> = self.uris.lock().keys().cloned().collect();
        let _ = subscribe(client, &uris).await;
    }
}

/// Tries them all. A modern server is sent the whole list for each change to it, so there they are made
/// as one.
async fn subscribe(client: &Client, uris: &[String]) -> Result<(), Error> {
    let at_once = if client.protocol_version().is_modern() { uris.len().max(1) } else { 1 };
    let mut outcome = Ok(());
    for some in uris.chunks(at_once) {
        let outcomes = join_all(some.iter().map(|uri| client.subscribe(uri))).await;
        outcome = outcome.and(outcomes.into_iter().collect());
    }
    outcome
}

pub(super) fn read(told: &Notification) -> Option<Change> {
    match *told.method() {
        Method::TOOLS_CHANGED => Some(Change::Tools),
        Method::PROMPTS_CHANGED => Some(Change::Prompts),
        Method::RESOURCES_CHANGED => Some(Change::Resources),
        _ => Some(Change::Resource(told.params::<ResourceParams>().ok()?.uri)),
    }
}

/// One listener's share of the subscriptions.
struct Following {
    relay: Relay,
    key: Key,
    followers: Arc<Followers>,
    uris: Vec<String>,
}

impl Following {
    async fn add(&mut self, uris: &[String]) -> Result<(), Error> {
        if uris.is_empty() {
            return Ok(());
        }
        let _changing = self.followers.changing.lock().await;
        for uri in uris {
            *self.followers.uris.lock().entry(uri.clone()).or_default() += 1;
            self.uris.push(uri.clone());
        }
        for connection in self.relay.shared.pools.connections(&self.key) {
            subscribe(&connection.client, uris).await?;
        }
        Ok(())
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let mut counts = self.followers.uris.lock();
        let mut unwanted = std::mem::take(&mut self.uris);
        unwanted.retain(|uri| {
            let left = counts.remove(uri).unwrap_or(1) - 1;
            counts.extend((left > 0).then(|| (uri.clone(), left)));
            left == 0
        });
        drop(counts);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (followers, connections) =
            (self.followers.clone(), self.relay.shared.pools.connections(&self.key));
        runtime.spawn(async move {
            let _changing = followers.changing.lock().await;
            // A newer listener may want it again.
            unwanted.retain(|uri| !followers.uris.lock().contains_key(uri));
            for connection in &connections {
                join_all(unwanted.iter().map(|uri| connection.client.unsubscribe(uri))).await;
            }
        });
    }
}

impl Relay {
    pub(super) async fn listen(
        &self,
        lease: Lease,
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let connection = lease.connection.clone();
        let mut offered = connection.client.server().capabilities;
        let is_declared = offered.resources.as_ref().is_some_and(|it| it.subscribe == Some(true));
        // The Python SDK 1.x tells of changes without declaring that it does.
        if !connection.is_modern() {
            let lists = [&mut offered.tools, &mut offered.prompts, &mut offered.resources];
            for list in lists.into_iter().flatten() {
                (list.list_changed, list.subscribe) = (Some(true), Some(true));
            }
        }
        let mut agreed = agree(request, &offered)?;
        let (key, followers) = (connection.key.clone(), connection.followers.clone());
        let mut following = Following { relay: self.clone(), key, followers, uris: Vec::new() };
        let uris = agreed.resource_subscriptions.as_deref().unwrap_or_default();
        let _following = match following.add(uris).await {
            Ok(()) => Some(following),
            // The listener still gets the lists that it has asked for.
            Err(error)
                if !is_declared && cx.session().is_none() && error.kind() == ErrorKind::Peer =>
            {
                drop(following);
                agreed.resource_subscriptions = None;
                None
            }
            Err(error) => return Err(self.failure(error, &connection, cx)),
        };
        // A legacy session listens for as long as it lasts, which is no sign that it is in use.
        let _lease = cx.session().is_none().then_some(lease);
        let listening = connection.followers.listeners.register(&agreed, cx);
        listening.acknowledge(Box::new(agreed)).await?;
        loop {
            let told = notification(listening.next().await.change, cx)?;
            if cx.may_forward(&told).await {
                cx.notify(told).await?;
            }
        }
    }
}
