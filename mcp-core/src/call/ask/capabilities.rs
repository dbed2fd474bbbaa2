//! Whether a client can be asked a question, and in what form.

use serde::Serialize;
use serde_json::Value;

use super::{form::Layout, seal};
use crate::{
    call::Context,
    schema::protocol::{
        ClientCapabilities, Content, CreateMessageParams, ElicitParams, ElicitationCapability,
        InputRequest, JsonObject, SamplingCapability,
    },
    wire::{Error, ErrorCode, Method, ProtocolVersion as Version, RawJson, Request, json::Members},
};

/// The question as a request of the caller's revision, or why the caller cannot take it.
pub(crate) fn fit(cx: &Context, question: &InputRequest) -> Result<Request, Error> {
    check_method(cx)?;
    let version = cx.protocol_version();
    if !version.is_modern() && cx.origin().negotiated.handshake.is_none() {
        return Err(impossible("a legacy client needs a session for that; turn off stateless"));
    }
    if !version.is_modern() && cx.origin().envelope.response_only {
        return Err(impossible(
            "a legacy client needs an event stream for that; see its Accept header and response_mode",
        ));
    }
    let request = Request::from_raw(question.method.clone(), question.params.clone())?;
    let declared = cx.client_capabilities();
    match question.method {
        Method::ELICIT => {
            Request::new(Method::ELICIT, &elicitation(request.params()?, declared, version)?)
        }
        Method::CREATE_MESSAGE => {
            Request::new(Method::CREATE_MESSAGE, &sampling(request.params()?, declared, version)?)
        }
        Method::ROOTS_LIST if declared.roots.is_some() => Ok(request),
        Method::ROOTS_LIST => {
            Err(missing("roots", ClientCapabilities::new().roots(JsonObject::new())))
        }
        _ => Err(Error::other(format!("{:?} is not a question", question.method))),
    }
}

pub(super) fn check_method(cx: &Context) -> Result<(), Error> {
    if !cx.received().method().can_ask() {
        let method = cx.given().method();
        return Err(Error::other(format!(
            "Only tools, prompts and resources can ask, not {method:?}"
        )));
    }
    Ok(())
}

fn elicitation(
    mut params: ElicitParams,
    declared: ClientCapabilities,
    version: Version,
) -> Result<Members, Error> {
    let is_link = params.mode.as_deref() == Some("url");
    let supported = declared.elicitation.is_some_and(|modes| {
        if is_link { modes.url.is_some() } else { modes.form.is_some() || modes.url.is_none() }
    });
    if !supported {
        let (name, modes) = if is_link {
            ("elicitation.url", ElicitationCapability::new().url(JsonObject::new()))
        } else {
            ("elicitation", ElicitationCapability::new().form(JsonObject::new()))
        };
        return Err(missing(name, ClientCapabilities::new().elicitation(modes)));
    }
    if is_link {
        since(Version::V2025_11_25, version, "links")?
    } else {
        since(Version::V2025_06_18, version, "forms")?
    }
    if version < Version::V2025_11_25
        && let Some(schema) = &params.requested_schema
    {
        let mut layout: Layout = schema.parse()?;
        layout.properties.0.iter_mut().try_for_each(|(_, field)| early_field(field, version))?;
        params.requested_schema = Some(RawJson::new(&layout)?);
    }
    let mut members: Members = RawJson::new(&params)?.parse()?;
    if is_link && !version.is_modern() && members.get("elicitationId").is_none() {
        members.set("elicitationId", RawJson::new(&hex::encode(seal::random::<16>()?))?);
    }
    Ok(members)
}

/// Before 2025-11-25, the titles of choices were a list beside their values.
fn early_field(field: &mut Value, version: Version) -> Result<(), Error> {
    if field["type"] == "array" {
        since(Version::V2025_11_25, version, "fields with several choices")?;
    }
    if let Some(Value::Array(choices)) = field.as_object_mut().and_then(|it| it.remove("oneOf")) {
        field["enum"] = choices.iter().map(|choice| choice["const"].clone()).collect();
        field["enumNames"] = choices.iter().map(|choice| choice["title"].clone()).collect();
    }
    Ok(())
}

fn sampling(
    mut params: CreateMessageParams,
    declared: ClientCapabilities,
    version: Version,
) -> Result<CreateMessageParams, Error> {
    let blocks = || params.messages.iter().flat_map(|message| message.content.blocks());
    let uses_tools = params.tools.is_some()
        || params.tool_choice.is_some()
        || blocks().any(|block| matches!(block, Content::ToolUse(_) | Content::ToolResult(_)));
    if !declared.sampling.is_some_and(|sampling| !uses_tools || sampling.tools.is_some()) {
        let mut needed = SamplingCapability::new();
        needed.tools = uses_tools.then(JsonObject::new);
        let name = if uses_tools { "sampling.tools" } else { "sampling" };
        return Err(missing(name, ClientCapabilities::new().sampling(needed)));
    }
    if uses_tools || params.messages.iter().any(|message| message.content.blocks().len() != 1) {
        since(Version::V2025_11_25, version, "tools or several blocks in a sampling message")?;
    }
    if blocks().any(|block| matches!(block, Content::Audio(_))) {
        since(Version::V2025_03_26, version, "audio")?;
    }
    params.messages.iter_mut().for_each(|message| message.content.is_list = false);
    Ok(params)
}

fn since(needed: Version, version: Version, feature: &str) -> Result<(), Error> {
    if version >= needed {
        Ok(())
    } else {
        Err(impossible(&format!("its revision {version} has no {feature}, which came in {needed}")))
    }
}

fn impossible(reason: &str) -> Error {
    Error::invalid_request(format!(
        "This call has a question, but the client cannot be asked: {reason}"
    ))
}

fn missing(name: &str, required_capabilities: ClientCapabilities) -> Error {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        required_capabilities: ClientCapabilities,
    }
    let message =
        format!("This call needs the {name} capability, which the client did not declare");
    Error::protocol(ErrorCode::MISSING_CLIENT_CAPABILITY, message)
        .with_data(&Data { required_capabilities })
}
