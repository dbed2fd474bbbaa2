//! Answering a request for a list with the entries of all the caller's parts, on one page.
//!
//! Each entry is shown under a name or a URI that leads back to its own part.

use std::collections::BTreeMap;

use mcp_core::{Context, Error, OfferKind, Reply, Request};

use super::{
    gather::params_on_behalf_of, listing::Listing, names, part_lists::entries_of_each,
    parts::Parts, uris::UriRouter,
};
use crate::members::text_param;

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
    if text_param(&request, "cursor").is_some_and(|cursor| !cursor.is_empty()) {
        return Err(Error::invalid_params("Invalid cursor: this list has one page"));
    }
    let asked = parts.of_caller(cx);
    let params = params_on_behalf_of(&request)?;
    let entries_by_part = entries_of_each(parts, &asked, listing, &params, cx).await;

    let mut shown = Vec::new();
    for (index, entries) in entries_by_part.iter().enumerate() {
        let part = &asked[index];
        match listing {
            Listing::Offers(list) if list.kind == OfferKind::Resource => {
                for entry in entries.iter() {
                    shown.extend(uris.as_listed(entry, list, part, &asked[..index], cx));
                }
            }
            Listing::Offers(list) => shown.extend(names::as_listed(part, list, entries, cx)),
            Listing::LegacyTasks => shown.extend_from_slice(entries),
        }
    }
    Reply::new(&BTreeMap::from([(listing.member(), shown)]))
}
