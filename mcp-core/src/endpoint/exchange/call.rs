//! One call in progress: its handler's future, merged with what the handler sends meanwhile.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    task::{self, Poll},
    time::Instant,
};

use futures::future::BoxFuture;
use tracing::{Instrument, Span};

use super::{Detached, Outgoing, Peer, Quoted, Refusal};
use crate::{
    call::{Context, outbox::End},
    endpoint::{Endpoint, Quota, admission::Share, observer},
    listeners::MAX_SUBSCRIPTIONS,
    wire::{Error, ErrorKind, Member, Reply},
};

pub(super) type Work = BoxFuture<'static, Result<Reply, Error>>;

pub(super) struct Running {
    owner: Owner,
    cx: Context,
    step: Step,
    /// Most calls have none, and a small `Running` is cheaper to move.
    span: Option<Box<Span>>,
    quota: Quota,
    /// What it counts for against that, until it hands its share on.
    size: Option<usize>,
    /// Whether frames have been given out since the handler last ran.
    unflushed: bool,
    /// When it began, if anyone is to be told of its end.
    observed: Option<Instant>,
    failure: Option<&'static str>,
}

enum Owner {
    Endpoint(Endpoint),
    /// The peer that may cancel the call, and the call's number there.
    Peer(Peer, u64),
}

impl Owner {
    fn endpoint(&self) -> &Endpoint {
        match self {
            Self::Endpoint(endpoint) => endpoint,
            Self::Peer(peer, _) => peer.endpoint(),
        }
    }
}

enum Step {
    Working(Work),
    /// The response waits here until the queued frames are out.
    Finished(Option<Outgoing>),
}

impl Running {
    pub(super) fn new(
        endpoint: &Endpoint,
        cx: Context,
        peer: Option<&Peer>,
        quota: Quota,
        work: Work,
    ) -> Result<Self, Refusal> {
        let size = cx.size() + if quota == Quota::Listen { cost_of_uris(&cx) } else { 0 };
        if let Err(error) = endpoint.0.admission.admit(quota, size) {
            return Err(Refusal::new(cx.request_id().cloned(), error));
        }
        let span = span(&cx);
        let owner = match peer.zip(peer.and_then(|peer| peer.register(&cx))) {
            Some((peer, number)) => Owner::Peer(peer.clone(), number),
            None => Owner::Endpoint(endpoint.clone()),
        };
        let is_request = cx.request_id().is_some() && quota != Quota::Listen;
        let observed = (is_request && !endpoint.observers().0.is_empty()).then(Instant::now);
        Ok(Self {
            owner,
            cx,
            step: Step::Working(work),
            span,
            quota,
            size: Some(size),
            unflushed: false,
            observed,
            failure: Some("cancelled"),
        })
    }

    pub(super) fn context(&self) -> &Context {
        &self.cx
    }

