//! Editing JSON objects, most of which turn out to need no edit.
//!
//! An object that is not changed is given back as the very text that it was read from.

use std::borrow::Cow;

use serde_json::{Value, value::RawValue};

use super::{allowance, json::Members};

/// [`Members`] that borrow their text, and are written anew only if they have been changed.
#[derive(Debug)]
pub struct Object<'a> {
    /// The JSON of each member: borrowed as it was sent, and owned once it has been replaced.
    members: Members<Cow<'a, str>>,
    /// The text that was read, until something is changed.
    unchanged: Option<&'a str>,
}

impl<'a> Object<'a> {
    /// Splits `json` into its members. The result is `None` if it is no object, or exceeds the [`allowance`].
    pub fn read(json: &'a str) -> Option<Self> {
        let Members::<&RawValue>(members) = allowance::from_str(json).ok()?;
        let members = members.into_iter().map(|(key, value)| (key, value.get().into())).collect();
        Some(Self { members: Members(members), unchanged: Some(json) })
    }

    /// A new object with no members.
    pub fn empty() -> Self {
        Self { members: Members::default(), unchanged: None }
    }

    /// Whether the object has no members.
    pub fn is_empty(&self) -> bool {
        self.members.0.is_empty()
    }

    /// The JSON of the member `key` as it was sent. A member that has been set or replaced since gives `None`.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        match self.members.get(key)? {
            Cow::Borrowed(json) => Some(json),
            Cow::Owned(_) => None,
        }
    }

    /// Takes out the member `key`, if it is there.
    pub fn remove(&mut self, key: &str) {
        if self.members.remove(key).is_some() {
            self.unchanged = None;
        }
    }

    /// Adds or replaces the member `key`. `json` must be valid JSON.
    pub fn set(&mut self, key: &str, json: String) {
        self.members.set(key, json.into());
        self.unchanged = None;
    }

    /// Calls `change` with the key and the JSON of each member that is still as it was sent. `change` returns that
    /// JSON borrowed to keep the member, owned JSON to replace it, or `None` to leave it out.
    pub fn edit_each(&mut self, mut change: impl FnMut(&str, &'a str) -> Option<Cow<'a, str>>) {
        self.members.0.retain_mut(|(key, value)| {
            let Cow::Borrowed(json) = *value else { return true };
            let Some(changed) = change(key, json) else {
                self.unchanged = None;
                return false;
            };
            if matches!(changed, Cow::Owned(_)) {
                self.unchanged = None;
            }
            *value = changed;
            true
        });
    }

    /// The object as JSON, which is borrowed exactly if nothing has been changed.
    pub fn write(self) -> Cow<'a, str> {
        if let Some(json) = self.unchanged {
            return json.into();
        }
        let Members(members) = self.members;
        // Each member also takes two quotes, a colon and a comma.
        let size: usize = members.iter().map(|(key, json)| key.len() + json.len() + 4).sum();
        let mut text = String::with_capacity(size + 2);
        text.push('{');
        for (index, (key, json)) in members.into_iter().enumerate() {
            if index > 0 {
                text.push(',');
            }
            text.push_str(&Value::from(key).to_string());
            text.push(':');
            text.push_str(&json);
        }
        text.push('}');
        text.into()
    }
}
