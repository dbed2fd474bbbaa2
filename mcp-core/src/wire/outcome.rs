//! The `result` or `error` of a response, in the forms that peers send.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Error, ErrorCode, RawJson, head::Object, json};

/// Whether a result says nothing, as those of `ping` in several SDKs do.
pub(super) fn is_empty(result: &str) -> bool {
    matches!(result, "null" | r#""""#) || json::is_empty_list(result)
}

/// The peer's error. Whatever its form, the call has failed, and the caller gets all that was said.
pub(super) fn error(error: &RawValue) -> Error {
    #[derive(Default, Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        code: Option<&'a RawValue>,
        message: Option<&'a RawValue>,
        data: Option<RawJson>,
    }
    let text =
        |value: &RawValue| json::string(value.get()).unwrap_or(value.get().into()).into_owned();
    let Fields { code, message, data } =
        serde_json::from_str(error.get()).map(|Object(fields)| fields).unwrap_or_default();
    let code = code.and_then(|code| json::parse(&text(code)).ok());
    let message = text(message.unwrap_or(error));
    Error::from_peer(code.unwrap_or(ErrorCode::INTERNAL_ERROR), message, data)
}
