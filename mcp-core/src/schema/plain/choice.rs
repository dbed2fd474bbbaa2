//! Writing several alternatives as one schema, without losing what their descriptions say.

use serde_json::{Value, json};

use crate::schema::protocol::JsonObject;

/// Variants that are all constants of one type, and so can be written as one `enum`.
pub(super) struct Choice {
    /// The `type` that all the variants have.
    json_type: Option<Value>,
    values: Vec<Value>,
    /// A line for each value whose variant is described.
    notes: Vec<String>,
}

impl Choice {
    /// The choice between `variants`, or `None` if they are not all constants of one type.
    pub(super) fn of(variants: &[Value]) -> Option<Self> {
        let json_type = variants.first()?.get("type");
        let mut values = Vec::new();
        let mut notes = Vec::new();
        for variant in variants {
            if variant.get("type") != json_type {
                return None;
            }
            let own_values = constants(variant)?;
            if let Some(summary) = summary(variant) {
                notes.extend(own_values.iter().map(|value| format!("- {value}: {summary}")));
            }
            values.extend(own_values);
        }
        Some(Self { json_type: json_type.cloned(), values: distinct(values), notes })
    }

    /// Sets the `type` and `enum` of `schema`, and adds the notes to its description.
    pub(super) fn write_into(self, schema: &mut JsonObject) {
        if let Some(json_type) = self.json_type {
            schema.insert("type".into(), json_type);
        }
        schema.insert("enum".into(), self.values.into());
        add_to_description(schema, &self.notes);
    }
}

/// The values that `schema` lists in `const` or `enum`.
pub(super) fn constants(schema: &Value) -> Option<Vec<Value>> {
    match schema.get("const") {
        Some(only) => Some(vec![only.clone()]),
        None => schema["enum"].as_array().cloned(),
    }
}

/// The doc comment that `schema` was made from, on one line. Schemars has made a title of a heading at its start.
pub(super) fn summary(schema: &Value) -> Option<String> {
    let mut words = Vec::new();
    for keyword in ["title", "description"] {
        words.extend(schema[keyword].as_str().unwrap_or_default().split_whitespace());
    }
    if words.is_empty() { None } else { Some(words.join(" ")) }
}

/// Adds `lines` to the description of `schema`, as a new paragraph.
pub(super) fn add_to_description(schema: &mut JsonObject, lines: &[String]) {
    if lines.is_empty() {
        return;
    }
    let paragraph = lines.join("\n");
    let description = match schema.get("description").and_then(Value::as_str) {
        Some(earlier) => format!("{earlier}\n\n{paragraph}"),
        None => paragraph,
    };
    schema.insert("description".into(), description.into());
}

/// `values` in their order, without repeats.
pub(super) fn distinct(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut distinct = Vec::new();
    for value in values {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    distinct
}

/// A schema that allows what any of `schemas` does.
pub(super) fn any_of(mut schemas: Vec<Value>) -> Value {
    if schemas.len() == 1 { schemas.remove(0) } else { json!({"anyOf": schemas}) }
}
