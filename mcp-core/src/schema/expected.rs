//! Checking structured output against its schema. Its shape is always checked, and with the `validate`
//! feature every other rule is too.

use serde_json::Value;

use crate::wire::json;

/// A schema can refer to itself, and a server's can be made to branch without end.
const MAX_DEPTH: usize = 256;
const STEPS_FOR_A_BYTE: usize = 64;

pub struct Expected {
    schema: Value,
    #[cfg(feature = "validate")]
    validator: std::sync::OnceLock<Option<jsonschema::Validator>>,
    /// The validator has no limit on its steps, so it gets no peer's references.
    #[cfg(feature = "validate")]
    is_trusted: bool,
}

/// The way to a wrong value, from the inside out, and what is wrong with it.
struct Misfit(Vec<String>, String);

struct Walk<'a> {
    root: &'a Value,
    steps_left: usize,
}

impl Expected {
    #[cfg_attr(not(feature = "validate"), expect(unused_variables))]
    pub fn new(schema: Value, is_trusted: bool) -> Self {
        Self {
            schema,
            #[cfg(feature = "validate")]
            validator: Default::default(),
            #[cfg(feature = "validate")]
            is_trusted,
        }
    }

    /// Names the field that is wrong. Output that is too deep or too large to be read as a whole passes.
    pub fn check(&self, text: &str) -> Result<(), String> {
        let Ok(output) = json::parse::<Value>(text) else { return Ok(()) };
        let mut walk =
            Walk { root: &self.schema, steps_left: STEPS_FOR_A_BYTE * (text.len() + 100) };
        walk.check(&self.schema, &output, 0).map_err(|Misfit(mut path, reason)| {
            path.reverse();
            json::shorten(if path.is_empty() {
                reason
            } else {
                format!("{}: {reason}", path.join("."))
            })
        })?;
        #[cfg(feature = "validate")]
        if let Some(validator) = self.validator.get_or_init(|| self.compile()) {
            validator
                .validate(&output)
                .map_err(|error| super::rules::validator::explain(&error))?;
        }
        Ok(())
    }

    #[cfg(feature = "validate")]
    fn compile(&self) -> Option<jsonschema::Validator> {
        let text = self.schema.to_string();
        let is_plain = ["\"$ref\"", "Ref\"", "\"nullable\""].iter().all(|it| !text.contains(it));
        let options = jsonschema::options().offline().should_validate_formats(false);
        (self.is_trusted || is_plain).then(|| options.build(&self.schema).ok())?
    }
}

impl Walk<'_> {
    fn check(&mut self, schema: &Value, value: &Value, depth: usize) -> Result<(), Misfit> {
        self.steps_left = self.steps_left.saturating_sub(1);
        // OpenAPI's way to allow null is in use.
        if self.steps_left == 0
            || depth == MAX_DEPTH
            || value.is_null() && schema["nullable"] == true
        {
            return Ok(());
        }
        check_itself(schema, value).map_err(|reason| Misfit(Vec::new(), reason))?;
        let (root, depth) = (self.root, depth + 1);
        let target = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
        for part in target.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()) {
            self.check(part, value, depth)?;
        }
        for variants in ["anyOf", "oneOf"].into_iter().filter_map(|it| schema[it].as_array()) {
            let misfits: Option<Vec<_>> =
                variants.iter().map(|it| self.check(it, value, depth).err()).collect();
            // The variant that was meant has the right tag, and is wrong furthest inside.
            let rank =
                |Misfit(path, reason): &Misfit| (!reason.starts_with(NOT_LISTED), path.len());
            misfits.and_then(|all| all.into_iter().rev().max_by_key(rank)).map_or(Ok(()), Err)?;
        }
        let rest = schema
            .get("additionalProperties")
            .filter(|_| schema.get("patternProperties").is_none());
        let mut members: Vec<_> = (value.as_object().into_iter().flatten())
            .filter_map(|(name, member)| {
                Some((name, schema["properties"].get(name).or(rest)?, member))
            })
            .collect();
        members.sort_by_key(|(_, schema, _)| schema.get("const").is_none());
        for (name, schema, member) in members {
            self.check(schema, member, depth).map_err(|misfit| misfit.within(name))?;
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            let schema = schema["prefixItems"].get(index).unwrap_or(&schema["items"]);
            self.check(schema, item, depth).map_err(|misfit| misfit.within(index))?;
        }
        let mut required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing = required.find(|name| value.is_object() && value.get(name).is_none());
        missing.map_or(Ok(()), |name| Err(Misfit(vec![name.into()], "it is missing".into())))
    }
}

impl Misfit {
    fn within(mut self, step: impl ToString) -> Self {
        self.0.push(step.to_string());
        self
    }
}

/// The member of an object whose type the schema does not allow. Null stands for an absent one.
pub fn mistyped(schema: &Value, text: &str) -> Option<String> {
    let members: super::protocol::JsonObject = json::parse(text).ok()?;
    let is_wrong = |(name, member): &(String, Value)| {
        let outcome = check_itself(&schema["properties"][name], member);
        !member.is_null() && outcome.is_err_and(|reason| !reason.starts_with(NOT_LISTED))
    };
    Some(members.into_iter().find(is_wrong)?.0)
}

const NOT_LISTED: &str = "it is not one of";

fn check_itself(schema: &Value, value: &Value) -> Result<(), String> {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let list = |keyword| {
        schema
            .get(keyword)
            .map(|it: &Value| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
    };
    let is_kind = |name: &Value| name == kind || name == "number" && kind == "integer";
    let is_same = |other: &Value| {
        other == value || other.as_f64().is_some_and(|it| Some(it) == value.as_f64())
    };
    let listed = schema.get("const").map(std::slice::from_ref).or_else(|| list("enum"));
    if *schema == false {
        Err("it is not allowed".into())
    } else if let Some(kinds) = list("type").filter(|kinds| !kinds.iter().any(is_kind)) {
        let is_lost_number = value.is_null() && kinds.iter().any(|it| it == "number");
        let found = if is_lost_number { "null, as NaN and infinity are in JSON" } else { kind };
        Err(format!("expected {}, but it is {found}", schema["type"]))
    } else if let Some(listed) = listed.filter(|listed| !listed.iter().any(is_same)) {
        Err(format!("{NOT_LISTED} {}", Value::from(listed)))
    } else {
        Ok(())
    }
}
