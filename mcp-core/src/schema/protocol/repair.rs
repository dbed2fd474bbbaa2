//! Putting right what a peer has written loosely.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    form::{Absent, Field, Form, HasForm},
    *,
};
use crate::wire::{Method, Quoted, RawJson, allowance, json, object::Object};

/// The result of `method`, or the params of that notification, as the specification has it. It gives
/// `None` if `json` is right already, or has no clear meaning.
///
/// `[]` becomes an empty object, `"3"` a number, and a missing list an empty one. An optional member
/// that makes no sense is left out. Unknown members, content types and methods stay as they are.
/// [`Client`](crate::Client) and [`Relay`](crate::Relay) do this by themselves.
///
/// ```
/// use mcp_transports::{Method, RawJson, protocol::repair};
///
/// let loose = RawJson::new(&serde_json::json!({"isError": "true"}))?;
/// let strict = repair(&Method::TOOLS_CALL, &loose).unwrap();
/// assert_eq!(strict.as_str(), r#"{"content":[],"isError":true}"#);
/// # Ok::<_, mcp_transports::Error>(())
/// ```
pub fn repair(method: &Method, json: &RawJson) -> Option<RawJson> {
    let form = match *method {
        Method::TOOLS_CALL => &CallToolResult::FORM,
        Method::TOOLS_LIST => &ListToolsResult::FORM,
        Method::PROMPTS_GET => &GetPromptResult::FORM,
        Method::PROMPTS_LIST => &ListPromptsResult::FORM,
        Method::RESOURCES_READ => &ReadResourceResult::FORM,
        Method::RESOURCES_LIST => &ListResourcesResult::FORM,
        Method::RESOURCE_TEMPLATES_LIST => &ListResourceTemplatesResult::FORM,
        Method::COMPLETE => &CompleteResult::FORM,
        Method::DISCOVER => &DiscoverResult::FORM,
        Method::INITIALIZE => &INITIALIZE_RESULT,
        Method::ELICIT => &ELICIT_RESULT,
        Method::CREATE_MESSAGE => &CreateMessageResult::FORM,
        Method::ROOTS_LIST => &ListRootsResult::FORM,
        Method::PROGRESS => &Progress::FORM,
        Method::LOG_MESSAGE => &LogMessage::FORM,
        Method::TASKS_GET | Method::TASK_CHANGED => return Task::repaired(json),
        _ => return None,
    };
    let other: OtherResult = serde_json::from_str(json.as_str()).ok()?;
    if other.task.is_some() || other.result_type.is_some_and(|name| name != "complete") {
        return None;
    }
    let repaired = match other.tool_result.filter(|_| other.content.is_none()) {
        Some(early) => {
            Cow::Owned(fit(form, &from_draft(json.as_str(), early.get())?)?.into_owned())
        }
        None => fit(form, json.as_str())?,
    };
    matches!(repaired, Cow::Owned(_)).then(|| RawJson::trusted(repaired.into_owned()))
}

pub(super) fn block(json: &RawJson) -> Option<RawJson> {
    content(json.as_str()).map(|repaired| RawJson::trusted(repaired.into_owned()))
}

impl ClientCapabilities {
    /// One odd capability must not cost a client the others.
    pub(crate) fn read_loosely(json: &str) -> Option<Self> {
        json::parse(&fit(&Self::FORM, &with_empty_objects(json))?).ok()
    }
}

impl Task {
    /// A task has the same form under any `resultType`.
    fn repaired(json: &RawJson) -> Option<RawJson> {
        let repaired = fit(&Self::FORM, json.as_str())?;
        matches!(repaired, Cow::Owned(_)).then(|| RawJson::trusted(repaired.into_owned()))
    }
}

impl Implementation {
    pub(crate) fn read_loosely(json: &str) -> Option<Self> {
        json::parse(&fit(&Self::FORM, json)?).ok()
    }
}

/// The marks of a result that has another form than its method's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OtherResult<'a> {
    result_type: Option<String>,
    #[serde(borrow)]
    task: Option<&'a RawValue>,
    tool_result: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
}

