//! What must hold for an entry before a host may load its skill: it names one folder, and no file outside that.

use std::collections::BTreeSet;

use super::{DIGEST_PREFIX, SKILL_MD, folder_of, format::check_name};
use crate::{
    protocol::{Skill, SkillResource, SkillResources},
    wire::{Quoted, uri},
};

/// Fails unless the skill has a valid name, which is its folder's, and lists its `SKILL.md` and only files of that folder, each once.
pub fn check_entry(skill: &Skill) -> Result<(), String> {
    let Some(folder) = folder_of(&skill.uri) else {
        return Err(format!("its URI does not end in /{SKILL_MD}"));
    };
    let last_segment = folder.rsplit('/').next().unwrap_or_default();
    let name = skill.frontmatter.name();
    check_name(name)?;
    if uri::decoded(last_segment).as_deref() != Some(name) {
        return Err(format!("its name {} is not that of its folder", Quoted(name)));
    }
    let SkillResources::Files(files) = &skill.resources else { return Ok(()) };
    let mut paths = BTreeSet::new();
    for file in files {
        let Some(path) = path_in(folder, &file.uri) else {
            return Err(format!("its file {} lies outside its folder", Quoted(&file.uri)));
        };
        if !has_digest_and_size(file) {
            return Err(format!("its file {} has a malformed digest or size", Quoted(&file.uri)));
        }
        if !paths.insert(path) {
            return Err(format!("it lists {} twice", Quoted(&file.uri)));
        }
    }
    if !paths.contains(SKILL_MD) {
        return Err(format!("it does not list its {SKILL_MD}"));
    }
    Ok(())
}

/// The path of the file at `uri` within `folder`, as plain text. It is `None` if the file lies elsewhere, or would if
/// the path were given to a file system.
pub fn path_in(folder: &str, uri: &str) -> Option<String> {
    let normal = uri::normal(uri);
    let path = normal.strip_prefix(&uri::normal(folder))?.strip_prefix('/')?;
    if path.contains(['?', '#']) {
        return None;
    }
    let mut segments = Vec::new();
    for segment in path.split('/') {
        let segment = uri::decoded(segment)?;
        if !is_plain_segment(&segment) {
            return None;
        }
        segments.push(segment);
    }
    Some(segments.join("/"))
}

/// Whether every file system takes this segment of a path for a name within the folder before it.
pub fn is_plain_segment(segment: &str) -> bool {
    // Windows drops the dots and spaces at the end of a name.
    let has_only_dots = segment.trim_end_matches(['.', ' ']).is_empty();
    let has_drive =
        matches!(segment.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    !has_only_dots && !has_drive && !segment.contains(['/', '\\', '\0'])
}

fn has_digest_and_size(file: &SkillResource) -> bool {
    let hash = file.digest.strip_prefix(DIGEST_PREFIX).unwrap_or_default();
    let is_hexadecimal = hash.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    hash.len() == 64 && is_hexadecimal && file.size >= 0
}
