//! The names of resources whose own URIs lead to another part, or to none.
//!
//! An *alias* is `merged://LABEL/URI`. Hosts show the page of an app only if its URI begins with `ui://`, so the alias
//! of a page is `ui://merged/LABEL/URI`. Both end with the whole URI, so the files of a skill keep their places
//! relative to each other, and the skill its name.

use mcp_core::apps;

pub(super) const ALIAS_SCHEME: &str = "merged://";
const PAGE_ALIAS: &str = "ui://merged/";

/// The alias for `uri` of the part with this `label`.
pub(super) fn join(label: &str, uri: &str) -> String {
    let start = if uri.starts_with(apps::SCHEME) { PAGE_ALIAS } else { ALIAS_SCHEME };
    format!("{start}{label}/{uri}")
}

/// The label and the URI in an alias.
pub(super) fn split(alias: &str) -> Option<(&str, &str)> {
    match alias.strip_prefix(PAGE_ALIAS) {
        Some(rest) => rest.split_once('/').filter(|(_, uri)| uri.starts_with(apps::SCHEME)),
        None => alias.strip_prefix(ALIAS_SCHEME)?.split_once('/'),
    }
}

/// Whether `uri` is taken for an alias. A part's own URI that is must itself get one.
pub(super) fn is_alias(uri: &str) -> bool {
    uri.starts_with(ALIAS_SCHEME) || split(uri).is_some()
}
