//! Keeping secrets out of what a server sends, without ever passing on changed data as if it were the server's.
//!
//! Errors, logs and progress are texts for people, and are masked. Anything else that holds a secret is withheld.

use std::borrow::Cow;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::secrets::Secrets;
use crate::wire::{Error, ErrorCode, Message, Method, Notification, RawJson, Reply, Request};

/// Takes the secrets out of one message from a server. A request is left for [`check_request`], which can answer it.
pub(super) fn screen(message: &mut Message, secrets: &Secrets) {
    match message {
        Message::Response(_, outcome) => {
            *outcome = match &*outcome {
                Ok(reply) => screened_result(reply, secrets),
                Err(error) => Err(masked_error(error, secrets)),
            }
        }
        Message::Notification(notification) => {
            let Some(params) = notification.raw_params().filter(|it| holds(it, secrets)) else {
                return;
            };
            let method = notification.method().clone();
            let is_text = matches!(method, Method::LOG_MESSAGE | Method::PROGRESS);
            let params = masked::<RawJson>(&params, secrets).filter(|_| is_text);
            match params.and_then(|params| Notification::new(method.clone(), &params).ok()) {
                Some(masked) => *notification = masked,
                None => {
                    tracing::warn!("a {method:?} is dropped, because it holds a secret");
                    *message = Message::Batch(Vec::new());
                }
            }
        }
        Message::Batch(items) => items.iter_mut().flatten().for_each(|item| screen(item, secrets)),
        Message::Request(..) => {}
    }
}

pub(super) fn check_request(request: &Request, secrets: &Secrets) -> Result<(), Error> {
    if request.raw_params().is_some_and(|params| holds(&params, secrets)) {
        return Err(Error::invalid_params("This request is refused, because it holds a secret"));
    }
    Ok(())
}

fn screened_result(reply: &Reply, secrets: &Secrets) -> Result<Reply, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ToolResult {
        is_error: bool,
    }
    if !holds(reply.json(), secrets) {
        return Ok(reply.clone());
    }
    let is_failure = reply.parse().is_ok_and(|result: ToolResult| result.is_error);
    if is_failure && let Some(result) = masked::<RawJson>(reply.json(), secrets) {
        return Reply::new(&result);
    }
    let message = "The server has carried out the request, but its result is withheld, because it holds \
                   one of the secrets that the server was given";
    Err(Error::from_peer(ErrorCode::INTERNAL_ERROR, message.into(), None))
}

fn masked_error(error: &Error, secrets: &Secrets) -> Error {
    let is_in_data = error.data().is_some_and(|data| holds(data, secrets));
    if !is_in_data && !secrets.are_in(error.message().as_bytes()) {
        return error.clone();
    }
    let data = error.data().and_then(|data| masked(data, secrets));
    Error::from_peer(error.code(), secrets.hide_in(error.message()), data)
}

fn holds(json: &RawJson, secrets: &Secrets) -> bool {
    secrets.are_in(json.as_str().as_bytes()) || secrets.are_in(plainly_spelled(json).as_bytes())
}

/// Nothing if a secret was not within a string, so that what is left is no JSON.
fn masked<T: DeserializeOwned>(json: &RawJson, secrets: &Secrets) -> Option<T> {
    serde_json::from_str(&secrets.hide_in(&plainly_spelled(json))).ok()
}

/// PHP writes `/` as `\/`, Go writes `&` as `\u0026`, and Python does that to all beyond ASCII.
fn plainly_spelled(json: &RawJson) -> Cow<'_, str> {
    let text = json.as_str();
    if !text.contains("\\u") && !text.contains("\\/") {
        return text.into();
    }
    // String by string, since a whole tree of values could take many times the memory.
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else { break };
        plain += &rest[..start];
        plain += &Value::from(string).to_string();
        rest = &rest[start + strings.byte_offset()..];
    }
    (plain + rest).into()
}