const fn optional(key: &'static str, form: &'static Form) -> Field {
    Field { key, form, absent: Absent::Allowed }
}

const INITIALIZE_RESULT: Form = Form::Struct(&[
    Field { key: "capabilities", form: &ServerCapabilities::FORM, absent: Absent::Means("{}") },
    optional("serverInfo", &Implementation::FORM),
    optional("instructions", &Form::Text),
    optional("_meta", &JsonObject::FORM),
]);

const ELICIT_RESULT: Form = Form::Struct(&[
    Field { key: "action", form: &ElicitAction::FORM, absent: Absent::Malformed },
    optional("content", &JsonObject::FORM),
]);

/// Under 2024-10-07 a tool's result was any JSON, in `toolResult`.
fn from_draft(whole: &str, result: &str) -> Option<String> {
    let mut whole = Object::read(whole)?;
    whole.remove("toolResult");
    match Object::read(result).filter(|inner| inner.get("content").is_some()) {
        Some(mut inner) => inner.edit_each(|key, json| {
            whole.set(key, json.into());
            None
        }),
        None => whole.set("content", format!(r#"[{{"type":"text","text":{result}}}]"#)),
    }
    Some(whole.write().into_owned())
}

/// `json` in this form, borrowed if it has that already.
fn fit<'a>(form: &Form, json: &'a str) -> Option<Cow<'a, str>> {
    let plain = || json::string(json).unwrap_or(json.into()).trim().to_ascii_lowercase();
    let spelled = |right: String| if right == json { json.into() } else { right.into() };
    match form {
        Form::Any => Some(json.into()),
        _ if json == "null" => None,
        Form::Text if json.starts_with('"') => Some(json.into()),
        Form::Text => serde_json::to_string(json).ok().map(Cow::Owned),
        Form::Flag => match &*plain() {
            "true" | "1" => Some(spelled("true".into())),
            "false" | "0" => Some(spelled("false".into())),
            _ => None,
        },
        Form::Integer => json::parse::<i64>(&plain()).ok().map(|it| spelled(it.to_string())),
        Form::Number if json::parse::<f64>(json).is_ok() => Some(json.into()),
        Form::Number => json::parse::<f64>(&plain()).ok().map(|it| it.to_string().into()),
        Form::Word(words) => {
            let given = plain();
            let given = if given == "warn" { "warning" } else { &given };
            words.iter().find(|word| **word == given).map(|word| spelled(format!("\"{word}\"")))
        }
        Form::List(item) => list(item, json),
        Form::Map(Form::Any) if json.starts_with('{') => Some(json.into()),
        Form::Map(value) => {
            let mut object = object(json)?;
            object.edit_each(|_, json| fit(value, json));
            Some(object.write())
        }
        Form::Struct(fields) => structure(fields, object(json)?),
        Form::Blocks if json.starts_with('[') => list(&Form::Content, json),
        Form::Content | Form::Blocks => Some(content(json).unwrap_or(json.into())),
        Form::Arguments => arguments(json),
    }
}

/// An entry with no clear meaning is left out, unless they all are such.
fn list<'a>(item: &Form, json: &'a str) -> Option<Cow<'a, str>> {
    if json.starts_with(['{', '"']) {
        let is_empty = Object::read(json).is_some_and(|object| object.is_empty());
        return Some(format!("[{}]", if is_empty { "".into() } else { fit(item, json)? }).into());
    }
    let given: Vec<&RawValue> = allowance::from_str(json).ok()?;
    let mut unclear = given.iter().map(|it| it.get()).filter(|it| *it != "null");
    let items: Vec<_> = given.iter().filter_map(|it| fit(item, it.get())).collect();
    if items.len() == given.len() && items.iter().all(|it| matches!(it, Cow::Borrowed(_))) {
        return Some(json.into());
    }
    if items.len() < given.len()
        && let Some(first) = unclear.find(|it| fit(item, it).is_none())
    {
        items.first()?;
        tracing::warn!("left out of a list what is malformed, such as {}", Quoted(first));
    }
    Some(["[", &items.join(","), "]"].concat().into())
}

