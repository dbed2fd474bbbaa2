//! The calls that the page of an MCP App makes, which name a tool as the app's own server does.
//!
//! A host does not say which page a call is from. So such a name is served only if it can mean just one tool: one part
//! with apps has it, and no other part with apps has it or hides it. Only this caller's list, as it is now, can show that
//! of a part, so the call is refused if any part gives none.

use std::sync::Arc;

use mcp_core::{
    Context, Error, RawJson, Request, apps, exchange::Quoted, lists::TOOLS, wire::json::Members,
};

use super::{
    gather::{gather, params_on_behalf_of},
    listing::{Entries, Listing},
    names,
    part::Part,
    parts::Parts,
};
use crate::members::{text_of, with_param};

/// The user's function that says whether the part with a name keeps a tool of its own from callers.
pub(super) type Hides = dyn Fn(&str, &str) -> bool + Send + Sync;

/// The part whose tool an app means by `name`, or `None` if no app can mean a tool by that.
pub(super) async fn part_meant(
    parts: &Parts,
    hides: &Hides,
    name: &str,
    request: &Request,
    cx: &Context,
) -> Result<Option<Arc<Part>>, Error> {
    let asked = parts.of_caller(cx);
    let lists = current_tools(parts, &asked, request, cx).await?;
    let mut meant = None;
    let mut possible_owners = 0;
    let mut silent_part = None;
    for (part, tools) in asked.iter().zip(lists) {
        let Some(tools) = tools else {
            silent_part = Some(part);
            continue;
        };
        if !has_apps(part, &tools) {
            continue;
        }
        if hides(&part.name, name) {
            possible_owners += 1;
            continue;
        }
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
    if let (Some(_), Some(silent_part)) = (&meant, silent_part) {
        return Err(Error::invalid_params(format!(
            "{} does not list its tools now, and its app could mean one by {}; try again, or call the tool by its listed name",
            Quoted(&silent_part.name),
            Quoted(name)
        )));
    }
    Ok(meant)
}

/// The tools that each of the `asked` parts lists to this caller now, or `None` for a part that fails or is late.
async fn current_tools(
    parts: &Parts,
    asked: &[Arc<Part>],
    request: &Request,
    cx: &Context,
) -> Result<Vec<Option<Entries>>, Error> {
    let params = params_on_behalf_of(request)?;
    let answers = gather(
        asked,
        |_| parts.list_timeout,
        |part| tools_of(part.clone(), params.clone(), cx.clone()),
        |_, _| {},
    )
    .await;
    Ok(answers.into_iter().map(Option::flatten).collect())
}

async fn tools_of(part: Arc<Part>, params: Members, cx: Context) -> Option<Entries> {
    part.read_list(Listing::Offers(&TOOLS), params, &cx).await.ok()
}

/// Whether a page of `part` may be open. That can be so even after the last tool with a page has left its list.
fn has_apps(part: &Part, tools: &[RawJson]) -> bool {
    tools.iter().any(|tool| !apps::pages_of(tool).is_empty()) || part.claims.lock().has_pages
}

fn is_named(tool: &RawJson, name: &str) -> bool {
    text_of(tool, "name").as_deref() == Some(name)
}
