//! Reading the YAML at the top of a `SKILL.md`.
//!
//! A host compares what it reads there with the server's entry, so both must type the values alike. They do so by
//! the core schema of YAML 1.2, in which `yes` and `1_000` are text.

use serde_saphyr::MergeKeyPolicy;

use crate::protocol::{Frontmatter, JsonObject};

/// The most bytes of front matter.
const MAX_FRONTMATTER: usize = 64 << 10;

/// The front matter of a `SKILL.md`, and the Markdown after it.
pub fn read_frontmatter(file: &[u8]) -> Result<(Frontmatter, &str), String> {
    let text = str::from_utf8(file).map_err(|_| "the file must be saved as UTF-8")?;
    let (yaml, body) = split(text.trim_start_matches('\u{feff}'))?;
    if yaml.len() > MAX_FRONTMATTER {
        return Err(format!("the front matter is over {MAX_FRONTMATTER} bytes"));
    }
    let options = serde_saphyr::options! {
        // Aliases may repeat a value, but not blow a small text up.
        budget: serde_saphyr::budget! {
            max_depth: 32,
            max_nodes: MAX_FRONTMATTER,
            max_total_scalar_bytes: 4 * MAX_FRONTMATTER,
        },
        strict_booleans: true,
        allow_numeric_underscores: false,
        lowercase_radix_prefixes_only: true,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        with_snippet: false,
    };
    let fields: Option<JsonObject> = serde_saphyr::from_str_with_options(yaml, options)
        .map_err(|error| format!("the front matter is not valid YAML: {error}"))?;
    Ok((fields.unwrap_or_default().try_into()?, body))
}

/// The YAML, and the text after its closing line. The YAML keeps its opening line, so that the line numbers in errors
/// are those of the file.
fn split(text: &str) -> Result<(&str, &str), &'static str> {
    let is_marker = |line: &str| line.trim_ascii_end() == "---";
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| is_marker(line)) else {
        return Err(
            "the file must begin with a line of ---, and its name and description after that",
        );
    };
    let mut end = opening.len();
    for line in lines {
        if is_marker(line) {
            return Ok((&text[..end], &text[end + line.len()..]));
        }
        end += line.len();
    }
    Err("the front matter must end with a line of ---")
}
