//! Lists, followed through all their pages.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{
    Client,
    cache::{Key, Lookup},
    call::Settings,
};
use mcp_core::{
    Error, Method, RawJson, Request,
    exchange::Quoted,
    protocol::{ListParams, Prompt, Resource, ResourceTemplate, Tool},
    schema::{Mirrors, repair},
    wire::{
        allowance,
        json::{self, Members},
    },
};

const MAX_PAGES: usize = 10_000;
const MAX_BYTES: usize = 256 << 20;

impl Client {
    /// All the server's tools. A malformed one is logged and left out.
    pub async fn list_tools(&self) -> Result<Vec<Tool>, Error> {
        let mut tools: Vec<Tool> = self.list(Method::TOOLS_LIST, "tools").await?;
        let connection = self.shared.connections.latest();
        // Marks mean nothing where there are no headers to mirror them in.
        if connection.is_modern() && connection.session.info().mirrors_headers() {
            let mut mirrors = self.shared.mirrors.lock();
            mirrors.clear();
            tools.retain(|tool| {
                match Mirrors::of(tool.input_schema.as_ref().unwrap_or_default()) {
                    Ok(marked) => mirrors.insert(tool.name.clone(), marked).is_none(),
                    Err(reason) => {
                        tracing::warn!(
                            "skipped the tool {}: it {}",
                            Quoted(&tool.name),
                            Quoted(&reason)
                        );
                        false
                    }
                }
            });
        }
        self.note_outputs(&tools);
        Ok(tools)
    }

    /// All the server's prompts.
    pub async fn list_prompts(&self) -> Result<Vec<Prompt>, Error> {
        self.list(Method::PROMPTS_LIST, "prompts").await
    }

    /// All the server's resources.
    pub async fn list_resources(&self) -> Result<Vec<Resource>, Error> {
        self.list(Method::RESOURCES_LIST, "resources").await
    }

    /// All the server's resource templates.
    pub async fn list_resource_templates(&self) -> Result<Vec<ResourceTemplate>, Error> {
        self.list(Method::RESOURCE_TEMPLATES_LIST, "resourceTemplates").await
    }

    async fn list<T: DeserializeOwned>(
        &self,
        method: Method,
        member: &str,
    ) -> Result<Vec<T>, Error> {
        let (mut entries, mut params, mut cursors, mut bytes) =
            (Vec::new(), ListParams::new(), BTreeSet::new(), 0);
        let mut fetch = match self.look_up(Key::list(&method)).await {
            Lookup::Missing(fetch) => fetch,
            Lookup::Kept(pages) => {
                for page in pages.iter() {
                    add_page(&method, page, member, &mut entries)?;
                }
                return Ok(entries);
            }
        };
        while cursors.len() < MAX_PAGES && bytes < MAX_BYTES {
            let request = Request::new(method.clone(), &params)?;
            let (reply, _) = self.shared.call(&request, &Settings::default()).await?;
            bytes += reply.json().as_str().len();
            params.cursor = add_page(&method, reply.json(), member, &mut entries)?;
            fetch.add(reply.json());
            match &params.cursor {
                None => {
                    fetch.keep(self).await;
                    return Ok(entries);
                }
                // Only the modern revision says that an empty one is a cursor too.
                Some(cursor) if cursor.is_empty() && !self.protocol_version().is_modern() => {
                    return Ok(entries);
                }
                Some(cursor) if cursors.insert(cursor.clone()) => {}
                Some(cursor) => {
                    return Err(Error::other(format!(
                        "The server repeats the cursor {} in {method:?}",
                        Quoted(cursor)
                    )));
                }
            }
        }
        Err(Error::other(format!(
            "{method:?} went on for over {MAX_PAGES} pages or {MAX_BYTES} bytes"
        )))
    }
}

/// Adds a page's entries, leaving out those that are malformed, and returns its cursor.
fn add_page<T: DeserializeOwned>(
    method: &Method,
    sent: &RawJson,
    member: &str,
    entries: &mut Vec<T>,
) -> Result<Option<String>, Error> {
    let repaired = repair(method, sent);
    let page = repaired.as_ref().unwrap_or(sent).as_str();
    allowance::within(sent.as_str(), || read_page(page, member, entries))
        .map_err(|error| Error::other(format!("The result of {method:?} {error}")))
}

fn read_page<T: DeserializeOwned>(
    page: &str,
    member: &str,
    entries: &mut Vec<T>,
) -> Result<Option<String>, String> {
    let malformed = |error| format!("is malformed: {error}");
    // It may be a repaired copy.
    allowance::spend(page.len()).map_err(malformed)?;
    let page: Members<&RawValue> = allowance::from_str(page).map_err(malformed)?;
    let listed = page.get(member).ok_or_else(|| format!("has no {member}"))?;
    let listed: Option<Vec<&RawValue>> = allowance::from_str(listed.get()).map_err(malformed)?;
    for entry in listed.unwrap_or_default() {
        allowance::spend(2 * size_of::<T>()).map_err(malformed)?;
        match json::parse(entry.get()) {
            Ok(entry) => entries.push(entry),
            Err(error) if error.contains(allowance::EXCEEDED) => {
                return Err(format!("is refused: {error}"));
            }
            Err(error) => tracing::warn!("skipped one of the {member}: {}", Quoted(&error)),
        }
    }
    page.get("nextCursor").map_or(Ok(None), |it| serde_json::from_str(it.get())).map_err(malformed)
}
