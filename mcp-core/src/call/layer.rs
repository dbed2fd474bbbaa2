//! Where one handler calls the next.
//!
//! Each handler that a request passes through is a *layer*, with its own view of the request, its own
//! keys for questions, and its own request state.

use std::hash::Hasher;

use fnv::FnvHasher;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Context, Handler};
use crate::wire::{Error, Member, Reply, Request};

#[derive(Clone, Default)]
pub(super) struct Layer {
    pub(super) id: LayerId,
    pub(super) parent: LayerId,
    /// Whether it is known to pass requests on, even if it has not yet done so.
    pub(super) is_middleware: bool,
    /// Absent while that is still the request that the caller sent.
    pub(super) request: Option<Request>,
}

/// A layer's place in the stack, which is the same in every round and on every replica. It is stored
/// in request state, so the way in which it is derived must never change.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LayerId(pub(super) u64);

impl LayerId {
    fn with(self, part: &[u8]) -> Self {
        let mut hasher = FnvHasher::with_key(!self.0);
        hasher.write(part);
        // It is in no text, and so marks the end.
        hasher.write_u8(0xff);
        Self(hasher.finish())
    }
}

/// The layers that one run of the stack has entered, besides the endpoint's own handler.
#[derive(Default)]
pub(super) struct Entered(SmallVec<[Visit; 1]>);

struct Visit {
    parent: LayerId,
    /// What its id is made from: its parent, its own name, and that of the tool.
    stem: LayerId,
    request: Option<Request>,
}

impl Entered {
    /// Notes a visit. Calls of one tool with other arguments get other ids, so that an answer for one
    /// is never taken for another. The arguments themselves are no part of an id, since middleware
    /// may write them anew in each round.
    fn visit(&mut self, visit: Visit, received: &Request) -> LayerId {
        let stem = visit.stem;
        let mut earlier = 0_u64;
        for other in self.0.iter().filter(|other| other.stem == stem) {
            if other.arguments(received) == visit.arguments(received) {
                return LayerId(stem.0.wrapping_add(earlier));
            }
            earlier += 1;
        }
        self.0.push(visit);
        LayerId(stem.0.wrapping_add(earlier))
    }

    /// Whether the layers form one chain, which ends in `layer`.
    pub(super) fn end_in(&self, layer: LayerId) -> bool {
        self.0.windows(2).all(|pair| pair[1].parent == pair[0].stem)
            && self.0.last().map_or(LayerId::default(), |last| last.stem) == layer
    }
}

impl Visit {
    fn arguments<'a>(&'a self, received: &'a Request) -> Option<&'a str> {
        self.request.as_ref().unwrap_or(received).member(Member::Arguments)
    }
}

impl Context {
    /// Runs `handler` as a layer of its own. It gets a context that shows `request`, and its keys for
    /// [`Context::ask`] and [`Context::remember`], and any `requestState` that it returns, are kept
    /// apart from those of the layers around it.
    ///
    /// [`Handler::around`](crate::Handler::around), [`Server`](crate::Server) and
    /// [`Relay`](crate::Relay) do this by themselves. Use it where a handler that you wrote calls
    /// another that you wrote. `name` tells apart several that may be given the same request.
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
    pub fn nest<F, Fut>(
        &self,
        name: &str,
        request: Request,
        handler: F,
    ) -> impl Future<Output = Result<Reply, Error>> + use<F, Fut>
    where
        F: FnOnce(Request, Context) -> Fut,
        Fut: Future<Output = Result<Reply, Error>>,
    {
        self.run_layer(name, false, request, handler)
    }

    pub(super) fn run_layer<F, Fut>(
        &self,
        name: &str,
        is_middleware: bool,
        request: Request,
        handler: F,
    ) -> impl Future<Output = Result<Reply, Error>> + use<F, Fut>
    where
        F: FnOnce(Request, Context) -> Fut,
        Fut: Future<Output = Result<Reply, Error>>,
    {
        let (request, mut cx) = self.enter(name, request);
        cx.layer.is_middleware = is_middleware;
        handler(request, cx.clone()).map(move |outcome| cx.leave(outcome))
    }

    /// This context, for a handler that is given `request`.
    pub(super) fn showing(mut self, request: &Request) -> Self {
        if !request.is_clone_of(self.given()) {
            self.layer.request = Some(request.clone());
        }
        self
    }

    /// Runs the endpoint's handler, whose layer is that of the call's own context.
    pub(crate) async fn run_handler(
        &self,
        handler: &dyn Handler,
        request: Option<Request>,
    ) -> Result<Reply, Error> {
        let given = request.as_ref().unwrap_or(self.received());
        let own = self.with_state_of(self.layer.id, given).or(request);
        let shown = own.map(|request| Box::new(self.clone().showing(&request)));
        let cx = shown.as_deref().unwrap_or(self);
        let running = handler.call(cx.given().clone(), cx.clone());
        cx.leave(running.await)
    }

    #[inline]
    fn enter(&self, name: &str, request: Request) -> (Request, Self) {
        let mut cx = self.clone().showing(&request);
        let tool = request.name().unwrap_or_default();
        cx.layer.parent = self.layer.id;
        cx.layer.id = self.layer.id.with(name.as_bytes()).with(tool.as_bytes());
        if !self.received().method().can_ask() {
            return (request, cx);
        }
        let visit =
            Visit { parent: self.layer.id, stem: cx.layer.id, request: cx.layer.request.clone() };
        cx.layer.id = self.rounds().entered.lock().visit(visit, self.received());
        match self.with_state_of(cx.layer.id, &request) {
            Some(own) => (own.clone(), cx.showing(&own)),
            None => (request, cx),
        }
    }

    #[inline(always)]
    fn leave(&self, mut outcome: Result<Reply, Error>) -> Result<Reply, Error> {
        if let Ok(reply) = &mut outcome {
            reply.examine(self.given().method())?;
            if let Some(signature) = &reply.signature
                && self.protocol_version().is_modern()
            {
                self.output().signature.get_or_init(|| signature.clone());
            }
        }
        self.settle_questions(outcome)
    }
}
