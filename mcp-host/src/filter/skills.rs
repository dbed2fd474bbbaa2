//! What the rules for resources mean for skills.
//!
//! A rule that denies a `SKILL.md` denies its whole skill. Any other file that is hidden is left out of its skill's entry.

use mcp_core::{Error, RawJson, skills::SKILL_MD, wire::uri};

use super::{Page, entries, patterns};

/// Whether `pattern` matches the `SKILL.md` of a skill that `uri` may lie in.
///
/// A URI does not tell which of its folders are skills, so each counts as one. The pattern is therefore cut wherever
/// its end can match `/SKILL.md`, and its start is then a pattern for the folders that it denies.
pub(super) fn denies_skill_around(pattern: &str, uri: &str) -> bool {
    let pattern = pattern.trim();
    for (cut, sign) in pattern.match_indices(['/', '*']) {
        let file = &pattern[cut..];
        // A star may stand for the end of the folder as well as for the start of the file.
        let folder = if sign == "*" { &pattern[..=cut] } else { &pattern[..cut] };
        if matches_skill_md(file)
            && patterns::may_match_uri(&format!("{folder}/*"), uri)
            && (has_skill_scheme(uri) || names_certain_skills(folder, file))
        {
            return true;
        }
    }
    false
}

fn matches_skill_md(file: &str) -> bool {
    uri::decoded(file).is_some_and(|file| patterns::matches(&file, &format!("/{SKILL_MD}")))
}

/// Whether `uri` begins with `skill:`, or is the alias of a URI that does.
fn has_skill_scheme(uri: &str) -> bool {
    patterns::may_match_uri("skill:*", uri) || patterns::may_match_uri("*/skill:*", uri)
}

/// Whether the two halves of a pattern are plainly about skills, and say where those are. In other schemes than
/// `skill:` most folders are no skills, so a pattern such as `*.md` or `*/SKILL.md` must not deny all that is in them.
fn names_certain_skills(folder: &str, file: &str) -> bool {
    let path = folder.split_once(':').map_or(folder, |(_scheme, path)| path);
    patterns::matches("*skill*", file) && !path.trim_matches(['*', '/']).is_empty()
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
