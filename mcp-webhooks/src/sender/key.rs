//! What tells one subscription from another: who asks for which events, and at which URL.
//!
//! The id follows from the key alone. Ids are stored, so the way in which one is made must never change.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context as Hasher, SHA256};
use mcp_core::{Context, Error, RawJson, protocol::EventParams};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

/// The most bytes of a request's params. A subscription keeps them for as long as it lasts.
const MAX_PARAMS: usize = 16 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Key {
    /// The caller's id.
    pub(super) caller: String,
    pub(super) url: Url,
    pub(super) name: String,
    pub(super) arguments: Option<RawJson>,
}

impl Key {
    /// The key of an `events/subscribe` or `events/unsubscribe`, with all its params. They are those that the caller has
    /// sent, since the subscription's own requests pass any middleware again.
    pub(super) fn read(cx: &Context) -> Result<(Self, EventParams), Error> {
        let Some(caller) = cx.caller().filter(|caller| !caller.is_revoked()) else {
            return Err(Error::forbidden("Webhooks are only for callers with an identity"));
        };
        if cx.received().raw_params().is_some_and(|params| params.as_str().len() > MAX_PARAMS) {
            return Err(invalid(&format!("those of a webhook may have {MAX_PARAMS} bytes")));
        }
        let params: EventParams = cx.received().params()?;
        let delivery = params.delivery.as_ref().ok_or_else(|| invalid("delivery is missing"))?;
        let key = Self {
            caller: caller.id().to_owned(),
            url: callback_url(&delivery.url)?,
            name: params.name.clone(),
            arguments: params.arguments.clone(),
        };
        Ok((key, params))
    }

    pub(super) fn id(&self) -> Result<String, Error> {
        let arguments = match &self.arguments {
            Some(arguments) => canonical(&arguments.parse()?),
            None => "{}".to_owned(),
        };
        Ok(format!("sub_{}", digest(&[&self.caller, self.url.as_str(), &self.name, &arguments])))
    }
}

fn callback_url(text: &str) -> Result<Url, Error> {
    let url =
        Url::parse(text).map_err(|error| invalid(&format!("delivery.url is bad: {error}")))?;
    if url.scheme() != "https" {
        return Err(invalid("delivery.url must begin with https://"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid("delivery.url may have no user name or password"));
    }
    Ok(url)
}

fn invalid(reason: &str) -> Error {
    Error::invalid_params(format!("Invalid params: {reason}"))
}

/// The same text for all JSON that means the same, whatever its spacing, order of keys and spelling of numbers.
fn canonical(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let sorted: BTreeMap<_, _> = members.iter().collect();
            let members: Vec<_> = sorted
                .into_iter()
                .map(|(key, value)| format!("{}:{}", Value::from(key.as_str()), canonical(value)))
                .collect();
            format!("{{{}}}", members.join(","))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Value::Number(number) => match number.as_f64() {
            // A whole float is displayed with no fraction, as an integer is.
            Some(float) if number.is_f64() => float.to_string(),
            _ => number.to_string(),
        },
        other => other.to_string(),
    }
}

/// 32 hex digits of a SHA-256 of `parts`.
pub(super) fn digest(parts: &[&str]) -> String {
    let mut hasher = Hasher::new(&SHA256);
    for part in parts {
        hasher.update(&(part.len() as u64).to_be_bytes());
        hasher.update(part.as_bytes());
    }
    hex::encode(&hasher.finish().as_ref()[..16])
}
