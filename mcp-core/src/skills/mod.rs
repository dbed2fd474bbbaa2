//! The rules of the Skills extension that servers, clients and merges share.
//!
//! A skill's *folder* is the URI of its `SKILL.md` without that last segment. Each check fails with a clause that names
//! the fault, and its caller says which skill that is about.

mod directory;
mod entry;
mod format;
#[cfg(feature = "skills")]
mod yaml;

use orion::hazardous::hash::sha2::sha256::Sha256;

#[cfg(feature = "skills")]
pub use self::yaml::read_frontmatter;
pub use self::{
    directory::{DIRECTORY_MIME_TYPE, children_of},
    entry::{check_entry, is_plain_segment, path_in},
    format::check_frontmatter,
};

/// The file that makes a folder a skill.
pub const SKILL_MD: &str = "SKILL.md";
/// The most files that every host takes in one skill.
pub const MAX_FILES: usize = 512;
/// The most bytes that every host takes in all files of one skill.
pub const MAX_BYTES: usize = 16 << 20;

const DIGEST_PREFIX: &str = "sha256:";

/// The folder of the skill whose `SKILL.md` is at `uri`, or `None` if the URI is that of another file.
pub fn folder_of(uri: &str) -> Option<&str> {
    uri.strip_suffix(SKILL_MD)?.strip_suffix('/')
}

/// The digest of a file, as an entry lists it.
pub fn digest(bytes: &[u8]) -> String {
    let hash = Sha256::digest(bytes).expect("only a finished hasher fails");
    format!("{DIGEST_PREFIX}{}", hex::encode(hash))
}

/// The URI of the file at `path` within `folder`. The path is plain text, with `/` between its segments.
pub fn uri_in(folder: &str, path: &str) -> String {
    let escaped = path.replace('%', "%25").replace('?', "%3F").replace('#', "%23");
    let escaped = escaped.replace('[', "%5B").replace(']', "%5D");
    format!("{folder}/{}", crate::wire::uri::normal(&escaped))
}
