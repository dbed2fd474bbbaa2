//! Changing one member of a message, and leaving the rest as it was written.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use mcp_core::{
    Error, RawJson, Request,
    wire::{allowance, json::Members, key},
};

pub(super) fn text_of(object: &RawJson, name: &str) -> Option<String> {
    let members: Members<&RawValue> = allowance::from_str(object.as_str()).ok()?;
    serde_json::from_str(members.get(name)?.get()).ok()
}

fn edited<T>(
    object: &str,
    name: &str,
    value: &(impl Serialize + ?Sized),
    finish: impl FnOnce(&Members<&RawValue>) -> Result<T, Error>,
) -> Result<T, Error> {
    let value = to_raw_value(value)?;
    let mut members: Members<&RawValue> = allowance::from_str(object)?;
    members.set(name, &value);
    finish(&members)
}

pub(super) fn with(
    object: &RawJson,
    name: &str,
    value: &(impl Serialize + ?Sized),
) -> Result<RawJson, Error> {
    edited(object.as_str(), name, value, |members| RawJson::new(members))
}

pub(super) fn with_param(
    request: &Request,
    name: &str,
    value: &(impl Serialize + ?Sized),
) -> Result<Request, Error> {
    let params = request.raw_params();
    let params = params.as_ref().map_or("{}", RawJson::as_str);
    edited(params, name, value, |members| Request::new(request.method().clone(), members))
}

/// The params of a request that is sent to every part on behalf of this one. They ask for no progress and
/// no logs, which would come from all at once.
pub(super) fn for_all(request: &Request) -> Result<Members, Error> {
    let mut params = Members::default();
    if let Some(meta) = request.params::<Members>()?.get("_meta") {
        let mut meta = meta.parse::<Option<Members>>()?.unwrap_or_default();
        meta.0.retain(|(name, _)| name != "progressToken" && name != key::LOG_LEVEL);
        params.set("_meta", RawJson::new(&meta)?);
    }
    Ok(params)
}
