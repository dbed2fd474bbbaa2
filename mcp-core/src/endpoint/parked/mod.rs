//! Calls that wait for a modern caller's answers, between the request that was asked and the one that answers.
//!
//! Such a call is *parked* under a [`Ticket`], which is its `requestState`: sealed, bound to the caller and the
//! request, and good once. It goes on running on a task of its own, and keeps its share of the limits. The
//! request that brings the ticket takes the call over, and passes on its output up to its result or its next
//! questions. At another replica it does so [through the store](remote).

mod remote;
mod table;

use tokio::{sync::oneshot, time::sleep};
use tracing::Instrument;

pub(super) use self::remote::Replicas;
use self::table::{Claim, Table};
use super::{
    Endpoint, EndpointConfig,
    exchange::{Detached, Step},
};
use crate::{
    call::{
        Context,
        ask::{Answers, Ticket, answers_in, not_waiting},
    },
    schema::protocol::InputRequiredResult,
    wire::{Error, ErrorKind, Member, Notification, Reply, json},
};
use parking_lot::Mutex;

pub(super) struct ParkedCalls {
    /// Tells this endpoint's tickets from those of other replicas, and of earlier starts.
    replica: u64,
    table: Mutex<Table>,
}

impl ParkedCalls {
    pub(super) fn new(config: &EndpointConfig) -> Self {
        Self {
            replica: getrandom::u64().unwrap_or_default(),
            table: Mutex::new(Table::new(config.max_waiting_calls, config.max_call_bytes / 2)),
        }
    }
}

/// A parked call that a request has taken over. Dropping it cancels the call.
struct Resumed {
    endpoint: Endpoint,
    /// Absent once it has ended or is parked again.
    call: Option<Detached>,
}

/// What a resumed call has for its request.
enum Output {
    Notification(Notification),
    Response(Result<Reply, Error>),
}

impl Resumed {
    /// Nothing is lost if this future is dropped.
    async fn next(&mut self) -> Output {
        while let Some(call) = &mut self.call {
            match call.step().await {
                Step::Notified(notification) => return Output::Notification(notification),
                Step::Asked if !call.context().has_open_questions() => {}
                Step::Asked | Step::Succeeded | Step::Failed => break,
            }
        }
        Output::Response(match self.call.take() {
            Some(call) if call.is_running() => self.endpoint.park(call),
            Some(call) => call.into_reply(),
            None => Err(not_waiting()),
        })
    }
}

impl Endpoint {
    /// The ticket that a request brings, if its `requestState` is one.
    #[inline]
    pub(super) fn ticket_of(&self, cx: &Context) -> Result<Option<Ticket>, Error> {
        let request = cx.received();
        match request.member(Member::State).and_then(json::string) {
            Some(state) if request.method().can_ask() => {
                cx.settings().sealer.open_ticket(cx, &state)
            }
            _ => Ok(None),
        }
    }

    /// Parks a call that has open questions, and gives the result that asks them.
    pub(super) fn park(&self, call: Detached) -> Result<Reply, Error> {
        let cx = call.context().clone();
        self.try_to_park(&cx, call).inspect_err(|error| tracing::warn!("{error}"))
    }

    fn try_to_park(&self, cx: &Context, call: Detached) -> Result<Reply, Error> {
        let parked = &self.0.parked;
        let questions = cx.open_questions();
        let params = questions.values().filter_map(|question| question.params.as_ref());
        let headers = cx.headers().into_iter().flatten();
        let size = cx.size()
            + params.map(|params| params.as_str().len()).sum::<usize>()
            + headers.map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();

        let inserted = parked.table.lock().insert(cx, size);
        let (number, claim) = inserted.inspect_err(|refusal| cx.fail(refusal.clone()))?;
        let counted = cx.settings().count_unattended();
        let keeping = self.clone().keep(number, call, claim);
        tokio::spawn(
            async move {
                keeping.await;
                drop(counted);
            }
            .in_current_span(),
        );

        let state = cx.settings().sealer.seal(cx, &Ticket { replica: parked.replica, number })?;
        let mut result = InputRequiredResult::new("input_required").request_state(state);
        result.input_requests = Some(questions).filter(|questions| !questions.is_empty());
        Reply::new(&result)
    }

    /// Runs a parked call until a request claims it, and stops it if none does.
    async fn keep(self, number: u64, mut call: Detached, claim: oneshot::Receiver<Claim>) {
        let cx = call.context().clone();
        let timeout = cx.settings().answer_timeout;
        // A caller that comes back with no answer gains no time by that.
        let waited = cx.asking_since().map(|since| since.elapsed()).unwrap_or_default();
        let reason = tokio::select! {
            biased;
            claim = claim => match claim {
                Ok(claim) => return drop(claim.send(call)),
                Err(_) => Error::other("The call gave way to those of other callers (max_waiting_calls)"),
            },
            () = sleep(timeout.saturating_sub(waited)) => Error::other(format!("No answer came in {timeout:?} (answer_timeout)")),
            () = cx.settings().answers_end.cancelled() => {
                Error::new(ErrorKind::Closed, "The server stopped before the client answered")
            }
            never = call.run_unread() => match never {},
        };
        self.0.parked.table.lock().remove(number);
        cx.fail(reason);
    }

    /// Serves a request that brings a ticket.
    pub(super) async fn resume(self, cx: Context, ticket: Ticket) -> Result<Reply, Error> {
        let answers = answers_in(cx.received())?;
        if ticket.replica != self.0.parked.replica {
            let replicas = self.0.replicas.get().ok_or_else(not_waiting)?;
            return replicas.resume(&cx, ticket, answers).await;
        }
        let wants_progress = cx.progress_token().is_some();
        let mut resumed = self.claim(ticket.number, answers, wants_progress).await?;
        loop {
            match resumed.next().await {
                Output::Notification(notification) => cx.pass_on(notification).await,
                Output::Response(outcome) => return outcome,
            }
        }
    }

    /// Takes a call that is parked here, and gives it its answers. If those are wrong, its ticket stays good.
    async fn claim(
        &self,
        number: u64,
        answers: Answers,
        wants_progress: bool,
    ) -> Result<Resumed, Error> {
        let table = &self.0.parked.table;
        let cx = table.lock().context(number).ok_or_else(not_waiting)?;
        cx.check_answers(&answers)?;

        let (claim, handed_over) = oneshot::channel();
        let keeper = table.lock().remove(number).ok_or_else(not_waiting)?;
        keeper.send(claim).map_err(|_| not_waiting())?;
        let mut call = handed_over.await.map_err(|_| not_waiting())?;
        if wants_progress {
            cx.want_progress();
        }
        call.answer(answers);
        Ok(Resumed { endpoint: self.clone(), call: Some(call) })
    }
}
