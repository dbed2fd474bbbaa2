//! One call in progress: its handler's future, merged with what the handler sends meanwhile.
//!
//! The response comes after all that the handler has sent, and never after a cancellation. However the call ends, its
//! share of the limits is released exactly once: here, or by whatever has taken the call over.
//!
//! The handler's frames wait in the call's *outbox*, whose [`End`] says how the call has ended. A call is taken over in
//! two cases. It is *parked* when it asks a modern caller a question, and then waits with no request. It *winds down*
//! when it has ended but a tool in it must still finish. A *leftover* is such a tool on a task of its own.

use std::{
    mem,
    sync::Arc,
    task::{self, Poll},
    time::Instant,
};

use bytes::Bytes;
use tracing::{Instrument, Span};

use super::{outgoing::Outgoing, span};
use crate::{
    call::Context,
    endpoint::{
        Endpoint,
        admission::{Admitted, Quota, Share},
        detached::Detached,
        observer,
        work::{self, Work},
    },
    listeners::MAX_SUBSCRIPTIONS,
    outbox::End,
    wire::{Error, ErrorKind, Id, Refusal, Reply},
};

/// About how many commas a `subscriptions/listen` has apart from those between its URIs.
const COMMAS_BESIDE_URIS: usize = 32;
/// About how many bytes one followed URI takes among the listeners.
const BYTES_PER_URI: usize = 128;

/// A session, as its calls see it: it lists the running requests, so that it can cancel them.
pub(super) trait CallRegistry: Send + Sync {
    /// The endpoint that the session belongs to.
    fn endpoint(&self) -> &Endpoint;

    /// Lists a request, and returns a number that tells it from other requests with the same id.
    fn register(&self, id: &Id, cx: &Context) -> u64;

    /// Takes a request off the list.
    fn unregister(&self, id: &Id, number: u64);
}

/// A call that has been admitted. Dropping it cancels the handler if that still runs.
pub(super) struct RunningCall {
    owner: Owner,
    cx: Context,
    stage: Stage,
    /// Boxed, since most calls have no span and a small `RunningCall` is cheaper to move.
    span: Option<Box<Span>>,
    admitted: Admitted,
    /// False once the call's share of the limits has been handed on, to a parked call or one that winds down.
    holds_share: bool,
    /// Whether frames have been given out since the handler last ran.
    has_unflushed_frames: bool,
    /// When the call began, if observers are to be told of its end.
    observed_since: Option<Instant>,
    /// The kind of failure that observers will be told. Until the call has an outcome, that is `cancelled`.
    failure: Option<&'static str>,
}

/// What a call belongs to, and keeps alive.
enum Owner {
    Endpoint(Endpoint),
    /// The session that may cancel the call, which lists it under `number`.
    Session {
        session: Arc<dyn CallRegistry>,
        number: u64,
    },
}

impl Owner {
    fn endpoint(&self) -> &Endpoint {
        match self {
            Self::Endpoint(endpoint) => endpoint,
            Self::Session { session, .. } => session.endpoint(),
        }
    }
}

/// How far the handler has come.
enum Stage {
    Working(Work),
    /// The response waits here until the queued frames are out.
    Finished(Option<Outgoing>),
}

impl RunningCall {
    /// Counts the call against `quota`, and lists a request with its `session`. The handler has not run yet.
    pub(super) fn admit(
        endpoint: &Endpoint,
        session: Option<Arc<dyn CallRegistry>>,
        cx: Context,
        quota: Quota,
        work: Work,
    ) -> Result<Self, Refusal> {
        let size = match quota {
            Quota::Call | Quota::Answer => cx.size(),
            Quota::Listen => cx.size() + cost_of_uris(&cx),
        };
        let admitted = match endpoint.admission().admit(quota, size, &cx) {
            Ok(admitted) => admitted,
            Err(error) => return Err(Refusal::new(cx.request_id().cloned(), error)),
        };
        let span = span::of_call(&cx);
        let owner = match (session, cx.request_id()) {
            (Some(session), Some(id)) => {
                let number = session.register(id, &cx);
                Owner::Session { session, number }
            }
            _ => Owner::Endpoint(endpoint.clone()),
        };
        let is_observed =
            cx.request_id().is_some() && quota != Quota::Listen && !endpoint.observers().is_empty();
        Ok(Self {
            owner,
            cx,
            stage: Stage::Working(work),
            span,
            admitted,
            holds_share: true,
            has_unflushed_frames: false,
            observed_since: if is_observed { Some(Instant::now()) } else { None },
            failure: Some("cancelled"),
        })
    }

    pub(super) fn context(&self) -> &Context {
        &self.cx
    }

