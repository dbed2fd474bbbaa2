//! The value of one flag or environment variable.
//!
//! A value keeps the name that it came by, so that an error can say what to correct. An empty value is unset.

use std::{env, fmt::Display};

use mcp_core::{Error, ErrorKind, exchange::Quoted};

/// A value, trimmed and not empty.
pub(super) struct Setting {
    pub(super) value: String,
    /// The flag or the variable that gave the value.
    pub(super) source: &'static str,
}

impl Setting {
    fn new(source: &'static str, value: &str) -> Option<Self> {
        match value.trim() {
            "" => None,
            value => Some(Self { value: value.to_owned(), source }),
        }
    }

    /// The first of `variables` that is set.
    pub(super) fn from_env(variables: &[&'static str]) -> Option<Self> {
        variables.iter().find_map(|name| Self::new(name, &env::var_os(name)?.to_string_lossy()))
    }

    /// What was `given` for `flag`, or else the first of `variables` that is set. The values of a repeated flag
    /// become one list.
    pub(super) fn find(
        flag: &'static str,
        given: &[String],
        variables: &[&'static str],
    ) -> Option<Self> {
        Self::new(flag, &given.join(",")).or_else(|| Self::from_env(variables))
    }

    /// The items of a comma-separated list.
    pub(super) fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// The value as a host, without the brackets that an IPv6 address may have.
    pub(super) fn host_name(&self) -> &str {
        self.value.trim_start_matches('[').trim_end_matches(']')
    }

    /// An error that shows the value and its source. It is not for a value that may be secret.
    pub(super) fn bad(&self, reason: impl Display) -> Error {
        let message = format!("Bad value {} for {}: {reason}", Quoted(&self.value), self.source);
        Error::new(ErrorKind::Config, message)
    }

    /// An error that shows the source, and not the value.
    pub(super) fn bad_secret(&self, reason: impl Display) -> Error {
        Error::new(ErrorKind::Config, format!("Bad value for {}: {reason}", self.source))
    }
}
