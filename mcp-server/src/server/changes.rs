//! Telling listeners what has changed. A caller hears only of resources that it may read.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::Extensions;

use super::{Server, Shared, Work};
use mcp_core::{
    Change, Context, Error, Request,
    listeners::{MAX_PARENTS, Notice, agree},
    wire::uri,
};

/// On a listener's trial read, the server sets this if it has no resource for the URI at all.
#[derive(Default)]
pub(super) struct Unserved(pub(super) AtomicBool);

impl Shared {
    /// `to` is the identity of the only caller that is to hear.
    pub(super) fn announce(&self, change: Change, to: Option<&str>) {
        self.listeners.tell_to(&change, to);
        for (whole, _) in self.wholes() {
            whole.announce(change.clone(), to);
        }
        if let Some(bus) = self.bus.get() {
            bus.send(change, to);
        }
    }
}

impl Server {
    /// Tells every listener, of any revision and on any replica, about a change. It never waits for one.
    /// Adding or removing a tool, a prompt or a resource does this by itself.
    ///
    /// A caller hears of a resource only if it may read that. To find out, the server reads the resource in
    /// that caller's name, when the caller begins to follow it and at each change. One that it follows and can
    /// no longer read, as after a deletion, it is told of once.
    ///
    /// ```
    /// # let server = mcp_transports::Server::new("shop", "1.0.0");
    /// server.announce(mcp_transports::Change::Resource("shop://terms".into()));
    /// ```
    #[doc(alias("list_changed", "subscriptions/listen", "resources/subscribe"))]
    pub fn announce(&self, change: Change) {
        self.0.shared.announce(change, None);
    }

    /// [`Server::announce`], to the listeners of the caller with this [identity](mcp_core::Caller::id) alone. The
    /// resource is not read for that, so this also tells of a part that was deleted.
    ///
    /// ```
    /// # use mcp_transports::Change;
    /// # let server = mcp_transports::Server::new("notes", "1.0.0");
    /// server.announce_to("ada", Change::Resource("notes://ada/plan".into()));
    /// ```
    pub fn announce_to(&self, caller: &str, change: Change) {
        self.0.shared.announce(change, Some(caller));
    }

    /// Every legacy session has a listener, so its future holds only what it needs while it waits.
    pub(super) fn listen(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let shared = self.0.shared.clone();
        let agreed = Box::new(agree(request, &self.capabilities())?);
        Ok(Box::pin(async move {
            let listening = shared.listeners.register(&agreed, &cx);
            let mut access = Access::default();
            for uri in agreed.resource_subscriptions.iter().flatten() {
                access.note(uri, Box::pin(cx.may_read(uri, Extensions::new())).await);
            }
            Box::pin(listening.acknowledge(agreed)).await?;
            loop {
                let Notice { change, is_addressed } = listening.next().await;
                let may_hear = match &change {
                    Change::Resource(uri) if !is_addressed => {
                        Box::pin(access.may_hear(uri, &cx)).await
                    }
                    _ => true,
                };
                if may_hear {
                    Box::pin(listening.send(change)).await?;
                }
            }
        }))
    }
}

/// What one listener could read of the resources that it follows, when that was last tried.
#[derive(Default)]
struct Access {
    readable: BTreeSet<String>,
    unreadable: BTreeSet<String>,
}

impl Access {
    fn note(&mut self, uri: &str, is_readable: bool) {
        self.readable.remove(uri);
        self.unreadable.remove(uri);
        let set = if is_readable { &mut self.readable } else { &mut self.unreadable };
        set.insert(uri.into());
    }

    async fn may_hear(&mut self, uri: &str, cx: &Context) -> bool {
        let was_readable = self.readable.contains(uri);
        let is_readable = may_know_of(uri, cx).await;
        if was_readable || self.unreadable.contains(uri) {
            self.note(uri, is_readable);
        }
        is_readable || was_readable
    }
}

/// Whether the caller may read `uri`. For a URI that nobody can read, the nearest resource that it is a part of
/// decides, and with none it tells of nothing that is anyone's.
async fn may_know_of(uri: &str, cx: &Context) -> bool {
    let mut candidates: Vec<&str> = uri::parents(uri).take(MAX_PARENTS).collect();
    candidates.push(uri);
    for candidate in candidates.into_iter().rev() {
        let unserved = Arc::<Unserved>::default();
        let mut extensions = Extensions::new();
        extensions.insert(unserved.clone());
        if cx.may_read(candidate, extensions).await {
            return true;
        }
        if !unserved.0.load(Relaxed) {
            return false;
        }
    }
    true
}
