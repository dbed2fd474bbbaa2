//! Params whose objects are spelled in another way: as `[]`, which is PHP's empty object, or as JSON in a string.
//!
//! Only what has one clear meaning is respelled. Anything else stays as it is, for the usual checks to refuse.

use serde_json::value::RawValue;

use super::{
    Member, Method, RawJson, Skim, Subject, allowance,
    head::Head,
    json::{self, AsWritten},
    key,
};

/// How deep JSON within a string may be nested. The endpoint's `max_depth` does not see into a string.
const MAX_DEPTH_IN_A_STRING: usize = 32;

/// Whether params that could be read have arguments or capabilities that are no object.
pub(super) fn need_respelling(head: &Head, text: &str) -> bool {
    is_no_object(head.get(Member::Arguments, text))
        || is_no_object(head.get(Member::Capabilities, text))
}

fn is_no_object(member: Option<&str>) -> bool {
    member.is_some_and(|json| !json.starts_with('{'))
}

/// `params` with objects where the protocol has them.
pub(super) fn respelled(method: &Method, params: RawJson) -> RawJson {
    if json::is_empty_list(params.as_str()) {
        return RawJson::empty_object();
    }
    respell_members(method, &params).unwrap_or(params)
}

/// `params` with its `arguments` and `_meta` respelled, or `None` if it is no object.
fn respell_members(method: &Method, params: &RawJson) -> Option<RawJson> {
    // What a request calls by name is a tool or a prompt, and only those take arguments.
    let takes_arguments = method.subject() == Some(Subject::Name);
    let AsWritten(mut members): AsWritten = allowance::from_str(params.as_str()).ok()?;
    for (name, value) in &mut members.0 {
        let respelled = match name.as_str() {
            "arguments" if takes_arguments => as_object(value),
            "_meta" => respell_meta(value),
            _ => None,
        };
        if let Some(respelled) = respelled {
            *value = respelled;
        }
    }
    RawJson::new(&members).ok()
}

/// The object that `value` is or stands for, if there is one.
fn as_object(value: &RawJson) -> Option<RawJson> {
    let text = json::without_quotes(value.as_str());
    if text.trim().is_empty() || json::is_empty_list(text.trim()) {
        return Some(RawJson::empty_object());
    }
    let inner: &RawValue = serde_json::from_str(&text).ok()?;
    if !value.is_object() && Skim::of(text.as_bytes()).deepest() > MAX_DEPTH_IN_A_STRING {
        return None;
    }
    Some(RawJson::trusted(inner.get())).filter(RawJson::is_object)
}

/// `_meta` as an object, in which the client's capabilities are `{}` if they were `[]`.
fn respell_meta(meta: &RawJson) -> Option<RawJson> {
    let meta = as_object(meta)?;
    let AsWritten(mut members): AsWritten = allowance::from_str(meta.as_str()).ok()?;
    if let Some(capabilities) = members.get(key::CAPABILITIES)
        && json::is_empty_list(capabilities.as_str())
    {
        members.set(key::CAPABILITIES, RawJson::empty_object());
    }
    RawJson::new(&members).ok()
}
