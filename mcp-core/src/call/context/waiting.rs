//! Getting a question to whoever answers it, and waiting for the answer.
//!
//! A question takes one of three ways, as the call's [`Recipient`] says:
//!
//! - A legacy caller is sent the question as a request.
//! - A call that was detached from another call has that parent ask the question.
//! - Otherwise the question stays *open* in the call's [`Questions`], where the call's *driver* finds it. The driver
//!   is whatever polls the call: the endpoint for a modern caller, or the owner of a detached call.
//!
//! The second half of this file is what a driver uses.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::Context;
use crate::{
    call::ask::{Answers, Asked, Questions, Recipient, Wait, capabilities},
    schema::protocol::InputRequest,
    session::CallOptions,
    wire::{Error, ErrorKind, Quoted, RawJson, Request},
};

impl Context {
    fn questions(&self) -> &Questions<Self> {
        &self.asking().questions
    }

    /// The call's questions, without allocating for a call that has never asked.
    #[inline]
    fn questions_if_any(&self) -> Option<&Questions<Self>> {
        Some(&self.asking_if_any()?.questions)
    }

    /// Counts one more question as awaited, until the returned value is dropped.
    fn begin_wait(&self) -> Result<Wait<'_, Self>, Error> {
        self.questions().begin_wait(self.outbox())
    }

    /// Fails unless the caller's request is of a method whose handler may ask.
    pub(super) fn check_method_can_ask(&self) -> Result<(), Error> {
        if self.received().method().can_ask() {
            return Ok(());
        }
        let method = self.given().method();
        Err(Error::other(format!("Only tools, prompts and resources can ask, not {method:?}")))
    }

    /// The question as a request of the caller's revision, or why the caller cannot take the question.
    pub(super) fn fit_question(&self, question: &InputRequest) -> Result<Request, Error> {
        self.check_method_can_ask()?;
        capabilities::check_reachable(self.origin())?;
        capabilities::fit(question, self.client_capabilities(), self.protocol_version())
    }

    /// Puts the question to the call's recipient, and waits for the answer. An error is the reason for which the
    /// call must fail. The future is boxed because it awaits itself for a parent.
    pub(super) fn wait_for_answer<'a>(
        &'a self,
        asked: &'a Asked,
    ) -> BoxFuture<'a, Result<RawJson, Error>> {
        Box::pin(async move {
            let mut wait = self.begin_wait()?;
            // The loop goes round if the recipient changes while the question is open.
            let answer = loop {
                match self.questions().recipient() {
                    Recipient::Parent(parent) => break parent.wait_for_answer(asked).await?,
                    Recipient::Caller if !self.protocol_version().is_modern() => {
                        break self.ask_legacy_caller(asked).await?;
                    }
                    Recipient::Caller | Recipient::Driver => {
                        if let Some(answer) = wait.ask_driver(asked).await {
                            break answer;
                        }
                    }
                }
            };
            drop(wait);
            // Lets the endpoint hold the handler back until it is its turn among `max_calls`.
            tokio::task::yield_now().await;
            Ok(answer)
        })
    }

    /// Sends the question as a request on the call's stream, and waits for at most the `answer_timeout`.
    async fn ask_legacy_caller(&self, asked: &Asked) -> Result<RawJson, Error> {
        let key = Quoted(&asked.key);
        let timeout = self.settings().answer_timeout;
        let request = self.fit_question(&asked.request)?;
        let asking = self.request(request, CallOptions::new().with_timeout(timeout));
        match self.settings().answers_end.run_until_cancelled(asking).await {
            Some(Ok(reply)) => Ok(reply.into_json()),
            Some(Err(error)) if error.kind() == ErrorKind::Timeout => {
                let message = format!("No answer to {key} came in {timeout:?} (answer_timeout)");
                Err(Error::other(message))
            }
            Some(Err(error)) => {
                Err(Error::other(format!("The client did not answer {key}: {error}")))
            }
            None => {
                Err(Error::new(ErrorKind::Closed, "The session ended before the client answered"))
            }
        }
    }

    /// Tells a modern caller "not yet", with a round that asks nothing, and waits until the caller has sent its
    /// request again. That starts the caller's own timeout anew.
    ///
    /// Returns false at once if this cannot be done: the caller is legacy, or a driver takes the questions.
    pub(super) async fn wait_for_retry(&self) -> Result<bool, Error> {
        let mut root = self.clone();
        while let Some(parent) = root.parent() {
            root = parent;
        }
        if !root.protocol_version().is_modern()
            || matches!(root.questions().recipient(), Recipient::Driver)
        {
            return Ok(false);
        }
        let wait = root.begin_wait()?;
        let retried = wait.ask_for_retry();
        tokio::select! {
            _ = retried => Ok(true),
            () = self.interrupted() => Err(self.reason_for_stopping()),
        }
    }

    /// Whether the call has ever waited for an answer.
    pub(super) fn has_waited(&self) -> bool {
        self.questions_if_any().is_some_and(Questions::has_waited)
    }

    /// Whether the call can still end with questions, and be made anew with their answers. Only a modern caller
    /// does that. A call that has waited for an answer cannot be made anew, since it would ask that question again.
    pub(super) fn may_start_anew(&self) -> bool {
        let recipient = match self.questions_if_any() {
            Some(questions) => questions.recipient_unless_waited(),
            None => Some(Recipient::Caller),
        };
        match recipient {
            Some(Recipient::Caller) => self.protocol_version().is_modern(),
            Some(Recipient::Parent(parent)) => parent.may_start_anew(),
            Some(Recipient::Driver) | None => false,
        }
    }

    /// When this call last waited for an answer, which is now if it is waiting. A limit on the time that a
    /// handler works should count from there: see [`patiently`](crate::retry::patiently).
    pub fn last_pause(&self) -> Option<std::time::Instant> {
        let asking = self.asking_if_any()?;
        let moment = if asking.round_end.has_begun() {
            Instant::now()
        } else {
            asking.questions.last_wait()?
        };
        Some(moment.into_std())
    }
}

