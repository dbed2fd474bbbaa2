//! Finding the links in a result or a task, and replacing their URIs.
//!
//! Only the places where the specification has a resource are looked at. Structured content passes unchanged.

use mcp_core::{RawJson, wire::json::Members};

use crate::members::{text_of, with_member};

/// A quick test, which is true for all JSON that has a link, and false for most that has none.
pub(super) fn may_have_links(json: &RawJson) -> bool {
    json.as_str().contains(r#""uri""#)
}

/// A copy of a result or a task with each URI replaced for which `replacement` has another. It is `None` if there is
/// no such URI.
pub(super) fn with_links_replaced(
    json: &RawJson,
    replacement: &impl Fn(&str) -> Option<String>,
) -> Option<RawJson> {
    replace_in(json, false, replacement)
}

/// The same for any value within a result. `is_resource` says that it is a resource's contents, or an array of those.
fn replace_in(
    json: &RawJson,
    is_resource: bool,
    replacement: &impl Fn(&str) -> Option<String>,
) -> Option<RawJson> {
    if !may_have_links(json) {
        return None;
    }
    if let Ok(items) = json.parse::<Vec<RawJson>>() {
        return replace_in_items(items, is_resource, replacement);
    }
    if is_resource || text_of(json, "type").is_some_and(|kind| kind == "resource_link") {
        let new_uri = replacement(&text_of(json, "uri")?)?;
        return with_member(json, "uri", &new_uri).ok();
    }
    replace_in_members(json.parse().ok()?, replacement)
}

fn replace_in_items(
    mut items: Vec<RawJson>,
    are_resources: bool,
    replacement: &impl Fn(&str) -> Option<String>,
) -> Option<RawJson> {
    let mut has_changed = false;
    for item in &mut items {
        if let Some(changed) = replace_in(item, are_resources, replacement) {
            *item = changed;
            has_changed = true;
        }
    }
    if has_changed { RawJson::new(&items).ok() } else { None }
}

fn replace_in_members(
    mut members: Members,
    replacement: &impl Fn(&str) -> Option<String>,
) -> Option<RawJson> {
    let mut has_changed = false;
    for (name, value) in &mut members.0 {
        let is_resource = match name.as_str() {
            "contents" | "resource" => true,
            "content" | "messages" | "result" => false,
            _ => continue,
        };
        if let Some(changed) = replace_in(value, is_resource, replacement) {
            *value = changed;
            has_changed = true;
        }
    }
    if has_changed { RawJson::new(&members).ok() } else { None }
}
