//! Fitting an outcome to the caller's revision.
//!
//! Older clients ignore members that they do not know, so only what they would reject is changed.

use std::mem::take;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    call::{Context, ask::Malformed},
    schema::{
        protocol::{
            CallToolResult, Content, EmbeddedResource, ResourceContents, ResourceParams, Text,
        },
        replies,
    },
    wire::{
        Error, ErrorCode, ErrorKind, Method, ProtocolVersion as Version, RawJson, Reply, Shape,
        json::Members,
    },
};

pub(super) fn failure(cx: &Context, error: Error) -> Result<Reply, Error> {
    let version = cx.protocol_version();
    let names_uri = || error.data().is_some_and(|data| data.parse::<ResourceParams>().is_ok());
    match (cx.received().method(), error.code()) {
        // The model sees a tool's result, and so can mend its arguments.
        (&Method::TOOLS_CALL, _)
            if error.kind() == ErrorKind::Arguments && version >= Version::V2025_11_25 =>
        {
            replies::tool_result(&CallToolResult::error(error.message()))
        }
        // As if the tool had failed with it.
        (&Method::TOOLS_CALL, _) if error.find::<Malformed>().is_some() => {
            replies::tool_result(&CallToolResult::error(error.message()))
        }
        (&Method::RESOURCES_READ, ErrorCode::INVALID_PARAMS)
            if !version.is_modern() && !error.is_verbatim() && names_uri() =>
        {
            Err(error.with_code(ErrorCode::LEGACY_RESOURCE_NOT_FOUND))
        }
        (_, ErrorCode::LEGACY_RESOURCE_NOT_FOUND)
            if version.is_modern() && !error.is_verbatim() =>
        {
            Err(error.with_code(ErrorCode::INVALID_PARAMS))
        }
        _ => Err(error),
    }
}

/// A modern result as a legacy caller can read it.
pub(super) fn result(cx: &Context, reply: Reply) -> Result<RawJson, Error> {
    let version = cx.protocol_version();
    if reply.shape == Shape::Plain || reply.revision == Some(version) {
        return Ok(reply.into_json());
    }
    let mut members: Members = reply.json().parse()?;
    for modern in ["resultType", "ttlMs", "cacheScope"] {
        members.remove(modern);
    }
    match *cx.received().method() {
        Method::TOOLS_LIST => edit_each(&mut members, "tools", |_, it| tool(it))?,
        Method::TOOLS_CALL => tool_result(&mut members, version)?,
        Method::PROMPTS_GET if version < Version::V2025_06_18 => {
            edit_each(&mut members, "messages", |index, message: &mut Members| {
                if let Some(block) = message.get("content") {
                    let mut block = block.parse()?;
                    content(&mut block, index, version)?;
                    message.set("content", RawJson::new(&block)?);
                }
                Ok(())
            })?;
        }
        _ => {}
    }
    RawJson::new(&members)
}

fn edit_each<T: Serialize + DeserializeOwned>(
    members: &mut Members,
    list: &str,
    edit: impl Fn(usize, &mut T) -> Result<(), Error>,
) -> Result<(), Error> {
    if let Some(items) = members.get(list) {
        let mut items: Vec<T> = items.parse()?;
        items.iter_mut().enumerate().try_for_each(|(index, item)| edit(index, item))?;
        members.set(list, RawJson::new(&items)?);
    }
    Ok(())
}

/// Legacy structured output must be an object. Any other is offered as text alone.
fn tool(tool: &mut Members) -> Result<(), Error> {
    if let Some(schema) = tool.get("outputSchema")
        && schema.parse::<Value>()?["type"] != "object"
    {
        tool.remove("outputSchema");
    }
    Ok(())
}

/// It may be a task, which has no content.
fn tool_result(result: &mut Members, version: Version) -> Result<(), Error> {
    let is_early = version < Version::V2025_06_18;
    if result.get("structuredContent").is_some_and(|json| is_early || !json.is_object())
        && let Some(structured) =
            result.remove("structuredContent").filter(|it| it.as_str() != "null")
    {
        let mut blocks: Vec<Content> =
            result.get("content").map_or(Ok(Vec::new()), RawJson::parse)?;
        if !blocks.iter().any(|block| block.as_text().is_some()) {
            blocks.push(Content::text(structured.as_str()));
            result.set("content", RawJson::new(&blocks)?);
        }
    }
    if is_early {
        edit_each(result, "content", |index, block| content(block, index, version))?;
    }
    Ok(())
}

/// Puts the same information in a type that `version` has.
fn content(block: &mut Content, index: usize, version: Version) -> Result<(), Error> {
    match block {
        Content::Audio(audio) if version < Version::V2025_03_26 => {
            let contents = ResourceContents::new(format!("audio:{index}"))
                .mime_type(take(&mut audio.mime_type))
                .blob(take(&mut audio.data));
            let mut embedded = EmbeddedResource::new(contents);
            embedded.annotations = audio.annotations.take();
            *block = Content::Resource(embedded);
        }
        Content::ResourceLink(link) if version < Version::V2025_06_18 => {
            let annotations = link.annotations.take();
            let mut text = Text::new(serde_json::to_string(block)?);
            text.annotations = annotations;
            *block = Content::Text(text);
        }
        _ => {}
    }
    Ok(())
}
