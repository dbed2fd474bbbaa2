//! Tool arguments that are marked `x-mcp-header`, which a client repeats in a header.
//!
//! A proxy may act on the header, so the value that is found here must be the one that the tool gets.

use http::HeaderName;
use schemars::{Schema, transform::transform_subschemas};
use serde_json::{Value, value::RawValue};

use super::subschemas;
use crate::wire::{
    Error, allowance,
    json::{self, Members},
};

const MARK: &str = "x-mcp-header";

/// The arguments of one tool that are repeated in headers.
#[derive(Debug)]
pub struct Mirrors(Vec<Mirror>);

/// One marked argument.
#[derive(Debug)]
struct Mirror {
    /// The value of its mark, which is its name in the header.
    name: String,
    /// The keys that lead to it from the root of the arguments.
    path: Vec<String>,
}

impl Mirrors {
    /// Finds the marks in a tool's input schema. It fails if they break the protocol's rules, since clients would
    /// drop such a tool. The error completes a sentence that starts with the tool's name.
    pub fn of(schema: &Value) -> Result<Self, String> {
        let mut mirrors = Self(Vec::new());
        mirrors.collect(schema, &[])?;
        let all_marks =
            Schema::try_from(schema.clone()).map_or(0, |mut root| count_marks(&mut root));
        if all_marks > mirrors.0.len() {
            return Err(format!("has {MARK} on something other than a plain property"));
        }
        Ok(mirrors)
    }

    /// Adds the marked properties of `schema`, which describes the object at `path`, and those within them.
    fn collect(&mut self, schema: &Value, path: &[String]) -> Result<(), String> {
        for (key, property) in subschemas::properties(schema) {
            let path = [path, std::slice::from_ref(key)].concat();
            if let Some(mark) = property.get(MARK) {
                self.add(mark, property, path.clone())?;
            }
            self.collect(property, &path)?;
        }
        Ok(())
    }

    /// Adds the `property` at `path`, if its `mark` keeps the rules.
    fn add(&mut self, mark: &Value, property: &Value, path: Vec<String>) -> Result<(), String> {
        let Some(name) = mark.as_str().filter(|name| name.parse::<HeaderName>().is_ok()) else {
            return Err(format!("has the {MARK} {mark}, which is no header name"));
        };
        if !is_primitive(&property["type"]) {
            return Err(format!(
                "has the {MARK} {mark} on what is not a string, integer or boolean"
            ));
        }
        if self.0.iter().any(|mirror| mirror.name.eq_ignore_ascii_case(name)) {
            return Err(format!("has the {MARK} {mark} twice"));
        }
        self.0.push(Mirror { name: name.to_owned(), path });
        Ok(())
    }

    /// Whether no argument is marked.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name of each mark, with the value that `arguments` have for it or else null.
    pub fn values(&self, arguments: &str) -> Result<Vec<(String, Value)>, Error> {
        let mut values = Vec::new();
        for mirror in &self.0 {
            values.push((mirror.name.clone(), mirror.value_in(arguments)?));
        }
        Ok(values)
    }
}

impl Mirror {
    /// The value of this argument, which is null if it is not given.
    fn value_in(&self, arguments: &str) -> Result<Value, Error> {
        let mut found = arguments;
        for key in &self.path {
            found = member(found, key)?;
        }
        let mut value = json::parse(found).map_err(Error::invalid_params)?;
        json::respell_whole_numbers(&mut value);
        Ok(value)
    }
}

/// The text of a member, which is null if there is none.
fn member<'a>(json: &'a str, key: &str) -> Result<&'a str, Error> {
    // serde fills a struct from an array too, which would get past the check.
    if json.starts_with('[') {
        return Err(invalid_member(key, "must be in an object"));
    }
    if !json.starts_with('{') {
        return Ok("null");
    }
    let mut members: Members<&RawValue> = allowance::from_str(json)
        .map_err(|error| invalid_member(key, &format!("cannot be found: {error}")))?;
    Ok(members.remove(key).map_or("null", RawValue::get))
}

fn invalid_member(key: &str, reason: &str) -> Error {
    Error::invalid_params(format!("Invalid params: {key:?} {reason}"))
}

/// Whether a schema's `type` allows only what a header can hold, and perhaps null.
fn is_primitive(json_type: &Value) -> bool {
    match json_type {
        Value::Array(names) => names.iter().all(|name| name == "null" || is_primitive(name)),
        name => matches!(name.as_str(), Some("string" | "integer" | "boolean")),
    }
}

/// How many marks there are anywhere in `schema`. It is mutable only because schemars has no other way to walk it.
fn count_marks(schema: &mut Schema) -> usize {
    let mut marks = usize::from(schema.get(MARK).is_some());
    transform_subschemas(&mut |inner: &mut Schema| marks += count_marks(inner), schema);
    marks
}
