//! The skills of a merge's parts.
//!
//! A host checks that the files of a skill lie in its folder and match their digests. So a skill keeps its URIs only
//! if all of them lead to its part, and otherwise each gets an alias. A dynamic skill does not say which files it has,
//! so it keeps its URI only if there is no other part. No file is ever changed.

use std::{collections::BTreeSet, sync::Arc};

use mcp_core::{
    Context, Error, ErrorCode, RawJson, Reply, Request,
    exchange::Quoted,
    lists::SKILLS,
    protocol::{ListResourcesResult, Resource, ResourceParams, Skill, SkillResources},
    skills::{self, check_entry, check_frontmatter},
    wire::{json::Members, uri},
};

use super::{
    gather::params_on_behalf_of,
    listing::Listing,
    part::Part,
    parts::Parts,
    uris::{Destination, UriRouter},
};
use crate::members::{text_of, with_member, with_param};

/// The `entries` in the list of `part`, as the caller is shown them. `parts` are all the caller's parts.
///
/// The TypeScript client refuses a whole list for one entry that is invalid or repeated. One part must not cost a
/// caller the skills of all others, so such an entry is logged and left out.
pub(super) fn as_listed(
    entries: &[RawJson],
    part: &Part,
    parts: &[Arc<Part>],
    uris: UriRouter<'_>,
    cx: &Context,
) -> Vec<RawJson> {
    let mut shown = Vec::new();
    let mut seen = BTreeSet::new();
    for entry in entries {
        match valid_skill(entry) {
            Ok(skill) if !seen.insert(uri::normal(&skill.uri)) => {}
            Ok(skill) if keeps_its_uris(&skill, part, parts, uris, cx) => shown.push(entry.clone()),
            Ok(skill) => shown.extend(with_aliases(skill, part).ok()),
            Err(cause) => {
                let uri = text_of(entry, "uri").unwrap_or_default();
                tracing::warn!("The skill {} of {} is left out: {cause}", Quoted(&uri), part.name);
            }
        }
    }
    shown
}

/// Passes a `skills/get` to the part that its URI leads to.
pub(super) async fn get(
    parts: &Parts,
    uris: UriRouter<'_>,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    if let Some(reply) = cx.trial_reply() {
        return reply;
    }
    let ResourceParams { uri, .. } = request.params()?;
    let Some(Destination { part, own_uri, is_alias }) = uris.find(&uri, &request, cx).await? else {
        return Err(SKILLS.unknown(&uri));
    };
    let reply = match part.call(with_param(&request, "uri", &own_uri)?, cx).await {
        Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => Err(SKILLS.unknown(&uri)),
        outcome => outcome,
    }?;
    let mut result: Members = reply.parse()?;
    let Some(entry) = result.get("skill") else { return Ok(reply) };
    let skill: Skill = entry.parse().map_err(|error| {
        Error::other(format!("The entry of the skill {} is malformed: {error}", Quoted(&uri)))
    })?;
    // The part may serve a skill that it does not list.
    if uri::normal(&skill.uri) == uri::normal(&own_uri) {
        part.claims.lock().add_skill(&skill);
    }
    if is_alias {
        result.set("skill", with_aliases(skill, &part)?);
        return Reply::new(&result);
    }
    if !keeps_its_uris(&skill, &part, &parts.of_caller(cx), uris, cx) {
        let alias = part.alias(&own_uri);
        let message =
            format!("Another server may have files of this skill; get {}", Quoted(&alias));
        return Err(Error::invalid_params(message));
    }
    Ok(reply)
}

/// Passes a `resources/directory/read` to the part that its URI leads to.
pub(super) async fn read_directory(
    parts: &Parts,
    uris: UriRouter<'_>,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    if cx.trial_reply().is_some() {
        return Reply::new(&ListResourcesResult::new(Vec::new()));
    }
    let ResourceParams { uri, .. } = request.params()?;
    let not_a_directory = || Error::invalid_params(format!("{} is not a directory", Quoted(&uri)));
    let Some(Destination { part, own_uri, is_alias }) = uris.find(&uri, &request, cx).await? else {
        return Err(not_a_directory());
    };
    let reply = match part.call(with_param(&request, "uri", &own_uri)?, cx).await {
        // The merge declares directory reads for all its parts, and so answers for one that has none.
        Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => {
            let children = skills::children_of(&own_uri, listed_files(&part, &request, cx).await?);
            if children.is_empty() {
                return Err(not_a_directory());
            }
            Reply::new(&ListResourcesResult::new(children))?
        }
        outcome => outcome?,
    };

    let parts = parts.of_caller(cx);
    let mut result: Members = reply.parse()?;
    let Some(children) = result.get("resources") else { return Ok(reply) };
    let mut children: Vec<RawJson> = children.parse()?;
    for child in &mut children {
        if let Some(own) = text_of(child, "uri")
            && (is_alias || !uris.lead_link_to(&own, &part, &parts, cx))
        {
            *child = with_member(child, "uri", &part.alias(&own))?;
        }
    }
    result.set("resources", RawJson::new(&children)?);
    Reply::new(&result)
}

/// The files of all skills that `part` lists to this caller.
async fn listed_files(
    part: &Part,
    request: &Request,
    cx: &Context,
) -> Result<Vec<Resource>, Error> {
    let entries =
        part.read_list(Listing::Offers(&SKILLS), params_on_behalf_of(request)?, cx).await?;
    let mut files = Vec::new();
    for skill in entries.iter().filter_map(|entry| valid_skill(entry).ok()) {
        for file in skill.files() {
            let name = file.uri.rsplit('/').next().and_then(uri::decoded).unwrap_or_default();
            files.push(Resource::new(&file.uri, name).size(file.size));
        }
    }
    Ok(files)
}

fn valid_skill(entry: &RawJson) -> Result<Skill, String> {
    let skill: Skill = entry.parse().map_err(|error| Quoted(&error.to_string()).to_string())?;
    check_entry(&skill)?;
    check_frontmatter(&skill.frontmatter)?;
    Ok(skill)
}

/// Whether the skill and all its files lead to `part` for this caller.
fn keeps_its_uris(
    skill: &Skill,
    part: &Part,
    parts: &[Arc<Part>],
    uris: UriRouter<'_>,
    cx: &Context,
) -> bool {
    if skill.resources == SkillResources::Dynamic && parts.len() > 1 {
        return false;
    }
    let files = skill.files().iter().map(|file| &file.uri);
    files.chain([&skill.uri]).all(|uri| uris.leads_to(uri, part, parts, cx))
}

fn with_aliases(mut skill: Skill, part: &Part) -> Result<RawJson, Error> {
    skill.uri = part.alias(&skill.uri);
    if let SkillResources::Files(files) = &mut skill.resources {
        for file in files {
            file.uri = part.alias(&file.uri);
        }
    }
    RawJson::new(&skill)
}
