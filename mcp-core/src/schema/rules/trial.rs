//! Finding the field that a `#[serde(alias)]` stands for, so that `aliases` can apply that field's rules.
//!
//! Serde lists no aliases, but it names the field when a member is given twice. So the arguments are parsed on trial,
//! with the members in question repeated.
//!
//! Untagged enums and flattened options swallow their errors, so the error is noted where it is made.

use std::{cell::Cell, fmt::Display};

use serde::de::{
    self, DeserializeOwned, IntoDeserializer, Visitor,
    value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
};
use serde_json::{Number, Value};

use crate::schema::protocol::JsonObject;

thread_local! {
    /// The first field that serde has found to be a duplicate, in the trial that runs on this thread.
    static DUPLICATE: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Tells by its object and its name whether a member is to be given twice.
pub(super) type IsDoubled<'a> = &'a dyn Fn(&JsonObject, &str) -> bool;

/// What the type has made of a trial.
pub(super) enum Outcome {
    /// It ignores the doubled members.
    Parsed,
    /// It takes a doubled member for this field.
    Duplicate(&'static str),
    /// It refuses the arguments for another reason.
    Failed,
}

/// Parses `value` into a `T`, and gives each member twice that `is_doubled` picks.
pub(super) fn run<T: DeserializeOwned>(value: &Value, is_doubled: IsDoubled<'_>) -> Outcome {
    DUPLICATE.set(None);
    let is_parsed = T::deserialize(Trial { value, is_doubled }).is_ok();
    match DUPLICATE.get() {
        Some(field) => Outcome::Duplicate(field),
        None if is_parsed => Outcome::Parsed,
        None => Outcome::Failed,
    }
}

/// The error of a trial. Nobody reads its reason, so it keeps none.
#[derive(Debug, thiserror::Error)]
#[error("the trial has failed")]
struct TrialError;

impl de::Error for TrialError {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }

    fn duplicate_field(field: &'static str) -> Self {
        if DUPLICATE.get().is_none() {
            DUPLICATE.set(Some(field));
        }
        Self
    }
}

/// A deserializer of a `Value` that gives some members twice.
#[derive(Clone, Copy)]
struct Trial<'a> {
    value: &'a Value,
    is_doubled: IsDoubled<'a>,
}

impl<'a> Trial<'a> {
    /// The members of `object`, with the doubled ones repeated.
    fn members(self, object: &'a JsonObject) -> impl de::MapAccess<'a, Error = TrialError> {
        MapDeserializer::new(object.iter().flat_map(move |(name, value)| {
            let times = if (self.is_doubled)(object, name) { 2 } else { 1 };
            std::iter::repeat_n((Name(name), Self { value, ..self }), times)
        }))
    }
}

impl<'a> de::Deserializer<'a> for Trial<'a> {
    type Error = TrialError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, TrialError> {
        match self.value {
            Value::Array(items) => visitor
                .visit_seq(SeqDeserializer::new(items.iter().map(|value| Self { value, ..self }))),
            Value::Object(object) => visitor.visit_map(self.members(object)),
            scalar => scalar.deserialize_any(visitor).map_err(|_| TrialError),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, TrialError> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TrialError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TrialError> {
        match self.value {
            Value::Object(object) => {
                visitor.visit_enum(MapAccessDeserializer::new(self.members(object)))
            }
            other => other.deserialize_enum(name, variants, visitor).map_err(|_| TrialError),
        }
    }

    // With serde_json's `arbitrary_precision`, `deserialize_any` may give a number as a map, which a float refuses.
    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, TrialError> {
        self.value.deserialize_f64(visitor).map_err(|_| TrialError)
    }

    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, TrialError> {
        self.deserialize_f64(visitor)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, TrialError> for Trial<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A member's name, which as the key of a map may stand for a number.
#[derive(Clone, Copy)]
struct Name<'a>(&'a str);

/// Defines methods that read the name as a number.
macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, TrialError> {
            let number: Number = self.0.parse().map_err(|_| TrialError)?;
            number.$method(visitor).map_err(|_| TrialError)
        }
    )*};
}

impl<'a> de::Deserializer<'a> for Name<'a> {
    type Error = TrialError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, TrialError> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TrialError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, TrialError> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i128 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct
        map struct identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, TrialError> for Name<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
