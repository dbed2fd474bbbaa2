//! Asking the client: elicitation, sampling and roots, written once for all revisions.
//!
//! The specification calls this *multi round-trip requests* (MRTR). [`Question`] lists what can be asked.
//!
//! [`Context::ask`] returns the answer if it is known. Otherwise it returns an error that ends the
//! *round*: the client is asked, and the handler runs again **from its start**. A modern client
//! makes that happen by repeating its request; for a legacy one the endpoint does it.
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
//!     match cx.ask("sure", Form::new("This cannot be undone."))? {
//!         Answer::Accepted(Sure { ok: true }) => Ok("wiped"),
//!         _ => Ok("kept"),
//!     }
//! }
//! ```
//!
//! So ask first and act afterwards, or put earlier work in [`Context::remember`].
//!
//! The round itself records the question. A handler that fails while one is open has it asked, whatever
//! it did with the error; one that succeeds has done without the answer. Each middleware has keys of its own.
//!
//! An answer is what the client says, never authorization: a client may send one unasked. It may
//! also repeat a last round until the state expires, so guard yourself what must happen only once.

pub(crate) mod capabilities;
mod ending;
mod form;
mod own_state;
mod question;
mod round;
mod seal;

use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::{ending::ends_round, round::Rounds, seal::Sealer};
pub use self::{
    form::Form,
    question::{Answer, Link, Question, Roots},
    seal::StateKey,
};
use super::Context;
use crate::wire::{BoxError, Error, ErrorKind, Quoted, RawJson};

impl Context {
    /// The answer to the question `key`, or the error that ends this round: pass it on with `?`.
    /// See [the module](crate::ask) for what happens next.
    ///
    /// To ask several questions in one round, ask them all before the first `?`. A client that
    /// cannot be asked gives an error with the reason.
    #[doc(alias("elicitation", "sampling", "roots", "MRTR", "input_required"))]
    pub fn ask<Q: Question>(&self, key: &str, question: Q) -> Result<Q::Answer, Error> {
        self.answer_or_ask(key, question).inspect_err(|error| self.round().note(error))
    }

    fn answer_or_ask<Q: Question>(&self, key: &str, question: Q) -> Result<Q::Answer, Error> {
        let answer = self.round().answer(self.layer.id, key)?;
        if let Some(answer) = answer {
            return question.read(&answer).map_err(|reason| {
                Error::invalid_params(format!("Invalid answer to {}: {reason}", Quoted(key)))
            });
        }
        let request = question.request()?;
        capabilities::fit(self, &request)?;
        self.round().ask(self.layer.id, key, request);
        let message = format!("The client must first answer {}", Quoted(key));
        Err(Error::new(ErrorKind::InputRequired, message))
    }

    /// Whether the client can be asked this question.
    pub fn can_ask(&self, question: &impl Question) -> bool {
        question.request().and_then(|request| capabilities::fit(self, &request)).is_ok()
    }

    /// Runs `work` in the first round that gets here, and gives its value to the later ones too. A
    /// failure is not remembered. The value travels sealed, so the client cannot read or change it.
    ///
    /// It fails if `work` does. A call may keep 1 MiB in all.
    ///
    /// ```
    /// use mcp_transports::{Context, Error, ask::Roots};
    ///
    /// async fn export(cx: Context, (): ()) -> Result<String, Error> {
    ///     let report = cx.remember("report", async { Ok(std::fs::read_to_string("report.txt")?) }).await?;
    ///     let roots = cx.ask("where", Roots)?; // the function runs again, but the file is not read again
    ///     Ok(format!("{} bytes, for {} folders", report.len(), roots.len()))
    /// }
    /// ```
    #[doc(alias = "requestState")]
    pub async fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Error> {
        let known = self.round().remembered(self.layer.id, key)?;
        if let Some(known) = known {
            return known.parse();
        }
        let value = work.await?;
        let json = RawJson::new(&value)?;
        self.round().remember(self.layer.id, key, json);
        Ok(value)
    }

    /// Refuses a `requestState` that was altered, has expired, or is for another call.
    ///
    /// [`Context::ask`] does so too. A handler that acts before it asks should do this first, as
    /// [`Server`](crate::Server) does. One that returns a `requestState` of its own checks that itself.
    pub fn check_state(&self) -> Result<(), Error> {
        if self.received().is_retry() { self.round().check() } else { Ok(()) }
    }
}
