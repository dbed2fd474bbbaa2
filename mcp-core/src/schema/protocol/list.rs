//! What all lists have in common: pages, caching and changes.

use serde::{Deserialize, Serialize};

use super::{
    JsonObject,
    layout::{HasLayout, Layout},
    object::object,
};

/// Who may be served a cached result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CacheScope {
    /// Anyone: the result is the same for all callers.
    Public,
    /// Only the caller who asked.
    Private,
}

impl HasLayout for CacheScope {
    const LAYOUT: Layout = Layout::Word(&["public", "private"]);
}

object! {
    /// The params of every list request.
    #[derive(Default)]
    struct ListParams {} optional {
        /// The `next_cursor` of the page before.
        cursor: String = "cursor",
    }

    /// The params of `subscriptions/listen`, and of its acknowledgement.
    struct ListenParams {
        /// The changes that are wanted, or that will be sent.
        notifications: SubscriptionFilter = "notifications",
    } optional {
        /// Metadata.
        meta: JsonObject = "_meta",
    }

    /// A choice of change notifications.
    #[derive(Default)]
    struct SubscriptionFilter {} optional {
        /// Changes to the list of tools.
        tools_list_changed: bool = "toolsListChanged",
        /// Changes to the list of prompts.
        prompts_list_changed: bool = "promptsListChanged",
        /// Changes to the list of resources.
        resources_list_changed: bool = "resourcesListChanged",
        /// Changes to the list of event types.
        events_list_changed: bool = "eventsListChanged",
        /// Changes to the resources with these URIs.
        resource_subscriptions: Vec<String> = "resourceSubscriptions",
        /// Changes to the tasks with these ids.
        task_ids: Vec<String> = "taskIds",
    }
}
