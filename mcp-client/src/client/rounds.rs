//! The rounds of one call: answering a modern server's questions, and asking again while it says "not yet".

use std::{collections::BTreeMap, time::Duration};

use super::{
    CallInfo, Shared,
    call::{Settings, TaskRole},
    inbox::Inbox,
};
use mcp_core::{
    Error, ErrorKind, Method, RawJson, Reply, Request,
    exchange::Quoted,
    protocol::{ElicitAction, ElicitParams, ElicitResult, InputRequest, InputRequiredResult},
    schema::answers::{self, Polling},
};

/// How long a user has to finish on a page that they agreed to open.
const ON_A_PAGE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResultType {
    Final,
    /// Final, after questions.
    Answered,
    Questions,
    Task,
}

/// What one call has been asked so far.
#[derive(Default)]
pub(super) struct Rounds {
    count: u32,
    polling: Polling,
    /// The answer for each page that the user has agreed to open.
    pages: BTreeMap<String, RawJson>,
}

impl Shared {
    /// The first reply that asks nothing.
    pub(super) async fn call(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<(Reply, ResultType), Error> {
        let reply = self.deliver(request, settings).await?;
        match self.type_of(&reply, settings)? {
            ResultType::Questions => Box::pin(self.answer_rounds(request, settings, reply)).await,
            other => Ok((reply, other)),
        }
    }

    fn type_of(&self, reply: &Reply, settings: &Settings) -> Result<ResultType, Error> {
        if settings.as_is.is_some() {
            return Ok(ResultType::Final);
        }
        let has_extensions = self.inbox.config.capabilities.extensions.is_some();
        match reply.result_type()? {
            mcp_core::ResultType::Complete => Ok(ResultType::Final),
            mcp_core::ResultType::InputRequired => Ok(ResultType::Questions),
            mcp_core::ResultType::Task if settings.task == TaskRole::Maker => Ok(ResultType::Task),
            // Any other type belongs to an extension, which only a raw call can have asked for.
            _ if has_extensions => Ok(ResultType::Final),
            other => Err(Error::other(format!(
                "The result has the unknown type {}",
                Quoted(other.as_str())
            ))),
        }
    }

    async fn answer_rounds(
        &self,
        request: &Request,
        settings: &Settings,
        mut reply: Reply,
    ) -> Result<(Reply, ResultType), Error> {
        let (mut rounds, call) = (Rounds::default(), settings.info(request));
        loop {
            let asked: InputRequiredResult = reply.parse()?;
            let questions = asked.input_requests.unwrap_or_default();
            let answers = rounds.answer(questions, &self.inbox, &call, settings).await?;
            let again = answers::answered(request, &answers, asked.request_state.as_deref())?;
            reply = self.deliver(&again, settings).await?;
            match self.type_of(&reply, settings)? {
                ResultType::Questions => {}
                ResultType::Final => return Ok((reply, ResultType::Answered)),
                other => return Ok((reply, other)),
            }
        }
    }
}

impl Rounds {
    /// Has the callbacks answer one round. One that asks nothing new is answered after a pause.
    pub(super) async fn answer(
        &mut self,
        questions: BTreeMap<String, InputRequest>,
        inbox: &Inbox,
        call: &CallInfo,
        settings: &Settings,
    ) -> Result<BTreeMap<String, RawJson>, Error> {
        let (config, mut answers, mut asks_anew) = (&inbox.config, BTreeMap::new(), false);
        for (key, question) in questions {
            let question = Request::new(question.method, &question.params)?;
            let page = page_of(&question);
            if let Some(answer) = page.as_ref().and_then(|url| self.pages.get(url)) {
                answers.insert(key, answer.clone());
                continue;
            }
            if self.count == config.max_rounds {
                return Err(inbox.too_many_rounds());
            }
            asks_anew = true;
            let answer = inbox.answer(&question, Some(call.clone())).await?.json().clone();
            let is_accepted =
                || answer.parse().is_ok_and(|it: ElicitResult| it.action == ElicitAction::Accept);
            self.pages.extend(page.filter(|_| is_accepted()).map(|url| (url, answer.clone())));
            answers.insert(key, answer);
        }
        let timeout = settings.timeout.unwrap_or(config.timeout);
        let limit = if self.pages.is_empty() {
            timeout
        } else {
            ON_A_PAGE.min(config.max_timeout).max(timeout)
        };
        if asks_anew {
            self.count += 1;
        } else if !self.polling.pause(limit).await {
            let message = format!("The server was still not ready after {limit:?} (timeout)");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(answers)
    }
}

fn page_of(question: &Request) -> Option<String> {
    let params =
        (*question.method() == Method::ELICIT).then(|| question.params::<ElicitParams>())?.ok()?;
    params.url.filter(|_| params.mode.as_deref() == Some("url"))
}
