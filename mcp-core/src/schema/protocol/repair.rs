//! Putting right what a peer has written loosely.
//!
//! This module knows which [`Layout`] the result of each method has. The rewriting itself is done by [`fit`].

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    JsonObject,
    discovery::{DiscoverResult, Implementation, ServerCapabilities},
    event::ListEventsResult,
    fit::fit,
    input::{ElicitAction, ListRootsResult},
    layout::{Field, HasLayout, Layout},
    log::LogMessage,
    progress::Progress,
    prompt::{CompleteResult, GetPromptResult, ListPromptsResult},
    resource::{ListResourceTemplatesResult, ListResourcesResult, ReadResourceResult},
    sampling::CreateMessageResult,
    task::Task,
    tool::{CallToolResult, ListToolsResult},
};
use crate::wire::{Method, RawJson, ResultType, object::Object};

/// The result of `initialize`, which has no struct, since handlers never see it.
const INITIALIZE_RESULT: Layout = Layout::Struct(&[
    Field::required("capabilities", &ServerCapabilities::LAYOUT).or("{}"),
    Field::optional("serverInfo", &Implementation::LAYOUT),
    Field::optional("instructions", &Layout::Text),
    Field::optional("_meta", &JsonObject::LAYOUT),
]);

/// The result of `elicitation/create`. Its struct keeps `content` raw, and so does not say that it must be an object.
const ELICIT_RESULT: Layout = Layout::Struct(&[
    Field::required("action", &ElicitAction::LAYOUT),
    Field::optional("content", &JsonObject::LAYOUT),
]);

/// The result of `method`, or the params of that notification, as the specification has it. It gives
/// `None` if `json` is right already, or has no clear meaning.
///
/// `[]` becomes an empty object, `"3"` a number, and a missing list an empty one. An optional member
/// that makes no sense is left out. Unknown members, content types and methods stay as they are.
/// `Client` and `Relay` do this by themselves.
///
/// ```
/// use mcp_transports::{Method, RawJson, protocol::repair};
///
/// let loose = RawJson::new(&serde_json::json!({"isError": "true"}))?;
/// let strict = repair(&Method::TOOLS_CALL, &loose).unwrap();
/// assert_eq!(strict.as_str(), r#"{"isError":true,"content":[]}"#);
/// # Ok::<_, mcp_transports::Error>(())
/// ```
pub fn repair(method: &Method, json: &RawJson) -> Option<RawJson> {
    let json = json.as_str();
    // A task has the same layout under any `resultType`.
    if matches!(*method, Method::TASKS_GET | Method::TASK_CHANGED) {
        return if_changed(fit(&Task::LAYOUT, json)?);
    }
    let layout = layout_of(method)?;
    let marks: ResultMarks = serde_json::from_str(json).ok()?;
    let is_complete = ResultType::from_name(marks.result_type.as_deref()) == ResultType::Complete;
    if !is_complete || marks.task.is_some() {
        return None;
    }
    if let Some(draft_result) = marks.tool_result
        && marks.content.is_none()
    {
        let modernised = from_draft(json, draft_result.get())?;
        return Some(RawJson::trusted(fit(layout, &modernised)?.into_owned()));
    }
    if_changed(fit(layout, json)?)
}

/// The layout of a complete result of `method`, or of the params of that notification.
fn layout_of(method: &Method) -> Option<&'static Layout> {
    let layout = match *method {
        Method::TOOLS_CALL => &CallToolResult::LAYOUT,
        Method::TOOLS_LIST => &ListToolsResult::LAYOUT,
        Method::PROMPTS_GET => &GetPromptResult::LAYOUT,
        Method::PROMPTS_LIST => &ListPromptsResult::LAYOUT,
        Method::RESOURCES_READ => &ReadResourceResult::LAYOUT,
        Method::RESOURCES_LIST | Method::DIRECTORY_READ => &ListResourcesResult::LAYOUT,
        Method::RESOURCE_TEMPLATES_LIST => &ListResourceTemplatesResult::LAYOUT,
        Method::EVENTS_LIST => &ListEventsResult::LAYOUT,
        Method::COMPLETE => &CompleteResult::LAYOUT,
        Method::DISCOVER => &DiscoverResult::LAYOUT,
        Method::INITIALIZE => &INITIALIZE_RESULT,
        Method::ELICIT => &ELICIT_RESULT,
        Method::CREATE_MESSAGE => &CreateMessageResult::LAYOUT,
        Method::ROOTS_LIST => &ListRootsResult::LAYOUT,
        Method::PROGRESS => &Progress::LAYOUT,
        Method::LOG_MESSAGE => &LogMessage::LAYOUT,
        _ => return None,
    };
    Some(layout)
}

/// What [`fit`] has made, unless that is the JSON that it was given.
fn if_changed(fitted: Cow<'_, str>) -> Option<RawJson> {
    match fitted {
        Cow::Borrowed(_) => None,
        Cow::Owned(json) => Some(RawJson::trusted(json)),
    }
}

/// The members that show when a result has another layout than its method's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultMarks<'a> {
    result_type: Option<String>,
    /// In 2025-11-25, a call that has become a task returns only this.
    #[serde(borrow)]
    task: Option<&'a RawValue>,
    /// In the draft of 2024-10-07, a tool's result was any JSON under this key.
    tool_result: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
}

/// Rewrites a `result` that has the draft's `toolResult`. If that is a tool's result itself, its members move up.
/// Otherwise it becomes the `text` of one block.
fn from_draft(result: &str, tool_result: &str) -> Option<String> {
    let mut result = Object::read(result)?;
    result.remove("toolResult");
    match Object::read(tool_result) {
        Some(mut inner) if inner.get("content").is_some() => inner.edit_each(|key, json| {
            result.set(key, json.into());
            None
        }),
        _ => result.set("content", format!(r#"[{{"type":"text","text":{tool_result}}}]"#)),
    }
    Some(result.write().into_owned())
}
