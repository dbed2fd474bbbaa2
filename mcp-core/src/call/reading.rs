//! Whether a caller may read a resource, which decides whether it hears of that resource's changes.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use http::Extensions;

use super::{Context, outbox::End};
use crate::{
    schema::protocol::ResourceParams,
    wire::{Error, Method, Notification, Request},
};

fn read_of(uri: &str) -> Result<Request, Error> {
    Request::new(Method::RESOURCES_READ, &ResourceParams::new(uri))
}

impl Context {
    /// Whether the transport would let this caller read the resource that a notification tells of.
    pub(super) fn is_permitted_to_hear(&self, updated: &Notification) -> bool {
        let Some(caller) = self.caller() else { return true };
        let read = updated.params().and_then(|params: ResourceParams| read_of(&params.uri));
        read.is_ok_and(|read| caller.is_permitted(&read))
    }

    /// Whether the caller of this `subscriptions/listen` can read `uri` now. Only the read itself can tell,
    /// since middleware and the resource's function may each refuse it. So this makes one in that caller's
    /// name, through all the middleware, with `extensions` besides the caller's own, and drops its result.
    /// That read gets no answer to a question.
    pub async fn may_read(&self, uri: &str, extensions: Extensions) -> bool {
        let (Some(handler), Ok(read)) = (self.outermost_handler().get(), read_of(uri)) else {
            return false;
        };
        if self.caller().is_some_and(|caller| !caller.is_permitted(&read)) {
            return false;
        }
        let cx = self.apart(read, extensions);
        // Whatever it sends goes nowhere.
        cx.output().outbox.close(End::Finished);
        let reading = AssertUnwindSafe(cx.run_handler(&**handler, None)).catch_unwind();
        matches!(reading.await, Ok(Ok(_)))
    }
}
