//! Questions that a handler returns in place of awaiting them, as a relay does those of a modern server.
//!
//! They go to the caller as they are only if nothing else would then run twice. Otherwise they are asked
//! here, and that handler alone is called again with the answers.

use futures::future::try_join_all;
use serde::Deserialize;

use super::{Answer, Answers, Link, capabilities};
use crate::{
    call::Context,
    schema::{
        answers::{self, Polling},
        protocol::{ElicitParams, InputRequiredResult},
    },
    wire::{Error, ErrorCode, ErrorKind, Quoted, Reply, Request, Shape},
};

/// How often one handler may return questions in one call.
const MAX_ROUNDS: usize = 64;
/// How often it may refuse a call for want of a visit to a page. A client that tries every two seconds
/// gives the user ten minutes.
const MAX_VISITS: usize = 300;
/// How 2025-11-25 says that the user must first visit some pages. The modern revision forbids the code.
const LINKS_REQUIRED: ErrorCode = ErrorCode::new(-32042);

impl Context {
    /// Whether an outcome of this context's handler may be questions, and so needs [`Self::answer_rounds`].
    #[inline]
    pub(in crate::call) fn may_be_questions(&self, outcome: &Result<Reply, Error>) -> bool {
        match outcome {
            Ok(reply) => reply.shape == Shape::InputRequired,
            // A tool that merely fails with what its own client was told has run in part.
            Err(error) if error.kind() == ErrorKind::Peer && !error.is_verbatim() => false,
            Err(error) => error.code() == LINKS_REQUIRED && self.protocol_version().is_modern(),
        }
    }

    /// The first outcome of the handler `name` that is fit for the layer around it.
    pub(in crate::call) async fn answer_rounds<Fut>(
        &self,
        name: &str,
        mut outcome: Result<Reply, Error>,
        handler: impl FnOnce(Request, Context) -> Fut + Clone,
    ) -> Result<Reply, Error>
    where
        Fut: Future<Output = Result<Reply, Error>>,
    {
        let mut rounds =
            Rounds { cx: self, name, asking: 0, visits: 0, polling: Polling::default() };
        while self.may_be_questions(&outcome) {
            let request = match outcome {
                Ok(reply) => {
                    capabilities::check_method(self)?;
                    let result: InputRequiredResult = reply.json().parse()?;
                    if self.may_pass_on(&result)? {
                        return Ok(reply);
                    }
                    rounds.answer(result).await?
                }
                Err(refusal) => rounds.visit_pages(&refusal).await?,
            };
            let mut cx = self.clone().showing(&request);
            cx.layer.has_own_state = true;
            outcome = self.examine(handler.clone()(request, cx).await);
        }
        outcome
    }

    fn may_pass_on(&self, result: &InputRequiredResult) -> Result<bool, Error> {
        for question in result.input_requests.iter().flat_map(|questions| questions.values()) {
            capabilities::fit(self, question)?;
        }
        // An upstream server may be of our own kind, and even have our key.
        let passes_for_ticket =
            |state: &str| !matches!(self.settings().sealer.open_ticket(self, state), Ok(None));
        Ok(self.layer.is_outermost()
            && self.may_start_anew()
            && !result.request_state.as_deref().is_some_and(passes_for_ticket))
    }
}

/// The rounds of one handler.
struct Rounds<'a> {
    cx: &'a Context,
    name: &'a str,
    asking: usize,
    visits: usize,
    polling: Polling,
}

impl Rounds<'_> {
    /// The request that brings the handler its answers. A result with no questions says "not yet".
    async fn answer(&mut self, result: InputRequiredResult) -> Result<Request, Error> {
        let name = Quoted(self.name);
        let questions = result.input_requests.unwrap_or_default();
        let limit = self.cx.settings().answer_timeout;
        if !questions.is_empty() {
            self.asking += 1;
        } else if !self.cx.wait_for_return().await? && !self.polling.pause(limit).await {
            let message =
                format!("The handler {name} was still waiting after {limit:?} (answer_timeout)");
            return Err(Error::other(message));
        }
        if self.asking > MAX_ROUNDS {
            let message = format!("The handler {name} was still asking after {MAX_ROUNDS} rounds");
            return Err(Error::other(message));
        }
        let answers: Answers = self.cx.ask_all(questions).await?;
        answers::answered(self.cx.given(), &answers, result.request_state.as_deref())
    }

    /// Shows the links of a legacy server's refusal, and gives the request to try again with. Its error is one
    /// that a modern caller may be sent.
    async fn visit_pages(&mut self, refusal: &Error) -> Result<Request, Error> {
        #[derive(Deserialize)]
        struct Data {
            elicitations: Vec<ElicitParams>,
        }
        let data = refusal.data().and_then(|data| data.parse::<Data>().ok());
        let pages = data.map(|data| data.elicitations).unwrap_or_default();
        let links = pages.into_iter().filter_map(|page| Some(Link::new(page.message, page.url?)));

        self.visits += 1;
        if self.visits <= MAX_VISITS {
            match try_join_all(links.map(|link| self.cx.ask("link", link))).await {
                Ok(answers) if are_accepted(&answers) => return Ok(self.cx.given().clone()),
                Err(missing) if missing.code() == ErrorCode::MISSING_CLIENT_CAPABILITY => {
                    let message = format!("{missing}: {refusal}");
                    return Err(missing.reworded(message));
                }
                _ => {}
            }
        }
        let error = Error::invalid_request(refusal.message());
        Err(match refusal.data() {
            Some(data) => error.with_data(data),
            None => error,
        })
    }
}

fn are_accepted(answers: &[Answer<()>]) -> bool {
    !answers.is_empty() && answers.iter().all(|answer| *answer == Answer::Accepted(()))
}
