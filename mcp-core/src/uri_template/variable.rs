//! One variable of a template, and the way between its text in a URI and its value.

use serde_json::Value;

use crate::{protocol::JsonObject, wire::uri};

/// A variable, such as `path` in `{/path*}`.
#[derive(Debug)]
pub(super) struct Variable {
    pub(super) name: String,
    /// What stands between its items, if it fills a list.
    pub(super) separator: Option<String>,
    /// The most characters that it takes, as in `{name:3}`.
    pub(super) max_length: Option<usize>,
}

impl Variable {
    /// Notes in `values` what `text`, a part of a URI, says of this variable. The result is `None` if the text is not
    /// UTF-8 once it is decoded, or if a list is given both as JSON and as items.
    pub(super) fn fill(&self, text: &str, values: &mut JsonObject) -> Option<()> {
        let decoded = uri::decoded(text)?;
        // A list may also be written as JSON, which stays text here and is converted later.
        if let Some(separator) = &self.separator
            && !decoded.starts_with('[')
        {
            return self.add_items(text, separator, values);
        }
        // In `{name}/{name:3}`, the shortened value must not replace the whole one.
        if self.max_length.is_none() || !values.contains_key(&self.name) {
            values.insert(self.name.clone(), decoded.into());
        }
        Some(())
    }

    /// Adds the items in `text` to the variable's list. They are split before they are decoded, so that an item can
    /// hold an escaped separator.
    fn add_items(&self, text: &str, separator: &str, values: &mut JsonObject) -> Option<()> {
        let items = values.entry(&self.name).or_insert(Value::Array(Vec::new())).as_array_mut()?;
        if text.is_empty() {
            return Some(());
        }
        for item in text.split(separator) {
            items.push(uri::decoded(item)?.into());
        }
        Some(())
    }

    /// `value` as it would stand in a URI, with nothing escaped.
    pub(super) fn text_of(&self, value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.text_of(item)).collect();
                items.join(self.separator.as_deref().unwrap_or(","))
            }
            // Rust writes `41.0` as `41`, and serde_json does not.
            Value::Number(number) if number.is_f64() => {
                number.as_f64().unwrap_or_default().to_string()
            }
            other => other.to_string(),
        }
    }
}
