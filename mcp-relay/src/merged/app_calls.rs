//! The calls that the page of an MCP App makes, which name a tool as the app's own server does.
//!
//! A host does not say which page a call is from. So such a name is served only if it can mean just one tool: one part
//! with apps has it, and no other part with apps has it, hides it or cannot be asked.

use std::sync::Arc;

use mcp_core::{Context, Error, RawJson, Request, apps, exchange::Quoted, lists::TOOLS};

use super::{
    gather::params_on_behalf_of,
    listing::Listing,
    names,
    part::Part,
    part_lists::{PartList, lists_of_each},
    parts::Parts,
    uris::UriRouter,
};
use crate::members::{text_of, with_param};

/// The user's function that says whether the part with a name keeps a tool of its own from callers.
pub(super) type Hides = dyn Fn(&str, &str) -> bool + Send + Sync;

/// The part whose tool an app means by `name`, or `None` if no app can mean a tool by that.
pub(super) async fn part_meant(
    parts: &Parts,
    uris: UriRouter<'_>,
    hides: &Hides,
    name: &str,
    request: &Request,
    cx: &Context,
) -> Result<Option<Arc<Part>>, Error> {
    let mut with_apps = parts.of_caller(cx);
    uris.learn_once(&[&TOOLS], &with_apps, request, cx).await;
    with_apps.retain(|part| part.claims.lock().has_pages);

    let params = params_on_behalf_of(request)?;
    let lists = lists_of_each(parts, &with_apps, Listing::Offers(&TOOLS), &params, cx).await;
    let mut meant = None;
    let mut possible_owners = 0;
    for (part, list) in with_apps.iter().zip(lists) {
        let tools = match list {
            PartList::Listed(tools) if !hides(&part.name, name) => tools,
            PartList::Unavailable(error) => return Err(error),
            _ => {
                possible_owners += 1;
                continue;
            }
        };
        let Some(tool) = tools.iter().find(|tool| is_named(tool, name)) else { continue };
        possible_owners += 1;
        // The host cannot enforce the tool's visibility, since it does not find this name in its list.
        if apps::is_for_apps(tool)
            && let Some(listed_name) = names::listed_name(part, &TOOLS, &tools, name)
            && cx.is_permitted(&with_param(request, "name", &listed_name)?)
        {
            meant = Some(part.clone());
        }
    }
    if meant.is_some() && possible_owners > 1 {
        return Err(Error::invalid_params(format!(
            "The apps of several servers could mean a tool by {}; call it by its listed name",
            Quoted(name)
        )));
    }
    Ok(meant)
}

fn is_named(tool: &RawJson, name: &str) -> bool {
    text_of(tool, "name").as_deref() == Some(name)
}
