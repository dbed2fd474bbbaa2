//! Repeating a request with the answers to its questions.
//!
//! The client and a stack of handlers both do this, and must do it alike.

use std::{collections::BTreeMap, time::Duration};

use crate::wire::{Error, RawJson, Request, json::Members};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Paces the rounds that ask nothing new, by which a server says "not yet", as while the user is on a page. Such
/// rounds are limited by their time, and not by their number.
#[derive(Debug, Default)]
pub struct Polling {
    /// All pauses so far together.
    waited: Duration,
}

impl Polling {
    /// Waits before the next round, for longer as time goes on. It returns `false` at once if the pauses have reached
    /// `limit`.
    pub async fn pause(&mut self, limit: Duration) -> bool {
        if self.waited >= limit {
            return false;
        }
        let pause = (self.waited / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.waited += pause;
        tokio::time::sleep(pause).await;
        true
    }
}

/// `request` with these answers and this state, in place of any that it has.
pub fn answered(
    request: &Request,
    answers: &BTreeMap<String, RawJson>,
    state: Option<&str>,
) -> Result<Request, Error> {
    let mut params: Members = request.params()?;
    params.0.retain(|(name, _)| name != "inputResponses" && name != "requestState");
    if !answers.is_empty() {
        params.set("inputResponses", RawJson::new(answers)?);
    }
    if let Some(state) = state {
        params.set("requestState", RawJson::new(state)?);
    }
    Request::new(request.method().clone(), &params)
}
