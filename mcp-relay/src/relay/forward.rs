//! Passing one call on, and all that comes for it back.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use tokio::time::{sleep, sleep_until};

use super::{
    Relay,
    connection::Connection,
    inbound::{Kind, Owner, Registration, nobody_to_ask},
    mailbox::{Mail, Mailbox, Message, Question},
    pool::Lease,
    tasks,
    translate::{self, Params},
    turns::Turn,
};
use mcp_core::{
    CallOptions, Context, Error, ErrorCode, Id, Method, Notification, Reply, schema::waiting,
};

/// How long a modern server may go on speaking of a call before it has seen the cancellation.
const CANCELLING: Duration = Duration::from_secs(1);
/// How many of a legacy server's questions one call puts to its caller at once.
const MAX_OPEN_QUESTIONS: usize = 64;

/// A call that is running upstream. Dropping it cancels that.
pub(super) struct Forwarded {
    /// Absent once it has come.
    reply: Option<BoxFuture<'static, Result<Reply, Error>>>,
    owner: Arc<Owner>,
    mail: Mail,
    registration: Option<Registration>,
    turn: Option<Turn>,
    pub(super) lease: Lease,
}

impl Forwarded {
    pub(super) async fn start(lease: Lease, params: Params, cx: &Context) -> Result<Self, Error> {
        let (connection, method) = (&lease.connection, params.method().clone());
        let (inbound, in_session) = (&connection.inbound, connection.inbound.session().is_some());
        // A legacy server has issued no state, and would run the call anew.
        if !connection.is_modern() && params.has_state() {
            cx.check_state()?;
            return Err(Error::invalid_params(
                "Invalid requestState: its call is no longer waiting; start the request again without it",
            ));
        }
        let kind = match method {
            Method::LISTEN => Kind::Listener,
            _ if in_session => Kind::InSession(cx.clone()),
            _ if params.can_ask() && cx.protocol_version().is_modern() => Kind::Askable,
            _ => Kind::Other,
        };
        // These two say nothing that names no call, and must not hold up those that do.
        let is_quiet = matches!(method, Method::LISTEN | Method::DISCOVER);
        let takes_turns = connection.is_modern()
            && !in_session
            && !is_quiet
            && !inbound.upstream(|it| it.has_streams);
        let turn =
            OptionFuture::from(takes_turns.then(|| connection.turns.take(params.takes_logs(cx))))
                .await;

        // Callers that share a connection may have chosen the same token.
        let number = inbound.next_number();
        let progress_token =
            params.progress_token().map(|own| if in_session { own } else { Id::from(number) });
        let request = params.into_request(connection, progress_token.as_ref(), cx)?;
        let (mailbox, mail) = Mailbox::new();
        let owner = Arc::new(Owner { number, mailbox, progress_token, kind });
        let registration = (!is_quiet).then(|| inbound.register(&owner));
        let options = CallOptions::new().with_timeout(Duration::MAX).with_extension(owner.clone());
        let client = connection.client.clone();
        let reply = Some(async move { client.send(&request, options).await }.boxed());
        Ok(Self { reply, owner, mail, registration, turn, lease })
    }

    /// Passes notifications and questions to `cx` until the server's outcome comes, and returns that.
    async fn run(&mut self, params: &Params, cx: &Context) -> Result<Result<Reply, Error>, Error> {
        // An empty set takes memory, and most calls have no question.
        let mut asking: Option<FuturesUnordered<_>> = None;
        let mut asked = 0_u64;
        loop {
            let turn_ends = OptionFuture::from(self.turn.as_ref().map(|it| sleep_until(it.ends)));
            tokio::select! {
                biased;
                Some(()) = turn_ends => self.turn = None,
                message = self.mail.next() => match message {
                    Message::Notification(notification) => self.notify(notification, params, cx).await?,
                    Message::Question(question) => {
                        let open = asking.get_or_insert_default();
                        if open.len() < MAX_OPEN_QUESTIONS {
                            asked += 1;
                            open.push(ask(asked, question, self.lease.connection.clone(), cx));
                        }
                    }
                    Message::Turn(turn) => _ = turn.send(()),
                },
                Some(Some(())) = OptionFuture::from(asking.as_mut().map(StreamExt::next)) => {}
                Some(outcome) = OptionFuture::from(self.reply.as_mut()) => {
                    (self.reply, self.registration, self.turn) = (None, None, None);
                    for message in self.mail.rest().collect::<Vec<_>>() {
                        if let Message::Notification(notification) = message {
                            self.notify(notification, params, cx).await?;
                        }
                    }
                    return Ok(outcome);
                }
            }
        }
    }

