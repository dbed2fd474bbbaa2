//! MCP Apps: pages that a host shows beside a tool's result.
//!
//! A page is a resource whose URI starts with `ui://`. Start-up fails if a tool links to a page that the server does
//! not have.

use std::sync::Arc;

use mcp_core::{
    Error, apps,
    exchange::Quoted,
    protocol::{Resource, ResourceContents, Tool},
};

use crate::{
    catalog::Item,
    resources::{ResourceItem, Resources},
};

const MIME_TYPE: &str = "text/html;profile=mcp-app";

/// Adds a resource that serves `html` as the page of an app.
pub(crate) fn add_page(resources: &Resources, page: Resource, html: Arc<str>) -> Result<(), Error> {
    if !page.uri.starts_with(apps::SCHEME) {
        let reason = "is an app's page, and must start with ui://";
        return Err(ResourceItem::mistake(&page.uri, reason));
    }
    // Hosts look for the page's settings in what they read, and not in the list.
    let meta = page.meta.clone();
    resources.add(page.mime_type(MIME_TYPE), move |_| {
        // Contents with an empty URI get the URI and the MIME type of the resource.
        let mut contents = ResourceContents::new("").text(&*html);
        contents.meta.clone_from(&meta);
        std::future::ready(contents)
    })
}

/// Fails if `tool` links to a page that is not among `resources`. The error ends a sentence about the tool.
pub(crate) fn check_link(tool: &Tool, resources: &Resources) -> Result<(), String> {
    match tool.ui_uri() {
        Some(uri) if !resources.serves(uri) => {
            Err(format!("links to {}, which is not served; add it with Server::ui", Quoted(uri)))
        }
        _ => Ok(()),
    }
}
