//! Reading the files of skills from a folder on disk.
//!
//! A file that lies in no skill is not read. A link within a skill is followed only to a file or folder of that same
//! skill. Outside the skills any link is followed, so that a skill's folder may itself be a link.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use mcp_core::{
    Error,
    skills::{MAX_BYTES, SKILL_MD},
};

use super::{Files, check_total, is_hidden, mistake};

/// How deep folders may nest, and how many files and folders are looked at. These also end a loop of links.
const MAX_DEPTH: usize = 32;
const MAX_VISITED: usize = 100_000;

/// The files of all skills in `folder`, which may be a skill itself.
pub(crate) fn read_folder(folder: &Path) -> Result<Files, Error> {
    let mut walk = Walk::default();
    walk.enter(folder, "", None)?;
    Ok(walk.files)
}

#[derive(Default)]
struct Walk {
    files: Files,
    bytes: usize,
    visited: usize,
}

impl Walk {
    /// Adds what is in `folder`, whose files get paths that begin with `prefix`. `skill` is the real location of the
    /// innermost skill that the folder lies in.
    fn enter(&mut self, folder: &Path, prefix: &str, skill: Option<&Path>) -> Result<(), Error> {
        if prefix.matches('/').count() > MAX_DEPTH {
            return Err(mistake(folder, format!("folders are nested over {MAX_DEPTH} deep")));
        }
        let names = names_in(folder).map_err(|error| mistake(folder, error))?;
        self.visited += names.len();
        if self.visited > MAX_VISITED {
            return Err(mistake(folder, format!("over {MAX_VISITED} files and folders were met")));
        }
        let real_folder = fs::canonicalize(folder).map_err(|error| mistake(folder, error))?;
        let is_a_skill = names.iter().any(|name| name == SKILL_MD);
        let skill = if is_a_skill { Some(real_folder.as_path()) } else { skill };

        for name in names {
            let location = folder.join(&name);
            let path = format!("{prefix}{name}");
            if let Some(skill) = skill {
                check_stays_within(skill, &location).map_err(|error| mistake(&location, error))?;
            }
            if location.is_dir() {
                self.enter(&location, &format!("{path}/"), skill)?;
            } else if skill.is_some() {
                self.add_file(&location, path).map_err(|error| mistake(&location, error))?;
            } else if name.eq_ignore_ascii_case(SKILL_MD) {
                // It is passed on unread, so that the check of all files names the mistake.
                self.files.insert(path, Default::default());
            }
        }
        Ok(())
    }

    fn add_file(&mut self, location: &Path, path: String) -> io::Result<()> {
        // Opening a named pipe would wait for ever.
        if !location.is_file() {
            return Err(io::Error::other("there is neither a plain file nor a folder"));
        }
        // One byte more than a skill may have is enough to refuse the skill.
        let mut contents = Vec::new();
        File::open(location)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut contents)?;
        contents.shrink_to_fit();
        self.bytes += contents.len();
        self.files.insert(path, contents.into());
        check_total(self.files.len(), self.bytes).map_err(io::Error::other)
    }
}

/// The names in `folder` that are not hidden.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.file_name().into_string() {
            Ok(name) if is_hidden(&name) => {}
            Ok(name) => names.push(name),
            Err(name) if is_hidden(&name.to_string_lossy()) => {}
            Err(name) => return Err(io::Error::other(format!("the name {name:?} is not UTF-8"))),
        }
    }
    names.sort();
    Ok(names)
}

/// Fails if `location` is a link that leads out of the folder `skill`, or to something hidden within that.
fn check_stays_within(skill: &Path, location: &Path) -> io::Result<()> {
    let target: PathBuf = fs::canonicalize(location)?;
    let Ok(within) = target.strip_prefix(skill) else {
        return Err(io::Error::other("a link leads out of the skill's folder"));
    };
    for name in within {
        let name = name.to_string_lossy();
        // Kubernetes keeps the files of a mounted volume in a folder such as `..2026_01_01`, and links to them.
        if is_hidden(&name) && !name.starts_with("..") {
            return Err(io::Error::other("a link leads to a hidden file"));
        }
    }
    Ok(())
}