    async fn notify(
        &mut self,
        notification: Notification,
        params: &Params,
        cx: &Context,
    ) -> Result<(), Error> {
        let ours = match (&self.owner.kind, notification.method()) {
            (Kind::Listener, _) if self.owner.mailbox.has_overflowed() => {
                let message = "This listener fell too far behind; listen again";
                return Err(Error::protocol(ErrorCode::OVERLOADED, message));
            }
            (Kind::Listener, _) => translate::for_subscription(&notification, cx).ok(),
            (Kind::InSession(_), _) => Some(notification),
            (_, &Method::PROGRESS) => params
                .progress_token()
                .and_then(|token| translate::for_token(&notification, &token).ok()),
            _ => Some(notification),
        };
        if let Some(notification) = ours
            && cx.may_forward(&notification).await
        {
            // One that is malformed must not cost the caller its result.
            let _ = cx.notify(notification).await;
        }
        Ok(())
    }
}

impl Drop for Forwarded {
    fn drop(&mut self) {
        let (Some(registration), Some(_)) = (self.registration.take(), &self.reply) else { return };
        let connection = &self.lease.connection;
        // A legacy server may run it to its end, and nothing tells us when that is.
        if !connection.is_modern() {
            connection.inbound.note_stray_call();
        } else if connection.inbound.session().is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let held = (registration, self.turn.take());
            runtime.spawn(sleep(CANCELLING).map(|()| drop(held)));
        }
    }
}

/// Puts a legacy server's question to a modern caller, for as long as the server waits for the answer.
async fn ask(number: u64, mut question: Question, connection: Arc<Connection>, cx: &Context) {
    let key = number.to_string();
    let is_for_roots = question.request.method == Method::ROOTS_LIST;
    let outcome = tokio::select! {
        biased;
        () = question.answer.closed() => return,
        outcome = cx.ask(&key, question.request.clone()) => outcome,
    };
    let reply = outcome.map_err(|_| nobody_to_ask()).and_then(|answer| {
        if is_for_roots {
            connection.inbound.roots.note_answer(&answer);
        }
        Reply::new(&answer)
    });
    let _ = question.answer.send(reply);
}

fn is_task(reply: &Reply, params: &Params, lease: &Lease) -> bool {
    *params.method() == Method::TOOLS_CALL
        && lease.connection.serves_tasks()
        && reply.result_type().is_ok_and(|kind| kind == mcp_core::ResultType::Task)
}

impl Relay {
    /// Runs a call to its end, and gives its reply as the caller is to have it.
    pub(super) async fn finish(
        &self,
        mut call: Forwarded,
        params: &Params,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let outcome = call.run(params, cx).await?;
        let connection = &call.lease.connection;
        let reply = outcome.map_err(|error| self.failure(error, connection, cx))?;
        if matches!(call.owner.kind, Kind::Listener) {
            return Reply::new(&translate::with_subscription_id(Some(reply.json().clone()), cx)?);
        }
        if !is_task(&reply, params, &call.lease) {
            let reply = translate::result(reply, params.method(), connection, cx)?;
            return Ok(reply.in_revision(connection.revision()));
        }
        let task = waiting::read(reply.json())?;
        self.shared.owners.note(&task.task_id, cx);
        connection.hold_for(&task);
        if !tasks::stands_in(params.method(), connection, cx) {
            return Ok(reply.in_revision(connection.revision()));
        }
        Box::pin(self.await_task(task, &call.lease, cx)).await
    }
}
