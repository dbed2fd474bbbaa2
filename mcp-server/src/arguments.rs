//! Checking the arguments of a tool or an event type against its input schema, and parsing them into the author's type.
//!
//! Wrong arguments never reach the author's function, and their error names the field wherever that can be known.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use mcp_core::{
    Context, Error, ErrorKind,
    exchange::Quoted,
    lists::{EVENTS, List, TOOLS},
    protocol::{EventType, Tool},
    schema::{
        Mirrors, Rules,
        convert::converted,
        derive, mistyped,
        nulls::without_nulls,
        rules::{ArgumentType, Spelling},
    },
    wire::json,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// How serde's message for a value of the wrong type begins when no path to the value stands before it.
///
/// Only the text tells this, since serde's errors have no kinds. The text decides nothing but whether a field's
/// name is added to the message: the arguments are refused either way.
const WRONG_TYPE_WITHOUT_PATH: &str = "invalid type";

/// The definition of something that takes arguments.
pub(crate) trait Definition {
    /// The list that it is in.
    fn list() -> &'static List;

    fn name(&self) -> &str;

    fn schema(&self) -> Option<&Value>;

    fn schema_mut(&mut self) -> &mut Option<Value>;
}

impl Definition for Tool {
    fn list() -> &'static List {
        &TOOLS
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn schema(&self) -> Option<&Value> {
        self.input_schema.as_ref()
    }

    fn schema_mut(&mut self) -> &mut Option<Value> {
        &mut self.input_schema
    }
}

impl Definition for EventType {
    fn list() -> &'static List {
        &EVENTS
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn schema(&self) -> Option<&Value> {
        self.input_schema.as_ref()
    }

    fn schema_mut(&mut self) -> &mut Option<Value> {
        &mut self.input_schema
    }
}

/// Reads the arguments of one tool or one event type.
pub(crate) struct ArgumentReader<D> {
    /// The definition, with the input schema that is advertised.
    definition: Arc<D>,
    /// The rules of the schema that the Rust type cannot express.
    rules: Rules,
    /// Catches members whose names are misspelled.
    spelling: Spelling,
    /// The arguments that an HTTP request must repeat in its headers.
    mirrors: Mirrors,
    /// Whether the function takes `()`, which serde reads from `null` alone.
    takes_unit: bool,
    /// Present if the input schema is derived. The advertised form of that does not show where a null is taken.
    exact_schema: Option<ExactSchema>,
}

/// The schema of exactly what the argument type accepts. Few tools ever need it, so it is not kept from the start.
struct ExactSchema {
    derive: fn() -> Value,
    derived: OnceLock<Value>,
}

impl<D: Definition> ArgumentReader<D> {
    /// A reader for `definition`, whose function takes the type `kind`, whose schema `derive_schema` makes. That becomes
    /// the input schema unless the definition brings its own. An error says what is wrong with the schema.
    pub(crate) fn new(
        mut definition: D,
        derive_schema: fn() -> Value,
        kind: &ArgumentType,
    ) -> Result<Self, String> {
        let derived = derive_schema();
        let exact_schema = definition
            .schema()
            .is_none()
            .then(|| ExactSchema { derive: derive_schema, derived: OnceLock::new() });
        let takes_unit = derive::is_unit(&derived);
        let (rules, schema) = match definition.schema_mut().take() {
            Some(given) => (Rules::given(&given), derive::rooted(given)),
            None => (Rules::derived(&derived, kind), derive::advertised(derived)),
        };
        let schema = schema?;
        let rules = rules?;
        let mirrors = Mirrors::of(&schema)?;
        let spelling = Spelling::of(&schema);
        *definition.schema_mut() = Some(schema);
        Ok(Self {
            definition: Arc::new(definition),
            rules,
            spelling,
            mirrors,
            takes_unit,
            exact_schema,
        })
    }

    pub(crate) fn definition(&self) -> &Arc<D> {
        &self.definition
    }

    /// Reads the `given` JSON. Only arguments that are wrong as they stand pay for a conversion to the schema's
    /// types, such as from `"1"` to `1`, and for a second attempt.
    pub(crate) fn read<A: DeserializeOwned + JsonSchema>(
        &self,
        given: &str,
        cx: &Context,
    ) -> Result<A, Error> {
        let error = match self.read_exactly(given, cx) {
            Ok(arguments) => return Ok(arguments),
            Err(error) => error,
        };
        if error.kind() == ErrorKind::Arguments
            && let Some(converted) = self.converted(given)
        {
            return self.read_exactly(&converted, cx);
        }
        Err(error)
    }

    /// The `given` JSON in the schema's types, and without the nulls that stand for absent members. It gives `None`
    /// if nothing changes.
    pub(crate) fn converted(&self, given: &str) -> Option<String> {
        let advertised = self.definition.schema()?;
        let in_right_types = converted(advertised, given);
        let arguments = in_right_types.as_deref().unwrap_or(given);
        if !arguments.contains("null") {
            return in_right_types;
        }
        let schema = match &self.exact_schema {
            Some(exact) => exact.derived.get_or_init(exact.derive),
            None => advertised,
        };
        without_nulls(schema, arguments).or(in_right_types)
    }

    fn read_exactly<A: DeserializeOwned + JsonSchema>(
        &self,
        arguments: &str,
        cx: &Context,
    ) -> Result<A, Error> {
        let arguments = self.check(arguments, &ArgumentType::of::<A>(), cx)?;
        let text = if self.takes_unit { "null" } else { &arguments };
        json::parse(text).map_err(|reason| self.refusal(self.naming_the_field(reason, &arguments)))
    }

    /// Checks all that parsing does not, and returns the JSON to parse.
    fn check<'a>(
        &self,
        arguments: &'a str,
        kind: &ArgumentType,
        cx: &Context,
    ) -> Result<Cow<'a, str>, Error> {
        if !self.mirrors.is_empty() && cx.headers().is_some() && cx.protocol_version().is_modern() {
            for (header, value) in &self.mirrors.values(arguments)? {
                cx.check_mirrored(header, value)?;
            }
        }
        // A request with a `requestState` continues a call that is no longer waiting, and must not start it anew.
        cx.check_state()?;
        if let Some(schema) = self.definition.schema() {
            self.spelling.check(schema, arguments, kind).map_err(|reason| self.refusal(reason))?;
        }
        self.rules.check(arguments, kind).map_err(|reason| self.refusal(reason))
    }

    /// Serde names no field of a tagged enum or a flattened struct, so this finds the field in the schema.
    fn naming_the_field(&self, reason: String, arguments: &str) -> String {
        if reason.starts_with(WRONG_TYPE_WITHOUT_PATH)
            && let Some(schema) = self.definition.schema()
            && let Some(field) = mistyped(schema, arguments)
        {
            return format!("{field}: {reason}");
        }
        reason
    }

    fn refusal(&self, reason: String) -> Error {
        let name = Quoted(self.definition.name());
        let noun = D::list().noun;
        Error::new(
            ErrorKind::Arguments,
            format!("Invalid arguments for the {noun} {name}: {reason}"),
        )
    }
}
