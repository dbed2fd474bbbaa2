//! A tool that is run again from its start for each round, so that no process has to wait.
//!
//! All that it knows of earlier rounds travels in sealed request state. An answer there is kept with a
//! digest of its question, and counts only while the tool asks that same question.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    mem,
    sync::Arc,
    task::{self, Poll},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::task::AtomicWaker;
use orion::hazardous::hash::sha2::sha256::Sha256;
use serde::{Serialize, de::DeserializeOwned};

use super::{Asked, state::State};
use crate::{
    call::Context,
    schema::protocol::{InputRequest, InputRequiredResult},
    wire::{BoxError, Error, ErrorKind, Quoted, RawJson, Reply},
};
use parking_lot::Mutex;

/// The most that answers and remembered values may hold together.
const MAX_STATE: usize = 1 << 20;

/// One run of a stateless tool.
pub(in crate::call) struct Replay {
    round: Mutex<Round>,
    /// Whether nothing else has run in this call that would then run again too.
    is_first_tool: bool,
    supervisor: AtomicWaker,
}

#[derive(Default)]
struct Round {
    state: State,
    /// The digest of each question that this run has come to.
    asked: BTreeMap<String, String>,
    remembered_keys: BTreeSet<String>,
    unanswered: BTreeMap<String, InputRequest>,
    /// How much work in `remember` has yet to finish. The round must not end in the middle of any.
    remembering: usize,
}

/// Counts work in `remember`, until it is dropped.
struct Remembering<'a>(&'a Replay);

impl Drop for Remembering<'_> {
    fn drop(&mut self) {
        let is_round_ending = {
            let mut round = self.0.round.lock();
            round.remembering -= 1;
            !round.unanswered.is_empty()
        };
        if is_round_ending {
            self.0.supervisor.wake();
        }
    }
}

fn used_twice(key: &str) -> Error {
    Error::other(format!(
        "A stateless tool has used the key {} twice; give each question and each remembered value its own",
        Quoted(key)
    ))
}

fn digest(question: &InputRequest) -> Result<String, Error> {
    let digest = Sha256::digest(&serde_json::to_vec(question)?).map_err(Error::other)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(digest))
}

impl Replay {
    pub(in crate::call) fn new(cx: &Context, is_first_tool: bool) -> Result<Arc<Self>, Error> {
        let state = if is_first_tool { State::of_request(cx)? } else { State::new() };
        let round = Mutex::new(Round { state, ..Round::default() });
        Ok(Arc::new(Self { round, is_first_tool, supervisor: AtomicWaker::new() }))
    }

    /// The answer that an earlier round has brought, or `None` if the tool is to wait for one. Otherwise this
    /// never returns, and the round ends with the question.
    pub(super) async fn answer(
        &self,
        asked: &Asked,
        cx: &Context,
    ) -> Result<Option<RawJson>, Error> {
        let key = &asked.key;
        let digest = digest(&asked.request)?;
        let may_end_round = self.is_first_tool && cx.may_start_anew();
        {
            let mut round = self.round.lock();
            if round.asked.insert(key.clone(), digest.clone()).is_some() {
                return Err(used_twice(key));
            }
            let state = &mut round.state;
            let was_shown =
                state.shown.as_ref().is_none_or(|shown| shown.get(key) == Some(&digest));
            if was_shown && let Some(answer) = state.answers.get(key) {
                return Ok(Some(answer.clone()));
            }
            state.answers.remove(key);
            if !may_end_round {
                return Ok(None);
            }
            round.unanswered.insert(key.clone(), asked.request.clone());
        }
        cx.questions().is_ending_round = true;
        self.supervisor.wake();
        pending().await
    }

    pub(super) async fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T, BoxError>>,
        cx: &Context,
    ) -> Result<T, Error> {
        let is_new_key = self.round.lock().remembered_keys.insert(key.into());
        if !is_new_key {
            cx.stop_with(used_twice(key)).await;
            return Err(used_twice(key));
        }
        let known = self.round.lock().state.remembered.get(key).cloned();
        if let Some(known) = known {
            return known.parse();
        }
        self.round.lock().remembering += 1;
        let _remembering = Remembering(self);
        let value = match work.await {
            Ok(value) => value,
            Err(error) => {
                // The tool may try again.
                self.round.lock().remembered_keys.remove(key);
                return Err(error.into());
            }
        };
        let json = RawJson::new(&value)?;
        self.round.lock().state.remembered.insert(key.into(), json);
        Ok(value)
    }

    /// Once the tool can go no further without answers, ends the round, and gives the error that takes that
    /// news out through the middleware.
    pub(in crate::call) fn poll_end(&self, cx: &Context, task: &task::Context<'_>) -> Poll<Error> {
        self.supervisor.register(task.waker());
        let round = {
            let mut round = self.round.lock();
            if round.unanswered.is_empty() || round.remembering > 0 {
                return Poll::Pending;
            }
            mem::take(&mut *round)
        };
        Poll::Ready(match round.into_result(cx) {
            Ok(result) => {
                cx.questions().round_result = Some(result);
                round_has_ended()
            }
            Err(error) => Error::protocol(error.code(), error.to_string()),
        })
    }
}

impl Round {
    fn into_result(self, cx: &Context) -> Result<Reply, Error> {
        let mut state = self.state;
        if state.size() > MAX_STATE {
            let message = format!("The answers and remembered values are over {MAX_STATE} bytes");
            return Err(Error::other(message));
        }
        let mut shown = state.shown.take().unwrap_or_default();
        shown.retain(|key, _| state.answers.contains_key(key));
        shown.extend(self.asked);
        state.shown = Some(shown);

        let result = InputRequiredResult::new("input_required")
            .input_requests(self.unanswered)
            .request_state(cx.settings().sealer.seal(cx, &state)?);
        Reply::new(&result)
    }
}

fn round_has_ended() -> Error {
    Error::new(ErrorKind::InputRequired, "The client must first answer")
}

impl Context {
    /// Fails once a stateless tool has ended the round, as any tool that ran now would run again in the next.
    #[inline]
    pub(in crate::call) fn check_round(&self) -> Result<(), Error> {
        match self.questions_if_any() {
            Some(questions) if questions.round_result.is_some() => Err(round_has_ended()),
            _ => Ok(()),
        }
    }

    /// The questions that a stateless tool has ended the round with, in place of whichever failure
    /// middleware has made of that. Middleware that succeeds has done without them.
    #[inline]
    pub(in crate::call) fn end_round(&self, outcome: Result<Reply, Error>) -> Result<Reply, Error> {
        let Some(mut questions) = self.questions_if_any() else { return outcome };
        let has_failed = outcome.as_ref().map_or(true, |reply| reply.is_tool_error);
        match questions.round_result.take() {
            Some(result) if has_failed => Ok(result),
            _ => outcome,
        }
    }
}
