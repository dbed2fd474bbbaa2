//! `${NAME}` and its kin.

use std::{
    cell::RefCell,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf, is_separator},
};

use jsonc_parser::ast::Array;

use super::Lookup;

pub(super) struct Variables<'a> {
    pub(super) lookup: Option<&'a Lookup>,
    /// VS Code's questions for its user.
    pub(super) inputs: Option<&'a Array<'a>>,
    pub(super) workspace: PathBuf,
    /// The names and values that have been given out.
    pub(super) used: RefCell<Vec<(String, String)>>,
}

/// What becomes of `${env:NAME}` if that is not set, and of any variable that is empty.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unset {
    /// As in the hosts that have this form.
    IsEmpty,
    /// In a path or an address, where `${env:DIR}/` would become the root.
    Fails,
}

fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_alphabetic() || it == '_')
        && text.chars().all(|it| it.is_alphanumeric() || it == '_')
}

fn shown(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}

impl Variables<'_> {
    /// A value is not expanded again. What is none of ours stays, since it may be for a shell, and so does
    /// one of the entry's `own` that we do not have: `mcp-remote` fills those in itself.
    pub(super) fn expand(
        &self,
        text: &str,
        own: &[String],
        unset: Unset,
    ) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inner, after)) = after.split_once('}')
        {
            expanded += before;
            expanded +=
                &self.value(inner.trim(), own, unset)?.unwrap_or_else(|| format!("${{{inner}}}"));
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn ask(&self, name: &str) -> Option<String> {
        self.lookup.and_then(|lookup| lookup(name))
    }

    /// A variable's value.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let value = self.ask(name).or_else(|| std::env::var(name).ok())?;
        self.used.borrow_mut().push((name.to_owned(), value.clone()));
        Some(value)
    }

    fn value(&self, inner: &str, own: &[String], unset: Unset) -> Result<Option<String>, String> {
        let (name, default) = inner.split_once(":-").map_or((inner, None), |it| (it.0, Some(it.1)));
        let or_default = |value: Option<String>| match default {
            Some(default) => value.filter(|it| !it.is_empty()).or(Some(default.to_owned())),
            None => value,
        };
        let value = match name.split_once(':').map(|(kind, name)| (kind, name.trim())) {
            Some((kind, name)) if kind.eq_ignore_ascii_case("env") => {
                let value = or_default(self.get(name).filter(|value| !value.is_empty()));
                match (value, unset) {
                    (Some(value), _) => value,
                    (None, Unset::IsEmpty) => {
                        tracing::warn!("the variable {name:?} is not set, so it is taken as empty");
                        String::new()
                    }
                    (None, Unset::Fails) => {
                        return Err(format!(
                            "the variable {name} is not set; set it, or write ${{env:{name}:-default}}"
                        ));
                    }
                }
            }
            Some(("input" | "config" | "command" | "workspaceFolder", _)) => {
                or_default(self.ask(name).or_else(|| self.default_of(name))).ok_or_else(|| {
                    format!(
                        "${{{name}}} has no value here; give the input a default, or write ${{env:NAME}} and set that"
                    )
                })?
            }
            None if is_name(name) || name == "/" => {
                match or_default(self.built_in(name).or_else(|| self.get(name))) {
                    Some(value) if value.is_empty() && default.is_none() && unset == Unset::Fails => {
                        return Err(format!(
                            "the variable {name} is empty; set it, or write ${{{name}:-}} to allow that"
                        ));
                    }
                    Some(value) => value,
                    None if own.iter().any(|it| it == name) => return Ok(None),
                    None => {
                        return Err(format!(
                            "the variable {name} is not set; set it, or write ${{{name}:-default}}"
                        ));
                    }
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn default_of(&self, name: &str) -> Option<String> {
        let (id, mut inputs) = (
            name.strip_prefix("input:")?,
            self.inputs?.elements.iter().filter_map(|it| it.as_object()),
        );
        let input = inputs.find(|it| it.get_string("id").is_some_and(|it| it.value == id))?;
        Some(input.get_string("default")?.value.to_string())
    }

    fn built_in(&self, name: &str) -> Option<String> {
        match name {
            "workspaceFolder" | "workspaceRoot" => Some(shown(&self.workspace)),
            "workspaceFolderBasename" => self.workspace.file_name().map(shown),
            "userHome" => std::env::home_dir().map(shown),
            "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR.into()),
            _ => None,
        }
    }

    /// With a leading `~` as the home folder, since no shell is there to see to that.
    pub(super) fn with_home(&self, text: String) -> String {
        let rest =
            text.strip_prefix('~').filter(|it| it.is_empty() || it.starts_with(is_separator));
        rest.zip(self.built_in("userHome")).map(|(rest, home)| home + rest).unwrap_or(text)
    }
}
