//! The rules of an input schema that parsing into the argument type does not enforce.

#[cfg(feature = "validate")]
mod aliases;
#[cfg(not(feature = "validate"))]
mod formats;
mod spelling;
#[cfg(feature = "validate")]
mod trial;
#[cfg(feature = "validate")]
mod unions;
#[cfg(feature = "validate")]
pub(super) mod validator;
#[cfg(feature = "validate")]
mod variants;

use std::borrow::Cow;

use schemars::{Schema, transform::transform_subschemas};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::spelling::Spelling;

#[cfg(not(feature = "validate"))]
const NEEDS_FEATURE: &str = r#"which is enforced only with features = ["validate"] in Cargo.toml"#;
/// The formats that are rules. Any other is left to the type that has it.
const FORMATS: [&str; 2] = ["email", "uri"];

/// What the check can ask of the type that the arguments are for.
pub struct ArgumentType {
    /// Says why it refuses a text, if it does.
    refusal: fn(&str) -> Option<String>,
    #[cfg(feature = "validate")]
    trial: fn(&Value, trial::Doubled<'_>) -> trial::Outcome,
}

impl ArgumentType {
    pub fn of<T: DeserializeOwned>() -> Self {
        Self {
            #[cfg(feature = "validate")]
            refusal: |text| Some(crate::wire::allowance::from_str::<T>(text).err()?.to_string()),
            #[cfg(not(feature = "validate"))]
            refusal: |text| crate::wire::json::parse::<T>(text).err(),
            #[cfg(feature = "validate")]
            trial: trial::run::<T>,
        }
    }
}

/// Empty for most tools, whose arguments are checked by being parsed.
#[derive(Default)]
pub struct Rules {
    #[cfg(feature = "validate")]
    checker: Option<validator::Checker>,
}

impl Rules {
    /// The rules that attributes such as `#[schemars(range(max = 9))]` put in a derived schema.
    #[cfg_attr(feature = "validate", expect(unused_variables))]
    pub fn derived(schema: &Value, kind: &ArgumentType) -> Result<Self, String> {
        match (find(schema, |it| rules_of(it).next()), find(schema, format_of)) {
            (None, None) => Ok(Self::default()),
            #[cfg(feature = "validate")]
            _ => Ok(Self { checker: Some(validator::Checker::derived(schema)?) }),
            #[cfg(not(feature = "validate"))]
            (None, Some(_)) => match formats::unchecked(schema, kind) {
                Some(format) => Err(format!("has the format {format}, {NEEDS_FEATURE}")),
                None => Ok(Self::default()),
            },
            #[cfg(not(feature = "validate"))]
            (Some(rule), _) => {
                let mut fields = schema["properties"].as_object().into_iter().flatten();
                let field =
                    fields.find(|(_, field)| find(field, |it| rules_of(it).next()) == Some(rule));
                let place =
                    field.map(|(name, _)| format!(" in its field {name:?}")).unwrap_or_default();
                Err(format!("has the rule {rule}{place}, {NEEDS_FEATURE}"))
            }
        }
    }

    #[cfg(feature = "validate")]
    pub fn given(schema: &Value) -> Result<Self, String> {
        Ok(Self { checker: Some(validator::Checker::given(schema)?) })
    }

    #[cfg(not(feature = "validate"))]
    pub fn given(_: &Value) -> Result<Self, String> {
        Err(format!("has its own input schema, {NEEDS_FEATURE}"))
    }

    /// The arguments as they are to be parsed, if they keep the rules.
    #[cfg_attr(not(feature = "validate"), expect(unused_variables))]
    pub fn check<'a>(
        &self,
        arguments: &'a str,
        kind: &ArgumentType,
    ) -> Result<Cow<'a, str>, String> {
        #[cfg(feature = "validate")]
        if let Some(checker) = &self.checker {
            return checker.check(arguments, kind);
        }
        Ok(arguments.into())
    }
}

/// What `look` first finds in `schema` or a part of it.
fn find(schema: &Value, look: fn(&Schema) -> Option<&'static str>) -> Option<&'static str> {
    fn visit(
        schema: &mut Schema,
        look: fn(&Schema) -> Option<&'static str>,
    ) -> Option<&'static str> {
        let mut found = look(schema);
        transform_subschemas(
            &mut |inner: &mut Schema| found = found.or_else(|| visit(inner, look)),
            schema,
        );
        found
    }
    visit(&mut Schema::try_from(schema.clone()).ok()?, look)
}

fn format_of(schema: &Schema) -> Option<&'static str> {
    FORMATS.into_iter().find(|format| schema.get("format").is_some_and(|it| it == format))
}

/// The keywords of `schema` itself that say more than a Rust type does.
fn rules_of(schema: &Schema) -> impl Iterator<Item = &'static str> {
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
    let range = match schema.get("format").and_then(Value::as_str) {
        Some("uint8") => [Some(0), Some(255)],
        Some("uint16") => [Some(0), Some(65_535)],
        Some("int8") => [Some(-128), Some(127)],
        Some("int16") => [Some(-32_768), Some(32_767)],
        Some(format) if format.starts_with("uint") => [Some(0), None],
        _ => [None, None],
    };
    let tuple = schema.get("prefixItems").and_then(Value::as_array).map(|it| it.len() as i64);
    let natural = move |rule| match rule {
        "minimum" => range[0],
        "maximum" => range[1],
        "minItems" | "maxItems" => tuple,
        _ => None,
    };
    RULES.into_iter().filter(move |rule| {
        schema.get(*rule).is_some_and(|bound| natural(rule).is_none_or(|it| *bound != it))
    })
}
