//! The macro behind the protocol's structs.
//!
//! It stands in for `#[serde(flatten)]`, which would keep unknown members too, but is slow, cannot
//! hold raw JSON, and breaks when any crate turns on serde_json's `arbitrary_precision`.

use serde::{Serialize, Serializer, de::DeserializeOwned, ser::SerializeMap};

use crate::wire::{RawJson, json::Members};

/// A struct made by [`object!`].
pub(super) trait Object: DeserializeOwned {
    fn write_members<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error>;
    fn unknown(&mut self) -> &mut Members;

    /// Writes the struct as the variant `tag` of a union that `type` tells apart.
    fn write_tagged<S: Serializer>(&self, tag: &str, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", tag)?;
        self.write_members(&mut map)?;
        map.end()
    }

    fn read_tagged(json: &RawJson) -> Result<Self, crate::wire::Error> {
        let mut object: Self = json.parse()?;
        object.unknown().remove("type");
        Ok(object)
    }
}

/// A member's name, copied only if it has escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Key<'a>(#[serde(borrow)] pub(super) std::borrow::Cow<'a, str>);

/// The `type` member of a union.
#[derive(Serialize, serde::Deserialize)]
pub(super) struct Tag {
    pub(super) r#type: String,
}

/// Defines a struct with `new` for its required members and a setter for each optional one.
/// A null member is read as absent, an absent one is not written, and unknown ones are kept.
/// `or` gives the JSON that [`repair`](super::repair) puts in for a required member that is left out.
/// `merged by` names the function with which a setter keeps a part of the value that it replaces.
macro_rules! object {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident {
            $($(#[$required_doc:meta])* $required:ident: $required_type:ty = $required_key:literal $(or $default:literal)?,)*
        } optional {
            $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty = $optional_key:literal $(merged by $merge:path)?,)*
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$required_doc])* pub $required: $required_type,)*
            $($(#[$optional_doc])* pub $optional: Option<$optional_type>,)*
            unknown: $crate::wire::json::Members,
        }

        impl $name {
            /// A value with its required members only.
            #[allow(clippy::new_without_default)]
            pub fn new($($required: impl Into<$required_type>),*) -> Self {
                Self {
                    $($required: $required.into(),)*
                    $($optional: None,)*
                    unknown: Default::default(),
                }
            }

            $(
                $(#[$optional_doc])*
                #[must_use]
                pub fn $optional(mut self, $optional: impl Into<$optional_type>) -> Self {
                    let value = $optional.into();
                    $(let value = $merge(self.$optional.take(), value);)?
                    self.$optional = Some(value);
                    self
                }
            )*
        }

        const _: () = {
            use serde::{de, ser::SerializeMap};
            use $crate::schema::protocol::{
                form::{Absent, Field, Form, HasForm},
                object::Object,
            };

            impl HasForm for $name {
                const FORM: Form = Form::Struct(&[
                    $(Field {
                        key: $required_key,
                        form: &<$required_type>::FORM,
                        absent: [$(Absent::Means($default),)? Absent::Malformed][0],
                    },)*
                    $(Field { key: $optional_key, form: &<$optional_type>::FORM, absent: Absent::Allowed },)*
                ]);
            }

            impl Object for $name {
                fn write_members<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
                    $(map.serialize_entry($required_key, &self.$required)?;)*
                    $(if let Some(value) = &self.$optional {
                        map.serialize_entry($optional_key, value)?;
                    })*
                    self.unknown.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))
                }

                fn unknown(&mut self) -> &mut $crate::wire::json::Members {
                    &mut self.unknown
                }
            }

            impl serde::Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                    let mut map = out.serialize_map(None)?;
                    self.write_members(&mut map)?;
                    map.end()
                }
            }

            struct Reader;

            impl<'de> de::Visitor<'de> for Reader {
                type Value = $name;

                fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.write_str("an object")
                }

                fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                    $(let mut $required = None;)*
                    $(let mut $optional = None;)*
                    let mut unknown = Vec::new();
                    while let Some($crate::schema::protocol::object::Key(key)) = map.next_key()? {
                        match &*key {
                            $($required_key => $required = Some(map.next_value()?),)*
                            $($optional_key => $optional = map.next_value()?,)*
                            _ => unknown.push((key.into(), map.next_value()?)),
                        }
                    }
                    Ok($name {
                        $($required: $required
                            .ok_or_else(|| de::Error::missing_field($required_key))?,)*
                        $($optional,)*
                        unknown: $crate::wire::json::Members::new(unknown),
                    })
                }
            }

            impl<'de> serde::Deserialize<'de> for $name {
                fn deserialize<D: de::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                    input.deserialize_map(Reader)
                }
            }
        };
    )*};
}

pub(super) use object;
