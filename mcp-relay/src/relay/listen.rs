//! Serving a `subscriptions/listen` that does not pass through: the caller or the server is legacy, or a merge wants
//! only the lists, which one subscription for each connection can tell of.
//!
//! The connections stay subscribed to a resource for exactly as long as some listener wants it.

use std::sync::Arc;

use futures::future::{OptionFuture, join_all};
use mcp_core::{
    Context, Error, ErrorKind, Reply, Request,
    listeners::{Listeners, agree, notification},
    protocol::{ListCapability, ListenParams, ServerCapabilities, SubscriptionFilter},
};

use super::{
    connection::Connection,
    errors::Failures,
    followers::{Followers, subscribe},
    pool::{GroupHold, Lease},
};

/// Tells the caller of the changes that `request` asks for, until the call is dropped or fails.
pub(super) async fn listen(
    lease: Lease,
    request: &Request,
    failures: &Failures,
    cx: &Context,
) -> Result<Reply, Error> {
    let mut subscriptions = Subscriptions::new(&lease);
    // Boxed, to keep the future of every listener small.
    let agreed = Box::pin(subscribe_for(request, &lease.connection, &mut subscriptions, cx)).await;
    let agreed = agreed.map_err(|error| failures.of_call(error, &lease.connection, cx))?;

    // A legacy session listens for as long as it lasts, which is no sign that its connection is in use. Any other
    // listener ends with its connection, so that its client listens again and gets another.
    let lease = cx.session().is_none().then_some(lease);
    let listening = subscriptions.hold.followers.register(&agreed, cx);
    listening.acknowledge(agreed).await?;
    loop {
        let stopped = lease.as_ref().map(|lease| lease.connection.stop.cancelled());
        let change = tokio::select! {
            notice = listening.next() => notice.change,
            Some(()) = OptionFuture::from(stopped) => {
                return Err(Error::other("The connection to the server has been closed; listen again"));
            }
        };
        let notification = notification(change, cx)?;
        if cx.may_forward(&notification).await {
            cx.notify(notification).await?;
        }
    }
}

/// Has the server tell of what `request` asks for, and returns as much of that as it will.
async fn subscribe_for(
    request: &Request,
    connection: &Connection,
    subscriptions: &mut Subscriptions,
    cx: &Context,
) -> Result<Box<SubscriptionFilter>, Error> {
    let declared = connection.client.server().capabilities;
    let declares_subscriptions =
        declared.resources.as_ref().is_some_and(|resources| resources.subscribe == Some(true));
    let mut agreed = agree(request, &assumed_capabilities(declared, connection))?;
    if connection.is_modern() && cx.protocol_version().is_modern() {
        connection.follow_changes().await?;
    }

    let uris = agreed.resource_subscriptions.as_deref().unwrap_or_default();
    if let Err(error) = subscriptions.add(uris).await {
        let was_to_be_expected = !declares_subscriptions && error.kind() == ErrorKind::Peer;
        if !was_to_be_expected || cx.session().is_some() {
            return Err(error);
        }
        // The listener still gets the lists that it has asked for.
        subscriptions.release();
        agreed.resource_subscriptions = None;
    }
    Ok(Box::new(agreed))
}

/// Tells the caller of changes to the `wanted` lists, and opens no connection for that. They come from the `catalog`,
/// and from any connection that the caller's group comes to have.
pub(super) async fn listen_to_lists(
    wanted: Box<SubscriptionFilter>,
    hold: &GroupHold,
    catalog: &Listeners,
    cx: &Context,
) -> Result<Reply, Error> {
    let own = hold.followers.register(&wanted, cx);
    let common = catalog.register(&wanted, cx);
    own.acknowledge(wanted).await?;
    loop {
        let notice = tokio::select! {
            notice = own.next() => notice,
            notice = common.next() => notice,
        };
        own.send(notice.change).await?;
    }
}

/// The lists that a `subscriptions/listen` wants, if it wants nothing else.
pub(super) fn only_lists(request: &Request) -> Option<Box<SubscriptionFilter>> {
    let asked = request.params::<ListenParams>().ok()?.notifications;
    let mut names = [&asked.resource_subscriptions, &asked.task_ids].into_iter().flatten();
    if names.any(|names| !names.is_empty()) {
        return None;
    }
    let changing = ListCapability::new().list_changed(true);
    let any_server = ServerCapabilities::new()
        .tools(changing.clone())
        .prompts(changing.clone())
        .resources(changing)
        .with_events();
    agree(request, &any_server).ok().map(Box::new)
}

/// What the server is taken to tell of. The Python SDK 1.x tells of changes without declaring that it does, so
/// every list of a legacy server is taken to.
fn assumed_capabilities(
    mut declared: ServerCapabilities,
    connection: &Connection,
) -> ServerCapabilities {
    if !connection.is_modern() {
        let lists = [&mut declared.tools, &mut declared.prompts, &mut declared.resources];
        for list in lists.into_iter().flatten() {
            list.list_changed = Some(true);
            list.subscribe = Some(true);
        }
    }
    declared
}

/// One listener's share of its group's subscriptions. Dropping it gives that share up.
struct Subscriptions {
    hold: GroupHold,
    uris: Vec<String>,
}

impl Subscriptions {
    fn new(lease: &Lease) -> Self {
        Self { hold: GroupHold::new(lease.table(), &lease.connection.group), uris: Vec::new() }
    }

    /// Subscribes every connection of the group to `uris`.
    async fn add(&mut self, uris: &[String]) -> Result<(), Error> {
        if uris.is_empty() {
            return Ok(());
        }
        let _changing = self.hold.followers.lock_subscriptions().await;
        self.hold.followers.add_uris(uris);
        self.uris.extend_from_slice(uris);
        for connection in self.hold.connections() {
            subscribe(&connection.client, uris).await?;
        }
        Ok(())
    }

    /// Gives up this listener's resources, and unsubscribes in the background from those that no other wants.
    fn release(&mut self) {
        let unwanted = self.hold.followers.remove_uris(std::mem::take(&mut self.uris));
        if !unwanted.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let connections = self.hold.connections();
            runtime.spawn(unsubscribe(self.hold.followers.clone(), connections, unwanted));
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        self.release();
    }
}

async fn unsubscribe(
    followers: Arc<Followers>,
    connections: Vec<Arc<Connection>>,
    mut uris: Vec<String>,
) {
    let _changing = followers.lock_subscriptions().await;
    // A newer listener may want a resource again by now.
    uris.retain(|uri| !followers.follow(uri));
    for connection in &connections {
        join_all(uris.iter().map(|uri| connection.client.unsubscribe(uri))).await;
    }
}
