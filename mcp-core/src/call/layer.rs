//! Where one handler calls the next.
//!
//! Each handler that a request passes through is a *layer*, with its own view of the request. A layer
//! returns to the one around it once for a call, with a result that asks nothing.

use std::{collections::BTreeMap, sync::Arc};

use super::{Context, Handler, ask::Replay};
use crate::{
    schema::answers,
    wire::{Error, Member, Reply, Request},
};

#[derive(Clone, Default)]
pub(super) struct Layer {
    /// How many handlers have been entered on the way here.
    depth: u8,
    /// Whether its request has the state and the answers for questions that this layer has returned.
    pub(super) has_own_state: bool,
    /// Absent while that is still the request that the caller sent.
    pub(super) request: Option<Request>,
    /// Present within a stateless tool.
    pub(super) replay: Option<Arc<Replay>>,
}

impl Layer {
    /// Whether no other handler lies between this one and the caller.
    pub(super) fn is_outermost(&self) -> bool {
        self.depth <= 1
    }
}

impl Context {
    /// Runs `handler` as a layer of its own, with a context that shows `request`. If it returns an
    /// `input_required` result within another layer, the client is asked here, and `handler` alone is called
    /// again with the answers and its own `requestState`. `name` stands for it in errors.
    ///
    /// [`Handler::around`](crate::Handler::around), [`Server`](crate::Server) and
    /// [`Relay`](crate::Relay) do this by themselves. Use it where a handler that you wrote calls another.
    ///
    /// ```
    /// use mcp_transports::{Context, Error, Handler, Reply, Request, async_trait};
    ///
    /// struct Fallback<A, B>(A, B);
    ///
    /// #[async_trait]
    /// impl<A: Handler, B: Handler> Handler for Fallback<A, B> {
    ///     async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
    ///         match cx.nest("first", request.clone(), |request, cx| self.0.call(request, cx)).await {
    ///             Err(error) if error.code() == mcp_transports::ErrorCode::METHOD_NOT_FOUND => {
    ///                 cx.nest("second", request, |request, cx| self.1.call(request, cx)).await
    ///             }
    ///             outcome => outcome,
    ///         }
    ///     }
    /// }
    /// ```
    pub fn nest<'a, F, Fut>(
        &self,
        name: &'a str,
        request: Request,
        handler: F,
    ) -> impl Future<Output = Result<Reply, Error>> + use<'a, F, Fut>
    where
        F: FnOnce(Request, Context) -> Fut + Clone,
        Fut: Future<Output = Result<Reply, Error>>,
    {
        let cx = self.enter(request);
        async move {
            let running = handler.clone()(cx.given().clone(), cx.clone());
            let outcome = cx.examine(running.await);
            if !cx.may_be_questions(&outcome) {
                return outcome;
            }
            // Rounds are rare, so their future is boxed to keep every call's small.
            Box::pin(cx.answer_rounds(name, outcome, handler)).await
        }
    }

    /// Runs the endpoint's handler, whose layer is that of the call's own context. It gets the request that was
    /// received, unless another is given `instead`.
    pub(crate) async fn run_handler(
        &self,
        handler: &dyn Handler,
        instead: Option<Request>,
    ) -> Result<Reply, Error> {
        let shown = instead.map(|request| Box::new(self.clone().showing(&request)));
        let cx = shown.as_deref().unwrap_or(self);
        let running = handler.call(cx.given().clone(), cx.clone());
        let outcome = cx.examine(running.await);
        if !cx.may_be_questions(&outcome) {
            return cx.end_round(outcome);
        }
        let again = |request, cx| handler.call(request, cx);
        cx.end_round(Box::pin(cx.answer_rounds("server", outcome, again)).await)
    }

    /// This context, for a handler that is given `request`.
    pub(super) fn showing(mut self, request: &Request) -> Self {
        if !request.is_clone_of(self.given()) {
            self.layer.request = Some(request.clone());
        }
        self
    }

    /// This context, for handlers whose returned questions never go to the caller as they are.
    pub(crate) fn never_outermost(mut self) -> Self {
        self.layer.depth = self.layer.depth.max(2);
        self
    }

    #[inline]
    fn enter(&self, mut request: Request) -> Self {
        if self.layer.has_own_state
            && request.member(Member::State) == self.given().member(Member::State)
            && let Ok(bare) = answers::answered(&request, &BTreeMap::new(), None)
        {
            request = bare;
        }
        let mut cx = self.clone().showing(&request);
        cx.layer.depth = cx.layer.depth.saturating_add(1);
        cx.layer.has_own_state = false;
        cx
    }

    /// Reads what the endpoint must know of a reply, before middleware can make it anew.
    #[inline(always)]
    pub(super) fn examine(&self, outcome: Result<Reply, Error>) -> Result<Reply, Error> {
        let mut reply = outcome?;
        reply.examine(self.given().method())?;
        if let Some(signature) = &reply.signature
            && self.protocol_version().is_modern()
        {
            self.output().signature.get_or_init(|| signature.clone());
        }
        Ok(reply)
    }
}
