//! Checking a set of files, and adding those that lie in a skill to a server's resources.
//!
//! The file at `PATH` gets the URI `skill://PATH`. If the files are those of one skill, with its `SKILL.md` at the top,
//! the skill's name goes before each path.

use std::{collections::BTreeMap, future::ready, path::Path, sync::Arc};

use bytes::Bytes;
use mcp_core::{
    Error,
    protocol::{Frontmatter, Resource, ResourceContents, SkillResource},
    skills::{self, MAX_BYTES, MAX_FILES, SKILL_MD},
};

use super::{Files, SkillFile, check_total, is_hidden, mistake};
use crate::resources::{ResourceItem, Resources};

/// Adds the skills among `files` to `resources`. Errors name a file by its path within `origin`.
pub(crate) fn publish(mut files: Files, origin: &Path, resources: &Resources) -> Result<(), Error> {
    for path in files.keys() {
        check_path(path).map_err(|cause| mistake(origin.join(path), cause))?;
    }
    files.retain(|path, _| !path.split('/').any(is_hidden));
    check_total(files.len(), files.values().map(Bytes::len).sum())
        .map_err(|cause| mistake(origin, cause))?;

    let mut found = FoundSkills::default();
    if let Some(skill_md) = files.get(SKILL_MD) {
        let (frontmatter, _body) = skills::read_frontmatter(skill_md)
            .map_err(|cause| mistake(origin.join(SKILL_MD), cause))?;
        found.root = format!("{}/", frontmatter.name());
    }
    for (path, contents) in &files {
        if file_name(path) == SKILL_MD {
            found.add(path, contents, &files).map_err(|cause| mistake(origin.join(path), cause))?;
        }
    }
    for path in files.keys() {
        if file_name(path).eq_ignore_ascii_case(SKILL_MD) && found.around(path).is_empty() {
            return Err(mistake(origin.join(path), format!("the file must be named {SKILL_MD}")));
        }
    }
    if found.by_prefix.is_empty() {
        return Err(mistake(origin, format!("there is no {SKILL_MD}")));
    }
    for (path, contents) in files {
        if let Some(item) = found.resource_for(&path, contents) {
            resources.add_item(item)?;
        }
    }
    Ok(())
}

/// The skills among a set of files.
#[derive(Default)]
struct FoundSkills {
    /// By what the paths of their files begin with, which is empty or ends in a slash.
    by_prefix: BTreeMap<String, FoundSkill>,
    /// What goes before each path in its URI.
    root: String,
}

struct FoundSkill {
    frontmatter: Frontmatter,
    /// The resource of its `SKILL.md`.
    skill_md: Arc<Resource>,
}

impl FoundSkills {
    /// Checks and adds the skill whose `SKILL.md` is at `path` among the `files`.
    fn add(&mut self, path: &str, contents: &Bytes, files: &Files) -> Result<(), String> {
        let (frontmatter, _body) = skills::read_frontmatter(contents)?;
        skills::check_frontmatter(&frontmatter)?;
        let prefix = path.strip_suffix(SKILL_MD).unwrap_or_default();
        let name = frontmatter.name();
        if let Some(folder) = prefix.strip_suffix('/').map(file_name)
            && folder != name
        {
            return Err(format!("the name {name:?} must be that of the folder, {folder:?}"));
        }
        check_size(prefix, files)?;

        let skill_md = Resource::new(self.uri_of(path), name)
            .description(frontmatter.description())
            .mime_type("text/markdown")
            .size(contents.len() as i64);
        self.by_prefix.insert(prefix.into(), FoundSkill { frontmatter, skill_md: skill_md.into() });
        Ok(())
    }

    /// The skills that the file at `path` lies in, from the outermost to the innermost.
    fn around(&self, path: &str) -> Vec<&FoundSkill> {
        let folders = path.match_indices('/').map(|(slash, _)| &path[..=slash]);
        [""].into_iter().chain(folders).filter_map(|prefix| self.by_prefix.get(prefix)).collect()
    }

    /// The resource that serves a file, or `None` if the file lies in no skill.
    fn resource_for(&self, path: &str, contents: Bytes) -> Option<ResourceItem> {
        let mut enclosing = self.around(path);
        if enclosing.is_empty() {
            return None;
        }
        let size = contents.len() as i64;
        let own_skill = enclosing.pop_if(|_| file_name(path) == SKILL_MD);
        let definition = match own_skill {
            Some(skill) => skill.skill_md.clone(),
            None => {
                let resource = Resource::new(self.uri_of(path), file_name(path));
                Arc::new(resource.mime_type(mime_type(path, &contents)).size(size))
            }
        };
        let file = SkillFile {
            listed: SkillResource::new(&definition.uri, skills::digest(&contents), size),
            frontmatter: own_skill.map(|skill| skill.frontmatter.clone()),
            enclosing_skills: enclosing.iter().map(|skill| skill.skill_md.clone()).collect(),
        };
        let mut item = ResourceItem::new(definition, move |_| ready(as_read(&contents)));
        item.skill_file = Some(Arc::new(file));
        Some(item)
    }

    fn uri_of(&self, path: &str) -> String {
        let uri = skills::uri_in("skill:/", &format!("{}{path}", self.root));
        // The first segment stands where a URI has its host, and there `:` and `@` would begin a port or end a user.
        let (first, rest) = uri["skill://".len()..].split_once('/').unwrap_or_default();
        format!("skill://{}/{rest}", first.replace(':', "%3A").replace('@', "%40"))
    }
}

/// Fails if a host that stores the file could take its `path` to lead elsewhere.
fn check_path(path: &str) -> Result<(), &'static str> {
    if !path.split('/').all(skills::is_plain_segment) {
        return Err(
            "the path must be plain names with / between them, and no backslash or drive such as C:",
        );
    }
    Ok(())
}

/// Fails if the skill whose paths begin with `prefix` is larger than hosts must accept.
fn check_size(prefix: &str, files: &Files) -> Result<(), String> {
    let own = files.range(prefix.to_owned()..).take_while(|(path, _)| path.starts_with(prefix));
    let sizes: Vec<usize> = own.map(|(_, contents)| contents.len()).collect();
    if sizes.len() > MAX_FILES {
        return Err(format!("the skill has {} files, and hosts take {MAX_FILES}", sizes.len()));
    }
    if sizes.iter().sum::<usize>() > MAX_BYTES {
        return Err(format!("the skill's files have over the {MAX_BYTES} bytes that hosts take"));
    }
    Ok(())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A file as text, if it is that.
fn as_text(contents: &[u8]) -> Option<&str> {
    str::from_utf8(contents).ok().filter(|text| !text.contains('\0'))
}

/// The contents of a read. They have no URI, and so get the URI and the MIME type of their resource.
fn as_read(contents: &[u8]) -> ResourceContents {
    match as_text(contents) {
        Some(text) => ResourceContents::new("").text(text),
        None => ResourceContents::new("").bytes(contents),
    }
}

fn mime_type(path: &str, contents: &[u8]) -> &'static str {
    let is_text = as_text(contents).is_some();
    match mime_guess::from_path(path).first_raw() {
        // Source code such as `.ts` shares its extension with a kind of video.
        Some(guess) if !(is_text && guess.starts_with("video/")) => guess,
        _ if is_text => "text/plain",
        _ => "application/octet-stream",
    }
}
