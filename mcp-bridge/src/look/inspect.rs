//! `mcp-bridge inspect`: what a server is and offers, as text or as JSON.

use std::{
    fmt::{self, Write},
    process::ExitCode,
};

use mcp_transports::{
    BoxError, Client, ClientConfig, Error, ErrorCode, ErrorKind, ProtocolVersion, RawJson,
    protocol::{
        DeliveryMode, EventType, Implementation, Prompt, Resource, ResourceTemplate,
        ServerCapabilities, Skill, Tool,
    },
};
use serde::Serialize;
use serde_json::Value;

use super::{Failure, during, fields, with_client};
use crate::{
    flags::Look,
    terminal::{harmless, print},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    transport: &'static str,
    protocol_version: ProtocolVersion,
    server_info: Option<Implementation>,
    capabilities: ServerCapabilities,
    instructions: Option<String>,
    tools: Vec<Tool>,
    prompts: Vec<Prompt>,
    resources: Vec<Resource>,
    resource_templates: Vec<ResourceTemplate>,
    events: Vec<EventType>,
    skills: Vec<Skill>,
}

/// A list is asked for only if it is declared, since an old server may crash on it.
async fn listed<T>(
    is_declared: bool,
    step: &'static str,
    list: impl Future<Output = Result<Vec<T>, Error>>,
) -> Result<Vec<T>, Failure> {
    if !is_declared {
        return Ok(Vec::new());
    }
    match list.await {
        Err(error)
            if error.kind() == ErrorKind::Peer && error.code() == ErrorCode::METHOD_NOT_FOUND =>
        {
            Ok(Vec::new())
        }
        outcome => outcome.map_err(during(step)),
    }
}

async fn report(client: &Client) -> Result<Report, Failure> {
    let server = client.server();
    let has = &server.capabilities;
    let has_resources = has.resources.is_some();
    let has_events = has.events().is_some();
    // A server that declares nothing at all most likely has tools.
    let has_tools = has.tools.is_some() || (has.prompts.is_none() && !has_resources && !has_events);
    Ok(Report {
        tools: listed(has_tools, "listing tools", client.list_tools()).await?,
        prompts: listed(has.prompts.is_some(), "listing prompts", client.list_prompts()).await?,
        resources: listed(has_resources, "listing resources", client.list_resources()).await?,
        resource_templates: listed(
            has_resources,
            "listing resource templates",
            client.list_resource_templates(),
        )
        .await?,
        events: listed(has_events, "listing event types", client.list_events()).await?,
        skills: listed(has.has_skills(), "listing skills", client.list_skills()).await?,
        transport: server.transport,
        protocol_version: server.protocol_version,
        server_info: server.implementation,
        capabilities: server.capabilities,
        instructions: server.instructions,
    })
}

/// One argument in a signature, such as `times?: integer`.
fn argument(name: &str, is_required: bool, kind: Option<&str>) -> String {
    let mark = if is_required { "" } else { "?" };
    match kind {
        Some(kind) => format!("{name}{mark}: {kind}"),
        None => format!("{name}{mark}"),
    }
}

/// Such as `echo(text: string, times?: integer)`.
fn signature(name: &str, input_schema: &Option<Value>) -> String {
    let mut arguments = Vec::new();
    for field in fields::of(RawJson::new(input_schema).ok().as_ref()) {
        arguments.push(argument(&field.name, field.is_required, field.schema.kind()));
    }
    format!("{name}({})", arguments.join(", "))
}

/// Such as `message(topic?: string) by poll, push`.
fn event_signature(event: &EventType) -> String {
    let modes: Vec<_> = event.delivery.iter().flatten().map(DeliveryMode::as_str).collect();
    format!("{} by {}", signature(&event.name, &event.input_schema), modes.join(", "))
}

fn prompt_signature(prompt: &Prompt) -> String {
    let mut arguments = Vec::new();
    for given in prompt.arguments.iter().flatten() {
        arguments.push(argument(&given.name, given.required == Some(true), None));
    }
    format!("{}({})", prompt.name, arguments.join(", "))
}

/// Adds an entry of a list to `text`, with the first line of its description.
fn write_entry(text: &mut String, name: &str, description: Option<&str>) -> fmt::Result {
    writeln!(text, "  {name}")?;
    if let Some(first_line) = description.and_then(|description| description.trim().lines().next())
    {
        writeln!(text, "      {first_line}")?;
    }
    Ok(())
}

impl Report {
    fn text(&self) -> Result<String, BoxError> {
        let name = match &self.server_info {
            Some(info) => format!("{} {}", info.name, info.version),
            None => "A server with no name".into(),
        };
        let mut text =
            format!("{name}, over {} with revision {}\n", self.transport, self.protocol_version);
        writeln!(text, "Capabilities: {}", serde_json::to_string(&self.capabilities)?)?;
        if let Some(advice) = &self.instructions {
            writeln!(text, "\nInstructions:\n  {}", advice.trim().replace('\n', "\n  "))?;
        }
        writeln!(text, "\nTools: {}", self.tools.len())?;
        for tool in &self.tools {
            let signature = signature(&tool.name, &tool.input_schema);
            write_entry(&mut text, &signature, tool.description.as_deref())?;
        }
        writeln!(text, "\nPrompts: {}", self.prompts.len())?;
        for prompt in &self.prompts {
            write_entry(&mut text, &prompt_signature(prompt), prompt.description.as_deref())?;
        }
        writeln!(text, "\nResources: {}", self.resources.len())?;
        for resource in &self.resources {
            write_entry(&mut text, &resource.uri, resource.description.as_deref())?;
        }
        writeln!(text, "\nResource templates: {}", self.resource_templates.len())?;
        for template in &self.resource_templates {
            write_entry(&mut text, &template.uri_template, template.description.as_deref())?;
        }
        writeln!(text, "\nEvent types: {}", self.events.len())?;
        for event in &self.events {
            write_entry(&mut text, &event_signature(event), event.description.as_deref())?;
        }
        writeln!(text, "\nSkills: {}", self.skills.len())?;
        for skill in &self.skills {
            write_entry(&mut text, &skill.uri, Some(skill.frontmatter.description()))?;
        }
        Ok(harmless(text.trim_end()))
    }
}

pub async fn inspect(flags: &Look) -> Result<ExitCode, BoxError> {
    with_client(flags, super::form::answering(ClientConfig::new()), async |client| {
        let report = report(client).await?;
        let text = if flags.json {
            serde_json::to_string_pretty(&report).map_err(Into::into)
        } else {
            report.text()
        };
        print(
            &text.map_err(|error| Failure {
                step: "writing the report",
                cause: error.to_string(),
            })?,
        );
        Ok(true)
    })
    .await
}
