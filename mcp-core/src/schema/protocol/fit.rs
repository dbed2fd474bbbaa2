//! Rewriting loosely written JSON so that it has a [`Layout`].
//!
//! Each function here answers in one of three ways: with the JSON borrowed if it is right already, with new JSON if it
//! has been repaired, or with `None` if it has no clear meaning. Callers rely on "borrowed" to mean "unchanged".

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::layout::{Absent, Field, Layout};
use crate::{
    lists,
    wire::{Quoted, allowance, json, object::Object},
};

/// `json` in this layout.
pub(super) fn fit<'a>(layout: &Layout, json: &'a str) -> Option<Cow<'a, str>> {
    match layout {
        Layout::Any => Some(json.into()),
        Layout::Rule(fit_by_rule) => fit_by_rule(json),
        Layout::OrNull(_) if json == "null" => Some(json.into()),
        _ if json == "null" => None,
        Layout::OrNull(value) => fit(value, json),
        Layout::Text if json.starts_with('"') => Some(json.into()),
        // Any other JSON becomes a string that holds it, so `3` becomes `"3"`.
        Layout::Text => serde_json::to_string(json).ok().map(Cow::Owned),
        Layout::Flag => fit_flag(json),
        Layout::Integer => fit_integer(json),
        Layout::Number => fit_number(json),
        Layout::Word(words) => fit_word(words, json),
        Layout::List(item) => fit_list(item, json),
        Layout::OneOrList(item) if json.starts_with('[') => fit_list(item, json),
        Layout::OneOrList(item) => fit(item, json),
        Layout::Map(Layout::Any) if json.starts_with('{') => Some(json.into()),
        Layout::Map(value) => {
            let mut object = read_object(json)?;
            object.edit_each(|_, member| fit(value, member));
            Some(object.write())
        }
        Layout::Struct(fields) => fit_struct(fields, read_object(json)?),
        Layout::Union(fit_variant) => Some(fit_variant(json).unwrap_or(json.into())),
    }
}

/// `json` as a repair. It is owned even if it is a constant, since borrowed JSON would pass for unchanged.
pub(super) fn repaired(json: impl Into<String>) -> Cow<'static, str> {
    Cow::Owned(json.into())
}

/// `given` if it is spelled as `right` is, and otherwise `right` as a repair.
fn respelled(given: &str, right: String) -> Cow<'_, str> {
    if right == given { given.into() } else { repaired(right) }
}

/// A scalar without its quotes and spaces, and in lower case.
fn bare_scalar(json: &str) -> String {
    json::without_quotes(json).trim().to_ascii_lowercase()
}

fn fit_flag(json: &str) -> Option<Cow<'_, str>> {
    match bare_scalar(json).as_str() {
        "true" | "1" => Some(respelled(json, "true".into())),
        "false" | "0" => Some(respelled(json, "false".into())),
        _ => None,
    }
}

fn fit_integer(json: &str) -> Option<Cow<'_, str>> {
    let integer: i64 = json::parse(&bare_scalar(json)).ok()?;
    Some(respelled(json, integer.to_string()))
}

fn fit_number(json: &str) -> Option<Cow<'_, str>> {
    if json::parse::<f64>(json).is_ok() {
        return Some(json.into());
    }
    let number: f64 = json::parse(&bare_scalar(json)).ok()?;
    Some(repaired(number.to_string()))
}

fn fit_word<'a>(words: &[&str], json: &'a str) -> Option<Cow<'a, str>> {
    let given = bare_scalar(json);
    let word = match given.as_str() {
        // Many loggers have the short name for this level.
        "warn" => "warning",
        "canceled" => "cancelled",
        other => other,
    };
    words.contains(&word).then(|| respelled(json, format!("\"{word}\"")))
}

/// Fits each entry of a list. An entry with no clear meaning is left out, but a list that has only such entries has no
/// clear meaning itself. `{}` stands for an empty list, and any other object or string for a list of one.
fn fit_list<'a>(item: &Layout, json: &'a str) -> Option<Cow<'a, str>> {
    if json.starts_with(['{', '"']) {
        if Object::read(json).is_some_and(|object| object.is_empty()) {
            return Some(repaired("[]"));
        }
        return Some(repaired(format!("[{}]", fit(item, json)?)));
    }
    let given: Vec<&RawValue> = allowance::from_str(json).ok()?;
    let mut fitted = Vec::new();
    let mut first_malformed = None;
    for entry in given.iter().map(|entry| entry.get()) {
        match fit(item, entry) {
            Some(entry) => fitted.push(entry),
            // Nothing is lost with a null.
            None if entry == "null" => {}
            None => first_malformed = first_malformed.or(Some(entry)),
        }
    }
    if fitted.len() == given.len() && fitted.iter().all(|entry| matches!(entry, Cow::Borrowed(_))) {
        return Some(json.into());
    }
    if let Some(malformed) = first_malformed {
        if fitted.is_empty() {
            return None;
        }
        warn_of_omission(malformed);
    }
    Some(repaired(["[", &fitted.join(","), "]"].concat()))
}

