//! The questions that a call is waiting at, and the three ways in which one gets its answer.
//!
//! A question has a name that no other question of its call ever has, so an answer can reach only the
//! question that was shown. No waker and no user's code runs under the lock.

use parking_lot::MutexGuard;
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use futures::future::BoxFuture;
use tokio::{sync::oneshot, time::Instant};

use super::{Answers, Asked, capabilities, invalid_answer, state::State};
use crate::{
    call::Context,
    schema::protocol::InputRequest,
    session::CallOptions,
    wire::{Error, ErrorKind, Quoted, RawJson, Reply},
};

/// How many questions one call may ask in its life.
const MAX_QUESTIONS: usize = 10_000;

/// Who is given a call's questions.
#[derive(Clone, Default)]
pub(crate) enum Recipient {
    /// A legacy caller is sent each as a request. For a modern one the endpoint takes them as a driver.
    #[default]
    Caller,
    /// The call that has detached this one, which asks them as its own.
    Parent(Context),
    /// Whatever polls the call reads them with [`Context::open_questions`].
    Driver,
}

#[derive(Default)]
pub(in crate::call) struct Questions {
    recipient: Recipient,
    /// Those that a driver is to get answered, by their names.
    open: BTreeMap<String, Open>,
    /// Those who wait only for a modern caller to make its request again.
    returns: Vec<oneshot::Sender<()>>,
    /// Whether either has changed since the driver last looked.
    have_changed: bool,
    used_names: BTreeSet<String>,
    /// How many the call has waited at so far, and at how many it is waiting now.
    asked: usize,
    awaited: usize,
    last_wait_ended: Option<Instant>,
    /// Whether a stateless tool is about to end its round, or has done so.
    pub(super) is_ending_round: bool,
    /// The result that it has ended the round with.
    pub(super) round_result: Option<Reply>,
    /// What the request has brought from an early release.
    pub(super) early_state: Option<State>,
}

struct Open {
    request: InputRequest,
    check: fn(&RawJson) -> Result<(), String>,
    answer: oneshot::Sender<RawJson>,
    since: Instant,
}

impl Questions {
    /// The key itself the first time, and after that `key#2` or the like.
    fn unused_name(&mut self, key: &str) -> String {
        let mut name = key.to_owned();
        let mut number = self.used_names.len();
        while !self.used_names.insert(name.clone()) {
            number += 1;
            name = format!("{key}#{number}");
        }
        name
    }
}

/// Counts a question as awaited, and withdraws it if the handler stops waiting.
struct Wait<'a> {
    cx: &'a Context,
    /// Its name among the open questions, if it has been put there.
    name: Option<String>,
}

impl<'a> Wait<'a> {
    fn begin(cx: &'a Context) -> Result<Self, Error> {
        let mut questions = cx.questions();
        if questions.asked == MAX_QUESTIONS {
            let message = format!("The call was still asking after {MAX_QUESTIONS} questions");
            return Err(Error::other(message));
        }
        questions.asked += 1;
        questions.awaited += 1;
        Ok(Self { cx, name: None })
    }

    /// Gives the question to the call's driver. It returns `None` if the call is given another recipient.
    async fn for_driver(&mut self, asked: &Asked) -> Option<RawJson> {
        let (answer, answered) = oneshot::channel();
        {
            let mut questions = self.cx.questions();
            let name = questions.unused_name(&asked.key);
            let open = Open {
                request: asked.request.clone(),
                check: asked.check,
                answer,
                since: Instant::now(),
            };
            questions.open.insert(name.clone(), open);
            questions.have_changed = true;
            self.name = Some(name);
        }
        self.cx.output().outbox.wake_reader();
        answered.await.ok()
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let withdrawn = {
            let mut questions = self.cx.questions();
            questions.awaited -= 1;
            questions.last_wait_ended = Some(Instant::now());
            let withdrawn = self.name.as_ref().and_then(|name| questions.open.remove(name));
            questions.have_changed |= withdrawn.is_some();
            withdrawn
        };
        if withdrawn.is_some() {
            self.cx.output().outbox.wake_reader();
        }
    }
}

