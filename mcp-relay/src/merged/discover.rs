//! Describing a merge as one server.
//!
//! A host asks only once, and parts come and go. So a merge declares all that any part may come to have.

use std::sync::Arc;

use mcp_core::{
    Context, Error, Method, Reply, Request, naming,
    protocol::{Implementation, JsonObject, ServerCapabilities, Task},
    wire::key,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    gather::{gather_briefly, params_on_behalf_of},
    part::Part,
    parts::Parts,
};

/// What matters here of a part's answer to `server/discover`.
#[derive(Deserialize)]
struct Description {
    instructions: Option<String>,
    #[serde(default)]
    capabilities: JsonObject,
}

/// The capabilities of every merge, apart from tasks.
pub(super) fn capabilities() -> Result<ServerCapabilities, Error> {
    let capabilities: ServerCapabilities = serde_json::from_str(
        r#"{"tools": {"listChanged": true}, "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true}, "completions": {}, "logging": {}}"#,
    )?;
    Ok(capabilities.with_skills().with_apps().with_events())
}

/// The reply to `server/discover`, for a merge that calls itself `info`.
pub(super) async fn discover(
    parts: &Parts,
    info: &Implementation,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    let asked = parts.of_caller(cx);
    let request = Request::new(Method::DISCOVER, &params_on_behalf_of(&request)?)?;
    let descriptions = gather_briefly(
        &asked,
        parts.list_timeout,
        |part| describe(part.clone(), request.clone(), cx.clone()),
        || {},
    )
    .await;

    let mut result = json!({"capabilities": capabilities()?, "_meta": {key::SERVER_INFO: info}});
    if cx.protocol_version().is_modern() {
        result["capabilities"]["extensions"][Task::EXTENSION] = json!({});
    } else if descriptions.iter().flatten().any(|part| part.capabilities.contains_key("tasks")) {
        result["capabilities"]["tasks"] =
            json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
    }
    let instructions = joined_instructions(&asked, &descriptions);
    if !instructions.is_empty() {
        result["instructions"] = instructions.into();
    }
    Reply::new(&result)
}

async fn describe(part: Arc<Part>, request: Request, cx: Context) -> Option<Description> {
    let reply = part.call(request, &cx).await.ok()?;
    reply.parse().ok()
}

/// The instructions of all parts, each under a line that says which names they are about.
fn joined_instructions(parts: &[Arc<Part>], descriptions: &[Option<Description>]) -> String {
    let mut sections = Vec::new();
    for (part, description) in parts.iter().zip(descriptions) {
        if let Some(description) = description
            && let Some(instructions) = &description.instructions
            && !instructions.trim().is_empty()
        {
            let mut names = naming::join(&part.prefix, "*");
            if part.short_prefix != part.prefix {
                names = format!("{names} or {}", naming::join(&part.short_prefix, "*"));
            }
            sections.push(format!("Of the tools and prompts named {names}:\n{instructions}"));
        }
    }
    sections.join("\n\n")
}
