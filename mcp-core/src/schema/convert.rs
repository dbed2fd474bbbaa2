//! Arguments that a model has put in quotes: `"3"`, `"true"` or `"{\"a\":1}"` where the schema has no string.

use std::borrow::Cow;

use serde_json::{Value, value::RawValue};

use crate::wire::{allowance, json, object::Object};

/// A string can hide any nesting from `max_depth`, and a schema can refer to itself.
const MAX_DEPTH: usize = 32;
const MAX_BRANCHES: usize = 256;

/// `arguments` with each such value converted, if there is one.
pub fn converted(schema: &Value, arguments: &str) -> Option<String> {
    if !allowance::has_room_for(arguments) {
        return None;
    }
    match convert(schema, &[schema], arguments, 0) {
        Cow::Borrowed(_) => None,
        Cow::Owned(json) => Some(json),
    }
}

fn convert<'a>(root: &Value, schemas: &[&Value], json: &'a str, depth: usize) -> Cow<'a, str> {
    let schemas = branches(root, schemas);
    if depth == MAX_DEPTH || schemas.is_empty() {
        return json.into();
    }
    let inner = |part: &dyn Fn(&Value) -> Option<&Value>, json| {
        let parts: Vec<_> = schemas.iter().filter_map(|schema| part(schema)).collect();
        convert(root, &parts, json, depth + 1)
    };
    let allows = |kind| schemas.iter().any(|schema| allows(schema, kind));
    match kind_of(json) {
        "string" if !allows("string") => match unquoted(json) {
            Some(value)
                if value == "null" || kind_of(&value) != "string" && allows(kind_of(&value)) =>
            {
                convert(root, &schemas, &value, depth + 1).into_owned().into()
            }
            _ => json.into(),
        },
        "object" => Object::read(json).map_or(json.into(), |mut object| {
            object.edit_each(|key, json| {
                Some(inner(
                    &|it| it["properties"].get(key).or(it.get("additionalProperties")),
                    json,
                ))
            });
            object.write()
        }),
        "array" if json::is_empty_list(json) && !allows("array") && allows("object") => {
            String::from("{}").into()
        }
        "array" => {
            let items: Vec<&RawValue> = allowance::from_str(json).unwrap_or_default();
            let items: Vec<_> = (items.iter().enumerate())
                .map(|(index, item)| {
                    inner(&|it| it["prefixItems"].get(index).or(it.get("items")), item.get())
                })
                .collect();
            let is_same = items.iter().all(|item| matches!(item, Cow::Borrowed(_)));
            if is_same { json.into() } else { format!("[{}]", items.join(",")).into() }
        }
        _ => json.into(),
    }
}

/// The JSON in a string. Python's `True` counts too.
fn unquoted(string: &str) -> Option<String> {
    let text = json::string(string)?;
    let word = ["true", "false"].into_iter().find(|word| text.trim().eq_ignore_ascii_case(word));
    word.or_else(|| Some(serde_json::from_str::<&RawValue>(&text).ok()?.get())).map(String::from)
}

/// The schemas that `schemas` are made of, with no references or combinations left.
pub(super) fn branches<'s>(root: &'s Value, schemas: &[&'s Value]) -> Vec<&'s Value> {
    let (mut all, mut leaves) = (schemas.to_vec(), Vec::new());
    for index in 0..MAX_BRANCHES {
        let Some(&schema) = all.get(index) else { break };
        let target = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
        let parts = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|it| schema[it].as_array());
        let before = all.len();
        all.extend(target.into_iter().chain(parts.flatten()));
        let says_more = schema.get("type").or(schema.get("properties")).is_some();
        if schema != false && (all.len() == before || says_more) {
            leaves.push(schema);
        }
    }
    leaves
}

fn allows(schema: &Value, kind: &str) -> bool {
    let names = |name: &Value| name == kind || kind == "number" && name == "integer";
    let is_example = |value: &Value| kind_of(&value.to_string()) == kind;
    match (&schema["type"], &schema["enum"], schema.get("const")) {
        (Value::Array(types), ..) => types.iter().any(names),
        (name @ Value::String(_), ..) => names(name),
        (_, Value::Array(values), _) => values.iter().any(is_example),
        (.., only) => only.is_none_or(is_example),
    }
}

fn kind_of(json: &str) -> &'static str {
    match json.bytes().next() {
        Some(b'"') => "string",
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}
