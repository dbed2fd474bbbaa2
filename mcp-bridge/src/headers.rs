//! Headers from flags and files. They hold keys, so no error shows a value.

use std::path::PathBuf;

use mcp_host::placeholders;
use mcp_transports::BoxError;

use crate::files;

/// Names in lower case, and their values. A later header replaces one of the same name.
pub type Headers = std::collections::BTreeMap<String, String>;

/// The headers of each `--header-file`, and then those of each `--header`.
pub fn gather(given: &[String], paths: &[PathBuf]) -> Result<Headers, BoxError> {
    let mut headers = Headers::new();
    for path in paths {
        let text = files::read(path)?;
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                add(&mut headers, line)
                    .map_err(|error| format!("Line {number} of --header-file {path:?} {error}"))?;
            }
        }
    }
    for line in given {
        add(&mut headers, line).map_err(|error| format!("A --header {error}"))?;
    }
    Ok(headers)
}

fn add(headers: &mut Headers, line: &str) -> Result<(), String> {
    let (name, value) = line.split_once(':').ok_or("must be written as 'Name: value'")?;
    headers.insert(name.trim().to_lowercase(), expand(value.trim())?);
    Ok(())
}

/// Replaces each `${NAME}` with that environment variable, which must be set.
pub fn expand(text: &str) -> Result<String, String> {
    placeholders::fill(text, |name| match std::env::var(name) {
        Ok(value) => Ok(Some(value)),
        Err(_) => Err(format!("names the variable {name:?}, which is not set")),
    })
}
