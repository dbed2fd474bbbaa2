//! Finding a program as a shell would.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

/// `path` is a value of `PATH`, and `folder` is where a relative name begins.
pub(super) fn find(program: &OsStr, path: Option<&OsStr>, folder: &Path) -> Option<PathBuf> {
    // A host on the TypeScript SDK does not pass PATHEXT on.
    let lacks_extensions = cfg!(windows) && std::env::var_os("PATHEXT").is_none();
    let extensions = if lacks_extensions { &["", ".exe", ".cmd", ".bat"][..] } else { &[""] };
    extensions.iter().find_map(|extension| {
        let name: OsString = [program, extension.as_ref()].into_iter().collect();
        which::which_in(name, path, folder).ok()
    })
}
