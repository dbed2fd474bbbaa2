//! Values that an enum's schema does not list and its type takes: `#[serde(alias)]` on a plain variant.
//!
//! The validator refuses such a value. Plain variants have no rules, so for the rest of the check any listed variant
//! can stand in for the alias.

use jsonschema::{ValidationError, error::ValidationErrorKind};
use serde_json::Value;

use super::ArgumentType;

/// No variant has this name, so a type that takes it is no enum.
const NO_VARIANT: &str = "\0";

/// A text in the arguments that its `enum` does not list.
pub(super) struct UnlistedText {
    /// Where the text is, as a JSON pointer.
    pointer: String,
    /// A value that the `enum` does list.
    listed: Value,
}

impl UnlistedText {
    /// The text that `error` is about, if it is about an unlisted one.
    pub(super) fn of(error: &ValidationError) -> Option<Self> {
        if !error.instance().is_string() {
            return None;
        }
        match error.kind() {
            ValidationErrorKind::Enum { options } => Some(Self {
                pointer: error.instance_path().as_str().into(),
                listed: options.get(0)?.clone(),
            }),
            ValidationErrorKind::AnyOf { context } => context.iter().flatten().find_map(Self::of),
            _ => None,
        }
    }

    /// Puts a listed value in place of the text if the text is an alias, and says whether it is. That is so if the type
    /// takes this text there, but not every text. After a no, `arguments` may be spoiled.
    pub(super) fn replace_if_alias(
        self,
        arguments: &mut Value,
        argument_type: &ArgumentType,
    ) -> bool {
        if argument_type.refusal_of(arguments).is_some() {
            return false;
        }
        set(arguments, &self.pointer, NO_VARIANT.into());
        if argument_type.refusal_of(arguments).is_none() {
            return false;
        }
        set(arguments, &self.pointer, self.listed);
        true
    }
}

fn set(arguments: &mut Value, pointer: &str, new: Value) {
    if let Some(value) = arguments.pointer_mut(pointer) {
        *value = new;
    }
}