impl Context {
    pub(super) fn questions(&self) -> MutexGuard<'_, Questions> {
        self.question_slot().get_or_init(Box::default).lock()
    }

    /// Most calls never ask, and then this takes no lock.
    #[inline]
    pub(super) fn questions_if_any(&self) -> Option<MutexGuard<'_, Questions>> {
        Some(self.question_slot().get()?.lock())
    }

    /// The answer. An error is the reason for which the call must fail.
    pub(super) fn wait_for_answer<'a>(
        &'a self,
        asked: &'a Asked,
    ) -> BoxFuture<'a, Result<RawJson, Error>> {
        Box::pin(async move {
            let mut wait = Wait::begin(self)?;
            let answer = loop {
                let recipient = self.questions().recipient.clone();
                match recipient {
                    Recipient::Parent(parent) => break parent.wait_for_answer(asked).await?,
                    Recipient::Caller if !self.protocol_version().is_modern() => {
                        break self.ask_legacy_caller(asked).await?;
                    }
                    Recipient::Caller | Recipient::Driver => {
                        if let Some(answer) = wait.for_driver(asked).await {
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

    /// Tells a modern caller "not yet", with a round that asks nothing, and waits until it is back. So its own
    /// timeout starts anew. It says whether the caller is one that can be told so.
    pub(super) async fn wait_for_return(&self) -> Result<bool, Error> {
        let mut cx = self.clone();
        while let Some(parent) = cx.parent() {
            cx = parent;
        }
        if !cx.protocol_version().is_modern()
            || matches!(cx.questions().recipient, Recipient::Driver)
        {
            return Ok(false);
        }
        let _wait = Wait::begin(&cx)?;
        let (sender, returned) = oneshot::channel();
        cx.questions().returns.push(sender);
        cx.questions().have_changed = true;
        cx.output().outbox.wake_reader();
        tokio::select! {
            _ = returned => Ok(true),
            () = self.interrupted() => Err(self.reason_for_stopping()),
        }
    }

    async fn ask_legacy_caller(&self, asked: &Asked) -> Result<RawJson, Error> {
        let key = Quoted(&asked.key);
        let timeout = self.settings().answer_timeout;
        let request = capabilities::fit(self, &asked.request)?;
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

    /// When this call last waited for an answer, which is now if it is waiting. A limit on the time that a
    /// handler works should count from there: see [`patiently`](crate::exchange::patiently).
    pub fn last_pause(&self) -> Option<std::time::Instant> {
        let questions = self.questions_if_any()?;
        let is_waiting = questions.awaited > 0 || questions.is_ending_round;
        let moment = if is_waiting { Instant::now() } else { questions.last_wait_ended? };
        Some(moment.into_std())
    }

    #[inline]
    pub(crate) fn awaits_answer(&self) -> bool {
        self.questions_if_any().is_some_and(|questions| questions.awaited > 0)
    }

    pub(crate) fn is_ending_round(&self) -> bool {
        self.questions_if_any().is_some_and(|questions| questions.is_ending_round)
    }

    /// Whether the call can still end with questions, and be made anew with their answers. Once it has
    /// waited for one, that one would be asked again.
    pub(super) fn may_start_anew(&self) -> bool {
        let recipient = match self.questions_if_any() {
            Some(questions) if questions.asked > 0 => return false,
            Some(questions) => questions.recipient.clone(),
            None => Recipient::Caller,
        };
        match recipient {
            Recipient::Caller => self.protocol_version().is_modern(),
            Recipient::Parent(parent) => parent.may_start_anew(),
            Recipient::Driver => false,
        }
    }

    pub(super) fn has_waited(&self) -> bool {
        self.questions_if_any().is_some_and(|questions| questions.asked > 0)
    }

    /// Gives the open questions, and all later ones, to `recipient`.
    pub(crate) fn send_questions_to(&self, recipient: Recipient) {
        let mut questions = self.questions();
        if matches!((&questions.recipient, &recipient), (Recipient::Driver, Recipient::Driver)) {
            return;
        }
        let earlier = mem::replace(&mut questions.recipient, recipient);
        let open = mem::take(&mut questions.open);
        drop(questions);
        drop((earlier, open));
    }

    /// The call that this one was detached from, while it takes this one's questions.
    pub(crate) fn parent(&self) -> Option<Context> {
        match &self.questions_if_any()?.recipient {
            Recipient::Parent(parent) => Some(parent.clone()),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn has_open_questions(&self) -> bool {
        self.questions_if_any()
            .is_some_and(|questions| !questions.open.is_empty() || !questions.returns.is_empty())
    }

    /// Whether the open questions have changed since this was last asked.
    pub(crate) fn take_change_of_questions(&self) -> bool {
        self.questions_if_any().is_some_and(|mut questions| mem::take(&mut questions.have_changed))
    }

    pub(crate) fn open_questions(&self) -> BTreeMap<String, InputRequest> {
        let questions = self.questions();
        questions.open.iter().map(|(name, open)| (name.clone(), open.request.clone())).collect()
    }

    /// When the oldest open question was asked.
    pub(crate) fn asking_since(&self) -> Option<Instant> {
        self.questions().open.values().map(|open| open.since).min()
    }

    /// Refuses answers of which one does not fit its question. The questions stay open.
    pub(crate) fn check_answers(&self, answers: &Answers) -> Result<(), Error> {
        for (name, answer) in answers {
            let check = self.questions().open.get(name).map(|open| open.check);
            if let Some(check) = check {
                check(answer).map_err(|reason| invalid_answer(name, &reason))?;
            }
        }
        Ok(())
    }

    /// Hands each answer to its question. One for a question that is not open is left out.
    pub(crate) fn give_answers(&self, answers: Answers) {
        self.questions().have_changed = true;
        let returns = mem::take(&mut self.questions().returns);
        drop(returns);
        for (name, answer) in answers {
            let open = self.questions().open.remove(&name);
            if let Some(open) = open {
                let _ = open.answer.send(answer);
            }
        }
    }
}
