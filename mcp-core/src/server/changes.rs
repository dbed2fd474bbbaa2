//! Telling listeners what has changed.

use futures::future::BoxFuture;

use super::Server;
use crate::{Change, Context, Error, Reply, Request, call::listeners::agree};

impl Server {
    /// Tells every listener, of any revision and on any replica, about a change. It never waits for one.
    ///
    /// Adding or removing a tool, a prompt or a resource does this by itself.
    pub fn announce(&self, change: Change) {
        self.0.shared.listeners.tell(&change);
        self.0.shared.bus.get().inspect(|bus| bus.send(change));
    }

    pub(super) fn listen<'a>(
        &'a self,
        request: &Request,
        cx: &'a Context,
    ) -> Result<BoxFuture<'a, Result<Reply, Error>>, Error> {
        Ok(Box::pin(self.0.shared.listeners.serve(agree(request, &self.capabilities())?, cx)?))
    }
}
