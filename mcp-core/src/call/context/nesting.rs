//! Where one handler calls the next.
//!
//! Each handler that a request passes through is a *layer*, and gets a context with its own view of the request.
//! Middleware can rely on one rule: the next layer returns to it once for each time that it is called, and with a
//! result that asks nothing. If the inner handler returns questions, they are answered before the middleware sees
//! anything, as the `returned` module describes.

use super::Context;
use crate::wire::{Error, Reply, Request};

impl Context {
    /// Runs `handler` as a layer of its own, with a context that shows `request`. If it returns an
    /// `input_required` result within another layer, the client is asked here, and `handler` alone is called
    /// again with the answers and its own `requestState`. `name` stands for the handler in errors.
    ///
    /// [`Handler::around`](crate::Handler::around), `Server` and `Relay` do this by themselves. Use it where a
    /// handler that you wrote calls another.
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
        // The layer is entered outside the future, which then neither borrows `self` nor holds `request` twice.
        let mut cx = self.clone();
        cx.layer.enter_next(request, self.received());
        async move {
            let running = handler.clone()(cx.given().clone(), cx.clone());
            let outcome = cx.examine(running.await);
            if !cx.may_be_questions(&outcome) {
                return outcome;
            }
            // Rounds are rare, so their future is boxed to keep every call's future small.
            Box::pin(cx.answer_rounds(name, outcome, handler)).await
        }
    }

    /// Runs the first handler of a call, and returns the outcome of the whole call. The handler gets the request
    /// that was received, unless another is given `instead`.
    ///
    /// This differs from [`Self::nest`] in two ways. It enters no layer, since the call's own context is that of its
    /// first handler. And no middleware is left outside it, so the round of a stateless tool ends here.
    pub(in crate::call) async fn run_first_layer<Fut>(
        &self,
        instead: Option<Request>,
        handler: impl Fn(Request, Context) -> Fut + Copy,
    ) -> Result<Reply, Error>
    where
        Fut: Future<Output = Result<Reply, Error>>,
    {
        // Few calls have another request, so its context is boxed to keep every call's future small.
        let showing_other = instead.map(|request| Box::new(self.clone().showing(&request)));
        let cx = showing_other.as_deref().unwrap_or(self);
        let running = handler(cx.given().clone(), cx.clone());
        let outcome = cx.examine(running.await);
        if !cx.may_be_questions(&outcome) {
            return cx.replace_failure_with_questions(outcome);
        }
        let outcome = Box::pin(cx.answer_rounds("server", outcome, handler)).await;
        cx.replace_failure_with_questions(outcome)
    }

    /// This context, for a handler that is given `request`.
    pub(in crate::call) fn showing(mut self, request: &Request) -> Self {
        self.layer.show(request, &self.call.request);
        self
    }

    /// This context, for handlers whose returned questions must never go to the caller as they are.
    pub(crate) fn never_outermost(mut self) -> Self {
        self.layer.never_be_outermost();
        self
    }
}
