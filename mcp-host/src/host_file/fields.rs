//! The members of one entry, as typed values with their variables filled in.

use std::path::PathBuf;

use jsonc_parser::ast::{Object, ObjectProp, Value};
use mcp_core::exchange::Quoted;

use super::{
    source::{Mistake, mistake},
    variables::{Unset, Variables},
};

/// Whatever its case, and with or without `_` and `-`.
pub(super) fn is_named(given: &str, names: &[&str]) -> bool {
    let given = given.trim().replace(['_', '-'], "");
    names.iter().any(|name| name.eq_ignore_ascii_case(&given))
}

/// Names with their values, of which null is `None`.
pub(super) type Pairs = Vec<(String, Option<String>)>;

pub(super) struct Fields<'a> {
    pub(super) entry: &'a Object<'a>,
    pub(super) variables: &'a Variables<'a>,
    /// The variables that the entry sets for its program.
    pub(super) own: Vec<String>,
}

impl<'a> Fields<'a> {
    /// The member with one of these names, unless it is null.
    pub(super) fn get(&self, names: &[&str]) -> Result<Option<&'a ObjectProp<'a>>, Mistake> {
        let is_given = |it: &&ObjectProp| {
            is_named(it.name.as_str(), names) && it.value.as_null_keyword().is_none()
        };
        let mut found = self.entry.properties.iter().filter(is_given);
        match (found.next(), found.next()) {
            (_, Some(second)) => mistake(second, format!("{} is given twice", names[0])),
            (first, None) => Ok(first),
        }
    }

    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>, Mistake> {
        let read = |member: &ObjectProp| match &member.value {
            Value::BooleanLit(flag) => Ok(flag.value),
            Value::StringLit(text) if is_named(&text.value, &["true"]) => Ok(true),
            Value::StringLit(text) if is_named(&text.value, &["false"]) => Ok(false),
            other => mistake(other, format!("{name} must be true or false")),
        };
        self.get(&[name])?.map(read).transpose()
    }

    pub(super) fn text(&self, member: &ObjectProp) -> Result<String, Mistake> {
        self.expanded(&member.value, member.name.as_str(), Unset::Fails)
    }

    /// From the workspace, unless it is absolute.
    pub(super) fn path(&self, member: &ObjectProp) -> Result<PathBuf, Mistake> {
        Ok(self.variables.workspace.join(self.variables.with_home(self.text(member)?)))
    }

    pub(super) fn list(&self, names: &[&str]) -> Result<Vec<String>, Mistake> {
        let name = names[0];
        match self.get(names)?.map(|it| &it.value) {
            None => Ok(Vec::new()),
            Some(Value::Array(list)) => {
                let what = format!("each of {name}");
                list.elements.iter().map(|it| self.expanded(it, &what, Unset::Fails)).collect()
            }
            Some(other) => mistake(other, format!(r#"{name} must be a list, as in ["a", "b"]"#)),
        }
    }

    pub(super) fn pairs(&self, name: &str) -> Result<Pairs, Mistake> {
        let pair = |it: &ObjectProp| {
            let what = format!("{} in {name}", Quoted(it.name.as_str()));
            let value = Some(&it.value).filter(|value| value.as_null_keyword().is_none());
            let value =
                value.map(|value| self.expanded(value, &what, Unset::IsEmpty)).transpose()?;
            Ok((it.name.as_str().trim().to_owned(), value))
        };
        match self.get(&[name])?.map(|it| &it.value) {
            None => Ok(Vec::new()),
            Some(Value::Object(object)) => object.properties.iter().map(pair).collect(),
            Some(other) => mistake(other, format!("{name} must be an object of names and values")),
        }
    }

    fn expanded(&self, value: &Value, what: &str, unset: Unset) -> Result<String, Mistake> {
        match value {
            Value::StringLit(text) => self
                .variables
                .expand(&text.value, &self.own, unset)
                .or_else(|it| mistake(value, it)),
            Value::NumberLit(number) => Ok(number.value.to_owned()),
            Value::BooleanLit(flag) => Ok(flag.value.to_string()),
            _ => mistake(value, format!("{what} must be text")),
        }
    }
}
