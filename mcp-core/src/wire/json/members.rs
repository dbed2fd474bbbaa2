//! An object as a list of members, whose values need not be parsed.
//!
//! Members keep their order, and no key is there twice.

use std::{collections::BTreeSet, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};

use crate::wire::RawJson;

/// Up to this many members, comparing each pair of keys is quicker than making a set. Most objects are that small.
const FEW_MEMBERS: usize = 16;

/// The members of a JSON object, in their order, as pairs of key and value. Every edit of a message goes through this
/// type.
///
/// Of a key that is given twice only the last is kept, as in JavaScript, Python and Go. So JSON that is written from
/// these members holds nothing but what could be read from them.
#[derive(Clone, Debug, PartialEq)]
pub struct Members<T = RawJson>(pub Vec<(String, T)>);

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Members<T> {
    /// Takes members as they were written, and keeps only the last of a key that is repeated.
    pub fn new(mut members: Vec<(String, T)>) -> Self {
        if may_repeat_a_key(&members) {
            let mut seen = BTreeSet::new();
            members.reverse();
            members.retain(|(key, _)| seen.insert(key.clone()));
            members.reverse();
        }
        Self(members)
    }

    /// The value of the member `key`.
    pub fn get(&self, key: &str) -> Option<&T> {
        let index = self.position(key)?;
        Some(&self.0[index].1)
    }

    /// Takes out the member `key`, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<T> {
        let index = self.position(key)?;
        let (_, value) = self.0.remove(index);
        Some(value)
    }

    /// Replaces the value of the member `key` in its place, or adds the member at the end.
    pub fn set(&mut self, key: &str, value: T) {
        match self.position(key) {
            Some(index) => self.0[index].1 = value,
            None => self.0.push((key.to_owned(), value)),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(name, _)| name == key)
    }
}

/// Whether a key is repeated, or there are too many members to tell cheaply.
fn may_repeat_a_key<T>(members: &[(String, T)]) -> bool {
    if members.len() > FEW_MEMBERS {
        return true;
    }
    for (index, (key, _)) in members.iter().enumerate() {
        if members[..index].iter().any(|(earlier_key, _)| earlier_key == key) {
            return true;
        }
    }
    false
}

impl<T: Serialize> Serialize for Members<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let AsWritten(Members(members)) = AsWritten::deserialize(deserializer)?;
        Ok(Self::new(members))
    }
}

/// Members that still have any repeated key. An edit of a request uses these, so that the check that follows the edit
/// can still refuse the repeated key.
pub(in crate::wire) struct AsWritten<T = RawJson>(pub(in crate::wire) Members<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AsWritten<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AsWrittenVisitor(PhantomData))
    }
}

struct AsWrittenVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AsWrittenVisitor<T> {
    type Value = AsWritten<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(AsWritten(Members(members)))
    }
}
