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
    check_name(name)?;
    if !name.is_ascii() {
        return Err(format!(
            "the name {} must have only the lowercase letters a to z",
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

/// Fails unless `name` can be that of a skill, and so is safe as the name of a folder. Its letters may be of any
/// script, since rmcp serves such names.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let letters: String = name.chars().filter(|sign| !is_accent(*sign)).collect();
    if letters.chars().count() > MAX_NAME || !letters.split('-').all(is_lowercase_word) {
        return Err(format!(
            "the name {} must be at most {MAX_NAME} lowercase letters and digits, with single hyphens between them",
            Quoted(name)
        ));
    }
    Ok(())
}

/// Whether `sign` is an accent that is written apart from its letter, as macOS may have it in the name of a folder.
fn is_accent(sign: char) -> bool {
    matches!(sign, '\u{300}'..='\u{36f}' | '\u{3099}' | '\u{309a}')
}

fn is_lowercase_word(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|sign| sign.is_alphanumeric() && !sign.is_uppercase())
}

fn is_text_of_at_most(characters: usize, value: &Value) -> bool {
    value.as_str().is_some_and(|text| (1..=characters).contains(&text.chars().count()))
}
