//! Answering a request for a list with the entries of all the caller's parts.
//!
//! Each entry is shown under a name or a URI that leads back to its own part. Most lists fit on one page. The cursor
//! for a further page says where that begins, so any replica can serve it.

use std::sync::Arc;

use mcp_core::{
    Context, Error, OfferKind, RawJson, Reply, Request,
    lists::{SKILLS, TOOLS},
    wire::{allowance, json::Members},
};
use serde::Serialize;

use super::{
    gather::params_on_behalf_of,
    listing::Listing,
    names,
    part::Part,
    part_lists::{PartList, lists_of_each},
    parts::Parts,
    skills,
    uris::UriRouter,
};
use crate::members::text_param;

/// A page ends with the entry that takes it to this size. Some hosts read only the first page, so it is large.
const PAGE_BYTES: usize = 2 << 20;
/// It also ends once its entries would take this much when they are parsed, since schemas take many times their size.
/// A client of ours then takes it, even if it is built with serde_json's `preserve_order`, whose values are larger.
const PARSED_PAGE_BYTES: usize = allowance::FLOOR / 3;

/// The reply to `request`, which asks for `listing`.
pub(super) async fn list(
    parts: &Parts,
    uris: UriRouter<'_>,
    listing: Listing,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    if listing == Listing::LegacyTasks && cx.session().is_none() {
        return Err(Error::method_not_found(request.method()));
    }
    let all = parts.of_caller(cx);
    let params = params_on_behalf_of(&request)?;
    let cursor = text_param(&request, "cursor").filter(|cursor| !cursor.is_empty());
    let start = match &cursor {
        Some(cursor) => Position::of_cursor(cursor, &all)?,
        None => Position::default(),
    };
    // A later page may well end within one part, so there the parts are asked in turn.
    let at_once = if cursor.is_some() { 1 } else { all.len().max(1) };

    let mut page = Page::default();
    let mut index = start.part;
    for asked in all[start.part..].chunks(at_once) {
        for part_list in lists_of_each(parts, asked, listing, &params, cx).await {
            let part = &all[index];
            match part_list {
                PartList::Listed(entries) => {
                    // The first part keeps its URIs whatever the others have.
                    if let (Listing::Offers(list), 1..) = (listing, index) {
                        uris.learn_rivals(list, &entries, &all[..=index], &request, cx).await;
                    }
                    let shown = as_shown(&entries, listing, &all, index, uris, cx);
                    let skipped = if index == start.part { start.entry } else { 0 };
                    page.add(part, shown, skipped);
                }
                PartList::LeftOut => page.left_out.push(part.name.clone()),
                PartList::Unavailable(error) => return Err(error),
            }
            if page.next_cursor.is_some() {
                return page.into_reply(listing);
            }
            index += 1;
        }
    }
    page.into_reply(listing)
}

/// The `entries` of the part at `index` among `all`, under the names or URIs that callers see. The earlier parts have
/// first claim to a URI.
fn as_shown(
    entries: &[RawJson],
    listing: Listing,
    all: &[Arc<Part>],
    index: usize,
    uris: UriRouter<'_>,
    cx: &Context,
) -> Vec<RawJson> {
    let part = &all[index];
    let earlier = &all[..index];
    match listing {
        Listing::Offers(list) if *list == SKILLS => skills::as_listed(entries, part, all, uris, cx),
        Listing::Offers(list) if *list == TOOLS => {
            let tools = names::as_listed(part, list, entries, cx);
            tools.iter().map(|tool| uris.with_own_pages(tool, part, all, cx)).collect()
        }
        Listing::Offers(list) if list.kind == OfferKind::Resource => entries
            .iter()
            .filter_map(|entry| uris.as_listed(entry, list, part, earlier, cx))
            .collect(),
        Listing::Offers(list) => names::as_listed(part, list, entries, cx),
        Listing::LegacyTasks => entries.to_vec(),
    }
}

/// Where a page begins.
#[derive(Default)]
struct Position {
    /// The index of a part among the caller's.
    part: usize,
    /// How many of that part's entries are on earlier pages.
    entry: usize,
}

impl Position {
    /// A cursor is `LABEL/ENTRY`.
    fn of_cursor(cursor: &str, parts: &[Arc<Part>]) -> Result<Self, Error> {
        if let Some((label, entry)) = cursor.rsplit_once('/')
            && let Some(part) = parts.iter().position(|part| part.label == label)
            && let Ok(entry) = entry.parse()
        {
            return Ok(Self { part, entry });
        }
        Err(Error::invalid_params("Invalid cursor: list again from the start"))
    }
}

#[derive(Default)]
struct Page {
    entries: Vec<RawJson>,
    bytes: usize,
    parsed_bytes: usize,
    /// The names of the parts that have failed or are down.
    left_out: Vec<String>,
    next_cursor: Option<String>,
}

/// The `_meta` of a page that lacks some parts.
#[derive(Serialize)]
struct LeftOut {
    #[serde(rename = "mcp-transports/leftOut")]
    names: Vec<String>,
}

impl Page {
    /// Adds the entries of `part` after the `skipped` ones, for as long as there is room.
    fn add(&mut self, part: &Part, shown: Vec<RawJson>, skipped: usize) {
        for (index, entry) in shown.into_iter().enumerate().skip(skipped) {
            if self.bytes >= PAGE_BYTES || self.parsed_bytes >= PARSED_PAGE_BYTES {
                self.next_cursor = Some(format!("{}/{index}", part.label));
                return;
            }
            self.bytes += entry.as_str().len();
            self.parsed_bytes += allowance::cost_as_value(entry.as_str());
            self.entries.push(entry);
        }
    }

    fn into_reply(self, listing: Listing) -> Result<Reply, Error> {
        let mut result = Members::default();
        result.set(listing.member(), RawJson::new(&self.entries)?);
        if let Some(cursor) = &self.next_cursor {
            result.set("nextCursor", RawJson::new(cursor)?);
        }
        if !self.left_out.is_empty() {
            result.set("_meta", RawJson::new(&LeftOut { names: self.left_out })?);
        }
        Reply::new(&result)
    }
}
