//! The rounds of one call: answering a modern server's questions, and asking again while it says "not yet".

use std::{collections::BTreeMap, time::Duration};

use super::{Shared, call::Settings};
use crate::{
    Error, ErrorKind, Method, RawJson, Reply, Request,
    exchange::Quoted,
    protocol::{ElicitAction, ElicitParams, ElicitResult, InputRequiredResult},
    schema::retry::{self, Polling},
};

/// How long a user has to finish on a page that they agreed to open.
const ON_A_PAGE: Duration = Duration::from_secs(600);

/// The answer for each page that the user has agreed to open.
type OpenPages = BTreeMap<String, RawJson>;

impl Shared {
    pub(super) async fn call(
        &self,
        request: &Request,
        settings: &Settings,
    ) -> Result<Reply, Error> {
        let reply = self.deliver(request, settings).await?;
        if settings.as_is.is_some() || !self.asks(&reply)? {
            return Ok(reply);
        }
        Box::pin(self.answer_rounds(request, settings, reply)).await
    }

    fn asks(&self, reply: &Reply) -> Result<bool, Error> {
        match reply.result_type()?.as_deref() {
            Some("input_required") => Ok(true),
            // Any other type belongs to an extension, which only a raw call can have asked for.
            Some(other)
                if other != "complete" && self.inbox.config.capabilities.extensions.is_none() =>
            {
                Err(Error::other(format!("The result has the unknown type {}", Quoted(other))))
            }
            _ => Ok(false),
        }
    }

    async fn answer_rounds(
        &self,
        request: &Request,
        settings: &Settings,
        mut reply: Reply,
    ) -> Result<Reply, Error> {
        let config = &self.inbox.config;
        let (mut rounds, mut polling, mut pages) = (0, Polling::default(), OpenPages::new());
        while self.asks(&reply)? {
            let asked: InputRequiredResult = reply.parse()?;
            let (mut answers, mut asks_anew) = (BTreeMap::new(), false);
            for (key, question) in asked.input_requests.into_iter().flatten() {
                let question = Request::new(question.method, &question.params)?;
                let page = page_of(&question);
                if let Some(answer) = page.as_ref().and_then(|url| pages.get(url)) {
                    answers.insert(key, answer.clone());
                    continue;
                }
                if rounds == config.max_rounds {
                    return Err(self.inbox.too_many_rounds());
                }
                asks_anew = true;
                let answer = self.inbox.answer(&question).await?.json().clone();
                let is_accepted = || {
                    answer.parse().is_ok_and(|it: ElicitResult| it.action == ElicitAction::Accept)
                };
                pages.extend(page.filter(|_| is_accepted()).map(|url| (url, answer.clone())));
                answers.insert(key, answer);
            }
            let timeout = settings.timeout.unwrap_or(config.timeout);
            let limit = if pages.is_empty() {
                timeout
            } else {
                ON_A_PAGE.min(config.max_timeout).max(timeout)
            };
            if asks_anew {
                rounds += 1;
            } else if !polling.pause(limit).await {
                let message = format!("The server was still not ready after {limit:?} (timeout)");
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            let again = retry::answered(request, &answers, asked.request_state.as_deref())?;
            reply = self.deliver(&again, settings).await?;
        }
        Ok(reply)
    }
}

fn page_of(question: &Request) -> Option<String> {
    let params =
        (*question.method() == Method::ELICIT).then(|| question.params::<ElicitParams>())?.ok()?;
    params.url.filter(|_| params.mode.as_deref() == Some("url"))
}
