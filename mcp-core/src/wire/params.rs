//! Params whose objects are spelled in another way: as `[]`, which is PHP's empty object, or as JSON in
//! a string.

use serde_json::value::RawValue;

use super::{
    Member, Method, RawJson, Skim, allowance,
    head::Head,
    json::{self, AsWritten},
    key,
};

/// `max_depth` does not see into a string.
const MAX_DEPTH_IN_A_STRING: usize = 32;

/// Whether a request that could be read may still need [`respelled`].
pub(super) fn are_odd(head: &Head, text: &str) -> bool {
    let is_odd = |member| head.get(member, text).is_some_and(|json| !json.starts_with('{'));
    is_odd(Member::Arguments) || is_odd(Member::Capabilities)
}

/// `params` with objects where the protocol has them. What has no clear meaning stays as it is.
pub(super) fn respelled(method: &Method, params: RawJson) -> RawJson {
    if json::is_empty_list(params.as_str()) {
        return RawJson::empty_object();
    }
    let edit = || {
        let AsWritten(mut members): AsWritten = allowance::from_str(params.as_str()).ok()?;
        for (name, value) in &mut members.0 {
            let takes_arguments = matches!(*method, Method::TOOLS_CALL | Method::PROMPTS_GET);
            let object = match name.as_str() {
                "arguments" if takes_arguments => object(value),
                "_meta" => meta(value),
                _ => None,
            };
            *value = object.unwrap_or_else(|| value.clone());
        }
        RawJson::new(&members).ok()
    };
    edit().unwrap_or(params)
}

fn object(value: &RawJson) -> Option<RawJson> {
    let text = json::string(value.as_str()).unwrap_or(value.as_str().into());
    if text.trim().is_empty() || json::is_empty_list(text.trim()) {
        return Some(RawJson::empty_object());
    }
    let inner: &RawValue = serde_json::from_str(&text).ok()?;
    if !value.is_object() && Skim::of(text.as_bytes()).deepest() > MAX_DEPTH_IN_A_STRING {
        return None;
    }
    Some(RawJson::trusted(inner.get())).filter(RawJson::is_object)
}

fn meta(value: &RawJson) -> Option<RawJson> {
    let AsWritten(mut members): AsWritten = allowance::from_str(object(value)?.as_str()).ok()?;
    if members.get(key::CAPABILITIES).is_some_and(|it| json::is_empty_list(it.as_str())) {
        members.set(key::CAPABILITIES, RawJson::empty_object());
    }
    RawJson::new(&members).ok()
}
