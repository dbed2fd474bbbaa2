//! What the Agent Skills format asks of front matter.
//!
//! The TypeScript client refuses a whole list for one entry that breaks these rules, so none of our lists has one.

use serde_json::Value;

use crate::{protocol::Frontmatter, wire::Quoted};

/// The most characters of each field.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;
const MAX_COMPATIBILITY: usize = 500;

/// Fails if a field that the format defines has a value that it does not allow. Other fields may hold anything.
pub fn check_frontmatter(frontmatter: &Frontmatter) -> Result<(), String> {
    let name = frontmatter.name();
    if name.len() > MAX_NAME || !name.split('-').all(is_lowercase_word) {
        return Err(format!(
            "the name {} must be at most {MAX_NAME} lowercase letters and digits, with single hyphens between them",
            Quoted(name)
        ));
    }
    let fields = frontmatter.fields();
    for (field, most) in [("description", MAX_DESCRIPTION), ("compatibility", MAX_COMPATIBILITY)] {
        if fields.get(field).is_some_and(|value| !is_text_of_at_most(most, value)) {
            return Err(format!("the {field} must be text of 1 to {most} characters"));
        }
    }
    match fields.get("metadata") {
        None => Ok(()),
        Some(Value::Object(metadata)) => match metadata.iter().find(|(_, it)| !it.is_string()) {
            Some((key, _)) => {
                Err(format!("{} in the metadata must be text; put it in quotes", Quoted(key)))
            }
            None => Ok(()),
        },
        Some(_) => Err("the metadata must be keys with text as their values".into()),
    }
}

fn is_lowercase_word(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|sign| sign.is_ascii_lowercase() || sign.is_ascii_digit())
}

fn is_text_of_at_most(characters: usize, value: &Value) -> bool {
    value.as_str().is_some_and(|text| (1..=characters).contains(&text.chars().count()))
}
