//! Forms made from Rust types.

use std::{fmt, marker::PhantomData};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::question::{Answer, Question};
use crate::{
    schema::{
        Field, Rules, derive, fields,
        protocol::{ElicitParams, InputRequest},
        rules::{ArgumentType, Spelling},
    },
    wire::{
        Error, ErrorKind, RawJson,
        json::{self, Members},
    },
};

/// Asks the user to fill in a `T`: a struct of strings, numbers, booleans, unit enums, and `Vec`s of
/// unit enums. Doc comments describe the fields and title the variants.
///
/// The values pass through the client, so ask for secrets with a [`Link`](super::Link).
///
/// This is the specification's *elicitation* in form mode. Asking fails if the client lacks that
/// capability, or if `T` has a nested struct. An answer that is no `T` is refused, and never reaches the handler.
///
/// ```
/// use mcp_transports::{Context, Error, ask::Form};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Booking {
///     /// How many seats?
///     seats: u8,
/// }
///
/// async fn book(cx: Context, (): ()) -> Result<String, Error> {
///     let answer = cx.ask("booking", Form::<Booking>::new("A table for tonight")).await?;
///     Ok(answer.accepted().map_or("Not booked".into(), |it| format!("Booked for {}", it.seats)))
/// }
/// ```
#[doc(alias("elicitation", "elicit"))]
pub struct Form<T> {
    message: String,
    answer: PhantomData<fn() -> T>,
}

/// The schema of a form, with its fields in the order in which they are shown.
#[derive(Serialize, Deserialize)]
pub(super) struct Layout {
    r#type: String,
    pub(super) properties: Members<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    required: Vec<String>,
}

impl<T> Form<T> {
    /// `message` tells the user what is asked, and why.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), answer: PhantomData }
    }
}

impl<T: DeserializeOwned + JsonSchema> Question for Form<T> {
    type Answer = Answer<T>;

    fn request(&self) -> Result<InputRequest, Error> {
        let layout = layout::<T>().map_err(|reason| {
            Error::new(ErrorKind::Config, format!("The form {} {reason}", T::schema_name()))
        })?;
        ElicitParams::new(&self.message).requested_schema(RawJson::new(&layout)?).request()
    }

    fn read(result: &RawJson) -> Result<Answer<T>, String> {
        Answer::read(result, |content| {
            let accepted = derive::accepted::<T>();
            let kind = ArgumentType::of::<T>();
            Spelling::of(&accepted).check(&accepted, content, &kind)?;
            let content = Rules::derived(&accepted, &kind)?.check(content, &kind)?;
            json::parse(if derive::is_unit(&accepted) { "null" } else { &content })
        })
    }

    fn unanswered() -> Option<Answer<T>> {
        Some(Answer::Cancelled)
    }
}

fn layout<T: DeserializeOwned + JsonSchema>() -> Result<Layout, String> {
    // So that a rule which cannot be checked is found before the user is troubled.
    Rules::derived(&derive::accepted::<T>(), &ArgumentType::of::<T>())?;
    let mut layout =
        Layout { r#type: "object".into(), properties: Members::default(), required: vec![] };
    for Field { name, schema, required } in fields::<T>()? {
        let field = field(schema)
            .ok_or_else(|| format!("cannot show its field {name:?}: forms are flat"))?;
        layout.required.extend(required.then(|| name.clone()));
        layout.properties.0.push((name, field));
    }
    Ok(layout)
}

/// Rewrites a field into the few shapes that forms allow.
fn field(mut schema: Value) -> Option<Value> {
    let keywords = schema.as_object_mut()?;
    keywords.retain(|keyword, value| {
        keyword != "format"
            || matches!(value.as_str(), Some("email" | "uri" | "date" | "date-time"))
    });
    if let Some(variants) = keywords.remove("oneOf") {
        keywords.extend([("type".into(), "string".into()), ("oneOf".into(), choices(&variants)?)]);
    }
    match schema["type"].as_str()? {
        "string" | "number" | "integer" | "boolean" => {}
        "array"
            if schema["items"]["type"] == "string" && schema["items"].get("oneOf").is_none() =>
        {
            schema["items"] = json!({"type": "string", "enum": schema["items"].get("enum")?});
        }
        "array" => schema["items"] = json!({"anyOf": choices(schema["items"].get("oneOf")?)?}),
        _ => return None,
    }
    Some(schema)
}

/// schemars gives a documented variant a schema of its own, and gathers the others in an `enum`.
fn choices(variants: &Value) -> Option<Value> {
    let mut choices = Vec::new();
    for variant in variants.as_array()? {
        let values = match variant.get("const") {
            Some(value) => std::slice::from_ref(value),
            None => variant["enum"].as_array()?,
        };
        for value in values {
            let title = variant.get("title").or(variant.get("description")).unwrap_or(value);
            choices.push(json!({"const": value.as_str()?, "title": title}));
        }
    }
    Some(choices.into())
}

impl<T> fmt::Debug for Form<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Form").field("message", &self.message).finish_non_exhaustive()
    }
}
