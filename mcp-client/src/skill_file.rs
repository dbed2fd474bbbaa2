//! A file of a skill, and the checks that it must pass against the skill's entry before anyone sees it.

use base64::{Engine, prelude::BASE64_STANDARD};
use mcp_core::{
    Error,
    exchange::Quoted,
    protocol::{
        JsonObject, ReadResourceResult, ResourceContents, Skill, SkillResource, SkillResources,
    },
    skills::{self, MAX_BYTES, SKILL_MD},
};
use serde_json::Value;

/// A file of a skill that agrees with the skill's entry. That shows that the server has sent what it listed, and
/// not that the file can be trusted.
///
/// ```
/// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
/// let skill = client.get_skill("skill://refunds/SKILL.md").await?;
/// let file = client.read_skill_file(&skill, "references/policy.md").await?;
/// println!("{}", file.text().unwrap_or("It is not text"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SkillFile {
    /// Its URI.
    pub uri: String,
    /// Its path within the skill's folder, which has no `..`, no backslash and no drive such as `C:`.
    pub path: String,
    /// Its format, if the server has named one.
    pub mime_type: Option<String>,
    /// Its contents.
    pub bytes: Vec<u8>,
    /// Whether its size and digest were checked. A [dynamic](SkillResources::Dynamic) skill lists none.
    pub has_digest: bool,
}

impl SkillFile {
    /// Its contents, if they are UTF-8. Those of a skill's `SKILL.md` always are.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok()
    }
}

/// How a file disagrees with the entry of its skill. The skill may have changed: get its entry again, and ask again
/// for any approval that the user has given.
///
/// ```
/// use mcp_transports::{Client, Error, SkillMismatch, protocol::Skill};
///
/// async fn has_changed(client: &Client, skill: &Skill) -> Result<bool, Error> {
///     match client.read_skill(skill).await {
///         Ok(_) => Ok(false),
///         Err(error) if error.find::<SkillMismatch>().is_some() => Ok(true),
///         Err(error) => Err(error),
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SkillMismatch {
    /// The entry does not list the file, so it was not read.
    #[error("the entry does not list it")]
    Unlisted,
    /// The file has another size. For a dynamic skill, it has over 16 MiB.
    #[error("it has another size than the entry allows")]
    Size,
    /// The file has another digest.
    #[error("it has another digest than the entry lists")]
    Digest,
    /// The `SKILL.md` has other front matter, or none that can be read.
    #[error("it has other front matter than the entry lists")]
    Frontmatter,
}

/// A file that may be read under an entry.
pub(crate) struct WantedFile<'a> {
    skill: &'a Skill,
    folder: &'a str,
    path: String,
    pub(crate) uri: String,
    /// What the entry lists for it, unless the skill is dynamic.
    listed: Option<&'a SkillResource>,
}

impl<'a> WantedFile<'a> {
    /// The file of `skill` that `reference` names. The entry must have passed `skills::check_entry`.
    pub(crate) fn new(skill: &'a Skill, reference: &str) -> Result<Self, Error> {
        let folder = skills::folder_of(&skill.uri).unwrap_or_default();
        for path in paths_meant_by(reference, folder) {
            let is_at_path = |uri: &str| skills::path_in(folder, uri).as_ref() == Some(&path);
            let listed = skill.files().iter().find(|file| is_at_path(&file.uri));
            let uri = match listed {
                Some(file) => file.uri.clone(),
                None if skill.resources == SkillResources::Dynamic => skills::uri_in(folder, &path),
                None => continue,
            };
            return Ok(Self { skill, folder, path, uri, listed });
        }
        Err(refusal(skill, reference, SkillMismatch::Unlisted))
    }

