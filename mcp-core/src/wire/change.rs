//! What a server can tell its listeners.

use serde::{Deserialize, Serialize};

use super::method::Method;

/// Something that listeners should fetch again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Change {
    /// The list of tools.
    Tools,
    /// The list of prompts.
    Prompts,
    /// The list of resources or of resource templates.
    Resources,
    /// The list of event types.
    Events,
    /// The contents of the resource with this URI.
    Resource(String),
}

impl Change {
    /// The method of the notification that tells of this change.
    pub fn method(&self) -> Method {
        match self {
            Self::Tools => Method::TOOLS_CHANGED,
            Self::Prompts => Method::PROMPTS_CHANGED,
            Self::Resources => Method::RESOURCES_CHANGED,
            Self::Events => Method::EVENTS_CHANGED,
            Self::Resource(_) => Method::RESOURCE_UPDATED,
        }
    }

    /// The URI of the resource that has changed, unless this is the change of a list.
    pub fn uri(&self) -> Option<&str> {
        match self {
            Self::Resource(uri) => Some(uri),
            _ => None,
        }
    }
}
