//! Editing an object, where most need no edit.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{allowance, json::Members};

/// [`Members`] that borrow their text, and are written anew only if they have been changed.
pub struct Object<'a> {
    members: Members<Cow<'a, str>>,
    unchanged: Option<&'a str>,
}

impl<'a> Object<'a> {
    pub fn read(json: &'a str) -> Option<Self> {
        let Members::<&RawValue>(members) = allowance::from_str(json).ok()?;
        let members = members.into_iter().map(|(key, value)| (key, value.get().into())).collect();
        Some(Self { members: Members(members), unchanged: Some(json) })
    }

    pub fn empty() -> Self {
        Self { members: Members::default(), unchanged: None }
    }

    pub fn is_empty(&self) -> bool {
        self.members.0.is_empty()
    }

    /// A member as it was sent.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        match self.members.get(key)? {
            Cow::Borrowed(json) => Some(json),
            Cow::Owned(_) => None,
        }
    }

    pub fn remove(&mut self, key: &str) {
        if self.members.remove(key).is_some() {
            self.unchanged = None;
        }
    }

    pub fn set(&mut self, key: &str, json: String) {
        self.members.set(key, json.into());
        self.unchanged = None;
    }

    /// Replaces each member by what `change` makes of its key and value, and leaves it out for `None`.
    pub fn edit_each(&mut self, mut change: impl FnMut(&str, &'a str) -> Option<Cow<'a, str>>) {
        self.members.0.retain_mut(|(key, value)| {
            let Cow::Borrowed(json) = *value else { return true };
            let changed = change(key, json);
            if !matches!(changed, Some(Cow::Borrowed(_))) {
                self.unchanged = None;
            }
            changed.map(|changed| *value = changed).is_some()
        });
    }

    pub fn write(self) -> Cow<'a, str> {
        if let Some(json) = self.unchanged {
            return json.into();
        }
        let size =
            self.members.0.iter().map(|(key, json)| key.len() + json.len() + 4).sum::<usize>();
        let mut text = String::with_capacity(size + 2) + "{";
        for (index, (key, json)) in self.members.0.into_iter().enumerate() {
            let key = serde_json::Value::from(key).to_string();
            text.extend([if index > 0 { "," } else { "" }, &key, ":", &json]);
        }
        (text + "}").into()
    }
}