fn structure<'a>(fields: &[Field], mut object: Object<'a>) -> Option<Cow<'a, str>> {
    for Field { key, form, absent } in fields {
        let (form, absent) = match *key {
            "inputSchema" => (&Form::Arguments, Absent::Means(r#"{"type":"object"}"#)),
            "outputSchema" => (&JsonObject::FORM, *absent),
            _ => (*form, *absent),
        };
        let given = object.get(key).filter(|json| *json != "null" || matches!(form, Form::Any));
        let fitted = given.and_then(|json| match (form, *key) {
            // A name that is no text is a mistake, and these two are ways of saying that there is none.
            (Form::Text, _) if absent == Absent::Malformed && !json.starts_with('"') => None,
            (Form::Text, _) if absent == Absent::Allowed && matches!(json, "false" | "[]") => None,
            // A failure must not pass for a success.
            (_, "isError") if !matches!(json, "{}" | "[]" | r#""""#) => {
                fit(form, json).or(Some(String::from("true").into()))
            }
            (_, "outputSchema") if !json.starts_with('{') => None,
            (_, "capabilities") => match with_empty_objects(json) {
                Cow::Borrowed(json) => fit(form, json),
                Cow::Owned(json) => Some(fit(form, &json)?.into_owned().into()),
            },
            _ => fit(form, json),
        });
        match (fitted, absent) {
            (Some(Cow::Borrowed(_)), _) => {}
            (Some(Cow::Owned(json)), _) => object.set(key, json),
            (None, Absent::Allowed) => object.remove(key),
            // An empty list in place of one that cannot be read would hide the loss.
            (None, Absent::Means(json)) if given.is_none() || !matches!(form, Form::List(_)) => {
                object.set(key, json.into())
            }
            (None, _) => return None,
        }
    }
    Some(object.write())
}

/// Every capability is an object, also one that we do not know.
fn with_empty_objects(capabilities: &str) -> Cow<'_, str> {
    let Some(mut object) = Object::read(capabilities) else { return capabilities.into() };
    object.edit_each(|key, json| match json {
        "null" => None,
        // Some servers put the list itself there.
        _ if json.starts_with('[') && matches!(key, "tools" | "prompts" | "resources") => {
            Some(String::from("{}").into())
        }
        _ if json::is_empty_list(json) => Some(String::from("{}").into()),
        _ => Some(json.into()),
    });
    object.write()
}

fn content(json: &str) -> Option<Cow<'_, str>> {
    if json.starts_with('"') {
        return Some(format!(r#"{{"type":"text","text":{json}}}"#).into());
    }
    let mut object = Object::read(json)?;
    if object.get("type").is_none() && object.get("text").is_some() {
        object.set("type", r#""text""#.into());
        return structure(fields(&Text::FORM), object);
    }
    let form = match &*json::string(object.get("type")?)? {
        "text" => &Text::FORM,
        "image" | "audio" => &Media::FORM,
        "resource_link" => &Resource::FORM,
        "resource" => &EmbeddedResource::FORM,
        _ => return None,
    };
    structure(fields(form), object)
}

fn fields(form: &Form) -> &[Field] {
    if let Form::Struct(fields) = form { fields } else { &[] }
}

fn arguments(json: &str) -> Option<Cow<'_, str>> {
    const ROOT: &[Field] = &[
        Field { key: "type", form: &Form::Any, absent: Absent::Means(r#""object""#) },
        optional("properties", &JsonObject::FORM),
        optional("required", &Form::List(&Form::Any)),
    ];
    match json::string(json) {
        Some(quoted) => Some(structure(ROOT, Object::read(quoted.trim())?)?.into_owned().into()),
        None => structure(ROOT, object(json)?),
    }
}

/// `[]` or `true` where an object belongs says that it is there, and no more.
fn object(json: &str) -> Option<Object<'_>> {
    if json::is_empty_list(json) || json == "true" {
        Some(Object::empty())
    } else {
        Object::read(json)
    }
}
