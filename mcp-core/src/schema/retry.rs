//! Repeating a request with the answers to its questions.

use std::{collections::BTreeMap, time::Duration};

use crate::wire::{Error, RawJson, Request, json::Members};

/// The wait before a round that asks nothing, by which a server says "not yet".
pub(crate) const PAUSE: Duration = Duration::from_millis(250);

/// `request` with these answers and this state, in place of any that it has.
pub(crate) fn answered(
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
