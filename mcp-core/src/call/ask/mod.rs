//! Asking the client: elicitation, sampling and roots, written once for all revisions.
//!
//! The specification calls this *multi round-trip requests* (MRTR). [`Question`] lists what can be asked.
//!
//! The handler waits at [`Context::ask`] until the answer comes, so each of its statements runs once.
//!
//! ```
//! use mcp_transports::{Context, Error, ask::{Answer, Form}};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Sure {
//!     /// Really delete everything?
//!     ok: bool,
//! }
//!
//! async fn wipe(cx: Context, (): ()) -> Result<&'static str, Error> {
//!     match cx.ask("sure", Form::new("This cannot be undone.")).await? {
//!         Answer::Accepted(Sure { ok: true }) => Ok("wiped"),
//!         _ => Ok("kept"),
//!     }
//! }
//! ```
//!
//! A legacy client is sent a request. A modern one gets an `input_required` result, and its next request
//! leads back to the waiting call: in this process, or through the endpoint's [`Store`](crate::store::Store)
//! from another replica. Where no process can wait, [`Server::stateless`](crate::Server::stateless) has a
//! tool run again for each round instead.
//!
//! An answer is what the client says. It tells what the user wants, and not what the user may do.

pub(crate) mod capabilities;
mod form;
mod question;
mod returned;
mod seal;
mod state;
mod stateless;
mod waiting;

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde::{Serialize, de::DeserializeOwned};

use self::state::State;
pub use self::{
    form::Form,
    question::{Answer, Link, Question, Roots},
    seal::StateKey,
};
pub(crate) use self::{
    seal::{Sealer, Ticket},
    waiting::Recipient,
};
pub(super) use self::{stateless::Replay, waiting::Questions};
use super::Context;
use crate::{
    schema::protocol::InputRequest,
    wire::{BoxError, Error, Member, Quoted, RawJson, Request, json},
};

/// A client's answers, each under the name of its question.
pub(crate) type Answers = BTreeMap<String, RawJson>;

/// The source of an error that a question's author has caused.
#[derive(Debug, thiserror::Error)]
#[error("the question is malformed")]
pub(crate) struct Malformed;

/// A question on its way to the client.
struct Asked {
    key: String,
    request: InputRequest,
    /// Says what is wrong with an answer, if anything is.
    check: fn(&RawJson) -> Result<(), String>,
}

impl Context {
    /// Asks the client, and waits for the answer. Questions that are awaited together, as by
    /// `tokio::try_join!`, go in one round. `key` names the question to the client and in errors.
    ///
    /// An `Err` means that this client cannot be asked this question, and says why. If it can be asked
    /// but gives no good answer in time, or cancels the call, the handler is stopped here and the call
    /// fails. So it does for a question that is malformed. Code that cannot be stopped, such as a task that the
    /// handler has spawned, is then told that a form or a link was [cancelled](Answer::Cancelled), and gets an
    /// error for any other question.
    #[doc(alias("elicitation", "sampling", "roots", "MRTR", "input_required"))]
    pub async fn ask<Q: Question>(&self, key: &str, question: Q) -> Result<Q::Answer, Error> {
        let request = match question.request() {
            Ok(request) => request,
            // As an error, this mistake of the author's would pass for a client that cannot be asked.
            Err(mistake) => {
                tracing::error!("{mistake}");
                return self.give_up::<Q>(mistake.with_source(Malformed)).await;
            }
        };
        capabilities::fit(self, &request)?;
        let asked = Asked { key: key.into(), request, check: |answer| Q::read(answer).map(drop) };

        let failure = match self.answer_to(&asked).await {
            Ok(answer) => match Q::read(&answer) {
                Ok(answer) => return Ok(answer),
                Err(reason) => invalid_answer(key, &reason),
            },
            Err(failure) => failure,
        };
        self.give_up::<Q>(failure).await
    }

    async fn give_up<Q: Question>(&self, failure: Error) -> Result<Q::Answer, Error> {
        self.stop_with(failure.clone()).await;
        Q::unanswered().ok_or(failure)
    }

