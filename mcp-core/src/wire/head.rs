//! The members of a request's params that the protocol itself reads. They are found in the same
//! pass that checks the message, and stay raw until they are needed.

use std::{fmt, marker::PhantomData, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::value::RawValue;

/// A member of the params, or of their `_meta`.
#[derive(Clone, Copy)]
pub(crate) enum Member {
    Name,
    Uri,
    Arguments,
    Answers,
    State,
    Version,
    Capabilities,
    LogLevel,
    TraceParent,
    ProgressToken,
}

/// Where each [`Member`] lies in a text. Empty if it is absent or null.
pub(super) type Spans = [Range<u32>; Member::ProgressToken as usize + 1];

#[derive(Deserialize)]
pub(super) struct Head<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    uri: Option<&'a RawValue>,
    arguments: Option<&'a RawValue>,
    #[serde(rename = "inputResponses")]
    answers: Option<&'a RawValue>,
    #[serde(rename = "requestState")]
    state: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<Object<Meta<'a>>>,
}

#[derive(Default, Deserialize)]
struct Meta<'a> {
    #[serde(borrow, rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/logLevel")]
    log_level: Option<&'a RawValue>,
    traceparent: Option<&'a RawValue>,
    #[serde(rename = "progressToken")]
    progress_token: Option<&'a RawValue>,
}

impl Head<'_> {
    /// `text` is what this was parsed from. It gives nothing if that is 4 GiB or more.
    pub(super) fn spans(self, text: &str) -> Option<Spans> {
        u32::try_from(text.len()).ok()?;
        let Self { name, uri, arguments, answers, state, meta } = self;
        let Meta { version, capabilities, log_level, traceparent, progress_token } =
            meta.map(|it| it.0).unwrap_or_default();
        // In the order of `Member`.
        let found = [
            name,
            uri,
            arguments,
            answers,
            state,
            version,
            capabilities,
            log_level,
            traceparent,
            progress_token,
        ];
        Some(found.map(|value| {
            value.map_or(0..0, |value| {
                let start = value.get().as_ptr().addr() - text.as_ptr().addr();
                start as u32..(start + value.get().len()) as u32
            })
        }))
    }
}

/// A struct that only an object will fill. Left alone, serde takes an array too.
pub(super) struct Object<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fill<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fill<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_map(Fill(PhantomData)).map(Self)
    }
}
