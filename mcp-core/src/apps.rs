//! What servers, merges and filters share about MCP Apps.
//!
//! A *page* is the HTML resource that a host shows with a tool's result. A tool links to it in its `_meta`.

use crate::{
    protocol::{ClientCapabilities, ServerCapabilities},
    wire::{RawJson, json::Members},
};

/// The name of the extension.
const EXTENSION: &str = "io.modelcontextprotocol/ui";
/// What the URI of every page begins with. Hosts refuse any other.
pub const SCHEME: &str = "ui://";

/// The members that lead from a tool to its link: the specification's, that of its draft, and ChatGPT's.
const LINKS: [&[&str]; 3] = [
    &["_meta", "ui", "resourceUri"],
    &["_meta", "ui/resourceUri"],
    &["_meta", "openai/outputTemplate"],
];

impl ClientCapabilities {
    /// Whether the host shows the pages of MCP Apps.
    pub fn has_apps(&self) -> bool {
        self.extensions.as_ref().is_some_and(|all| all.contains_key(EXTENSION))
    }
}

impl ServerCapabilities {
    /// Adds the extension for MCP Apps, unless it is there.
    #[must_use]
    pub fn with_apps(mut self) -> Self {
        self.extensions.get_or_insert_default().entry(EXTENSION.into()).or_default();
        self
    }
}

/// A quick test, which is true for all JSON that has the URI of a page, and false for most that has none.
pub fn may_name_a_page(json: &RawJson) -> bool {
    json.as_str().contains(r#""ui:"#)
}

/// The URIs of the pages that the definition of a `tool` links to.
pub fn pages_of(tool: &RawJson) -> Vec<String> {
    if !may_name_a_page(tool) {
        return Vec::new();
    }
    LINKS.iter().filter_map(|path| value_at(tool, path)?.parse().ok()).collect()
}

/// Whether a host lets an app call `tool`, which it does unless the tool's `visibility` leaves apps out.
pub fn is_for_apps(tool: &RawJson) -> bool {
    let Some(visibility) = value_at(tool, &["_meta", "ui", "visibility"]) else { return true };
    visibility.parse::<Vec<String>>().is_ok_and(|users| users.iter().any(|user| user == "app"))
}

/// A copy of `tool` whose links lead to the pages that `replacement` gives. A link for which that gives `None` is
/// taken away.
pub fn with_pages(tool: &RawJson, replacement: impl Fn(String) -> Option<String>) -> RawJson {
    let mut tool = tool.clone();
    if !may_name_a_page(&tool) {
        return tool;
    }
    for path in LINKS {
        if let Some(page) = value_at(&tool, path).and_then(|link| link.parse().ok())
            && let Some(changed) = with_text_at(&tool, path, replacement(page).as_deref())
        {
            tool = changed;
        }
    }
    tool
}

fn value_at(json: &RawJson, path: &[&str]) -> Option<RawJson> {
    let Some((name, deeper)) = path.split_first() else { return Some(json.clone()) };
    value_at(json.parse::<Members>().ok()?.get(name)?, deeper)
}

/// A copy of `object` in which the member at `path` is `text`, or is absent if that is `None`.
fn with_text_at(object: &RawJson, path: &[&str], text: Option<&str>) -> Option<RawJson> {
    let mut members: Members = object.parse().ok()?;
    match (path.split_first()?, text) {
        ((name, []), Some(text)) => members.set(name, RawJson::new(text).ok()?),
        ((name, []), None) => drop(members.remove(name)),
        ((name, deeper), _) => members.set(name, with_text_at(members.get(name)?, deeper, text)?),
    }
    RawJson::new(&members).ok()
}
