//! The protocol's data types, as revision 2026-07-28 defines them.
//!
//! Each struct has `new` for its required members and a setter for each optional one. Members and
//! content types that this crate does not know survive a round trip.
//!
//! ```
//! use mcp_transports::protocol::{Tool, ToolAnnotations};
//!
//! let tool = Tool::new("search")
//!     .description("Search the archive")
//!     .annotations(ToolAnnotations::new().read_only_hint(true));
//! assert_eq!(tool.name, "search");
//! ```

// Six modules are machinery:
// - `object` is the macro that defines the structs.
// - `layout` says what the JSON of each type must look like.
// - `fit` rewrites loosely written JSON to a layout.
// - `hints` and `tool_schemas` have the layouts that no Rust type implies.
// - `repair` picks the layout for a method's result.
// Each of the others has the types of one part of the protocol.
mod annotations;
mod content;
mod discovery;
mod event;
mod fit;
mod hints;
mod input;
mod layout;
mod list;
mod log;
mod object;
mod progress;
mod prompt;
mod repair;
mod resource;
mod sampling;
mod skill;
mod task;
mod tool;
mod tool_schemas;

pub(super) use self::tool_schemas::TYPES;
pub use self::{
    annotations::{Annotations, Role},
    content::{Content, EmbeddedResource, Media, Text, ToolUse, ToolUseResult},
    discovery::{
        ClientCapabilities, DiscoverResult, ElicitationCapability, Icon, Implementation,
        ListCapability, SamplingCapability, ServerCapabilities,
    },
    event::{
        DeliveryMode, DeliveryStatus, EventError, EventOccurrence, EventParams, EventStreamFailure,
        EventStreamStatus, EventType, ListEventsResult, PollEventsResult, SubscribeEventsResult,
        WebhookDelivery,
    },
    input::{
        ElicitAction, ElicitParams, ElicitResult, InputRequest, InputRequiredResult,
        ListRootsResult, Root,
    },
    list::{CacheScope, ListParams, ListenParams, SubscriptionFilter},
    log::{LogLevel, LogMessage},
    progress::{Cancelled, Progress},
    prompt::{
        CompleteContext, CompleteParams, CompleteResult, Completion, GetPromptParams,
        GetPromptResult, ListPromptsResult, PartialArgument, Prompt, PromptArgument, PromptMessage,
        Reference,
    },
    repair::repair,
    resource::{
        ListResourceTemplatesResult, ListResourcesResult, ReadResourceResult, Resource,
        ResourceContents, ResourceParams, ResourceTemplate,
    },
    sampling::{
        CreateMessageParams, CreateMessageResult, ModelHint, ModelPreferences, SamplingContent,
        SamplingMessage, ToolChoice,
    },
    skill::{
        Frontmatter, GetSkillResult, ListSkillsResult, ReadDirectoryParams, Skill, SkillResource,
        SkillResources,
    },
    task::{Task, TaskError, TaskParams, TaskStatus},
    tool::{CallToolParams, CallToolResult, ListToolsResult, Tool, ToolAnnotations, ToolExecution},
};

/// A JSON object whose members the protocol leaves open, such as `_meta`.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;
