//! A call that a handler drives itself, and that can outlive the request that brought it.

use std::{
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{self, Poll},
};

use futures::future::BoxFuture;
use http::Extensions;

use super::call::panicked;
use crate::{
    call::{
        Context, Handler,
        ask::{capabilities, ends_round},
        outbox::End,
    },
    endpoint::{observer, reshape},
    schema::protocol::InputRequest,
    wire::{Error, Message, Notification, RawJson, Reply, Request},
};

/// A call with no connection, made by [`Context::detach`]. Its handler runs only while
/// [`Detached::step`] is awaited, and dropping it cancels the call. It counts against none of the
/// endpoint's limits.
#[must_use = "the handler runs only while `step` is awaited"]
pub struct Detached {
    cx: Context,
    handler: Arc<dyn Handler>,
    round: Round,
    /// Whether a notification has been given out since the handler last ran.
    has_notified: bool,
}

enum Round {
    Running(BoxFuture<'static, Result<Reply, Error>>),
    Ended(Box<Result<Reply, Error>>),
}

/// What a [`Detached`] call has done. All but a notification repeat until they are acted on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Step {
    /// It has sent progress, a log message or another notification.
    Notified(Notification),
    /// Its round has ended with [questions](Detached::questions).
    Asked,
    /// It has a result.
    Succeeded,
    /// It has an error, or a result that tells of a tool's failure.
    Failed,
}

impl Context {
    /// Gives `request` to `handler` as a new call by the same caller, with the same id and headers, and
    /// with `extensions` besides its own. The new call's output and questions come to you, and it does
    /// not end with this one. [`Tasks`](crate::tasks::Tasks) is built on it.
    ///
    /// ```
    /// use mcp_transports::{Handler, Server, exchange::Step};
    ///
    /// let silenced = Server::new("s", "1").around(|request, cx, next| async move {
    ///     let mut call = cx.detach(next, request, Default::default());
    ///     while let Step::Notified(_) = call.step().await {}
    ///     call.into_reply()
    /// });
    /// ```
    pub fn detach(
        &self,
        handler: Arc<dyn Handler>,
        request: Request,
        extensions: Extensions,
    ) -> Detached {
        let cx = self.apart(request, extensions);
        Detached { round: Round::start(&cx, &handler), cx, handler, has_notified: false }
    }
}

impl Round {
    fn start(cx: &Context, handler: &Arc<dyn Handler>) -> Self {
        let (cx, handler) = (cx.clone(), handler.clone());
        Self::Running(Box::pin(async move { cx.run_handler(&*handler, None).await }))
    }
}

impl Detached {
    /// Runs the handler until it has done something. Nothing is lost if this future is dropped.
    pub fn step(&mut self) -> impl Future<Output = Step> {
        poll_fn(|task| self.poll_step(task))
    }

    fn poll_step(&mut self, task: &mut task::Context<'_>) -> Poll<Step> {
        if let Some(notification) = self.notification(None) {
            return Poll::Ready(Step::Notified(notification));
        }
        // A handler that never stops sending must not keep its driver from all else.
        if mem::take(&mut self.has_notified) {
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.work(task);
        if let Some(notification) = self.notification(Some(task)) {
            return Poll::Ready(Step::Notified(notification));
        }
        match &self.round {
            Round::Running(_) => Poll::Pending,
            Round::Ended(outcome) if ends_round(outcome) => Poll::Ready(Step::Asked),
            Round::Ended(outcome) if observer::failure(outcome).is_some() => {
                Poll::Ready(Step::Failed)
            }
            Round::Ended(_) => Poll::Ready(Step::Succeeded),
        }
    }

    fn work(&mut self, task: &mut task::Context<'_>) {
        let Round::Running(work) = &mut self.round else { return };
        let outcome = match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(task))) {
            Ok(Poll::Pending) => return,
            Ok(Poll::Ready(outcome)) => outcome.or_else(|error| reshape::failure(&self.cx, error)),
            Err(_) => Err(panicked(&self.cx)),
        };
        if !ends_round(&outcome) {
            self.cx.output().outbox.close(End::Finished);
        }
        self.round = Round::Ended(Box::new(outcome));
    }

    fn notification(&mut self, mut task: Option<&mut task::Context<'_>>) -> Option<Notification> {
        while let Poll::Ready(Ok(frame)) = self.cx.output().outbox.poll_next(task.as_deref_mut()) {
            if let Ok(Message::Notification(notification)) = Message::decode(frame, usize::MAX) {
                self.has_notified = true;
                return Some(notification);
            }
        }
        None
    }

    /// Takes the questions after [`Step::Asked`], to get their answers in a way of your own. With none,
    /// the handler only wants to be run again in a while. It fails if the caller cannot be asked them.
    pub fn questions(&mut self) -> Result<BTreeMap<String, InputRequest>, Error> {
        let Round::Ended(outcome) = &self.round else { return Ok(BTreeMap::new()) };
        let questions = self.cx.end_round(outcome)?.unwrap_or_default();
        questions.values().try_for_each(|it| capabilities::fit(&self.cx, it).map(drop))?;
        Ok(questions)
    }

    /// Runs the handler again from its start, with the answers to [`Detached::questions`].
    pub fn answer(&mut self, answers: BTreeMap<String, RawJson>) {
        self.cx.start_round(answers);
        self.round = Round::start(&self.cx, &self.handler);
    }

    /// The outcome, for the handler that has made the call to return. Questions that were not taken
    /// become a result that asks them. A call that is still running is cancelled.
    pub fn into_reply(mut self) -> Result<Reply, Error> {
        let Round::Ended(outcome) = &mut self.round else {
            return Err(Error::other("The call was stopped before its end"));
        };
        self.cx.output().outbox.close(End::Finished);
        let mut reply = self.cx.end_modern_round(mem::replace(outcome, Ok(Reply::empty())))?;
        reply.signature = reply.signature.or_else(|| self.cx.output().signature.get().cloned());
        Ok(reply)
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.cx.output().outbox.close(End::Cancelled);
    }
}

impl fmt::Debug for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Detached").field(&self.cx).finish()
    }
}