/// Logs one of the entries that were left out of a list. Its name may lie beyond the part of it that is shown.
fn warn_of_omission(malformed: &str) {
    let name = Object::read(malformed).and_then(|entry| json::string(entry.get("name")?));
    let name = name.map(|name| format!("{}: ", Quoted(&name))).unwrap_or_default();
    tracing::warn!("left out of a list what is malformed, such as {name}{}", Quoted(malformed));
}

/// Fits the members of `object` that `fields` name, and leaves any others alone.
pub(super) fn fit_struct<'a>(fields: &[Field], mut object: Object<'a>) -> Option<Cow<'a, str>> {
    for field in fields {
        let given = match object.get(field.key) {
            Some("null") if !matches!(field.layout, Layout::Any | Layout::OrNull(_)) => None,
            given => given,
        };
        let fitted = given.and_then(|json| fit_member(field, json));
        match (fitted, field.absent) {
            (Some(Cow::Borrowed(_)), _) => {}
            (Some(Cow::Owned(json)), _) => object.set(field.key, json),
            (None, Absent::Allowed) => object.remove(field.key),
            (None, Absent::Malformed) => return None,
            // A default in place of a list or a schema that cannot be read would hide the loss.
            (None, Absent::Means(_))
                if given.is_some() && matches!(field.layout, Layout::List(_) | Layout::Rule(_)) =>
            {
                return None;
            }
            (None, Absent::Means(default)) => object.set(field.key, default.into()),
        }
    }
    Some(object.write())
}

/// Like [`fit`], with the exceptions that depend on which member of a struct the JSON is.
fn fit_member<'a>(field: &Field, json: &'a str) -> Option<Cow<'a, str>> {
    if matches!(field.layout, Layout::Text) {
        match field.absent {
            // A name that is no text is a mistake.
            Absent::Malformed if !json.starts_with('"') => return None,
            // These are two ways of saying that there is no text.
            Absent::Allowed if matches!(json, "false" | "[]") => return None,
            _ => {}
        }
    }
    match field.key {
        // A failure must not pass for a success, so an unclear value that is not empty means true.
        "isError" if !matches!(json, "{}" | "[]" | r#""""#) => {
            fit(field.layout, json).or_else(|| Some(repaired("true")))
        }
        // A server whose only tool is malformed has no tools. Its page must not pass on as it is.
        key if json.starts_with('[') && holds_entries(key, field.layout) => fit(field.layout, json)
            .or_else(|| {
                let entries: Vec<&RawValue> = allowance::from_str(json).ok()?;
                warn_of_omission(entries.first()?.get());
                Some(repaired("[]"))
            }),
        "capabilities" => fit_capabilities(field.layout, json),
        _ => fit(field.layout, json),
    }
}

/// Whether a member has the entries of a page of one of the lists.
fn holds_entries(key: &str, layout: &Layout) -> bool {
    matches!(layout, Layout::List(_)) && lists::ALL.iter().any(|list| list.member == key)
}

/// Fits either side's capabilities. Every capability is an object, even one that `layout` does not know.
pub(super) fn fit_capabilities<'a>(layout: &Layout, json: &'a str) -> Option<Cow<'a, str>> {
    let Some(mut object) = Object::read(json) else { return fit(layout, json) };
    object.edit_each(|key, capability| match capability {
        "null" => None,
        // Some servers put the list itself there.
        _ if capability.starts_with('[') && is_capability_of_a_list(key) => Some(repaired("{}")),
        _ if json::is_empty_list(capability) => Some(repaired("{}")),
        _ => Some(capability.into()),
    });
    match object.write() {
        Cow::Borrowed(json) => fit(layout, json),
        Cow::Owned(json) => Some(repaired(fit(layout, &json)?)),
    }
}

fn is_capability_of_a_list(key: &str) -> bool {
    lists::ALL.iter().any(|list| list.capability == key)
}

/// Reads an object. `[]` or `true` in its place says that the object is there, and no more.
pub(super) fn read_object(json: &str) -> Option<Object<'_>> {
    if json::is_empty_list(json) || json == "true" {
        Some(Object::empty())
    } else {
        Object::read(json)
    }
}
