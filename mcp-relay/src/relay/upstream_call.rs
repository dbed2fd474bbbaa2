//! One call while it runs upstream: sending it, and passing all that comes for it back to its caller in order.
//!
//! The server may go on speaking of a call that was given up. What it then says must not reach another caller.
//!
//! A call is not polled while its caller leaves a message unread. So from the first message on, a task of its own
//! receives the outcome, which is then counted from the moment that it arrives.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use mcp_core::{
    CallOptions, Context, Error, ErrorCode, ErrorKind, Id, Method, Notification, Reply,
    budget::Pace, protocol::LogLevel,
};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    call_pace::CallPace,
    connection::{Audience, CallKind, Connection, Registration, RunningCall, Sent, Turn},
    losses::Loss,
    mailbox::{Mail, Mailbox, Message, Question, nobody_to_ask},
    params::Params,
    pool::Lease,
    translate::{self, Translator},
    waiting_outcome::WaitingOutcome,
};

/// How long a modern server may go on speaking of a call before it has seen the cancellation.
const CANCELLATION_DELAY: Duration = Duration::from_secs(1);
/// How many of a legacy server's questions one call puts to its caller at once. Further questions are refused.
const MAX_OPEN_QUESTIONS: usize = 64;

/// The server's result for a call, or why there is none.
type Outcome = Result<Reply, Error>;

/// A call that is running upstream. Dropping it cancels the call.
pub(super) struct UpstreamCall {
    /// Absent once the outcome has come. Its error is the relay's own.
    outcome: Option<BoxFuture<'static, Result<Sent, Error>>>,
    /// Whether a task of its own receives the outcome.
    has_receiver: bool,
    running: Arc<RunningCall>,
    mail: Mail,
    /// Absent once the outcome has come, and for a [quiet](is_quiet) request.
    registration: Option<Registration>,
    turn: Option<Turn>,
    pub(super) lease: Lease,
}

/// Waits until `timeout` has passed since `last_sign` of life and since any question to a legacy host, and gives the
/// error for that.
async fn time_out(timeout: Duration, mut last_sign: Instant, connection: Arc<Connection>) -> Error {
    loop {
        last_sign = last_sign.max(connection.inbound.asking.last_wait().unwrap_or(last_sign));
        let time_left = timeout.saturating_sub(last_sign.elapsed());
        if time_left.is_zero() {
            break;
        }
        sleep(time_left).await;
    }
    let message = format!("The server gave no result and no progress in {timeout:?} (timeout)");
    Error::new(ErrorKind::Timeout, message)
}

impl UpstreamCall {
    /// Waits for the call's turn and prepares its request, which [`UpstreamCall::run`] sends.
    pub(super) async fn start(lease: Lease, params: Params, cx: &Context) -> Result<Self, Error> {
        let connection = &lease.connection;
        // A legacy server has issued no state, and would run the call anew.
        if !connection.is_modern() && params.has_state() {
            cx.check_state()?;
            return Err(Error::invalid_params(
                "Invalid requestState: its call is no longer waiting; start the request again without it",
            ));
        }
        let is_quiet = is_quiet(params.method());
        let is_paced = !is_quiet || params.method().terminated_by().is_some();
        let mut turn = None;
        if !is_quiet && takes_turns(connection) {
            turn = Some(connection.turns.take(params.takes_logs(cx)).await);
        }

        let calls = &connection.inbound.calls;
        let number = calls.next_number();
        let mut progress_token = params.progress_token();
        if progress_token.is_some() && connection.inbound.session().is_none() {
            // Callers that share a connection may have chosen the same token.
            progress_token = Some(Id::from(number));
        }
        let kind = kind_of(params.method(), connection, cx);
        let request = Translator::new(connection, cx).request(params, progress_token.as_ref())?;

        let (mut mailbox, mail) = Mailbox::new(cx);
        if matches!(kind, CallKind::Listener) {
            mailbox = mailbox.ending_at_loss();
        }
        let running = Arc::new(RunningCall {
            number,
            mailbox,
            progress_token,
            kind,
            open_questions: AtomicUsize::new(0),
        });
        // The client's timeout does not count, since the caller has its own.
        let mut options =
            CallOptions::new().with_timeout(Duration::MAX).with_extension(running.clone());
        if connection.inbound.upstream().has_streams && is_paced {
            let pace: Arc<dyn Pace> = Arc::new(CallPace::new(running.clone(), cx)?);
            options = options.with_extension(pace);
        }
        let registration = (!is_quiet).then(|| calls.register(&running));
        let sender = connection.clone();
        let uses_state = lease.uses_state;
        let outcome = async move { Ok(sender.send(&request, options, uses_state).await) }.boxed();
        Ok(Self {
            outcome: Some(outcome),
            has_receiver: false,
            running,
            mail,
            registration,
            turn,
            lease,
        })
    }