    /// The next frame to send. Queued frames go first, and the handler runs only when there are none.
    pub(super) fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Outgoing>> {
        if let Poll::Ready(queued) = self.cx.output().outbox.poll_next(None) {
            return Poll::Ready(self.outgoing_for(queued));
        }
        // Transports flush when we are pending, and the handler may next compute for long.
        if mem::take(&mut self.has_unflushed_frames) {
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.poll_handler(task) {
            return Poll::Ready(self.last_frame(End::Finished));
        }
        if let Poll::Ready(queued) = self.cx.output().outbox.poll_next(Some(task)) {
            return Poll::Ready(self.outgoing_for(queued));
        }
        // The waker is registered now, so a question that comes after this check wakes this task.
        if self.cx.has_open_questions() {
            return Poll::Ready(self.park());
        }
        Poll::Pending
    }

    /// What to send for an item of the outbox, which is a frame or the reason why no more will come.
    fn outgoing_for(&mut self, queued: Result<Bytes, End>) -> Option<Outgoing> {
        match queued {
            Ok(frame) => {
                // A handler that stays open goes back to waiting. To poll it at once costs less than another turn.
                self.has_unflushed_frames = self.admitted.quota != Quota::Listen;
                Some(Outgoing::message(frame).sent_by(&self.cx))
            }
            Err(end) => self.last_frame(end),
        }
    }

    /// The response of a call that has ended in this way, if one is owed.
    fn last_frame(&mut self, end: End) -> Option<Outgoing> {
        match end {
            End::Finished => match &mut self.stage {
                Stage::Finished(response) => response.take(),
                Stage::Working(_) => None,
            },
            End::Aborted => {
                let id = self.cx.request_id()?;
                let message = "The call was stopped because its session ended, and may have run in part or to its end";
                Some(Outgoing::response(Some(id), Err(Error::new(ErrorKind::Closed, message))))
            }
            End::Failed => {
                let outcome = Err(self.cx.reason_for_stopping());
                self.failure = observer::failure_kind(&outcome);
                self.response(outcome)
            }
            End::Cancelled => None,
        }
    }

    /// Polls the handler once. Returns true if it has finished with nothing queued ahead of its response.
    fn poll_handler(&mut self, task: &mut task::Context<'_>) -> bool {
        let Stage::Working(work) = &mut self.stage else { return false };
        // Lets the watchdog step in if this poll blocks its thread.
        self.owner.endpoint().polls().note();
        let _entered = self.span.as_deref().map(Span::enter);
        let Poll::Ready(outcome) = work::poll(work, &self.cx, task) else { return false };
        self.failure = observer::failure_kind(&outcome);
        // A cancellation that closed the outbox first wins, so that there is never a late response.
        let is_response_next = self.cx.output().outbox.close_and_check(End::Finished);
        self.stage = Stage::Finished(self.response(outcome));
        is_response_next
    }

    /// The response for `outcome`, unless the call is a notification.
    #[inline]
    fn response(&self, outcome: Result<Reply, Error>) -> Option<Outgoing> {
        let id = self.cx.request_id()?;
        let endpoint = self.owner.endpoint();
        let frame = endpoint
            .respond(&self.cx, outcome)
            .and_then(|frame| endpoint.admission().fit(frame, self.admitted, &self.cx));
        Some(Outgoing::response(Some(id), frame).sent_by(&self.cx))
    }

    /// Hands the handler on, to wait for its answers, and ends this request with its questions.
    #[cold]
    fn park(&mut self) -> Option<Outgoing> {
        let span = self.span.as_deref().cloned().unwrap_or_else(Span::none);
        let work = Box::pin(self.take_work()?.instrument(span.clone()));
        let call = Detached::new(self.cx.clone(), work, self.take_share());
        let outcome = span.in_scope(|| self.owner.endpoint().parked().park(call));
        self.failure = observer::failure_kind(&outcome);
        self.response(outcome)
    }

    fn take_work(&mut self) -> Option<Work> {
        match mem::replace(&mut self.stage, Stage::Finished(None)) {
            Stage::Working(work) => Some(work),
            Stage::Finished(_) => None,
        }
    }

    fn take_share(&mut self) -> Option<Share> {
        if !mem::take(&mut self.holds_share) {
            return None;
        }
        Some(Share::new(self.owner.endpoint().clone(), self.admitted))
    }

    /// Cancels the handler if it still runs. Any part of the call that must finish does so in the background, and
    /// takes the call's share with it.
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

impl Drop for RunningCall {
    fn drop(&mut self) {
        // A parked call has handed on its share, and its leftovers are for its new owner to wait for.
        let is_parked = !self.holds_share;
        if matches!(self.stage, Stage::Working(_)) || (!is_parked && self.cx.has_leftovers()) {
            self.wind_down();
        }
        if let Owner::Session { session, number } = &self.owner
            && let Some(id) = self.cx.request_id()
        {
            session.unregister(id, *number);
        }
        let endpoint = self.owner.endpoint();
        if self.holds_share {
            endpoint.admission().release(self.admitted);
        }
        if let Some(began) = self.observed_since {
            let took = began.elapsed();
            let method = self.cx.received().method();
            endpoint.observers().tell(|observer| observer.call_ended(method, took, self.failure));
        }
    }
}

/// The bytes that a listener's URIs will take beyond its request, where a short URI takes far less room. Counting
/// commas tells well enough how many URIs there are.
fn cost_of_uris(cx: &Context) -> usize {
    let Some(params) = cx.received().raw_params() else { return 0 };
    let commas = params.as_str().matches(',').count();
    let uris = commas.saturating_sub(COMMAS_BESIDE_URIS).min(MAX_SUBSCRIPTIONS);
    uris * BYTES_PER_URI
}
