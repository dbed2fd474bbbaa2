//! A server's lists, followed through all their pages.
//!
//! A malformed entry is logged and left out. Any other fault fails the whole list, so that none is silently short.
//!
//! Entries take several times the memory of their text. So none is parsed until the last page has come, and a list that
//! is too long is refused while it is still text.

use std::sync::Arc;

use mcp_core::{
    Error, RawJson, Request,
    exchange::Quoted,
    lists::{self, List, PageLimits, Pager},
    protocol::{EventType, ListParams, Tool, repair},
    wire::{
        allowance,
        json::{self, Members},
    },
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{
    cache::CacheKey,
    cache_policy::{CachePolicy, Fetch, Lookup},
    config::ClientConfig,
    connection::ConnectionManager,
    mirrored::Mirrored,
    sender::Sender,
    tool_schemas::ToolSchemas,
};

/// The most that one list may have in all, so that a server cannot keep the client paging for ever.
pub(crate) const LIMITS: PageLimits = PageLimits { pages: 10_000, bytes: 256 << 20 };

/// The members of one page, with their values unparsed.
type Page<'a> = Members<&'a RawValue>;

/// Gets whole lists, from the cache or from the server.
pub(crate) struct Lists {
    pub(crate) config: Arc<ClientConfig>,
    pub(crate) connections: Arc<ConnectionManager>,
    pub(crate) sender: Arc<Sender>,
    pub(crate) cache_policy: Arc<CachePolicy>,
    pub(crate) mirrored: Arc<Mirrored>,
    pub(crate) tool_schemas: Arc<ToolSchemas>,
}

impl Lists {
    /// All the server's tools. Their schemas are remembered for later calls.
    pub(crate) async fn tools(&self) -> Result<Vec<Tool>, Error> {
        let mut tools: Vec<Tool> = self.get(&lists::TOOLS).await?;
        if self.mirrors_headers() {
            self.mirrored.note(&lists::TOOLS, &mut tools, |tool| (&tool.name, &tool.input_schema));
        }
        if self.connections.latest().takes_legacy_tasks {
            self.tool_schemas.note_task_support(&tools);
        }
        if self.config.checks_output {
            self.tool_schemas.note_outputs(&tools);
        }
        Ok(tools)
    }

    /// All the server's event types. A server without the extension has none.
    pub(crate) async fn events(&self) -> Result<Vec<EventType>, Error> {
        if !self.connections.get().await?.has_events() {
            return Ok(Vec::new());
        }
        let mut types: Vec<EventType> = self.get(&lists::EVENTS).await?;
        if self.mirrors_headers() {
            self.mirrored.note(&lists::EVENTS, &mut types, |kind| (&kind.name, &kind.input_schema));
        }
        Ok(types)
    }

    /// Whether arguments can be repeated in HTTP headers. Elsewhere the marks that ask for that mean nothing.
    fn mirrors_headers(&self) -> bool {
        let connection = self.connections.latest();
        connection.is_modern() && connection.session.info().mirrors_headers()
    }

    /// All entries of `list`.
    pub(crate) async fn get<T: DeserializeOwned>(&self, list: &List) -> Result<Vec<T>, Error> {
        let mut entries = Vec::new();
        match self.cache_policy.look_up(CacheKey::list(list)).await {
            Lookup::Missing(mut fetch) => {
                for page in self.fetch_pages(list, &mut fetch).await? {
                    add_page(list, &page, &mut entries)?;
                }
                self.cache_policy.keep(fetch).await;
            }
            Lookup::Kept(pages) => {
                for page in pages.iter() {
                    add_page(list, page, &mut entries)?;
                }
            }
        }
        Ok(entries)
    }

    /// Asks the server for each page of `list`, and adds the pages to `fetch` as they come.
    async fn fetch_pages(&self, list: &List, fetch: &mut Fetch) -> Result<Vec<RawJson>, Error> {
        let mut pages = Vec::new();
        let mut params = ListParams::new();
        let mut pager = None;
        loop {
            let request = Request::new(list.method.clone(), &params)?;
            let reply = self.sender.request(&request).await?;
            let page = reply.json();
            let next_cursor = cursor_of(list, page)?;
            fetch.add(page);
            // The era is known only now, since the first request may have made a new connection.
            let pager = pager.get_or_insert_with(|| {
                Pager::new(list.method.clone(), self.connections.latest().is_modern(), LIMITS)
            });
            params.cursor = pager.next(page.as_str().len(), next_cursor)?;
            if params.cursor.is_none() {
                pages.push(page.clone());
                return Ok(pages);
            }
            // The page is copied, since it may be a slice of a much larger buffer.
            pages.push(RawJson::new(page)?);
        }
    }
}

/// Adds the entries of a page as it was `sent`.
fn add_page<T: DeserializeOwned>(
    list: &List,
    sent: &RawJson,
    entries: &mut Vec<T>,
) -> Result<(), Error> {
    read_repaired(list, sent, |page| read_entries(page, list.member, entries))
}

/// Gives `read` the members of a page as it was `sent`, once that is repaired. What is built from the page may take only
/// as much memory as the page's size allows. An error of `read` is the end of a sentence that begins with "The result".
fn read_repaired<T>(
    list: &List,
    sent: &RawJson,
    read: impl FnOnce(Page) -> Result<T, String>,
) -> Result<T, Error> {
    let method = &list.method;
    let repaired = repair(method, sent);
    let page = repaired.as_ref().unwrap_or(sent).as_str();
    let outcome = allowance::within(sent.as_str(), || {
        // The page's text counts too, since it may be a repaired copy.
        allowance::spend(page.len()).map_err(malformed)?;
        read(allowance::from_str(page).map_err(malformed)?)
    });
    outcome.map_err(|fault| Error::other(format!("The result of {method:?} {fault}")))
}

/// The cursor of a page as it was `sent`. The page is repaired only if it cannot be read as it is.
fn cursor_of(list: &List, sent: &RawJson) -> Result<Option<String>, Error> {
    match allowance::from_str(sent.as_str()).map_err(malformed).and_then(read_cursor) {
        Ok(cursor) => Ok(cursor),
        Err(_) => read_repaired(list, sent, read_cursor),
    }
}

fn read_cursor(page: Page) -> Result<Option<String>, String> {
    match page.get("nextCursor") {
        Some(cursor) => serde_json::from_str(cursor.get()).map_err(malformed),
        None => Ok(None),
    }
}

/// Adds the entries that `page` has under `member`.
fn read_entries<T: DeserializeOwned>(
    page: Page,
    member: &str,
    entries: &mut Vec<T>,
) -> Result<(), String> {
    let listed = page.get(member).ok_or_else(|| format!("has no {member}"))?;
    let listed: Option<Vec<&RawValue>> = allowance::from_str(listed.get()).map_err(malformed)?;
    for entry in listed.unwrap_or_default() {
        // A vector that grows may have room for twice its entries.
        allowance::spend(2 * size_of::<T>()).map_err(malformed)?;
        match json::parse(entry.get()) {
            Ok(entry) => entries.push(entry),
            Err(error) if allowance::is_exceeded() => {
                return Err(format!("is refused: {error}"));
            }
            Err(error) => tracing::warn!("skipped one of the {member}: {}", Quoted(&error)),
        }
    }
    Ok(())
}

fn malformed(error: serde_json::Error) -> String {
    format!("is malformed: {error}")
}
