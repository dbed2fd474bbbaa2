//! Without a validator, whether the formats `email` and `uri` hold all the same, because the field's type checks
//! its own text, as `Url` does.
//!
//! The schema cannot tell. So the type is given a good text and a bad one in that place, and must treat them
//! differently.

use serde_json::{Value, json};

use super::ArgumentType;
use crate::schema::convert::branches;

/// Each format with a good text and a bad one. They are equally long, since an error may name a column.
const SAMPLES: [(&str, &str, &str); 2] =
    [("email", "a@b.example", "no address!"), ("uri", "https://b.example/", "this is no address")];

/// The first format in `schema` that the type does not check.
pub(super) fn unchecked(schema: &Value, kind: &ArgumentType) -> Option<&'static str> {
    let refusal = |arguments: &Value| (kind.refusal)(&arguments.to_string());
    for (format, good, bad) in SAMPLES {
        let with_good =
            Placing { root: schema, format, text: good }.within(schema, &mut Vec::new());
        let with_bad = Placing { root: schema, format, text: bad }.within(schema, &mut Vec::new());
        if with_good.iter().zip(&with_bad).any(|(good, bad)| refusal(good) == refusal(bad)) {
            return Some(format);
        }
    }
    None
}

struct Placing<'a> {
    root: &'a Value,
    format: &'a str,
    text: &'a str,
}

impl<'a> Placing<'a> {
    /// A value for each place in `schema` that has the format, with the text there and nothing else. `around` has
    /// the schemas on the way here, so that one which holds itself is entered once.
    fn within(&self, schema: &'a Value, around: &mut Vec<&'a Value>) -> Vec<Value> {
        let mut values = Vec::new();
        for branch in branches(self.root, &[schema]) {
            if around.iter().any(|outer| std::ptr::eq(*outer, branch)) {
                continue;
            }
            if branch["format"] == self.format {
                values.push(self.text.into());
            }
            around.push(branch);
            let properties = branch["properties"].as_object().into_iter().flatten();
            let named = properties.map(|(name, inner)| (name.as_str(), inner));
            for (name, inner) in
                named.chain(branch.get("additionalProperties").map(|inner| ("0", inner)))
            {
                values.extend(
                    self.within(inner, around).into_iter().map(|value| json!({name: value})),
                );
            }
            let tuple = branch["prefixItems"].as_array().into_iter().flatten();
            for inner in tuple.chain(branch.get("items")) {
                values.extend(self.within(inner, around).into_iter().map(|value| json!([value])));
            }
            around.pop();
        }
        values
    }
}
