//! Answering `skills/list`, `skills/get` and `resources/directory/read` for one caller.
//!
//! An answer has just the files that the caller could read. To that caller, a hidden file is no part of its skill.

use std::sync::Arc;

use mcp_core::{
    BoxError, Context, Error, RawJson, Reply, Request,
    exchange::Quoted,
    listeners::MAX_URI,
    lists::SKILLS,
    protocol::{
        GetSkillResult, ListResourcesResult, ReadDirectoryParams, Resource, ResourceParams, Skill,
        SkillResources,
    },
    skills,
    wire::uri,
};

use super::SkillFile;
use crate::{
    catalog::Entry,
    filters::first_allowed,
    paging::{Cursor, Page, stale_cursor},
    registry::Registry,
    resources::ResourceItem,
};

/// A page of skills ends with the entry that takes it to this size, since one entry may list hundreds of files.
const PAGE_BYTES: usize = 1 << 20;

type ResourceEntry = Arc<Entry<ResourceItem>>;

/// The skills among a server's resources, as one caller sees them.
pub(crate) struct CallersSkills<'a> {
    pub(crate) resources: &'a Registry<ResourceItem>,
    pub(crate) page_size: usize,
    pub(crate) cx: &'a Context,
}

impl CallersSkills<'_> {
    /// Answers `skills/list`.
    pub(crate) async fn list(&self, request: &Request) -> Result<Reply, BoxError> {
        let start = match Cursor::of(request, &SKILLS)? {
            Some(cursor) => self.position_of(cursor).await?,
            None => 0,
        };
        let mut page = Page::new(&SKILLS);
        let mut count = 0;
        let mut bytes = 0;
        let mut after_last = None;
        for entry in self.resources.catalog().entries_after(start) {
            let Some(skill) = self.skill_of(&entry).await? else { continue };
            if count == self.page_size || bytes >= PAGE_BYTES {
                page.next = after_last;
                break;
            }
            let json = RawJson::new(&skill)?;
            page.push(&json, true);
            count += 1;
            bytes += json.as_str().len();
            after_last = Some(Cursor::AfterEntry { position: entry.position, name: skill.uri });
        }
        Ok(page.into_reply()?)
    }

    /// Answers `skills/get`.
    pub(crate) async fn get(&self, request: &Request) -> Result<Reply, BoxError> {
        let ResourceParams { uri, .. } = request.params()?;
        if let Some(entry) = self.resources.catalog().get(&normal(&uri)?)
            && let Some(skill) = self.skill_of(&entry).await?
        {
            return Ok(Reply::new(&GetSkillResult::new(skill))?);
        }
        Err(SKILLS.unknown(&uri).into())
    }

    /// Answers `resources/directory/read`. A directory exists if the caller may see a file within it.
    pub(crate) async fn read_directory(&self, request: &Request) -> Result<Reply, BoxError> {
        let ReadDirectoryParams { uri, .. } = request.params()?;
        let normal = normal(&uri)?;
        let directory = normal.strip_suffix('/').unwrap_or(&normal);
        let files = self.files_in(directory).await?;
        let definitions = files.iter().map(|file| Resource::clone(&file.item.definition));
        let mut children = skills::children_of(directory, definitions);
        if children.is_empty() {
            let message = format!("{} is not a directory of a skill", Quoted(&uri));
            return Err(Error::invalid_params(message).into());
        }

        if let Some(cursor) = Cursor::of(request, &SKILLS)? {
            let Cursor::AfterEntry { name, .. } = cursor else { return Err(stale_cursor().into()) };
            let last = children.iter().position(|child| child.uri == name);
            children.drain(..=last.ok_or_else(stale_cursor)?);
        }
        let mut result = ListResourcesResult::new(children);
        if result.resources.len() > self.page_size {
            result.resources.truncate(self.page_size);
            let name = result.resources[self.page_size - 1].uri.clone();
            result.next_cursor = Some(Cursor::AfterEntry { position: 0, name }.encode(&SKILLS));
        }
        Ok(Reply::new(&result)?)
    }

    /// The position of the skill that `cursor` names. It fails if that skill is gone or hidden.
    async fn position_of(&self, cursor: Cursor) -> Result<u64, BoxError> {
        if let Cursor::AfterEntry { position, name } = cursor
            && let Some(entry) = self.resources.catalog().get(&name)
            && entry.position == position
            && self.resources.shows(&entry, None, self.cx).await?
        {
            return Ok(position);
        }
        Err(stale_cursor().into())
    }

    /// The skill whose `SKILL.md` is `entry`, if it is one and the caller may see it.
    async fn skill_of(&self, entry: &Entry<ResourceItem>) -> Result<Option<Skill>, BoxError> {
        let uri = &entry.listing.name;
        let Some(SkillFile { frontmatter: Some(frontmatter), .. }) = file_of(entry) else {
            return Ok(None);
        };
        let files = self.files_in(skills::folder_of(uri).unwrap_or(uri)).await?;
        if !files.iter().any(|file| file.position == entry.position) {
            return Ok(None);
        }
        let listed = files.iter().filter_map(|file| Some(file_of(file)?.listed.clone())).collect();
        Ok(Some(Skill::new(uri, frontmatter.clone(), SkillResources::Files(listed))))
    }

    /// The files of skills that lie in `directory` at any depth, and that the caller may see.
    async fn files_in(&self, directory: &str) -> Result<Vec<ResourceEntry>, BoxError> {
        let mut entries = self.resources.catalog().starting_with(&format!("{directory}/"));
        entries.retain(|entry| file_of(entry).is_some());
        let decisions = entries.into_iter().map(|entry| self.if_shown(entry)).collect();
        first_allowed(decisions, usize::MAX).await
    }

    async fn if_shown(&self, entry: ResourceEntry) -> Result<Option<ResourceEntry>, BoxError> {
        let is_shown = self.resources.shows(&entry, None, self.cx).await?;
        Ok(is_shown.then_some(entry))
    }
}

fn file_of(entry: &Entry<ResourceItem>) -> Option<&SkillFile> {
    entry.item.skill_file.as_deref()
}

/// The normal spelling of `uri`, in which all files of skills are listed. A URI that is too long is refused first.
fn normal(uri: &str) -> Result<String, Error> {
    if uri.len() > MAX_URI {
        return Err(Error::invalid_params(format!("The URI is over {MAX_URI} bytes")));
    }
    Ok(uri::normal(uri))
}
