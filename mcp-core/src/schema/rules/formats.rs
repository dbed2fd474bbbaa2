//! Without a validator, whether the formats `email` and `uri` hold all the same, because the field's type checks
//! its own text, as `Url` does.
//!
//! The schema cannot tell. So the type is given a good text and a bad one in that place, and must treat them
//! differently.

use serde_json::{Value, json};

use super::ArgumentType;
use crate::schema::subschemas::{self, branches};

/// A good and a bad text for one format. They are equally long, since an error may name a column.
struct Sample {
    format: &'static str,
    good: &'static str,
    bad: &'static str,
}

const SAMPLES: [Sample; 2] = [
    Sample { format: "email", good: "a@b.example", bad: "no address!" },
    Sample { format: "uri", good: "https://b.example/", bad: "this is no address" },
];

/// The first format in `schema` that the type does not check.
pub(super) fn first_unchecked(
    schema: &Value,
    argument_type: &ArgumentType,
) -> Option<&'static str> {
    for Sample { format, good, bad } in SAMPLES {
        let with_good =
            Probe { root: schema, format, text: good }.values_for(schema, &mut Vec::new());
        let with_bad =
            Probe { root: schema, format, text: bad }.values_for(schema, &mut Vec::new());
        for (good, bad) in with_good.iter().zip(&with_bad) {
            if argument_type.refusal_of(good) == argument_type.refusal_of(bad) {
                return Some(format);
            }
        }
    }
    None
}

/// Builds arguments that have `text` where the schema `root` has `format`.
struct Probe<'a> {
    root: &'a Value,
    format: &'a str,
    text: &'a str,
}

impl<'a> Probe<'a> {
    /// A value for each place in `schema` that has the format, with the text there and nothing else. `ancestors` has
    /// the schemas on the way here, so that a schema which holds itself is entered once.
    fn values_for(&self, schema: &'a Value, ancestors: &mut Vec<&'a Value>) -> Vec<Value> {
        let mut values = Vec::new();
        for branch in branches(self.root, &[schema]) {
            if ancestors.iter().any(|ancestor| std::ptr::eq(*ancestor, branch)) {
                continue;
            }
            if branch["format"] == self.format {
                values.push(self.text.into());
            }
            ancestors.push(branch);
            let properties =
                subschemas::properties(branch).map(|(name, member)| (name.as_str(), member));
            // The key "0" suits a map of numbers as well as a map of texts.
            let map_entry = branch.get("additionalProperties").map(|member| ("0", member));
            for (name, member) in properties.chain(map_entry) {
                for value in self.values_for(member, ancestors) {
                    values.push(json!({name: value}));
                }
            }
            for item in subschemas::list(branch, "prefixItems").iter().chain(branch.get("items")) {
                for value in self.values_for(item, ancestors) {
                    values.push(json!([value]));
                }
            }
            ancestors.pop();
        }
        values
    }
}