    async fn answer_to(&self, asked: &Asked) -> Result<RawJson, Error> {
        let answering = async {
            if let Some(replay) = &self.layer.replay
                && let Some(answer) = replay.answer(asked, self).await?
            {
                return Ok(answer);
            }
            match self.take_early_answer(&asked.key) {
                Some(answer) => Ok(answer),
                None => self.wait_for_answer(asked).await,
            }
        };
        tokio::select! {
            biased;
            () = self.interrupted() => Err(self.reason_for_stopping()),
            outcome = answering => outcome,
        }
    }

    /// Asks questions that another server has put, in one round, and returns each answer under its key. None
    /// is asked unless all can be.
    pub async fn ask_all(
        &self,
        questions: BTreeMap<String, InputRequest>,
    ) -> Result<BTreeMap<String, RawJson>, Error> {
        for question in questions.values() {
            capabilities::fit(self, question)?;
        }
        let asking = questions.into_iter().map(|(key, question)| async move {
            let answer = self.ask(&key, question).await?;
            Ok::<_, Error>((key, answer))
        });
        Ok(try_join_all(asking).await?.into_iter().collect())
    }

    /// Whether the client can be asked this question. A malformed one is left for [`Context::ask`] to fail on.
    pub fn can_ask(&self, question: &impl Question) -> bool {
        question.request().map_or(true, |request| capabilities::fit(self, &request).is_ok())
    }

    /// Keeps a [stateless](crate::Server::stateless) tool from repeating `work`: it runs in the first round
    /// that gets here, and later rounds are given its value. Any other handler runs once, and so just runs it.
    ///
    /// It fails if `work` does, and a failure is not remembered. The value travels sealed, so the client
    /// cannot read or change it. A call may keep 1 MiB in all, and fails if it uses a key twice.
    ///
    /// ```
    /// use mcp_transports::{Context, Error, Server, ask::Roots};
    ///
    /// async fn export(cx: Context, (): ()) -> Result<String, Error> {
    ///     let report = cx.remember("report", async { Ok(std::fs::read_to_string("report.txt")?) }).await?;
    ///     let roots = cx.ask("where", Roots).await?; // the function runs again, but the file is not read again
    ///     Ok(format!("{} bytes, for {} folders", report.len(), roots.len()))
    /// }
    ///
    /// let server = Server::new("reports", "1").tool("export", "Export the report", export).stateless("export");
    /// ```
    #[doc(alias = "requestState")]
    pub async fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Error> {
        if let Some(replay) = &self.layer.replay {
            return replay.remember(key, work, self).await;
        }
        match self.take_early_value(key) {
            Some(value) => value.parse(),
            None => Ok(work.await?),
        }
    }

    /// Refuses a request that brings a `requestState`, unless it is for a stateless tool. An answer to a call
    /// that is waiting never reaches a handler, so such a request continues a call that is gone.
    ///
    /// [`Server`](crate::Server) does this before it starts a function, and a handler of your own should
    /// too, unless it returns a `requestState` of its own.
    pub fn check_state(&self) -> Result<(), Error> {
        if self.given().member(Member::State).is_none() || self.layer.replay.is_some() {
            return Ok(());
        }
        let state = State::of_request(self)?;
        if !state.is_early() {
            return Err(not_waiting());
        }
        self.questions().early_state.get_or_insert(state);
        Ok(())
    }
}

/// The `inputResponses` of a request.
pub(crate) fn answers_in(request: &Request) -> Result<Answers, Error> {
    json::parse(request.member(Member::Answers).unwrap_or("{}"))
        .map_err(|reason| Error::invalid_params(format!("Invalid inputResponses: {reason}")))
}

/// The refusal of an answer whose call cannot be found.
pub(crate) fn not_waiting() -> Error {
    Error::invalid_params(
        "Invalid requestState: no call is waiting for this answer, so this request has run no tool. If the \
         state was used before, that request may have, so look before you repeat it. Otherwise the state was \
         altered or is for another caller or other arguments, or its call has timed out or its server has \
         stopped. Start the request again without it. Replicas must share MCP_STATE_KEY and a store \
         (MCP_REDIS_URL under serve, or else EndpointConfig::store), or the key alone for a stateless tool",
    )
}

fn invalid_answer(key: &str, reason: &str) -> Error {
    Error::invalid_params(format!("Invalid answer to {}: {reason}", Quoted(key)))
}
