//! What the rules for resources mean for skills.
//!
//! A rule that denies a `SKILL.md` denies its whole skill. Any other file that is hidden is left out of its skill's entry.

use mcp_core::{Error, RawJson, skills::SKILL_MD};

use super::{Page, entries, patterns};

/// Whether `pattern` names the `SKILL.md` of a skill that `uri` may lie in.
pub(super) fn denies_skill_around(pattern: &str, uri: &str) -> bool {
    let Some((folder, file)) = pattern.trim().rsplit_once('/') else { return false };
    // A pattern such as `*/SKILL.md` does not tell which folders are skills, and must not deny every resource.
    let names_skills = !folder.contains('*') || patterns::matches("skill://*", folder);
    names_skills
        && file.eq_ignore_ascii_case(SKILL_MD)
        && patterns::may_match_uri(&format!("{folder}/*"), uri)
}

/// The entry of a skill with only the files that `is_shown` accepts.
pub(super) fn with_shown_files(
    skill: &RawJson,
    is_shown: impl Fn(&RawJson) -> bool,
) -> Result<RawJson, Error> {
    let mut members: Page = skill.parse()?;
    // A dynamic skill has a word in place of the list.
    let Ok(mut files) = entries(&members, "resources") else { return Ok(skill.clone()) };
    files.retain(is_shown);
    members.insert("resources".into(), RawJson::new(&files)?);
    RawJson::new(&members)
}
