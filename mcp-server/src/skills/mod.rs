//! A server's Agent Skills.
//!
//! Each file of a skill is an ordinary resource, whose bytes are held in memory. So a read touches no disk and always
//! matches its digest, and filters, scopes and merges need to know nothing about skills.
//!
//! `folder` reads files from disk, `publish` checks files and makes resources of them, and `answers` derives the
//! entries and directories from the resources that a caller may see.

mod answers;
mod folder;
mod publish;

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use mcp_core::{
    Error, ErrorKind,
    protocol::{Frontmatter, Resource, SkillResource},
    skills,
};

pub(crate) use self::{answers::CallersSkills, folder::read_folder, publish::publish};
use crate::{catalog::Item, registry::Registry, resources::ResourceItem};

/// The most files and bytes that the skills of one folder may have together.
const MAX_TOTAL_FILES: usize = 20_000;
const MAX_TOTAL_BYTES: usize = 256 << 20;

/// The contents of files, by their paths with `/` between the segments.
pub(crate) type Files = BTreeMap<String, Bytes>;

/// What is known of a resource that is a file of a skill.
pub(crate) struct SkillFile {
    /// The file as entries list it.
    listed: SkillResource,
    /// Set if the file is a `SKILL.md`.
    frontmatter: Option<Frontmatter>,
    /// The `SKILL.md` of each other skill that the file lies in. A filter that hides one of them hides the file.
    pub(crate) enclosing_skills: Vec<Arc<Resource>>,
}

/// If `uri` is that of a `SKILL.md`, removes the other files of its skill.
pub(crate) fn remove_supporting_files(uri: &str, resources: &Registry<ResourceItem>) {
    let Some(folder) = skills::folder_of(uri) else { return };
    for entry in resources.catalog().starting_with(&format!("{folder}/")) {
        if entry.item.shown_only_with().iter().any(|skill_md| skill_md.uri == uri) {
            resources.remove(&entry.listing.name);
        }
    }
}

/// Whether a file or a folder with this name is never published, as `.env` and `.git` are not.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
}

/// Fails if the skills of one folder have too many `files` or `bytes`.
fn check_total(files: usize, bytes: usize) -> Result<(), String> {
    if files > MAX_TOTAL_FILES || bytes > MAX_TOTAL_BYTES {
        return Err(format!(
            "the skills have over {MAX_TOTAL_FILES} files or {MAX_TOTAL_BYTES} bytes in all"
        ));
    }
    Ok(())
}

/// The error that stops start-up because of the file or folder at `path`.
fn mistake(path: impl AsRef<std::path::Path>, cause: impl fmt::Display) -> Error {
    let path = path.as_ref().display();
    Error::new(ErrorKind::Config, format!("Cannot serve the skills: in {path}, {cause}"))
}
