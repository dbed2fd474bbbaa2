//! The `result` or `error` of a response, in the forms that peers send.
//!
//! Reading an error never fails: whatever its form, the call has failed, and the caller gets all that was said.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Error, ErrorCode, RawJson, json};

/// The members of a JSON-RPC error, each of which may be absent or of the wrong type.
#[derive(Default, Deserialize)]
struct ErrorMembers<'a> {
    #[serde(borrow)]
    code: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    data: Option<RawJson>,
}

/// Whether a result says nothing, as the results of `ping` in several SDKs do.
pub(super) fn is_empty_result(result: &str) -> bool {
    matches!(result, "null" | r#""""#) || json::is_empty_list(result)
}

/// The peer's error, from the JSON of the `error` member. With no `message`, all of that JSON is the message.
pub(super) fn read_error(error: &str) -> Error {
    // Without this check, serde would fill the struct from an array too.
    let members = if error.starts_with('{') {
        serde_json::from_str(error).unwrap_or_default()
    } else {
        ErrorMembers::default()
    };
    let code = members.code.and_then(|code| json::parse(&json::without_quotes(code.get())).ok());
    let message = json::without_quotes(members.message.map_or(error, RawValue::get));
    Error::from_peer(code.unwrap_or(ErrorCode::INTERNAL_ERROR), message.into_owned(), members.data)
}
