//! Rules for who may use the gateway, or one of its servers.

use mcp_transports::{Caller, oauth::Token};
use serde_json::Value;

use super::Callers;

#[derive(Clone, Default, PartialEq)]
pub struct Access {
    /// Names in `--token-file`, or an issuer's subjects. With `groups`, either is enough.
    pub names: Option<Vec<String>>,
    pub groups: Option<Vec<String>>,
    /// An access token must have one of the values of each.
    pub claims: Vec<(String, Vec<String>)>,
    pub scopes: Vec<String>,
}

impl Access {
    pub fn is_open(&self) -> bool {
        *self == Self::default()
    }

    /// The name of a rule in it that only an issuer's tokens can meet.
    pub fn rule_for_an_issuer(&self) -> Option<&'static str> {
        let rules = [
            ("scopes", !self.scopes.is_empty()),
            ("groups", self.groups.is_some()),
            ("claims", !self.claims.is_empty()),
        ];
        rules.into_iter().find(|(_, is_given)| *is_given).map(|(name, _)| name)
    }

    /// What `Auth::scopes` calls that: the scopes that would help, or an empty text if none would.
    pub fn lacks(&self, caller: &Caller, callers: &Callers) -> Option<String> {
        if self.is_open() {
            return None;
        }
        let mut names = self.names.iter().flatten();
        let Some(token) = caller.data::<Token>() else {
            let is_named = names.any(|name| name.to_lowercase() == caller.id());
            return (!is_named).then(String::new);
        };
        // A name in the token file means that robot, and not a user who has chosen the same.
        let is_named = names.any(|name| name == token.subject() && !callers.has_name(name));
        let is_in_a_group = |groups: &Vec<String>| has_claim(token, &callers.group_claim, groups);
        let is_for_anyone = self.names.is_none() && self.groups.is_none();
        let is_meant = is_for_anyone || is_named || self.groups.as_ref().is_some_and(is_in_a_group);
        if !is_meant || !self.has_claims(token) {
            return Some(String::new());
        }
        let has_scopes = self.scopes.iter().all(|scope| token.has_scope(scope));
        (!has_scopes).then(|| self.scopes.join(" "))
    }

    pub(super) fn has_claims(&self, token: &Token) -> bool {
        self.claims.iter().all(|(name, wanted)| has_claim(token, name, wanted))
    }
}

/// Whether the claim is one of `wanted`, or a list with one of them.
fn has_claim(token: &Token, name: &str, wanted: &[String]) -> bool {
    let claims: Value = token.claims().unwrap_or_default();
    // A name may have dots in it, as Auth0's do, or lead into objects, as Keycloak's `realm_access.roles`.
    let nested = || name.split('.').try_fold(&claims, |object, step| object.get(step));
    let values = match claims.get(name).or_else(nested) {
        Some(Value::Array(values)) => values.as_slice(),
        Some(value) => std::slice::from_ref(value),
        None => &[],
    };
    values.iter().any(|value| match value {
        Value::String(text) => wanted.contains(text),
        Value::Bool(_) | Value::Number(_) => wanted.contains(&value.to_string()),
        _ => false,
    })
}
