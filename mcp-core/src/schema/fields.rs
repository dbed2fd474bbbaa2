//! Structs whose fields a person fills in: in a form, a prompt or a URI.

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned, Visitor, value::Error as Stop};
use serde_json::Value;

use super::{
    Rules,
    convert::converted,
    derive,
    rules::{ArgumentType, Spelling},
};
use crate::{schema::protocol::JsonObject, wire::json};

pub struct Field {
    pub name: String,
    pub schema: Value,
    pub required: bool,
}

/// The fields of `T` in the order of its definition, which some hosts take arguments in.
pub fn fields<T: DeserializeOwned + JsonSchema>() -> Result<Vec<Field>, String> {
    let root = derive::as_object(derive::accepted::<T>())?;
    let is_required =
        |name| root["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
    let mut fields: Vec<_> = (root["properties"].as_object().into_iter().flatten())
        .map(|(name, schema)| Field {
            name: name.clone(),
            schema: schema.clone(),
            required: is_required(name),
        })
        .collect();
    let mut order: &[&str] = &[];
    let _ = T::deserialize(FieldNames(&mut order));
    fields.sort_by_key(|field| order.iter().position(|name| *name == field.name));
    Ok(fields)
}

/// Notes the field names that a derived `Deserialize` announces. A schema's map has them sorted.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> de::Deserializer<'de> for FieldNames<'_> {
    type Error = Stop;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
        Err(de::Error::custom("only the names are wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        *self.0 = names;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Fills a struct from values that all arrive as text.
pub struct TextArguments {
    pub fields: Vec<Field>,
    schema: Value,
    spelling: Spelling,
    rules: Rules,
    takes_nothing: bool,
}

impl TextArguments {
    pub fn of<T: DeserializeOwned + JsonSchema>() -> Result<Self, String> {
        let accepted = derive::accepted::<T>();
        Ok(Self {
            fields: fields::<T>()?,
            rules: Rules::derived(&accepted, &ArgumentType::of::<T>())?,
            takes_nothing: derive::is_unit(&accepted),
            spelling: Spelling::of(&accepted),
            schema: accepted,
        })
    }

    pub fn read<T: DeserializeOwned>(&self, values: JsonObject) -> Result<T, String> {
        self.parse(self.converted(values)?)
    }

    /// The values in the types of their fields.
    pub fn converted(&self, mut values: JsonObject) -> Result<JsonObject, String> {
        for Field { name, schema, required } in &self.fields {
            let Some(value) = values.get(name) else { continue };
            // Hosts send a box that was left empty as empty text.
            if !required && value == "" {
                values.remove(name);
            } else if let Some(json) = converted(schema, &value.to_string()) {
                // What cannot be converted stays text, and is named in the error below.
                values.insert(name.clone(), json::parse(&json)?);
            }
        }
        Ok(values)
    }

    pub fn parse<T: DeserializeOwned>(&self, values: JsonObject) -> Result<T, String> {
        let text = if self.takes_nothing { Value::Null } else { values.into() }.to_string();
        let kind = ArgumentType::of::<T>();
        self.spelling.check(&self.schema, &text, &kind)?;
        json::parse(&self.rules.check(&text, &kind)?)
    }
}
