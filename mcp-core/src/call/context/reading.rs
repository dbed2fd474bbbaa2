//! Whether a caller may read a resource, which decides whether it hears of that resource's changes.
//!
//! Only a read can tell, since middleware and the resource's function may each refuse one. So a listener makes a
//! *trial read* in its caller's name. Nothing of a trial read reaches the caller, and any doubt counts as a refusal.

use http::Extensions;

use super::{Context, ReadJudge};
use crate::{
    outbox::End,
    schema::protocol::ResourceParams,
    wire::{Error, Method, Notification, Reply, Request},
};

/// The extension that marks a trial read, and says how far the read is to go.
#[derive(Clone, Copy, PartialEq)]
enum TrialRead {
    /// Through all the middleware, to the resource's own function.
    ToTheResource,
    /// Only through the middleware in front of a handler that passes on another server's changes.
    ToTheFirstForwarder,
}

/// A `resources/read` of `uri`.
fn read_request(uri: &str) -> Result<Request, Error> {
    Request::new(Method::RESOURCES_READ, &ResourceParams::new(uri))
}

impl Context {
    /// Whether the transport's [restrictions](crate::Caller::restricted) let this caller read `uri`. A handler that
    /// takes one URI for another should ask this about the other URI.
    pub fn is_permitted_to_read(&self, uri: &str) -> bool {
        let Some(caller) = self.caller() else { return true };
        read_request(uri).is_ok_and(|read| caller.is_permitted(&read))
    }

    /// The same for any request. A handler that takes one name for another should ask this about the other name.
    pub fn is_permitted(&self, request: &Request) -> bool {
        self.caller().is_none_or(|caller| caller.is_permitted(request))
    }

    /// Whether this is a read that no caller has sent, and that only finds out whether a caller may hear of a
    /// change. It is also true of an `events/stream` that only finds out whether an open stream may go on,
    /// and of a request that [`Context::may_pass_on`] tries.
    /// Middleware should judge either as any other request, but need not log it or charge for it.
    pub fn is_trial_read(&self) -> bool {
        self.extension::<TrialRead>().is_some()
    }

    /// Whether this caller can read `uri` now. It makes a
    /// [trial read](Context::is_trial_read) through all the middleware, with `extensions` besides the caller's own,
    /// and drops the result. That read gets no answer to a question.
    pub async fn may_read(&self, uri: &str, mut extensions: Extensions) -> bool {
        extensions.insert(TrialRead::ToTheResource);
        let Ok(read) = read_request(uri) else { return false };
        self.try_request(read, extensions).await
    }

    /// Whether a handler that listens to another server, as a relay does, may pass on this notification. It may
    /// not if the notification tells of a resource which the middleware in front would refuse to read. The handler
    /// must answer each read with [`Context::trial_reply`] if that has a reply.
    pub async fn may_forward(&self, notification: &Notification) -> bool {
        if *notification.method() != Method::RESOURCE_UPDATED {
            return true;
        }
        let Ok(ResourceParams { uri, .. }) = notification.params() else { return false };
        let Ok(read) = read_request(&uri) else { return false };
        self.may_pass_on(read).await
    }

    /// Whether this caller's restrictions and the middleware in front would let `request` reach this handler. A
    /// handler that takes one URI for another should ask this about the request with the other URI. It must answer
    /// each request of that method with [`Context::trial_reply`] if that has a reply.
    pub async fn may_pass_on(&self, request: Request) -> bool {
        let mut extensions = Extensions::new();
        extensions.insert(TrialRead::ToTheFirstForwarder);
        // Boxed, to keep the future of every listener small.
        Box::pin(self.try_request(request, extensions)).await
    }

    /// A context of the same caller that serves only for [`Context::may_forward`]. It can be kept for long, since it
    /// holds on to nothing of this call's request.
    #[must_use]
    pub fn for_forwarding(&self) -> Self {
        let Ok(empty) = Request::new(Method::LISTEN, &()) else { return self.clone() };
        let kept = self.apart(empty, Extensions::new());
        if let Some(judge) = self.judge_of_reads().get() {
            kept.judge_of_reads().get_or_init(|| judge.clone());
        }
        kept
    }

    /// The reply that ends the trial read of [`Context::may_forward`], or the trial of an open stream, if this call is
    /// one of those. The other server is sent nothing, since it judges for itself what to tell of.
    pub fn trial_reply(&self) -> Option<Result<Reply, Error>> {
        if self.extension() != Some(&TrialRead::ToTheFirstForwarder) {
            return None;
        }
        Some(Reply::new(&serde_json::json!({"contents": []})))
    }

    /// Makes `request` as a new call by the same caller, and says whether that has succeeded.
    async fn try_request(&self, request: Request, extensions: Extensions) -> bool {
        let Some(judge) = self.read_judge() else { return false };
        if !self.is_permitted(&request) {
            return false;
        }
        // Taking a permit also lets other tasks run between many quick reads.
        let _permit = self.settings().trial_reads.acquire().await;
        let trial = self.apart(request, extensions);
        // Whatever the read sends goes nowhere.
        trial.outbox().close(End::Finished);
        judge.run(&trial).await.is_ok()
    }

    /// A new call with this call's own request, which only finds out whether that would still be let in.
    pub(crate) fn for_trial(&self) -> Self {
        let mut extensions = Extensions::new();
        extensions.insert(TrialRead::ToTheFirstForwarder);
        self.apart(self.received().clone(), extensions)
    }

    /// Runs this call through the endpoint's handler, with all its middleware.
    pub(crate) async fn run_from_the_start(&self) -> Result<Reply, Error> {
        match self.read_judge() {
            Some(judge) => judge.run(self).await,
            None => Err(Error::method_not_found(self.received().method())),
        }
    }

    /// The judge that this call was given, or else the endpoint's.
    fn read_judge(&self) -> Option<&dyn ReadJudge> {
        match self.judge_of_reads().get() {
            Some(own) => Some(own.as_ref()),
            None => self.settings().judge_of_reads.as_deref(),
        }
    }
}
