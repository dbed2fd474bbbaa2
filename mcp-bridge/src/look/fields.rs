//! The fields of a JSON Schema as a person sees them: what to type for each, and reading what they have typed.

use std::collections::BTreeMap;

use mcp_transports::RawJson;
use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectSchema {
    properties: BTreeMap<String, RawJson>,
    required: Vec<String>,
}

/// One member of an object.
pub struct Field {
    pub name: String,
    pub is_required: bool,
    pub schema: FieldSchema,
}

/// The parts of a member's schema that a person needs.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldSchema {
    /// A name, or a list of them.
    r#type: Value,
    pub title: Option<String>,
    pub description: Option<String>,
    pub default: Option<Value>,
    r#const: Option<Value>,
    r#enum: Vec<Value>,
    #[serde(alias = "anyOf")]
    one_of: Vec<FieldSchema>,
    items: Option<Box<FieldSchema>>,
}

/// One of the values that a field is limited to.
struct Choice<'a> {
    value: &'a Value,
    title: Option<&'a str>,
}

/// The fields of an object's `schema`, the required ones first. A schema that cannot be read has none.
pub fn of(schema: Option<&RawJson>) -> Vec<Field> {
    let object: ObjectSchema = schema.and_then(|schema| schema.parse().ok()).unwrap_or_default();
    let mut fields = Vec::new();
    for (name, schema) in object.properties {
        let is_required = object.required.contains(&name);
        fields.push(Field { name, is_required, schema: schema.parse().unwrap_or_default() });
    }
    fields.sort_by_key(|field| !field.is_required);
    fields
}

/// A value as a person would type it, so a string has no quotes.
pub fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn yes_or_no(typed: &str) -> Option<bool> {
    match &*typed.to_lowercase() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}

impl Choice<'_> {
    fn label(&self) -> String {
        match self.title {
            Some(title) => format!("{} [{title}]", shown(self.value)),
            None => shown(self.value),
        }
    }
}

/// The choice that was typed. Letter case counts only where two choices differ in nothing else.
fn choose(choices: &[Choice], typed: &str) -> Option<Value> {
    let typed = typed.trim();
    let exact = choices.iter().find(|choice| shown(choice.value) == typed);
    let chosen = exact
        .or_else(|| choices.iter().find(|choice| shown(choice.value).eq_ignore_ascii_case(typed)));
    Some(chosen?.value.clone())
}

impl FieldSchema {
    /// The name of its type, leaving out `null`.
    pub fn kind(&self) -> Option<&str> {
        let names = match &self.r#type {
            Value::Array(names) => names.as_slice(),
            name => std::slice::from_ref(name),
        };
        names.iter().filter_map(Value::as_str).find(|name| *name != "null")
    }

    /// The values that it, or for a list each of its items, is limited to.
    fn choices(&self) -> Vec<Choice<'_>> {
        let schema = self.items.as_deref().unwrap_or(self);
        let mut choices: Vec<_> =
            schema.r#enum.iter().map(|value| Choice { value, title: None }).collect();
        for variant in &schema.one_of {
            if let Some(value) = &variant.r#const {
                choices.push(Choice { value, title: variant.title.as_deref() });
            }
        }
        choices
    }

    /// What is to be typed.
    pub fn hint(&self) -> String {
        let choices: Vec<String> = self.choices().iter().map(Choice::label).collect();
        match self.kind() {
            Some("array") => format!("any of {}, with commas", choices.join(", ")),
            _ if !choices.is_empty() => choices.join(" or "),
            Some("boolean") => "y or n".into(),
            Some("integer") => "a whole number".into(),
            Some("number") => "a number".into(),
            _ => "text".into(),
        }
    }

    /// The value that was typed, if it is one that the field takes.
    pub fn read(&self, typed: &str) -> Option<Value> {
        let choices = self.choices();
        match self.kind() {
            Some("array") => typed.split(',').map(|item| choose(&choices, item)).collect(),
            _ if !choices.is_empty() => choose(&choices, typed),
            Some("boolean") => yes_or_no(typed).map(Value::from),
            Some("integer") => typed.parse::<i64>().ok().map(Value::from),
            Some("number") => typed.parse::<serde_json::Number>().ok().map(Value::from),
            _ => Some(typed.into()),
        }
    }
}
