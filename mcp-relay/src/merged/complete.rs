//! Passing a `completion/complete` to the part whose prompt or template it is about, under that part's own name.

use mcp_core::{
    Context, Error, ErrorCode, RawJson, Reply, Request,
    lists::{PROMPTS, TEMPLATES},
    wire::json::Members,
};
use serde_json::json;

use super::{names, part::Part, parts::Parts, uris::UriRouter};
use crate::members::{text_of, with_member, with_param};

/// The reply to `request`.
pub(super) async fn complete(
    parts: &Parts,
    uris: UriRouter<'_>,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    let Some(reference) = request.params::<Members>()?.remove("ref") else {
        return Err(Error::invalid_params("Invalid params: ref is missing"));
    };
    if text_of(&reference, "type").is_some_and(|kind| kind == "ref/prompt") {
        let name = text_of(&reference, "name").unwrap_or_default();
        let named = names::resolve(parts, &PROMPTS, &name, &request, cx).await?;
        let own_reference = with_member(&reference, "name", &named.own_name)?;
        ask(&named.part, &request, &own_reference, cx).await
    } else {
        let uri = text_of(&reference, "uri").unwrap_or_default();
        let Some(destination) = uris.find(&uri, &request, cx).await? else {
            return Err(TEMPLATES.unknown(&uri));
        };
        let own_reference = with_member(&reference, "uri", &destination.own_uri)?;
        ask(&destination.part, &request, &own_reference, cx).await
    }
}

/// Asks `part` to complete. The merge declares completions for all its parts, so a part that has none offers no values.
async fn ask(
    part: &Part,
    request: &Request,
    own_reference: &RawJson,
    cx: &Context,
) -> Result<Reply, Error> {
    match part.call(with_param(request, "ref", own_reference)?, cx).await {
        Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => {
            Reply::new(&json!({"completion": {"values": []}}))
        }
        outcome => outcome,
    }
}
