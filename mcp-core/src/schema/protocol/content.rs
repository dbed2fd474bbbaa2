//! What tools, prompts and models say.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    JsonObject, Resource, ResourceContents, ToolUse, ToolUseResult,
    object::{Object, Tag, object},
};
use crate::wire::{RawJson, allowance};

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

/// A side of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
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

    /// Hints on how to use or show content.
    #[derive(Default)]
    struct Annotations {} optional {
        /// Whom it is for.
        audience: Vec<Role> = "audience",
        /// How much it matters, from 0 to 1.
        priority: f64 = "priority",
        /// When it last changed, in ISO 8601.
        last_modified: String = "lastModified",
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
        // One odd block must not cost a result the others.
        let repaired = || Self::read(&super::repair::block(&json)?).ok();
        Ok(Self::read(&json).ok().or_else(repaired).unwrap_or(Self::Other(json)))
    }
}

impl Content {
    fn read(json: &RawJson) -> Result<Self, crate::wire::Error> {
        // What nearly every block is.
        let text = json.as_str().strip_prefix(r#"{"type":"text","text":"#);
        if let Some(text) = text.and_then(|it| it.strip_suffix('}')).filter(|it| it.ends_with('"'))
            && let Ok(text) = allowance::from_str::<String>(text)
        {
            return Ok(Self::text(text));
        }
        json.parse().and_then(|tag: Tag| match tag.r#type.as_str() {
            "text" => Object::read_tagged(json).map(Self::Text),
            "image" => Object::read_tagged(json).map(Self::Image),
            "audio" => Object::read_tagged(json).map(Self::Audio),
            "resource_link" => Object::read_tagged(json).map(Self::ResourceLink),
            "resource" => Object::read_tagged(json).map(Self::Resource),
            "tool_use" => Object::read_tagged(json).map(Self::ToolUse),
            "tool_result" => Object::read_tagged(json).map(Self::ToolResult),
            _ => Ok(Self::Other(json.clone())),
        })
    }
}