    /// The file in the `result` of a read, if it agrees with the entry.
    pub(crate) fn check(&self, result: ReadResourceResult) -> Result<SkillFile, Error> {
        let is_wanted = |contents: &ResourceContents| {
            skills::path_in(self.folder, &contents.uri).as_ref() == Some(&self.path)
        };
        let contents = result.contents.into_iter().find(is_wanted);
        let (mime_type, bytes) = match contents {
            Some(ResourceContents { text: Some(text), mime_type, .. }) => (mime_type, text.into()),
            Some(ResourceContents { blob: Some(blob), mime_type, .. }) => {
                let bytes = BASE64_STANDARD.decode(blob).map_err(|error| {
                    Error::other(format!("{} is not valid Base64: {error}", Quoted(&self.uri)))
                })?;
                (mime_type, bytes)
            }
            _ => return Err(Error::other(format!("The server sent no {}", Quoted(&self.uri)))),
        };
        if let Some(mismatch) = self.mismatch(&bytes) {
            return Err(refusal(self.skill, &self.path, mismatch));
        }
        Ok(SkillFile {
            uri: self.uri.clone(),
            path: self.path.clone(),
            mime_type,
            bytes,
            has_digest: self.listed.is_some(),
        })
    }

    fn mismatch(&self, bytes: &[u8]) -> Option<SkillMismatch> {
        match self.listed {
            Some(listed) if listed.size != bytes.len() as i64 => Some(SkillMismatch::Size),
            Some(listed) if listed.digest != skills::digest(bytes) => Some(SkillMismatch::Digest),
            None if bytes.len() > MAX_BYTES => Some(SkillMismatch::Size),
            // The `SKILL.md` of a nested skill is only a supporting file here.
            _ if self.path == SKILL_MD && !self.has_listed_frontmatter(bytes) => {
                Some(SkillMismatch::Frontmatter)
            }
            _ => None,
        }
    }

    fn has_listed_frontmatter(&self, skill_md: &[u8]) -> bool {
        skills::read_frontmatter(skill_md).is_ok_and(|(read, _body)| {
            are_same_fields(read.fields(), self.skill.frontmatter.fields())
        })
    }
}

/// The paths within `folder` that a reference may stand for, the likelier first. A reference is a file's URI, its
/// plain path, or a link as Markdown has it, with escapes and a fragment.
fn paths_meant_by(reference: &str, folder: &str) -> Vec<String> {
    let link = reference.split('#').next().unwrap_or(reference);
    let uris = if link.contains("://") {
        vec![link.to_owned()]
    } else {
        let as_path = skills::uri_in(folder, &without_dot_segments(reference));
        vec![as_path, format!("{folder}/{}", without_dot_segments(link))]
    };
    uris.iter().filter_map(|uri| skills::path_in(folder, uri)).collect()
}

/// A relative path with `.` and `..` resolved. It keeps a `..` that leads above its start.
fn without_dot_segments(path: &str) -> String {
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        match segment {
            "." => {}
            ".." if segments.last().is_some_and(|last| !matches!(*last, "" | "..")) => {
                segments.pop();
            }
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

fn are_same_fields(read: &JsonObject, listed: &JsonObject) -> bool {
    read.len() == listed.len()
        && read
            .iter()
            .all(|(key, value)| listed.get(key).is_some_and(|other| is_same(value, other)))
}

/// Whether two values are equal, where `1.0` equals `1`, as it does for a server written in JavaScript.
fn is_same(read: &Value, listed: &Value) -> bool {
    match (read, listed) {
        (Value::Number(read), Value::Number(listed)) => read.as_f64() == listed.as_f64(),
        (Value::Object(read), Value::Object(listed)) => are_same_fields(read, listed),
        (Value::Array(read), Value::Array(listed)) => {
            read.len() == listed.len() && read.iter().zip(listed).all(|(a, b)| is_same(a, b))
        }
        _ => read == listed,
    }
}

fn refusal(skill: &Skill, file: &str, mismatch: SkillMismatch) -> Error {
    let message =
        format!("{} of the skill {} is refused: {mismatch}", Quoted(file), Quoted(&skill.uri));
    Error::other(message).with_source(mismatch)
}
