//! The macro that embeds a folder of skills in a program. Programs use it through `mcp-transports`.
//!
//! A general macro for embedding folders would also put `.env`, `.git` and the targets of links into the binary.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use proc_macro::TokenStream;

/// The file that makes a folder a skill.
const SKILL_MD: &str = "SKILL.md";

/// Embeds the skills in a folder, for `Server::embedded_skills`. The path is relative to the crate's `Cargo.toml`.
///
/// ```text
/// let server = Server::new("shop", "1.0.0").embedded_skills(include_skills!("skills"));
/// ```
///
/// Files that lie in no skill stay out of the binary, and so do files and folders whose names begin with a dot. A
/// symbolic link fails the build.
///
/// Cargo builds the crate again when an embedded file changes. To have it notice a new file too, print
/// `cargo::rerun-if-changed=skills` from a build script.
#[proc_macro]
pub fn include_skills(input: TokenStream) -> TokenStream {
    let code = match embedding(&input.to_string()) {
        Ok(code) => code,
        Err(message) => format!("::core::compile_error!({message:?})"),
    };
    code.parse().expect("all text in the code is quoted")
}

/// The code for an array that has the path and the bytes of each file of the skills in the folder that `literal` names.
fn embedding(literal: &str) -> Result<String, String> {
    let path = literal.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let Some(path) = path.filter(|path| !path.contains(['"', '\\'])) else {
        return Err("Give the folder as one string with forward slashes, such as \"skills\"".into());
    };
    let folder = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join(path);
    let mut files = Vec::new();
    add_files(&folder, "", false, &mut files)
        .map_err(|error| format!("The skills in {folder:?} cannot be embedded: {error}"))?;
    if files.is_empty() {
        return Err(format!("{folder:?} has no {SKILL_MD}"));
    }
    files.sort();
    Ok(format!("[{}]", files.join(",")))
}

/// Adds the code for each file in `folder` that lies in a skill. The folder's own path among the embedded files is
/// `prefix`.
fn add_files(
    folder: &Path,
    prefix: &str,
    lies_in_a_skill: bool,
    files: &mut Vec<String>,
) -> io::Result<()> {
    let entries: Vec<fs::DirEntry> = fs::read_dir(folder)?.collect::<io::Result<_>>()?;
    let is_of_a_skill =
        lies_in_a_skill || entries.iter().any(|entry| entry.file_name() == SKILL_MD);
    for entry in entries {
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let location = entry.path();
        let Some(source) = location.to_str() else {
            return Err(io::Error::other(format!("the path {location:?} is not UTF-8")));
        };
        let path = format!("{prefix}{}", entry.file_name().display());
        let kind = entry.file_type()?;
        if kind.is_dir() {
            add_files(&location, &format!("{path}/"), is_of_a_skill, files)?;
        } else if !kind.is_file() {
            return Err(io::Error::other(format!("{path:?} is a link or a special file")));
        } else if is_of_a_skill {
            files.push(format!("({path:?}, ::core::include_bytes!({source:?}).as_slice())"));
        } else if entry.file_name().eq_ignore_ascii_case(SKILL_MD) {
            return Err(io::Error::other(format!("{path:?} must be named {SKILL_MD}")));
        }
    }
    Ok(())
}
