//! MCP Apps: pages that a host shows beside a tool's result.

use std::sync::Arc;

use super::Server;
use mcp_core::{
    Error,
    exchange::Quoted,
    protocol::{JsonObject, Resource, ResourceContents, Tool},
};

const EXTENSION: &str = "io.modelcontextprotocol/ui";
const FORMAT: &str = "text/html;profile=mcp-app";

impl Server {
    /// Serves `html` as the page of an MCP App, which [`Tool::ui`] links a tool to. The URI must start
    /// with `ui://`. Put what the page may load, and its other settings, under `ui` in the resource's `meta`.
    /// A host without apps shows the tool's result as usual. A link to a page that is not served stops start-up.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{Resource, Tool}};
    ///
    /// let server = Server::new("weather", "1")
    ///     .ui(Resource::new("ui://weather/map", "map"), "<!doctype html><title>Map</title>")
    ///     .tool_with(Tool::new("forecast").ui("ui://weather/map"), |_, ()| async { "Rain" });
    /// ```
    #[doc(alias = "MCP Apps")]
    pub fn ui(mut self, page: Resource, html: impl Into<Arc<str>>) -> Self {
        if !page.uri.starts_with("ui://") {
            let mistake = self
                .0
                .shared
                .resources
                .mistake(&page.uri, "is an app's page, and must start with ui://");
            return self.note(Err(mistake));
        }
        self.settings()
            .declared
            .extensions
            .get_or_insert_default()
            .entry(EXTENSION.into())
            .or_default();
        // Hosts look for the settings in what they read, and not in the list.
        let (html, meta): (Arc<str>, Option<JsonObject>) = (html.into(), page.meta.clone());
        self.resource(page.mime_type(FORMAT), move |_| {
            let mut contents = ResourceContents::new("").text(&*html);
            contents.meta.clone_from(&meta);
            std::future::ready(contents)
        })
    }

    pub(super) fn check_page_of(&self, tool: &Tool) -> Result<(), Error> {
        match tool.ui_uri() {
            Some(uri) if !self.has_resource(uri) => {
                let reason = format!(
                    "links to {}, which is not served; add it with Server::ui",
                    Quoted(uri)
                );
                Err(self.0.shared.tools.mistake(&tool.name, reason))
            }
            _ => Ok(()),
        }
    }
}
