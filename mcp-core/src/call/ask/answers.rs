//! The answers that a modern request brings, and the errors for answers that cannot be used.

use std::collections::BTreeMap;

use crate::wire::{Error, Member, Quoted, RawJson, Request, json};

/// A client's answers, each under the name of its question.
pub(crate) type Answers = BTreeMap<String, RawJson>;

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

/// The refusal of an answer that does not fit the question under `key`.
pub(crate) fn invalid_answer(key: &str, reason: &str) -> Error {
    Error::invalid_params(format!("Invalid answer to {}: {reason}", Quoted(key)))
}