    /// Whether the request stays open, with notifications that carry its id.
    pub(super) fn is_listener(&self) -> bool {
        matches!(self.running.kind, CallKind::Listener)
    }

    /// Passes notifications and questions to `cx` until the server's outcome comes, and returns that outcome. The
    /// outer error is the relay's own, and is fit for the caller.
    ///
    /// A `timeout` starts anew with progress, and does not run while the caller has a question to answer.
    pub(super) async fn run(
        &mut self,
        params: &Params,
        timeout: Option<Duration>,
        cx: &Context,
    ) -> Result<Outcome, Error> {
        // An empty set takes memory, and most calls have no question.
        let mut open_questions: Option<FuturesUnordered<_>> = None;
        let mut question_count = 0_u64;
        let mut last_sign = Instant::now();
        loop {
            let turn_ends =
                OptionFuture::from(self.turn.as_ref().map(|turn| sleep_until(turn.ends)));
            let is_asking = open_questions.as_ref().is_some_and(|open| !open.is_empty());
            // It is boxed, since few calls have a timeout.
            let silence = timeout
                .map(|timeout| time_out(timeout, last_sign, self.lease.connection.clone()).boxed());
            let question_ends = OptionFuture::from(open_questions.as_mut().map(StreamExt::next));
            tokio::select! {
                biased;
                Some(()) = turn_ends => self.turn = None,
                message = self.mail.next() => match message {
                    Message::Notification(notification) => {
                        self.receive_outcome_on_own_task();
                        let is_progress = *notification.method() == Method::PROGRESS;
                        self.notify(notification, params, cx).await?;
                        if is_progress {
                            last_sign = Instant::now();
                        }
                    }
                    Message::Question(question) => {
                        let open = open_questions.get_or_insert_default();
                        if open.len() < MAX_OPEN_QUESTIONS {
                            question_count += 1;
                            open.push(ask(question_count, question, self.lease.connection.clone(), cx));
                        }
                    }
                    Message::Flush(marker) => {
                        self.receive_outcome_on_own_task();
                        let _ = marker.send(());
                    }
                    Message::Missed => self.check_loss()?,
                },
                Some(Some(())) = question_ends => last_sign = Instant::now(),
                Some(sent) = OptionFuture::from(self.outcome.as_mut()) => {
                    self.end();
                    let mut sent = sent?;
                    if let Some(message) = self.mail.try_next() {
                        let waiting = WaitingOutcome::new(sent, self.running.mailbox.room());
                        Box::pin(self.pass_on_last_messages(message, params, cx)).await?;
                        sent = waiting.take()?;
                    }
                    if let Some(open) = open_questions
                        && self.may_carry_others_questions()
                    {
                        let waiting = WaitingOutcome::new(sent, self.running.mailbox.room());
                        open.count().await;
                        sent = waiting.take()?;
                    }
                    return outcome_of(sent, cx).await;
                }
                Some(error) = OptionFuture::from(silence), if !is_asking => return Err(error),
            }
        }
    }

    /// Whether a question that this call has put to its caller may be that of another call, which is still running. The
    /// result then waits for the answer, so that the person is not asked twice.
    fn may_carry_others_questions(&self) -> bool {
        let inbound = &self.lease.connection.inbound;
        inbound.audience() == Audience::OnePerson
            && !inbound.upstream().has_streams
            && !inbound.calls.is_empty()
    }

    /// Moves the wait for the outcome to a task, unless it is there already. A listener has no result to speak of.
    fn receive_outcome_on_own_task(&mut self) {
        if self.has_receiver || self.is_listener() {
            return;
        }
        let Some(outcome) = self.outcome.take() else { return };
        let room = self.running.mailbox.room().clone();
        let receiving = async move { Ok::<_, Error>(WaitingOutcome::new(outcome.await?, &room)) };
        let receiver = AbortOnDropHandle::new(tokio::spawn(receiving.in_current_span()));
        let received = async move {
            let joined = receiver.await.map_err(|_| Error::other("The call's outcome was lost"));
            joined??.take()
        };
        self.outcome = Some(received.boxed());
        self.has_receiver = true;
    }

    /// Notes that the outcome has come.
    fn end(&mut self) {
        self.outcome = None;
        self.registration = None;
        self.turn = None;
        self.mail.close();
    }

    /// Passes on the notifications that came before the outcome, among `first` and the messages after it.
    async fn pass_on_last_messages(
        &mut self,
        first: Message,
        params: &Params,
        cx: &Context,
    ) -> Result<(), Error> {
        let mut next = Some(first);
        while let Some(message) = next {
            match message {
                Message::Notification(notification) => {
                    self.notify(notification, params, cx).await?
                }
                Message::Missed => self.check_loss()?,
                Message::Question(_) | Message::Flush(_) => {}
            }
            next = self.mail.try_next();
        }
        Ok(())
    }

