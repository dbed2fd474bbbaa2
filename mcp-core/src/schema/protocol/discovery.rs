//! Who each side is and what it can do.

use std::collections::BTreeMap;

use super::{
    JsonObject,
    fit::{fit, fit_capabilities},
    hints::theme,
    layout::HasLayout,
    object::object,
};
use crate::{
    lists::EVENTS,
    wire::{json, key},
};

object! {
    /// The program on one side. It is the program's own claim, so base no decision on it.
    struct Implementation {
        /// Its name.
        name: String = "name" or r#""""#,
        /// Its version.
        version: String = "version" or r#""""#,
    } optional {
        /// A name for people.
        title: String = "title",
        /// What it does.
        description: String = "description",
        /// Its home page.
        website_url: String = "websiteUrl",
        /// Pictures for it.
        icons: Vec<Icon> = "icons",
    }

    /// A picture that a host may show.
    struct Icon {
        /// An `https:` or `data:` URI.
        src: String = "src",
    } optional {
        /// Its format.
        mime_type: String = "mimeType",
        /// Sizes such as `48x48`, or `any`.
        sizes: Vec<String> = "sizes",
        /// The background that it suits: `light` or `dark`.
        theme: String = "theme" => theme,
    }

    /// What a client can do.
    #[derive(Default)]
    struct ClientCapabilities {} optional {
        /// It can ask its user: a tool does so with [`Form`](crate::ask::Form), and a client answers in
        /// `ClientConfig::on_form`.
        elicitation: ElicitationCapability = "elicitation",
        /// It can ask its model: a tool does so with [`CreateMessageParams`](super::CreateMessageParams), and a
        /// client answers in `ClientConfig::on_sampling`.
        sampling: SamplingCapability = "sampling",
        /// It can list its roots.
        roots: JsonObject = "roots",
        /// The extensions that it supports, each with its settings.
        extensions: BTreeMap<String, JsonObject> = "extensions",
    }

    /// The ways in which a client can ask its user. With neither set, it can show forms.
    #[derive(Default)]
    struct ElicitationCapability {} optional {
        /// It can show a form.
        form: JsonObject = "form",
        /// It can open a URL.
        url: JsonObject = "url",
    }

    /// What a client's sampling supports beyond plain messages.
    #[derive(Default)]
    struct SamplingCapability {} optional {
        /// It can add context from servers.
        context: JsonObject = "context",
        /// The model can use tools.
        tools: JsonObject = "tools",
    }

    /// What a server can do.
    #[derive(Default)]
    struct ServerCapabilities {} optional {
        /// It has tools.
        tools: ListCapability = "tools",
        /// It has resources.
        resources: ListCapability = "resources",
        /// It has prompts.
        prompts: ListCapability = "prompts",
        /// It completes arguments.
        completions: JsonObject = "completions",
        /// It sends log messages.
        logging: JsonObject = "logging",
        /// The extensions that it supports, each with its settings.
        extensions: BTreeMap<String, JsonObject> = "extensions",
    }

    /// What a server tells about changes to one of its lists.
    #[derive(Default)]
    struct ListCapability {} optional {
        /// It tells when the list changes.
        list_changed: bool = "listChanged",
        /// It tells when one resource changes.
        subscribe: bool = "subscribe",
    }

    /// The result of `server/discover`, from which a legacy `initialize` is answered too.
    struct DiscoverResult {
        /// What the server can do.
        capabilities: ServerCapabilities = "capabilities" or "{}",
    } optional {
        /// The revisions that are served. The endpoint sets them.
        supported_versions: Vec<String> = "supportedVersions",
        /// Advice for the model on using the server.
        instructions: String = "instructions",
        /// Metadata, which holds the server's name: see [`DiscoverResult::server_info`].
        meta: JsonObject = "_meta",
    }
}

impl Implementation {
    /// Reads a peer's name and version, and repairs them if they are written loosely.
    pub(crate) fn read_loosely(json: &str) -> Option<Self> {
        json::parse(&fit(&Self::LAYOUT, json)?).ok()
    }
}

impl ClientCapabilities {
    /// Reads capabilities, and repairs them if they are written loosely. One odd capability must not cost a client the
    /// others.
    pub(crate) fn read_loosely(json: &str) -> Option<Self> {
        json::parse(&fit_capabilities(&Self::LAYOUT, json)?).ok()
    }
}

impl ServerCapabilities {
    /// What the server says of its list of event types, if it has the events extension.
    pub fn events(&self) -> Option<ListCapability> {
        let settings = self.extensions.as_ref()?.get(EVENTS.capability)?;
        let tells_of_changes = settings.get("listChanged").is_some_and(|flag| flag == true);
        Some(ListCapability::new().list_changed(tells_of_changes))
    }

    /// Adds the events extension, for a server that tells when its list of event types changes.
    #[must_use]
    pub fn with_events(mut self) -> Self {
        let settings = JsonObject::from_iter([("listChanged".into(), true.into())]);
        self.extensions.get_or_insert_default().insert(EVENTS.capability.into(), settings);
        self
    }

    /// Removes the events extension, which the legacy revisions cannot have.
    #[must_use]
    pub fn without_events(mut self) -> Self {
        if let Some(extensions) = &mut self.extensions
            && extensions.remove(EVENTS.capability).is_some()
            && extensions.is_empty()
        {
            self.extensions = None;
        }
        self
    }
}

impl DiscoverResult {
    /// Names the server, in `_meta`.
    #[must_use]
    pub fn server_info(mut self, info: &Implementation) -> Self {
        if let Ok(info) = serde_json::to_value(info) {
            self.meta.get_or_insert_default().insert(key::SERVER_INFO.into(), info);
        }
        self
    }
}
