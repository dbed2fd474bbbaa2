//! Whether a caller may read a resource, which decides whether it hears of that resource's changes.
//!
//! Only a read can tell, since middleware and the resource's function may each refuse one. So a listener makes a
//! *trial read* in its caller's name.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use http::Extensions;

use super::{Context, outbox::End};
use crate::{
    schema::protocol::ResourceParams,
    wire::{Error, Method, Notification, Reply, Request},
};

/// Marks a trial read, and says how far it is to go.
#[derive(Clone, Copy, PartialEq)]
enum Trial {
    ToTheResource,
    /// A handler that passes changes on asks only the middleware in front of it.
    ToTheFirstForwarder,
}

fn read_of(uri: &str) -> Result<Request, Error> {
    Request::new(Method::RESOURCES_READ, &ResourceParams::new(uri))
}

impl Context {
    /// Whether the transport's [restrictions](crate::Caller::restricted) let this caller read `uri`. A handler that
    /// takes one URI for another should ask that about the other.
    pub fn is_permitted_to_read(&self, uri: &str) -> bool {
        self.caller().is_none() || read_of(uri).is_ok_and(|read| self.is_permitted(&read))
    }

    fn is_permitted(&self, request: &Request) -> bool {
        self.caller().is_none_or(|caller| caller.is_permitted(request))
    }

    /// Whether this is a read that no caller has sent, and that only finds out whether one may hear of a change.
    /// Middleware should judge it as any other, but need not log it or charge for it.
    pub fn is_trial_read(&self) -> bool {
        self.extension::<Trial>().is_some()
    }

    /// Whether this caller can read `uri` now. It makes a
    /// [trial read](Context::is_trial_read) through all the middleware, with `extensions` besides the caller's own,
    /// and drops its result. That read gets no answer to a question.
    pub async fn may_read(&self, uri: &str, mut extensions: Extensions) -> bool {
        extensions.insert(Trial::ToTheResource);
        self.try_to_read(uri, extensions).await
    }

    /// Whether a handler that listens to another server, as a relay does, may pass on this notification. It may
    /// not if that tells of a resource which the middleware in front would refuse to read. The handler must
    /// answer each read with [`Context::trial_reply`] if that has a reply.
    pub async fn may_forward(&self, notification: &Notification) -> bool {
        if *notification.method() != Method::RESOURCE_UPDATED {
            return true;
        }
        let Ok(ResourceParams { uri, .. }) = notification.params() else { return false };
        let mut extensions = Extensions::new();
        extensions.insert(Trial::ToTheFirstForwarder);
        Box::pin(self.try_to_read(&uri, extensions)).await
    }

    /// What ends the trial read of [`Context::may_forward`], if this is one. What the other server tells of is
    /// for that server to judge, so it is sent nothing.
    pub fn trial_reply(&self) -> Option<Result<Reply, Error>> {
        let ends_here = self.extension() == Some(&Trial::ToTheFirstForwarder);
        ends_here.then(|| Reply::new(&serde_json::json!({"contents": []})))
    }

    async fn try_to_read(&self, uri: &str, extensions: Extensions) -> bool {
        let Ok(read) = read_of(uri) else { return false };
        let handler = self.judge_of_reads().get().cloned();
        let Some(handler) = handler.or_else(|| self.settings().handler.as_ref()?.upgrade()) else {
            return false;
        };
        if !self.is_permitted(&read) {
            return false;
        }
        // This also lets other tasks run between many quick ones.
        let _turn = self.settings().trial_reads.acquire().await;
        let cx = self.apart(read, extensions);
        // Whatever it sends goes nowhere.
        cx.output().outbox.close(End::Finished);
        let reading = AssertUnwindSafe(cx.run_handler(&*handler, None)).catch_unwind();
        matches!(reading.await, Ok(Ok(_)))
    }
}