    /// Fails if this call cannot go on once it has missed messages, which holds for a listener.
    fn check_loss(&self) -> Result<(), Error> {
        if self.is_listener() {
            let message = "This listener fell too far behind; listen again";
            return Err(Error::protocol(ErrorCode::OVERLOADED, message));
        }
        Ok(())
    }

    /// Passes one notification to the caller. A malformed one must not cost the caller its result. It does end a
    /// listener, which would otherwise miss something untold.
    async fn notify(
        &mut self,
        notification: Notification,
        params: &Params,
        cx: &Context,
    ) -> Result<(), Error> {
        let is_lost = match self.for_caller(notification, params, cx) {
            Some(notification) if cx.may_forward(&notification).await => {
                cx.notify(notification).await.is_err()
            }
            Some(_) => false,
            None => true,
        };
        if is_lost && self.is_listener() {
            return Err(Error::other(
                "The server has sent a notification that cannot be passed on",
            ));
        }
        Ok(())
    }

    /// `notification` under the caller's own id or token, or `None` if it cannot be given those.
    fn for_caller(
        &self,
        notification: Notification,
        params: &Params,
        cx: &Context,
    ) -> Option<Notification> {
        match self.running.kind {
            CallKind::Listener => translate::subscription_notification(&notification, cx).ok(),
            CallKind::Askable | CallKind::Other if *notification.method() == Method::PROGRESS => {
                translate::progress(&notification, &params.progress_token()?).ok()
            }
            // A caller with no session cannot have made the task of 2025-11-25 that this is about.
            CallKind::Askable | CallKind::Other
                if notification.method().as_str() == "notifications/tasks/status" =>
            {
                None
            }
            _ => Some(notification),
        }
    }
}

impl Drop for UpstreamCall {
    fn drop(&mut self) {
        let Some(registration) = self.registration.take() else { return };
        let connection = &self.lease.connection;
        if !connection.is_modern() {
            // A legacy server may run the call to its end, and nothing tells when that is.
            connection.inbound.note_stray_call();
        } else if connection.inbound.session().is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // Until the server has seen the cancellation, the call must still count as running.
            let turn = self.turn.take();
            runtime.spawn(async move {
                sleep(CANCELLATION_DELAY).await;
                drop(registration);
                drop(turn);
            });
        }
    }
}

/// The server's outcome. The caller is told here if the server has lost its state.
async fn outcome_of(sent: Sent, cx: &Context) -> Result<Outcome, Error> {
    match sent {
        Sent::WithState(outcome) => Ok(outcome),
        Sent::NotAtAll { .. } => Err(Loss::Crashed.error()),
        Sent::WithoutState(outcome) => {
            let message = "The server had lost its session, with any state from earlier calls, so a new one was opened";
            tracing::warn!("{message}");
            Box::pin(cx.log(LogLevel::Warning, message)).await;
            Ok(outcome)
        }
    }
}

/// Whether the request causes no message that names no call. Such a request must not hold up the calls that do.
fn is_quiet(method: &Method) -> bool {
    method.stays_open() || *method == Method::DISCOVER
}

/// Whether calls on this connection wait for their [`Turn`], since its server's logs name no call.
fn takes_turns(connection: &Connection) -> bool {
    let inbound = &connection.inbound;
    let has_logs_to_keep_apart =
        inbound.session().is_none() && inbound.audience() != Audience::Anyone;
    connection.is_modern() && has_logs_to_keep_apart && !inbound.upstream().has_streams
}

fn kind_of(method: &Method, connection: &Connection, cx: &Context) -> CallKind {
    if method.stays_open() {
        CallKind::Listener
    } else if connection.inbound.session().is_some() {
        CallKind::InSession(cx.clone())
    } else if method.can_ask() && cx.protocol_version().is_modern() {
        CallKind::Askable
    } else {
        CallKind::Other
    }
}

/// Puts a legacy server's question to a modern caller, for as long as the server waits for the answer. `number` tells
/// it from the call's other questions.
async fn ask(number: u64, mut question: Question, connection: Arc<Connection>, cx: &Context) {
    let key = number.to_string();
    let outcome = tokio::select! {
        biased;
        () = question.answer.closed() => return,
        outcome = cx.ask(&key, question.request.clone()) => outcome,
    };
    let reply = match outcome {
        Ok(answer) => {
            if question.request.method == Method::ROOTS_LIST {
                connection.inbound.roots.note_answer(&answer);
            }
            Reply::new(&answer)
        }
        Err(_) => Err(nobody_to_ask()),
    };
    let _ = question.answer.send(reply);
}
