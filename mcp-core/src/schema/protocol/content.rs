//! What tools, prompts and models say.
//!
//! Reading a block never fails: one that is of an unknown type, or beyond repair, is kept as it was sent.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    JsonObject,
    annotations::Annotations,
    fit::fit_struct,
    layout::{HasLayout, Layout},
    object::{ProtocolObject, Tag, object},
    resource::{Resource, ResourceContents},
};
use crate::wire::{Error, RawJson, allowance, json, object::Object};

/// One block of content. A caller whose revision lacks a type gets the nearest one that it has.
///
/// ```
/// use mcp_transports::{BoxError, Context, protocol::Content};
///
/// async fn chart(_: Context, (): ()) -> Result<Vec<Content>, BoxError> {
///     Ok(vec![Content::text("Sales by month"), Content::image(std::fs::read("sales.png")?, "image/png")])
/// }
/// ```
#[doc(alias = "ContentBlock")]
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Content {
    /// Text.
    Text(Text),
    /// An image.
    Image(Media),
    /// Sound.
    Audio(Media),
    /// A pointer to a resource.
    ResourceLink(Resource),
    /// The contents of a resource.
    Resource(EmbeddedResource),
    /// In sampling only: the model's wish to call a tool.
    ToolUse(ToolUse),
    /// In sampling only: the outcome of that call.
    ToolResult(ToolUseResult),
    /// A type that this crate does not know, or a block that it cannot read, as it was sent.
    Other(RawJson),
}

object! {
    /// Text content.
    struct Text {
        /// The text.
        text: String = "text" or r#""""#,
    } optional {
        /// Hints for the host.
        annotations: Annotations = "annotations",
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// An image or a sound.
    struct Media {
        /// The bytes, in Base64.
        data: String = "data",
        /// Their format, such as `image/png`.
        mime_type: String = "mimeType" or r#""application/octet-stream""#,
    } optional {
        /// Hints for the host.
        annotations: Annotations = "annotations",
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// A resource given in place.
    struct EmbeddedResource {
        /// Its contents.
        resource: ResourceContents = "resource",
    } optional {
        /// Hints for the host.
        annotations: Annotations = "annotations",
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// A model's wish to call a tool.
    struct ToolUse {
        /// What its result will refer to.
        id: String = "id",
        /// The tool.
        name: String = "name",
        /// The arguments.
        input: JsonObject = "input",
    } optional {}

    /// The outcome of a [`ToolUse`], for the model.
    struct ToolUseResult {
        /// The id of the use.
        tool_use_id: String = "toolUseId",
        /// What the tool returned.
        content: Vec<Content> = "content",
    } optional {
        /// The same for programs.
        structured_content: RawJson = "structuredContent",
        /// Whether the tool failed.
        is_error: bool = "isError",
    }
}

impl Content {
    /// Text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(Text::new(text))
    }

    /// An image, from its bytes.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::Image(Media::new(BASE64_STANDARD.encode(bytes), mime_type))
    }

    /// A sound, from its bytes.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::Audio(Media::new(BASE64_STANDARD.encode(bytes), mime_type))
    }

    /// The text, if this is text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(&text.text),
            _ => None,
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<Resource> for Content {
    fn from(link: Resource) -> Self {
        Self::ResourceLink(link)
    }
}

impl From<ResourceContents> for Content {
    fn from(contents: ResourceContents) -> Self {
        Self::Resource(EmbeddedResource::new(contents))
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => text.write_tagged("text", out),
            Self::Image(media) => media.write_tagged("image", out),
            Self::Audio(media) => media.write_tagged("audio", out),
            Self::ResourceLink(link) => link.write_tagged("resource_link", out),
            Self::Resource(embedded) => embedded.write_tagged("resource", out),
            Self::ToolUse(call) => call.write_tagged("tool_use", out),
            Self::ToolResult(result) => result.write_tagged("tool_result", out),
            Self::Other(json) => json.serialize(out),
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = RawJson::deserialize(input)?;
        if let Ok(block) = read_block(&json) {
            return Ok(block);
        }
        // One odd block must not cost a result the others.
        Ok(read_repaired_block(&json).unwrap_or(Self::Other(json)))
    }
}

impl HasLayout for Content {
    const LAYOUT: Layout = Layout::Union(fit_block);
}

/// Reads a block as it is. It fails if the block is malformed for its `type`.
fn read_block(json: &RawJson) -> Result<Content, Error> {
    if let Some(text) = read_bare_text(json.as_str()) {
        return Ok(Content::text(text));
    }
    let tag: Tag = json.parse()?;
    match tag.r#type.as_str() {
        "text" => Text::read_tagged(json).map(Content::Text),
        "image" => Media::read_tagged(json).map(Content::Image),
        "audio" => Media::read_tagged(json).map(Content::Audio),
        "resource_link" => Resource::read_tagged(json).map(Content::ResourceLink),
        "resource" => EmbeddedResource::read_tagged(json).map(Content::Resource),
        "tool_use" => ToolUse::read_tagged(json).map(Content::ToolUse),
        "tool_result" => ToolUseResult::read_tagged(json).map(Content::ToolResult),
        _ => Ok(Content::Other(json.clone())),
    }
}

/// The quick way for what nearly every block is: a text with no other member, written with no spaces.
fn read_bare_text(json: &str) -> Option<String> {
    let string = json.strip_prefix(r#"{"type":"text","text":"#)?.strip_suffix('}')?;
    if !string.ends_with('"') {
        return None;
    }
    allowance::from_str(string).ok()
}

fn read_repaired_block(json: &RawJson) -> Option<Content> {
    let repaired = fit_block(json.as_str())?;
    read_block(&RawJson::trusted(repaired.into_owned())).ok()
}

/// Fits a block to the layout of its `type`. A bare string is a text, and so is an object with `text` and no `type`.
fn fit_block(json: &str) -> Option<Cow<'_, str>> {
    if json.starts_with('"') {
        return Some(format!(r#"{{"type":"text","text":{json}}}"#).into());
    }
    let mut object = Object::read(json)?;
    if object.get("type").is_none() && object.get("text").is_some() {
        object.set("type", r#""text""#.into());
        return fit_struct(Text::LAYOUT.fields(), object);
    }
    let layout = match &*json::string(object.get("type")?)? {
        "text" => Text::LAYOUT,
        "image" | "audio" => Media::LAYOUT,
        "resource_link" => Resource::LAYOUT,
        "resource" => EmbeddedResource::LAYOUT,
        // Unknown types, `tool_use` and `tool_result` are not repaired.
        _ => return None,
    };
    fit_struct(layout.fields(), object)
}
