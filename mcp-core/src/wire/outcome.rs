//! The `result` or `error` of a response, in the forms that peers send.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Error, ErrorCode, RawJson, json};

/// Whether a result says nothing, as those of `ping` in several SDKs do.
pub(super) fn is_empty(result: &str) -> bool {
    matches!(result, "null" | r#""""#) || json::is_empty_list(result)
}

/// The peer's error. Whatever its form, the call has failed, and the caller gets all that was said.
pub(super) fn error(error: &str) -> Error {
    #[derive(Default, Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        code: Option<&'a RawValue>,
        message: Option<&'a RawValue>,
        data: Option<RawJson>,
    }
    let text = |value: &str| json::string(value).unwrap_or(value.into()).into_owned();
    // Left alone, serde fills a struct from an array too.
    let fields = serde_json::from_str(error).ok().filter(|_| error.starts_with('{'));
    let Fields { code, message, data } = fields.unwrap_or_default();
    let code = code.and_then(|code| json::parse(&text(code.get())).ok());
    let message = text(message.map_or(error, RawValue::get));
    Error::from_peer(code.unwrap_or(ErrorCode::INTERNAL_ERROR), message, data)
}
