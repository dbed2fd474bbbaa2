//! Reading JSON text, and editing an object without parsing its members.

use std::{borrow::Cow, collections::BTreeSet, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::Value;

use super::{Id, RawJson, allowance};

/// Parses valid JSON into `T`, or says which value is wrong.
///
/// Only a failure pays for the second attempt, which tracks the path and reads `3.0` and `3e0`
/// as the integer that JSON Schema takes them for.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    allowance::from_str(text).or_else(|first| {
        if is_exceeded(&first) {
            return Err(first.to_string());
        }
        if !allowance::is_counted(text) {
            return parse_value(respelled(text, &first)?);
        }
        allowance::within(text, || {
            let value = respelled(text, &first)?;
            // What is built from a `Value` is not counted, so that serves only to find a path.
            match allowance::from_str(&value.to_string()) {
                Ok(parsed) => Ok(parsed),
                Err(error) if is_exceeded(&error) => Err(allowance::EXCEEDED.into()),
                Err(_) => parse_value(value),
            }
        })
    })
}

fn is_exceeded(error: &serde_json::Error) -> bool {
    error.to_string().contains(allowance::EXCEEDED)
}

/// If there is no room for that, the `first` error has to do.
fn respelled(text: &str, first: &serde_json::Error) -> Result<Value, String> {
    let mut value = allowance::from_str(text).map_err(|error| {
        if is_exceeded(&error) {
            return shorten(first.to_string());
        }
        // serde_json's words for it.
        if ["hex escape", "surrogate"].iter().any(|words| error.to_string().contains(words)) {
            return format!("a text has half of a surrogate pair, at column {}", error.column());
        }
        error.to_string()
    })?;
    respell_whole_numbers(&mut value);
    Ok(value)
}

pub fn parse_value<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| shorten(error.to_string()))
}

/// Cuts the middle out of a message that quotes a huge value. Its ends say where and what.
pub fn shorten(mut message: String) -> String {
    if message.len() > 1024 {
        let middle =
            message.floor_char_boundary(256)..message.floor_char_boundary(message.len() - 512);
        message.replace_range(middle, "...");
    }
    message
}

pub fn respell_whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().and_then(whole_number) {
                *number = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(respell_whole_numbers),
        Value::Object(members) => members.values_mut().for_each(respell_whole_numbers),
        _ => {}
    }
}

/// The integer that `number` stands for, within the range where a float is exact.
pub fn whole_number(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < 2f64.powi(53)).then_some(number as i64)
}

/// The contents of valid JSON, if it is a string.
#[inline]
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    let contents = json.strip_prefix('"')?.strip_suffix('"')?;
    if contents.as_bytes().contains(&b'\\') {
        serde_json::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(contents))
    }
}

/// A progress token of ours, which is a number, though it may have come back as a string.
pub fn our_id(token: &Id) -> Option<Id> {
    serde_json::to_string(token).ok()?.trim_matches('"').parse::<i64>().ok().map(Id::from)
}

/// Whether valid JSON is `[]`, which is how PHP and Lua write an empty object.
pub fn is_empty_list(json: &str) -> bool {
    json.strip_prefix('[').is_some_and(|rest| rest.trim_ascii_start() == "]")
}

/// The members of a JSON object, in their order. Every edit of a message goes through this type.
///
/// Of a key that is given twice only the last is kept, as in JavaScript, Python and Go. So what is written from
/// this holds nothing but what could be read from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Members<T = RawJson>(pub Vec<(String, T)>);

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Members<T> {
    /// Takes members as they were written, which may repeat a key.
    pub fn new(mut members: Vec<(String, T)>) -> Self {
        if may_repeat_a_key(&members) {
            let mut seen = BTreeSet::new();
            members.reverse();
            members.retain(|(key, _)| seen.insert(key.clone()));
            members.reverse();
        }
        Self(members)
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<T> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    pub fn set(&mut self, key: &str, value: T) {
        match self.0.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.to_owned(), value)),
        }
    }
}

/// Most objects are so small that comparing each pair of keys is quicker than making a set.
fn may_repeat_a_key<T>(members: &[(String, T)]) -> bool {
    let repeats = |(index, (key, _)): (usize, &(String, T))| {
        members[..index].iter().any(|(earlier, _)| earlier == key)
    };
    members.len() > 16 || members.iter().enumerate().any(repeats)
}

impl<T: Serialize> Serialize for Members<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        AsWritten::deserialize(deserializer).map(|AsWritten(members)| Self::new(members.0))
    }
}

/// Members with any repeated key still there, for an edit that comes before the check which refuses those.
pub(super) struct AsWritten<T = RawJson>(pub(super) Members<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AsWritten<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collect<T> {
            type Value = AsWritten<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(|members| AsWritten(Members(members)))
            }
        }

        deserializer.deserialize_map(Collect(PhantomData))
    }
}