    pub(super) fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Outgoing>> {
        let mut queued = self.cx.output().outbox.poll_next(None);
        if queued.is_pending() {
            // Transports flush when we are pending, and the handler may next compute for long.
            if mem::take(&mut self.unflushed) {
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            queued = if self.work(task) {
                Poll::Ready(Err(End::Finished))
            } else {
                self.cx.output().outbox.poll_next(Some(task))
            };
            // Only now will a question from another task wake this one.
            if queued.is_pending() && self.cx.has_open_questions() {
                return Poll::Ready(self.park());
            }
        }
        Poll::Ready(match (task::ready!(queued), &mut self.step) {
            (Ok(frame), _) => {
                self.unflushed = true;
                Some(Outgoing::message(frame))
            }
            (Err(End::Finished), Step::Finished(response)) => response.take(),
            (Err(End::Aborted), _) => self.cx.request_id().map(|id| {
                let message = "The call was stopped because its session ended, and may have run in part or to its end";
                Outgoing::response(Some(id), Err(Error::new(ErrorKind::Closed, message)))
            }),
            (Err(End::Failed), _) => {
                let outcome = Err(self.cx.reason_for_stopping());
                self.failure = observer::failure(&outcome);
                self.response(outcome)
            }
            (Err(_), _) => None,
        })
    }

    /// Says whether the handler has finished with nothing queued ahead of its response.
    fn work(&mut self, task: &mut task::Context<'_>) -> bool {
        let Step::Working(work) = &mut self.step else { return false };
        self.owner.endpoint().0.polls.note();
        let _entered = self.span.as_deref().map(Span::enter);
        let outcome = match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(task))) {
            Ok(Poll::Pending) => return false,
            Ok(Poll::Ready(outcome)) => outcome,
            Err(_) => Err(self.cx.panicked()),
        };
        self.failure = observer::failure(&outcome);
        // Loses to a cancellation that came first, so that there is never a late response.
        let is_clear = self.cx.output().outbox.close_and_check(End::Finished);
        self.step = Step::Finished(self.response(outcome));
        is_clear
    }

    #[inline]
    fn response(&self, outcome: Result<Reply, Error>) -> Option<Outgoing> {
        let id = self.cx.request_id()?;
        let endpoint = self.owner.endpoint();
        let frame = endpoint.respond(&self.cx, outcome);
        Some(Outgoing::response(Some(id), frame.and_then(|frame| endpoint.0.admission.fit(frame))))
    }

    /// Hands the handler on, to wait for its answers, and ends this request with its questions.
    #[cold]
    fn park(&mut self) -> Option<Outgoing> {
        let span = self.span.as_deref().cloned().unwrap_or_else(Span::none);
        let work = Box::pin(self.take_work()?.instrument(span.clone()));
        let call = Detached::new(self.cx.clone(), work, self.take_share());
        let outcome = span.in_scope(|| self.owner.endpoint().park(call));
        self.failure = observer::failure(&outcome);
        self.response(outcome)
    }

    fn take_work(&mut self) -> Option<Work> {
        match mem::replace(&mut self.step, Step::Finished(None)) {
            Step::Working(work) => Some(work),
            Step::Finished(_) => None,
        }
    }

    fn take_share(&mut self) -> Option<Share> {
        let size = self.size.take()?;
        Some(Share { endpoint: self.owner.endpoint().clone(), quota: self.quota, size })
    }

    /// Cancels the handler if it still runs. What must finish does so in the background, with the call's share.
    #[cold]
    fn wind_down(&mut self) {
        let span = self.span.take();
        let _entered = span.as_deref().map(Span::enter);
        self.cx.output().outbox.close(End::Cancelled);
        let work = self.take_work().and_then(|work| self.cx.keep_if_unfinished(work));
        if work.is_some() || self.cx.has_leftovers() {
            let share = self.take_share();
            self.cx.wind_down(work, share);
        }
    }
}

/// A short URI takes far more room among the listeners than in its request. Commas tell well enough how
/// many there are, beyond the few that every request has.
fn cost_of_uris(cx: &Context) -> usize {
    let params = cx.received().raw_params();
    let commas = params.map_or(0, |it| it.as_str().matches(',').count());
    commas.saturating_sub(32).min(MAX_SUBSCRIPTIONS) * 128
}

/// The span that the handler runs in: the call's own within that of its envelope, or whichever there is.
fn span(cx: &Context) -> Option<Box<Span>> {
    let around = &cx.origin().envelope.span;
    let _entered = around.as_deref().map(Span::enter);
    let own = own_span(cx);
    if own.is_disabled() { around.clone() } else { Some(Box::new(own)) }
}

/// A call that brings trace context gets a span at `INFO`. Others get theirs at `DEBUG`, because a
/// span costs about as much as the rest of a quick call.
fn own_span(cx: &Context) -> Span {
    let (request, id) = (cx.received(), cx.request_id());
    let (method, name) =
        (request.method(), || request.name().map(|name| Quoted(&name).to_string()));
    if request.member(Member::TraceParent).is_none() {
        return tracing::debug_span!(
            "mcp",
            ?method,
            name = name().map(display),
            id = id.map(debug)
        );
    }
    // The limit is that of W3C Baggage, the longest of the three.
    let field = |key| request.meta::<String>(key).filter(|value| value.len() <= 8192);
    tracing::info_span!(
        "mcp",
        ?method,
        name = name().map(display),
        id = id.map(debug),
        traceparent = field("traceparent"),
        tracestate = field("tracestate"),
        baggage = field("baggage"),
    )
}

impl Drop for Running {
    fn drop(&mut self) {
        let is_parked = self.size.is_none();
        if matches!(self.step, Step::Working(_)) || !is_parked && self.cx.has_leftovers() {
            self.wind_down();
        }
        let endpoint = self.owner.endpoint();
        let cx = &self.cx;
        if let (Owner::Peer(peer, number), Some(id)) = (&self.owner, cx.request_id()) {
            peer.unregister(id, *number);
        }
        if let Some(size) = self.size {
            endpoint.0.admission.release(self.quota, size);
        }
        if let Some(took) = self.observed.map(|began| began.elapsed()) {
            endpoint
                .observers()
                .tell(|it| it.call_ended(cx.received().method(), took, self.failure));
        }
    }
}