// What a driver uses.
impl Context {
    /// Whether the call is waiting for an answer now, whoever is to give it.
    #[inline]
    pub(crate) fn awaits_answer(&self) -> bool {
        self.questions_if_any().is_some_and(Questions::is_waiting)
    }

    /// Gives the open questions, and all later ones, to `recipient`.
    pub(crate) fn send_questions_to(&self, recipient: Recipient<Self>) {
        self.questions().set_recipient(recipient);
    }

    /// The call that this call was detached from, while that call takes this call's questions.
    pub(crate) fn parent(&self) -> Option<Self> {
        match self.questions_if_any()?.recipient() {
            Recipient::Parent(parent) => Some(parent),
            Recipient::Caller | Recipient::Driver => None,
        }
    }

    /// Whether the call needs its driver to get answers, or to have the caller send its request again.
    #[inline]
    pub(crate) fn has_open_questions(&self) -> bool {
        self.questions_if_any().is_some_and(Questions::needs_driver)
    }

    /// Whether the open questions have changed since this method was last called.
    pub(crate) fn take_change_of_questions(&self) -> bool {
        self.questions_if_any().is_some_and(Questions::take_change)
    }

    /// The open questions, by their names.
    pub(crate) fn open_questions(&self) -> BTreeMap<String, InputRequest> {
        self.questions().open()
    }

    /// When the oldest open question was asked.
    pub(crate) fn asking_since(&self) -> Option<Instant> {
        self.questions().open_since()
    }

    /// Fails if one of `answers` does not fit its question. The questions stay open either way.
    pub(crate) fn check_answers(&self, answers: &Answers) -> Result<(), Error> {
        self.questions().check_answers(answers)
    }

    /// Hands each answer to its question. An answer to a question that is not open is left out.
    pub(crate) fn give_answers(&self, answers: Answers) {
        self.questions().give_answers(answers);
    }
}
