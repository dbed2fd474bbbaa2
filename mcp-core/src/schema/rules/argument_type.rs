//! Asking questions of a tool's argument type, without being generic over it.
//!
//! A schema does not show all that a type accepts, so some checks try arguments on the type itself.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

#[cfg(feature = "validate")]
use super::trial::{self, IsDoubled, Outcome};

/// The type that arguments are parsed into, as functions that try them on it.
pub struct ArgumentType {
    refusal: fn(&str) -> Option<String>,
    #[cfg(feature = "validate")]
    trial: fn(&Value, IsDoubled<'_>) -> Outcome,
}

impl ArgumentType {
    /// Stands for the type `T`.
    pub fn of<T: DeserializeOwned>() -> Self {
        Self {
            refusal: refusal_by::<T>,
            #[cfg(feature = "validate")]
            trial: trial::run::<T>,
        }
    }

    /// Why the type refuses the JSON `arguments`, or `None` if it takes them.
    pub(super) fn refusal_of_text(&self, arguments: &str) -> Option<String> {
        (self.refusal)(arguments)
    }

    /// Why the type refuses `arguments`, or `None` if it takes them.
    pub(super) fn refusal_of(&self, arguments: &Value) -> Option<String> {
        self.refusal_of_text(&arguments.to_string())
    }

    /// What the type makes of `arguments` when the members that `is_doubled` picks are given twice.
    #[cfg(feature = "validate")]
    pub(super) fn try_doubled(&self, arguments: &Value, is_doubled: IsDoubled<'_>) -> Outcome {
        (self.trial)(arguments, is_doubled)
    }
}

/// The reason has no path, since the validator puts its own in front.
#[cfg(feature = "validate")]
fn refusal_by<T: DeserializeOwned>(arguments: &str) -> Option<String> {
    let error = crate::wire::allowance::from_str::<T>(arguments).err()?;
    Some(error.to_string())
}

#[cfg(not(feature = "validate"))]
fn refusal_by<T: DeserializeOwned>(arguments: &str) -> Option<String> {
    crate::wire::json::parse::<T>(arguments).err()
}

impl fmt::Debug for ArgumentType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArgumentType").finish_non_exhaustive()
    }
}
