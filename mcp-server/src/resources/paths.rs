//! Values of a template's variables that would lead out of a folder, if a function joined them to one.
//!
//! The rules are those of all platforms together, since the value may be passed on to another platform.

use mcp_core::{exchange::Quoted, protocol::JsonObject, schema::Field};
use serde_json::Value;

/// The mark on a field that takes any value.
const ANY_PATH: &str = "x-any-path";

/// Refuses a value that could lead out of a folder, unless its field is marked as taking any value.
pub(super) fn check(values: &JsonObject, fields: &[Field]) -> Result<(), String> {
    for (name, value) in values {
        let is_marked =
            fields.iter().any(|field| field.name == *name && field.schema[ANY_PATH] == true);
        if !is_marked && has_way_out(value) {
            return Err(format!(
                "the value of {} could lead out of a folder, which only a field that is marked {ANY_PATH} allows",
                Quoted(name)
            ));
        }
    }
    Ok(())
}

/// Whether any text within `value` could lead out of a folder.
fn has_way_out(value: &Value) -> bool {
    match value {
        Value::String(text) => leads_out(text),
        // If the first of several segments is empty, the path that they are joined to begins with a slash.
        Value::Array(items) if items.len() > 1 && items[0] == "" => true,
        Value::Array(items) => items.iter().any(has_way_out),
        Value::Object(members) => members.values().any(has_way_out),
        _ => false,
    }
}

/// Whether `text`, as a path, is absolute, names a drive, has a NUL or goes up to a parent.
fn leads_out(text: &str) -> bool {
    let has_drive = matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    text.starts_with(['/', '\\'])
        || has_drive
        || text.contains('\0')
        || text.split(['/', '\\']).any(is_parent)
}

/// Whether `segment` means the parent folder. Windows leaves out the spaces at the end of a name, and any dots
/// among those spaces.
fn is_parent(segment: &str) -> bool {
    match segment.strip_prefix("..") {
        Some("") => true,
        Some(rest) => rest.contains(' ') && rest.trim_matches([' ', '.']).is_empty(),
        None => false,
    }
}
