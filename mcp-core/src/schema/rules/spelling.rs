//! Arguments that are all but named right, as `dryRun` for `dry_run`.
//!
//! Serde ignores a name that it does not know, so the tool would run as if that argument had been left out. Such
//! a call is refused. It is not mended, since middleware in front has judged it by the names that it came with.

use std::collections::BTreeSet;

use memchr::{memchr_iter, memrchr};
use serde_json::Value;

use super::ArgumentType;
use crate::{
    schema::convert::branches,
    wire::{Quoted, allowance, names::is_slip_for},
};

/// How many different wrong names a call may have that all turn out to be aliases.
const MAX_ALIASES: usize = 32;

/// The properties of a schema, at any depth, that may be left out. For any other, its absence is an error.
pub struct Spelling {
    optional: Vec<String>,
}

/// A member that the object at `pointer` has under the name `given`, where its schema has `meant`.
struct Slip {
    pointer: String,
    given: String,
    meant: String,
}

impl Spelling {
    pub fn of(schema: &Value) -> Self {
        let mut optional = BTreeSet::new();
        collect_optional(schema, &mut optional);
        Self { optional: optional.into_iter().collect() }
    }

    pub fn check(
        &self,
        schema: &Value,
        arguments: &str,
        kind: &ArgumentType,
    ) -> Result<(), String> {
        if self.optional.is_empty() || !self.may_have_slip(arguments) {
            return Ok(());
        }
        let arguments: Value = allowance::from_str(arguments).map_err(|error| error.to_string())?;
        let mut slips = Vec::new();
        find_slips(schema, &[schema], &arguments, &mut Vec::new(), &mut slips);
        for (count, slip) in slips.iter().enumerate() {
            if count == MAX_ALIASES || !slip.is_alias(&arguments, kind) {
                let given = Quoted(&slip.given);
                let meant = Quoted(&slip.meant);
                return Err(format!("there is no argument {given}; write {meant}"));
            }
        }
        Ok(())
    }

    /// Looks at whatever is in quotes before a colon, which spares a call with none from being parsed twice.
    fn may_have_slip(&self, arguments: &str) -> bool {
        let bytes = arguments.as_bytes();
        memchr_iter(b':', bytes).any(|colon| {
            let Some(before) = bytes[..colon].trim_ascii_end().strip_suffix(b"\"") else {
                return false;
            };
            let key = &before[memrchr(b'"', before).map_or(0, |quote| quote + 1)..];
            self.optional.iter().any(|name| is_slip_for(key, name.as_bytes()))
        })
    }
}

impl Slip {
    /// The schema shows no `#[serde(alias)]`. A type that has one takes either name, but not both.
    fn is_alias(&self, arguments: &Value, kind: &ArgumentType) -> bool {
        let refusal = |keeps_given: bool| {
            let mut arguments = arguments.clone();
            let object = arguments.pointer_mut(&self.pointer)?.as_object_mut()?;
            object.insert(self.meant.clone(), object.get(&self.given)?.clone());
            if !keeps_given {
                object.remove(&self.given);
            }
            (kind.refusal)(&arguments.to_string())
        };
        refusal(true)
            .is_some_and(|reason| reason.contains("duplicate field") || refusal(false).is_none())
    }
}

fn collect_optional(schema: &Value, optional: &mut BTreeSet<String>) {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let names = schema["properties"].as_object().into_iter().flat_map(|members| members.keys());
    optional.extend(names.filter(|name| !required.iter().any(|other| other == *name)).cloned());
    match schema {
        Value::Object(members) => {
            members.values().for_each(|part| collect_optional(part, optional))
        }
        Value::Array(parts) => parts.iter().for_each(|part| collect_optional(part, optional)),
        _ => {}
    }
}

/// Adds the first slip of each spelling. `value` lies at `path`, and is described by `schemas`.
fn find_slips(
    root: &Value,
    schemas: &[&Value],
    value: &Value,
    path: &mut Vec<String>,
    slips: &mut Vec<Slip>,
) {
    let schemas = branches(root, schemas);
    if schemas.is_empty() || slips.len() > MAX_ALIASES {
        return;
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        let inner = schemas
            .iter()
            .filter_map(|schema| schema["prefixItems"].get(index).or(schema.get("items")));
        path.push(format!("/{index}"));
        find_slips(root, &inner.collect::<Vec<_>>(), item, path, slips);
        path.pop();
    }
    for (given, member) in value.as_object().into_iter().flatten() {
        let inner = schemas.iter().filter_map(|schema| {
            schema["properties"].get(given).or(schema.get("additionalProperties"))
        });
        let inner: Vec<_> = inner.collect();
        if !inner.is_empty() {
            path.push(format!("/{}", given.replace('~', "~0").replace('/', "~1")));
            find_slips(root, &inner, member, path, slips);
            path.pop();
            continue;
        }
        let mut names = schemas
            .iter()
            .filter_map(|schema| schema["properties"].as_object())
            .flat_map(|members| members.keys());
        if let Some(meant) = names.find(|name| is_slip_for(given.as_bytes(), name.as_bytes()))
            && slips.len() <= MAX_ALIASES
            && !slips.iter().any(|slip| slip.given == *given)
        {
            slips.push(Slip { pointer: path.concat(), given: given.clone(), meant: meant.clone() });
        }
    }
}
