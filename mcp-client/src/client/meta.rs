//! A request's `_meta`: what the revision calls for, and what the caller adds.

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::value::RawValue;

use super::ClientConfig;
use mcp_core::{
    Error, Id, ProtocolVersion, RawJson, Request,
    exchange::Quoted,
    wire::{allowance, json::Members, key},
};

const PROGRESS: &str = "progressToken";

type Given<'a> = Members<&'a RawValue>;

/// An object of the members that were given, and then of one more, if there is one.
struct Extended<'a, T> {
    given: Given<'a>,
    last: Option<(&'a str, T)>,
}

impl<T: Serialize> Serialize for Extended<'_, T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        self.given.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        self.last.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

/// The params without `_meta`, and the entries of that.
fn split(params: &Option<RawJson>) -> Result<(Given<'_>, Given<'_>), Error> {
    let mut params: Given = allowance::from_str(params.as_ref().map_or("{}", RawJson::as_str))?;
    let meta = params.remove("_meta").map(|meta| allowance::from_str::<Option<_>>(meta.get()));
    Ok((params, meta.transpose()?.flatten().unwrap_or_default()))
}

pub(super) fn with_entry(
    request: &Request,
    key: &str,
    value: &impl Serialize,
) -> Result<Request, Error> {
    let raw = request.raw_params();
    let (params, mut meta) = split(&raw)?;
    meta.remove(key);
    let meta = Extended { given: meta, last: Some((key, value)) };
    Request::new(request.method().clone(), &Extended { given: params, last: Some(("_meta", meta)) })
}

pub(super) fn with_trace(
    mut request: Request,
    fields: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
) -> Result<Request, Error> {
    for (name, value) in fields {
        let name = name.as_ref().trim().to_ascii_lowercase();
        let value = String::from_utf8_lossy(value.as_ref().trim_ascii());
        let value = match &*name {
            "traceparent" if is_traceparent(&value) => value.to_ascii_lowercase(),
            "traceparent" => {
                tracing::warn!("left out the malformed traceparent {}", Quoted(&value));
                continue;
            }
            "tracestate" | "baggage" if !value.is_empty() => match request.meta::<String>(&name) {
                Some(earlier) => format!("{earlier},{value}"),
                None => value.into_owned(),
            },
            _ => continue,
        };
        request = with_entry(&request, &name, &value)?;
    }
    Ok(request)
}

/// A later version may add parts.
fn is_traceparent(text: &str) -> bool {
    let digits = |part: &str| part.bytes().all(|it| it.is_ascii_hexdigit()).then_some(part.len());
    text.split('-').take(4).map(digits).eq([2, 32, 16, 2].map(Some))
}

/// The entries that the caller gave, and those that the client adds.
struct Meta<'a> {
    given: Given<'a>,
    progress: Option<&'a Id>,
    /// Set if it is modern.
    version: Option<ProtocolVersion>,
    /// Set if the client is to say what it is.
    client: Option<&'a ClientConfig>,
    takes_tasks: bool,
}

impl Serialize for Meta<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        self.given.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        self.progress.iter().try_for_each(|token| map.serialize_entry(PROGRESS, token))?;
        if let Some(ClientConfig { capabilities, info, log, .. }) = self.client {
            let with_tasks = self.takes_tasks.then(|| capabilities.clone().with_tasks());
            map.serialize_entry(key::CAPABILITIES, with_tasks.as_ref().unwrap_or(capabilities))?;
            map.serialize_entry(key::CLIENT_INFO, info)?;
            log.iter().try_for_each(|(level, _)| map.serialize_entry(key::LOG_LEVEL, level))?;
        }
        self.version.iter().try_for_each(|version| map.serialize_entry(key::VERSION, version))?;
        map.end()
    }
}

/// The request with the metadata that `version` calls for.
pub(super) fn with_meta(
    request: &Request,
    config: &ClientConfig,
    version: ProtocolVersion,
    progress: Option<&Id>,
    takes_tasks: bool,
) -> Result<Request, Error> {
    let (raw, version) = (request.raw_params(), Some(version).filter(|it| it.is_modern()));
    let (params, mut given) = split(&raw)?;
    // A relay has put in those of its own caller.
    let client = (version.is_some() && given.get(key::CAPABILITIES).is_none()).then_some(config);
    given.0.retain(|(name, _)| match &**name {
        PROGRESS => progress.is_none(),
        key::VERSION => false,
        key::CAPABILITIES => version.is_some(),
        key::CLIENT_INFO => version.is_some() && client.is_none(),
        key::LOG_LEVEL => version.is_some() && client.is_none_or(|it| it.log.is_none()),
        _ => true,
    });
    let is_needed = !given.0.is_empty() || progress.is_some() || version.is_some();
    let meta =
        is_needed.then_some(("_meta", Meta { given, progress, version, client, takes_tasks }));
    Request::new(request.method().clone(), &Extended { given: params, last: meta })
}
