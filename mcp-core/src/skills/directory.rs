//! What a directory holds, as the URIs of files imply it.

use std::collections::BTreeMap;

use crate::{protocol::Resource, wire::uri};

/// The MIME type that marks a resource as a directory.
pub const DIRECTORY_MIME_TYPE: &str = "inode/directory";

/// The direct children of `directory`, in the order of their URIs: those of the `files` that lie in it, and a directory
/// for each that lies deeper. The files must spell the directory as it is given.
pub fn children_of(directory: &str, files: impl IntoIterator<Item = Resource>) -> Vec<Resource> {
    let prefix = format!("{directory}/");
    let mut children = BTreeMap::new();
    for file in files {
        let Some(path) = file.uri.strip_prefix(&prefix) else { continue };
        let child = match path.split_once('/') {
            Some((segment, _deeper)) => {
                let name = uri::decoded(segment).unwrap_or_else(|| segment.to_owned());
                Resource::new(format!("{prefix}{segment}"), name).mime_type(DIRECTORY_MIME_TYPE)
            }
            None => file,
        };
        children.insert(child.uri.clone(), child);
    }
    children.into_values().collect()
}
