//! Telling listeners what has changed.

use super::{Server, Shared, Work};
use crate::{Change, Context, Error, Request, call::listeners::agree};

impl Shared {
    pub(super) fn announce(&self, change: Change) {
        self.listeners.tell(&change);
        self.wholes().into_iter().for_each(|(whole, _)| whole.announce(change.clone()));
        self.bus.get().inspect(|bus| bus.send(change));
    }
}

impl Server {
    /// Tells every listener, of any revision and on any replica, about a change. It never waits for one.
    ///
    /// Adding or removing a tool, a prompt or a resource does this by itself.
    ///
    /// ```
    /// # let server = mcp_transports::Server::new("shop", "1.0.0");
    /// server.announce(mcp_transports::Change::Resource("shop://terms".into()));
    /// ```
    #[doc(alias("list_changed", "subscriptions/listen", "resources/subscribe"))]
    pub fn announce(&self, change: Change) {
        self.0.shared.announce(change);
    }

    pub(super) fn listen(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let (shared, agreed) =
            (self.0.shared.clone(), Box::new(agree(request, &self.capabilities())?));
        Ok(Box::pin(async move {
            let serving = shared.listeners.serve(*agreed, &cx)?;
            Ok(serving.await?)
        }))
    }
}
