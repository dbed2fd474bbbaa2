//! Tool arguments that are marked `x-mcp-header`, which a client repeats in a header.

use schemars::{Schema, transform::transform_subschemas};
use serde_json::{Value, value::RawValue};

use crate::wire::{
    Error, allowance,
    json::{self, Members},
};

const MARK: &str = "x-mcp-header";

/// Each marked argument: its name in the header, and its path.
pub struct Mirrors(Vec<(String, Vec<String>)>);

impl Mirrors {
    /// Clients drop a tool whose marks break the rules, so that is caught here at start-up.
    pub fn of(schema: &Value) -> Result<Self, String> {
        let mut mirrors = Self(Vec::new());
        mirrors.collect(schema, &[])?;
        if Schema::try_from(schema.clone()).map_or(0, |mut root| count(&mut root)) > mirrors.0.len()
        {
            return Err(format!("has {MARK} on something other than a plain property"));
        }
        Ok(mirrors)
    }

    fn collect(&mut self, schema: &Value, path: &[String]) -> Result<(), String> {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = [path, std::slice::from_ref(key)].concat();
            if let Some(mark) = property.get(MARK) {
                let name = mark.as_str().filter(|name| name.parse::<http::HeaderName>().is_ok());
                let name =
                    name.ok_or_else(|| format!("has the {MARK} {mark}, which is no header name"))?;
                if !is_primitive(&property["type"]) {
                    return Err(format!(
                        "has the {MARK} {mark} on what is not a string, integer or boolean"
                    ));
                }
                if self.0.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
                    return Err(format!("has the {MARK} {mark} twice"));
                }
                self.0.push((name.to_owned(), path.clone()));
            }
            self.collect(property, &path)?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each mark, with the value that `arguments` have for it or else null.
    pub fn values(&self, arguments: &str) -> Result<Vec<(String, Value)>, Error> {
        let find = |(name, path): &(String, Vec<String>)| {
            let found = path.iter().try_fold(arguments, |json, key| member(json, key))?;
            let mut value = json::parse(found).map_err(Error::invalid_params)?;
            json::respell_whole_numbers(&mut value);
            Ok((name.clone(), value))
        };
        self.0.iter().map(find).collect()
    }
}

/// The text of a member, which is null if there is none.
fn member<'a>(json: &'a str, key: &str) -> Result<&'a str, Error> {
    let invalid = |reason| Error::invalid_params(format!("Invalid params: {key:?} {reason}"));
    // serde fills a struct from an array too, which would get past the check.
    if json.starts_with('[') {
        return Err(invalid("must be in an object".into()));
    }
    if !json.starts_with('{') {
        return Ok("null");
    }
    let mut members: Members<&RawValue> =
        allowance::from_str(json).map_err(|error| invalid(format!("cannot be found: {error}")))?;
    Ok(members.remove(key).map_or("null", RawValue::get))
}

fn is_primitive(kind: &Value) -> bool {
    match kind {
        Value::Array(kinds) => kinds.iter().all(|kind| kind == "null" || is_primitive(kind)),
        kind => matches!(kind.as_str(), Some("string" | "integer" | "boolean")),
    }
}

fn count(schema: &mut Schema) -> usize {
    let mut marks = usize::from(schema.get(MARK).is_some());
    transform_subschemas(&mut |inner: &mut Schema| marks += count(inner), schema);
    marks
}
