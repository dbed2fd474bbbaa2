//! Asking the client's model.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::{
    JsonObject,
    annotations::Role,
    content::Content,
    layout::{HasLayout, Layout},
    object::object,
    tool::Tool,
};
use crate::wire::RawJson;

object! {
    /// The params of `sampling/createMessage`.
    ///
    /// This is *sampling*. Give it to [`Context::ask`](crate::Context::ask), which fails if the
    /// client lacks that capability.
    ///
    /// ```
    /// use mcp_transports::{Context, Error, protocol::CreateMessageParams};
    ///
    /// async fn poem(cx: Context, (): ()) -> Result<String, Error> {
    ///     let written = cx.ask("poem", CreateMessageParams::prompt("Write a haiku", 100)).await?;
    ///     Ok(written.content.text())
    /// }
    /// ```
    #[doc(alias("sampling", "sampling/createMessage"))]
    struct CreateMessageParams {
        /// The conversation so far.
        messages: Vec<SamplingMessage> = "messages",
        /// The most tokens to produce.
        max_tokens: i64 = "maxTokens",
    } optional {
        /// The system prompt.
        system_prompt: String = "systemPrompt",
        /// Which model would suit.
        model_preferences: ModelPreferences = "modelPreferences",
        /// The sampling temperature.
        temperature: f64 = "temperature",
        /// Text that ends the message.
        stop_sequences: Vec<String> = "stopSequences",
        /// Tools that the model may ask for.
        tools: Vec<Tool> = "tools",
        /// Whether it must.
        tool_choice: ToolChoice = "toolChoice",
        /// Settings for the model's provider.
        metadata: JsonObject = "metadata",
    }

    /// The result of `sampling/createMessage`.
    struct CreateMessageResult {
        /// Who says it.
        role: Role = "role" or r#""assistant""#,
        /// What is said.
        content: SamplingContent = "content",
        /// The model that was used.
        model: String = "model" or r#""""#,
    } optional {
        /// Why it stopped, such as `endTurn` or `toolUse`.
        stop_reason: String = "stopReason",
    }

    /// One message to or from a model.
    struct SamplingMessage {
        /// Who says it.
        role: Role = "role",
        /// What is said.
        content: SamplingContent = "content",
    } optional {
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// Which model would suit. Each priority is from 0 to 1.
    #[derive(Default)]
    struct ModelPreferences {} optional {
        /// Models by name, best first.
        hints: Vec<ModelHint> = "hints",
        /// How much a low cost matters.
        cost_priority: f64 = "costPriority",
        /// How much speed matters.
        speed_priority: f64 = "speedPriority",
        /// How much ability matters.
        intelligence_priority: f64 = "intelligencePriority",
    }

    /// A suggested model.
    #[derive(Default)]
    struct ModelHint {} optional {
        /// Part of its name.
        name: String = "name",
    }

    /// Whether a model must use a tool.
    #[derive(Default)]
    struct ToolChoice {} optional {
        /// `auto`, `required` or `none`.
        mode: String = "mode",
    }
}

impl CreateMessageParams {
    /// A conversation of one message from the user.
    pub fn prompt(text: impl Into<String>, max_tokens: u32) -> Self {
        Self::new([SamplingMessage::new(Role::User, Content::text(text))], max_tokens)
    }
}

/// One block of content or, since 2025-11-25, a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplingContent {
    blocks: Vec<Content>,
    /// Whether the blocks are written as a list, even if there is only one.
    pub(crate) is_list: bool,
}

impl SamplingContent {
    /// The blocks.
    pub fn blocks(&self) -> &[Content] {
        &self.blocks
    }

    /// The text of all the blocks.
    pub fn text(&self) -> String {
        self.blocks.iter().filter_map(Content::as_text).collect()
    }
}

impl From<Content> for SamplingContent {
    fn from(block: Content) -> Self {
        Self { blocks: vec![block], is_list: false }
    }
}

impl From<Vec<Content>> for SamplingContent {
    fn from(blocks: Vec<Content>) -> Self {
        Self { blocks, is_list: true }
    }
}

impl HasLayout for SamplingContent {
    const LAYOUT: Layout = Layout::OneOrList(&Content::LAYOUT);
}

impl Serialize for SamplingContent {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.blocks.as_slice() {
            [only] if !self.is_list => only.serialize(out),
            blocks => blocks.serialize(out),
        }
    }
}

impl<'de> Deserialize<'de> for SamplingContent {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = RawJson::deserialize(input)?;
        let content = if json.is_object() {
            json.parse::<Content>().map(Self::from)
        } else {
            json.parse::<Vec<Content>>().map(Self::from)
        };
        content.map_err(D::Error::custom)
    }
}
