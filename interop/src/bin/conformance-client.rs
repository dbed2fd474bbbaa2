//! The client that the official conformance suite drives, on the public API. It uses all that the
//! server offers, with the calls that the suite's context names.

use std::future::ready;

use mcp_transports::{
    BoxError, Client, ClientConfig, Connect,
    oauth::{Grant, OAuthConfig, SigningKey},
    protocol::{ElicitAction, ElicitResult, JsonObject, Tool},
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
struct Context {
    name: Option<String>,
    #[serde(rename = "toolCalls")]
    tool_calls: Option<Vec<ToolCall>>,
    client_id: Option<String>,
    client_secret: Option<String>,
    private_key_pem: Option<String>,
    valid_jwt: Option<String>,
    idp_issuer: Option<String>,
    idp_client_id: Option<String>,
    idp_id_token: Option<String>,
}

#[derive(Deserialize)]
struct ToolCall {
    name: String,
    arguments: JsonObject,
}

/// Arguments of the right types. One that is a schema gets that of the first tool.
fn sample_call(tool: &Tool, first: &Tool) -> ToolCall {
    let schema = tool.input_schema.clone().unwrap_or_default();
    let sample = |(name, field): (&String, &Value)| match field["type"].as_str()? {
        "number" | "integer" => Some((name.clone(), json!(2))),
        "string" => Some((name.clone(), json!("text"))),
        "object" if name == "schema" => Some((name.clone(), first.input_schema.clone()?)),
        _ => None,
    };
    ToolCall {
        name: tool.name.clone(),
        arguments: schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(sample)
            .collect(),
    }
}

/// The suite's login pages ask nothing, so following their redirects is all that a browser would do.
fn login(context: &Context) -> Result<OAuthConfig, BoxError> {
    let mut config = OAuthConfig::new()
        .client_metadata_url("https://conformance-test.local/client-metadata.json")
        .on_authorize(|url| async { Ok(reqwest::get(url).await.map(drop)?) });
    if let Some(id) = &context.client_id {
        config = config.client(id, context.client_secret.as_deref());
    }
    if let Some(pem) = &context.private_key_pem {
        config = config.signing_key(SigningKey::from_pem(pem)?);
    }
    if let Some(jwt) = context.valid_jwt.clone() {
        config = config.grant(Grant::JwtBearer).assertion(move |_| ready(Ok(jwt.clone())));
    }
    if let (Some(issuer), Some(client), Some(token)) =
        (&context.idp_issuer, &context.idp_client_id, context.idp_id_token.clone())
    {
        let provider = OAuthConfig::new().issuer(issuer).client(client, None);
        config = config.identity_provider(provider.id_token(move || ready(Ok(token.clone()))));
    }
    if context.name.as_ref().is_some_and(|name| name.contains("client-credentials")) {
        config = config.grant(Grant::ClientCredentials);
    }
    Ok(config)
}

/// Lists the skills, and loads each with all its files unless the scenario is about fetching nothing early.
async fn use_skills(client: &Client) -> Result<(), BoxError> {
    let skills = client.list_skills().await?;
    if std::env::var("MCP_CONFORMANCE_SCENARIO").is_ok_and(|name| name.ends_with("no-prefetch")) {
        return Ok(());
    }
    for skill in skills {
        client.read_skill(&skill).await?;
        for file in skill.files() {
            client.read_skill_file(&skill, &file.uri).await?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1).ok_or("usage: conformance-client URL")?;
    let context: Context = std::env::var("MCP_CONFORMANCE_CONTEXT")
        .map_or(Ok(Context::default()), |json| serde_json::from_str(&json))?;
    let mut config = ClientConfig::new()
        .on_form(|_| async { Ok(ElicitResult::new(ElicitAction::Accept)) })
        .on_sampling(|_| async { Err("There is no model here".into()) })
        .on_roots(|| async { Ok(Vec::new()) });
    // A pin also refuses a server that offers another revision, as some scenarios' servers do.
    if let Some(modern) = std::env::var("MCP_CONFORMANCE_PROTOCOL_VERSION")
        .ok()
        .and_then(|it| it.parse().ok())
        .filter(|it: &mcp_transports::ProtocolVersion| it.is_modern())
    {
        config = config.protocol(modern);
    }
    let client = Connect::new().client(config).oauth(login(&context)?).to(&url).await?;
    let offered = client.server().capabilities;

    if offered.tools.is_some() {
        let tools = client.list_tools().await?;
        for call in context
            .tool_calls
            .unwrap_or_else(|| tools.iter().map(|tool| sample_call(tool, &tools[0])).collect())
        {
            if let Err(error) = client.call_tool(&call.name, call.arguments).await {
                eprintln!("{}: {error}", call.name);
            }
        }
    }
    use_skills(&client).await?;
    if offered.resources.is_some() {
        for resource in client.list_resources().await? {
            client.read_resource(&resource.uri).await?;
        }
    }
    if offered.prompts.is_some() {
        for prompt in client.list_prompts().await? {
            client.get_prompt(&prompt.name, &[]).await?;
        }
    }
    Ok(client.close().await?)
}
