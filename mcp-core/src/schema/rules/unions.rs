//! Making a validator choose the same variant of a union as serde does.
//!
//! A union allows a value if any variant does. But serde takes the first variant that it can parse, and knows no rules.
//! So that variant's rules are the ones that must hold. Each union is rewritten as conditions: "if the value has the
//! shape of this variant, then it must keep the variant's rules". A *shape* is a schema without its rules.

use schemars::{Schema, transform::transform_subschemas};
use serde_json::{Value, json};

use super::keywords::rules_of;

/// The entry of `$defs` that holds the shape of the whole schema. References within shapes lead there.
const SHAPES: &str = "(shapes)";

/// Rewrites every union in `root`.
pub(super) fn as_serde_reads(root: &mut Schema) {
    let root_shape = shape(root.as_value());
    rewrite_unions(root);
    let definitions = root.ensure_object().entry("$defs").or_insert(json!({}));
    definitions[SHAPES] = root_shape;
}

/// Replaces `oneOf` and `anyOf` by conditions in `allOf`, in `schema` and all its parts.
fn rewrite_unions(schema: &mut Schema) {
    // Schemars writes `oneOf` for an enum with tags, and `anyOf` for one without.
    let tagged = schema.remove("oneOf");
    let untagged = schema.remove("anyOf");
    transform_subschemas(&mut rewrite_unions, schema);
    if let Some(Value::Array(variants)) = tagged {
        add_conditions(schema, tagged_conditions(variants));
    }
    if let Some(Value::Array(variants)) = untagged {
        add_conditions(schema, vec![untagged_condition(variants)]);
    }
}

/// With tags, at most one shape matches, so each variant has a condition of its own. The last asks for some match.
fn tagged_conditions(variants: Vec<Value>) -> Vec<Value> {
    let shapes: Vec<_> = variants.iter().map(shape).collect();
    let mut conditions = Vec::new();
    for (shape, variant) in shapes.iter().zip(variants) {
        conditions.push(json!({"if": shape, "then": rewritten(variant)}));
    }
    conditions.push(json!({"anyOf": shapes}));
    conditions
}

/// Without tags, the first shape that matches counts, so the conditions form one chain of `else`.
fn untagged_condition(variants: Vec<Value>) -> Value {
    let shapes: Vec<_> = variants.iter().map(shape).collect();
    // The end of the chain is reached only if no shape matches, and then gives the usual error of a union.
    let mut chain = json!({"anyOf": shapes});
    for (shape, variant) in shapes.iter().zip(variants).rev() {
        chain = json!({"if": shape, "then": rewritten(variant), "else": chain});
    }
    chain
}

/// `variant` with its own unions rewritten.
fn rewritten(mut variant: Value) -> Value {
    if let Ok(schema) = <&mut Schema>::try_from(&mut variant) {
        rewrite_unions(schema);
    }
    variant
}

fn add_conditions(schema: &mut Schema, conditions: Vec<Value>) {
    if let Value::Array(all) = schema.ensure_object().entry("allOf").or_insert(json!([])) {
        all.extend(conditions);
    }
}

/// The part of `schema` that serde looks at. Its own format stays, since that alone tells some variants apart, such as
/// a `Url` before a `String`.
fn shape(schema: &Value) -> Value {
    let mut shape = schema.clone();
    if let Ok(shape) = <&mut Schema>::try_from(&mut shape) {
        drop_rules(shape);
    }
    if let Some(format) = schema.get("format") {
        shape["format"] = format.clone();
    }
    shape
}

/// Removes all rules and formats, and leads references to the [`SHAPES`].
fn drop_rules(schema: &mut Schema) {
    let rules: Vec<_> = rules_of(schema).collect();
    for rule in rules {
        schema.remove(rule);
    }
    schema.remove("format");
    if let Some(Value::String(target)) = schema.get_mut("$ref") {
        *target = target.replacen('#', &format!("#/$defs/{SHAPES}"), 1);
    }
    transform_subschemas(&mut drop_rules, schema);
}
