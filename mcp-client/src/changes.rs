//! Passing a server's changes on to the cache and to the readers of [`Client::changes`](crate::Client::changes).
//!
//! The cache forgets a result before any reader hears of its change, so a reader that asks again gets the new one.
//! Where changes may have been missed, all that may have changed is reported.

use std::{collections::BTreeSet, sync::Arc};

use futures::{Stream, StreamExt, stream};
use mcp_core::{Change, protocol::SubscriptionFilter};
use parking_lot::Mutex;
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use crate::cache::Cache;

/// How many changes a reader may fall behind before it is told that everything has changed.
const BACKLOG: usize = 256;

/// Marks what comes for the client's own `subscriptions/listen`.
#[derive(Clone)]
pub(crate) struct OwnListener;

/// Wakes each time that the server acknowledges a listener, which is a `subscriptions/listen` request. It holds what
/// the server has agreed to tell of, unless the server did not say.
pub(crate) type Acknowledgements = watch::Receiver<Option<SubscriptionFilter>>;

/// The resources that a client follows, and what it hears about them and about the lists. It outlasts connections.
pub(crate) struct ChangeFeed {
    cache: Arc<Cache>,
    readers: broadcast::Sender<Change>,
    /// The URIs that the user has subscribed to.
    followed: Mutex<BTreeSet<String>>,
    acknowledged: watch::Sender<Option<SubscriptionFilter>>,
}

impl ChangeFeed {
    pub(crate) fn new(cache: Arc<Cache>) -> Self {
        Self {
            cache,
            readers: broadcast::Sender::new(BACKLOG),
            followed: Mutex::default(),
            acknowledged: watch::Sender::default(),
        }
    }

    /// Adds a resource to the followed ones, and says whether it is new among them.
    pub(crate) fn follow(&self, uri: &str) -> bool {
        self.followed.lock().insert(uri.to_owned())
    }

    /// Removes a resource from the followed ones, and says whether it was among them.
    pub(crate) fn unfollow(&self, uri: &str) -> bool {
        self.followed.lock().remove(uri)
    }

    /// The URIs of the followed resources, in order.
    pub(crate) fn followed(&self) -> Vec<String> {
        self.followed.lock().iter().cloned().collect()
    }

    /// The changes from now on.
    pub(crate) fn stream(self: &Arc<Self>) -> impl Stream<Item = Change> + Send + use<> {
        let reader = Reader { feed: self.clone(), receiver: self.readers.subscribe() };
        let batches = stream::unfold(reader, async |mut reader| {
            let changes = reader.next().await?;
            Some((stream::iter(changes), reader))
        });
        batches.flatten()
    }

    /// Tells the cache and the readers of one change.
    pub(crate) fn announce(&self, change: Change) {
        self.cache.forget(&change);
        let _ = self.readers.send(change);
    }

    /// Tells only the cache of a change that the user hears of in another way.
    pub(crate) fn invalidate(&self, change: &Change) {
        self.cache.forget(change);
    }

    /// Empties the cache, because changes may be missed from now on.
    pub(crate) fn invalidate_everything(&self) {
        self.cache.clear();
    }

    /// Reports every followed resource as changed, when it is not known which one has.
    pub(crate) fn announce_followed(&self) {
        self.announce_possible(self.followed().into_iter().map(Change::Resource));
    }

    /// Reports all that may have changed while nobody was listening.
    pub(crate) fn announce_everything(&self) {
        self.announce_possible(self.everything());
    }

    /// Reports changes that may have happened. Others may have too, so the whole cache is emptied.
    fn announce_possible(&self, changes: impl IntoIterator<Item = Change>) {
        self.cache.clear();
        for change in changes {
            let _ = self.readers.send(change);
        }
    }

    /// A change of each list, and of each followed resource.
    fn everything(&self) -> Vec<Change> {
        let mut changes = vec![Change::Tools, Change::Prompts, Change::Resources];
        let agreed = self.acknowledged.borrow().clone();
        if agreed.is_some_and(|agreed| agreed.events_list_changed == Some(true)) {
            changes.push(Change::Events);
        }
        changes.extend(self.followed().into_iter().map(Change::Resource));
        changes
    }

    /// Notes that the server has acknowledged the client's listener.
    pub(crate) fn acknowledge(&self, agreed: Option<SubscriptionFilter>) {
        self.acknowledged.send_replace(agreed);
    }

    /// The acknowledgements from now on.
    pub(crate) fn acknowledgements(&self) -> Acknowledgements {
        self.acknowledged.subscribe()
    }
}

/// One reader of the changes.
struct Reader {
    feed: Arc<ChangeFeed>,
    receiver: broadcast::Receiver<Change>,
}

impl Reader {
    /// The next change, or every possible change if this reader has missed some.
    async fn next(&mut self) -> Option<Vec<Change>> {
        match self.receiver.recv().await {
            Ok(change) => Some(vec![change]),
            Err(RecvError::Lagged(_)) => Some(self.feed.everything()),
            Err(RecvError::Closed) => None,
        }
    }
}
