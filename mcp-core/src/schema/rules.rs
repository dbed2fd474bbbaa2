//! The rules of an input schema that parsing into the argument type does not enforce.

use schemars::{Schema, transform::transform_subschemas};
use serde_json::Value;

const NEEDS_FEATURE: &str = r#"which is enforced only with features = ["validate"] in Cargo.toml"#;

/// Empty for most tools, whose arguments are checked by being parsed.
#[derive(Default)]
pub(crate) struct Rules(#[cfg(feature = "validate")] Option<jsonschema::Validator>);

impl Rules {
    /// The rules that attributes such as `#[schemars(range(max = 9))]` put in a derived schema.
    pub(crate) fn derived(schema: &Value) -> Result<Self, String> {
        let rule = Schema::try_from(schema.clone()).ok().and_then(|mut root| first_rule(&mut root));
        match rule {
            None => Ok(Self::default()),
            Some(_) if cfg!(feature = "validate") => Self::given(schema),
            Some(rule) => Err(format!("has the rule {rule}, {NEEDS_FEATURE}")),
        }
    }

    #[cfg(feature = "validate")]
    pub(crate) fn given(schema: &Value) -> Result<Self, String> {
        // Built with no retriever, so a remote `$ref` is an error and is never fetched.
        let validator = jsonschema::options().offline().build(schema);
        validator
            .map(|it| Self(Some(it)))
            .map_err(|error| format!("has a bad input schema: {error}"))
    }

    #[cfg(not(feature = "validate"))]
    pub(crate) fn given(_: &Value) -> Result<Self, String> {
        Err(format!("has its own input schema, {NEEDS_FEATURE}"))
    }

    #[cfg(feature = "validate")]
    pub(crate) fn check(&self, arguments: &str) -> Result<(), String> {
        let Some(validator) = &self.0 else { return Ok(()) };
        validator.validate(&crate::wire::json::parse(arguments)?).map_err(|error| {
            let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
            crate::wire::json::shorten(if path.is_empty() {
                error.to_string()
            } else {
                format!("{path}: {error}")
            })
        })
    }

    #[cfg(not(feature = "validate"))]
    pub(crate) fn check(&self, _: &str) -> Result<(), String> {
        Ok(())
    }
}

/// A keyword in `schema` that says more than a Rust type does.
fn first_rule(schema: &mut Schema) -> Option<&'static str> {
    const RULES: [&str; 19] = [
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
        "maxLength",
        "pattern",
        "minItems",
        "maxItems",
        "uniqueItems",
        "contains",
        "minProperties",
        "maxProperties",
        "propertyNames",
        "dependentRequired",
        "dependentSchemas",
        "not",
        "if",
    ];
    let natural = match schema.get("format").and_then(Value::as_str) {
        Some("uint8") => [Some(0), Some(255)],
        Some("uint16") => [Some(0), Some(65_535)],
        Some("int8") => [Some(-128), Some(127)],
        Some("int16") => [Some(-32_768), Some(32_767)],
        Some(format) if format.starts_with("uint") => [Some(0), None],
        _ => [None, None],
    };
    let is_natural = |index: usize, bound: &Value| {
        natural.get(index).copied().flatten().is_some_and(|natural: i64| *bound == natural)
    };
    let mut found = (RULES.into_iter().enumerate())
        .find(|(index, rule)| schema.get(*rule).is_some_and(|bound| !is_natural(*index, bound)))
        .map(|(_, rule)| rule);
    transform_subschemas(
        &mut |inner: &mut Schema| found = found.or_else(|| first_rule(inner)),
        schema,
    );
    found
}
