//! Serving a `subscriptions/listen` where the caller or the server is legacy.
//!
//! The connections stay subscribed to a resource for exactly as long as some listener wants it.

use std::sync::Arc;

use futures::future::join_all;
use mcp_core::{
    Context, Error, ErrorKind, Reply, Request,
    listeners::{agree, notification},
    protocol::ServerCapabilities,
};

use super::{
    connection::Connection,
    errors::Failures,
    followers::{Followers, subscribe},
    need::Group,
    pool::{Lease, Table},
};

/// Tells the caller of the changes that `request` asks for, until the call is dropped or fails.
pub(super) async fn listen(
    lease: Lease,
    request: &Request,
    failures: &Failures,
    cx: &Context,
) -> Result<Reply, Error> {
    let connection = lease.connection.clone();
    let declared = connection.client.server().capabilities;
    let declares_subscriptions =
        declared.resources.as_ref().is_some_and(|resources| resources.subscribe == Some(true));
    let mut agreed = agree(request, &assumed_capabilities(declared, &connection))?;

    let mut subscriptions = Subscriptions::new(&lease);
    let uris = agreed.resource_subscriptions.as_deref().unwrap_or_default();
    if let Err(error) = subscriptions.add(uris).await {
        let was_to_be_expected = !declares_subscriptions && error.kind() == ErrorKind::Peer;
        if !was_to_be_expected || cx.session().is_some() {
            return Err(failures.of_call(error, &connection, cx));
        }
        // The listener still gets the lists that it has asked for.
        subscriptions.release();
        agreed.resource_subscriptions = None;
    }

    // A legacy session listens for as long as it lasts, which is no sign that its connection is in use.
    let _lease = cx.session().is_none().then_some(lease);
    let listening = connection.followers.register(&agreed, cx);
    listening.acknowledge(Box::new(agreed)).await?;
    loop {
        let notification = notification(listening.next().await.change, cx)?;
        if cx.may_forward(&notification).await {
            cx.notify(notification).await?;
        }
    }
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
    table: Arc<Table>,
    group: Group,
    followers: Arc<Followers>,
    uris: Vec<String>,
}

impl Subscriptions {
    fn new(lease: &Lease) -> Self {
        Self {
            table: lease.table().clone(),
            group: lease.connection.group.clone(),
            followers: lease.connection.followers.clone(),
            uris: Vec::new(),
        }
    }

    /// Subscribes every connection of the group to `uris`.
    async fn add(&mut self, uris: &[String]) -> Result<(), Error> {
        if uris.is_empty() {
            return Ok(());
        }
        let _changing = self.followers.lock_subscriptions().await;
        self.followers.add_uris(uris);
        self.uris.extend_from_slice(uris);
        for connection in self.table.connections(&self.group) {
            subscribe(&connection.client, uris).await?;
        }
        Ok(())
    }

    /// Gives up this listener's resources, and unsubscribes in the background from those that no other wants.
    fn release(&mut self) {
        let unwanted = self.followers.remove_uris(std::mem::take(&mut self.uris));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let connections = self.table.connections(&self.group);
            runtime.spawn(unsubscribe(self.followers.clone(), connections, unwanted));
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
