//! The JSON members of an entry, which is one server of a host's file, that only the gateway reads.
//!
//! Their names count whatever their letter case, and with or without `_` and `-`.

use mcp_core::exchange::Quoted;
use mcp_host::filter;
use mcp_transports::{BoxError, Error, ServerEntry};

use super::personal;
use crate::callers::Access;

const ACCESS: [&str; 4] = ["tokens", "groups", "claims", "scopes"];
const OPTIONS: [&str; 4] = ["child", "login", "roots", "secrets"];

/// What hosts write that takes nobody's access away.
const HARMLESS: &[&str] = &[
    "$schema",
    "alwaysAllow",
    "alwaysLoad",
    "autoApprove",
    "codemode",
    "comment",
    "defaultToolsApprovalMode",
    "description",
    "dev",
    "discoveryCache",
    "gallery",
    "globalShortcut",
    "metadata",
    "name",
    "preferences",
    "remote",
    "remoteConfigured",
    "required",
    "settings",
    "source",
    "supportsParallelToolCalls",
    "title",
    "trust",
    "version",
];

/// What a connection to the server is made with, so that a change restarts it.
#[derive(Clone, Default, PartialEq)]
pub struct Options {
    /// Whether callers' roots are passed to the server.
    pub takes_roots: bool,
    /// Whether one child serves all callers, and not each their own.
    pub shares_child: bool,
    /// Whether all callers use the operator's login, and not each their own.
    pub shares_login: bool,
    /// The variables and headers that hold its secrets. Without this list they are guessed.
    pub secrets: Option<Vec<String>>,
}

fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '-'], "")
}

fn is_among<'a>(name: &str, known: impl IntoIterator<Item = &'a &'a str>) -> bool {
    known.into_iter().any(|known| plain(known) == plain(name))
}

/// The names of all members that restrict something.
fn rules() -> impl Iterator<Item = &'static &'static str> {
    filter::MEMBERS.iter().flat_map(|(_, only, never)| only.iter().chain(*never)).chain(&ACCESS)
}

/// A name such as `//` or `#` is how people write a comment in JSON.
fn is_harmless(name: &str) -> bool {
    name.starts_with(['/', '#']) || is_among(name, HARMLESS)
}

/// The members of the entry that mean nothing here.
fn unknown(entry: &ServerEntry) -> impl Iterator<Item = &str> {
    entry
        .other_members()
        .filter(|name| !is_harmless(name) && !is_among(name, rules()) && !is_among(name, &OPTIONS))
}

/// Whether the member `name` is a list, and is named much as a rule is.
fn is_like_a_rule(entry: &ServerEntry, name: &str) -> bool {
    let parts = ["tok", "scop", "tool", "group", "prompt", "resource", "event"];
    entry.lists().any(|list| list == name) && parts.iter().any(|part| plain(name).contains(part))
}

/// A member that is unknown may be a misspelt rule, which would leave its server open. Unless the gateway
/// `serves_others`, its file may also be a host's, and only a list with a name like a rule's is refused.
pub fn mistakes_in_names(entry: &ServerEntry, serves_others: bool) -> Vec<String> {
    let mut mistakes = Vec::new();
    for name in unknown(entry).filter(|name| is_refused(entry, name, serves_others)) {
        mistakes.push(format!(
            "{} is none of tools, prompts, resources, events, disabledTools, disabledPrompts, \
             disabledResources, disabledEvents, {}, {} and the members of a host's file",
            Quoted(name),
            ACCESS.join(", "),
            OPTIONS.join(", "),
        ));
    }
    if !serves_others {
        return mistakes;
    }
    for name in entry.other_members_of_file().iter().filter(|name| is_misplaced(entry, name)) {
        mistakes.push(format!(
            "{} stands beside the list of servers, where it means nothing",
            Quoted(name)
        ));
    }
    for rule in rules().filter(|rule| entry.nulls().any(|name| plain(name) == plain(rule))) {
        mistakes.push(format!("{rule} is null; give it a value, or leave it out"));
    }
    mistakes
}

/// Whether a member beside the list of servers may be a rule that has slipped out of its entry. Among a host's other
/// settings, only the name of a rule shows that, and not one of those which hosts have there.
fn is_misplaced(entry: &ServerEntry, name: &str) -> bool {
    if entry.is_among_settings() {
        return is_among(name, rules()) && !is_among(name, &["tools", "excludeTools"]);
    }
    !is_harmless(name)
}

/// The members that mean nothing here, and are no mistake either.
pub fn ignored(entry: &ServerEntry, serves_others: bool) -> impl Iterator<Item = &str> {
    unknown(entry).filter(move |name| !is_refused(entry, name, serves_others))
}

/// Whether the unknown member `name` is a mistake.
fn is_refused(entry: &ServerEntry, name: &str, serves_others: bool) -> bool {
    serves_others || is_like_a_rule(entry, name)
}

/// Who may use an entry.
pub fn access(entry: &ServerEntry) -> Result<Access, Error> {
    let scopes = entry.texts("scopes")?.unwrap_or_default();
    Ok(Access {
        names: entry.texts("tokens")?,
        groups: entry.texts("groups")?,
        claims: entry.named_texts("claims")?,
        scopes: scopes.iter().flat_map(|text| text.split_whitespace()).map(String::from).collect(),
    })
}

/// Whether `member` is the first of two words, if it is there.
fn choice(
    entry: &ServerEntry,
    member: &str,
    [yes, no]: [&str; 2],
) -> Result<Option<bool>, BoxError> {
    match entry.texts(member)?.map(|words| words.concat().to_lowercase()) {
        None => Ok(None),
        Some(word) if word == yes || word == no => Ok(Some(word == yes)),
        Some(_) => Err(format!("{}: {member} must be {yes} or {no}", entry.place()).into()),
    }
}

/// Why one child of `entry` cannot serve everyone, if it cannot.
fn obstacle_to_sharing(entry: &ServerEntry, takes_roots: Option<bool>) -> Option<&'static str> {
    if entry.url().is_some() {
        Some("it is a remote server, and has none")
    } else if personal::needs_a_caller(entry) || personal::names_the_home(entry) {
        Some("it is given a caller's name, home or header")
    } else if takes_roots == Some(true) {
        Some("it is given callers' roots")
    } else {
        None
    }
}

/// The options of `entry`, at a gateway that `is_served` over HTTP or else on stdio.
pub fn options(entry: &ServerEntry, is_served: bool) -> Result<Options, BoxError> {
    let shares_login = choice(entry, "login", ["shared", "own"])?;
    let has_common_key = entry.settings().iter().any(|(name, value)| {
        name.eq_ignore_ascii_case("authorization") && !personal::has_a_header(value)
    });
    if shares_login == Some(false) && has_common_key {
        return Err(format!(
            "{}: its login is each person's own, but its Authorization is everyone's",
            entry.place()
        )
        .into());
    }
    let takes_roots = choice(entry, "roots", ["true", "false"])?;
    let shares_child = choice(entry, "child", ["shared", "own"])? == Some(true);
    if shares_child && let Some(obstacle) = obstacle_to_sharing(entry, takes_roots) {
        return Err(
            format!("{}: its child cannot be shared, since {obstacle}", entry.place()).into()
        );
    }
    // A child may take roots for leave to use this machine's files, which is not for its callers to give.
    let are_roots_harmless = !is_served || entry.url().is_some();
    Ok(Options {
        takes_roots: takes_roots.unwrap_or(are_roots_harmless),
        shares_child,
        shares_login: shares_login == Some(true),
        secrets: entry.texts("secrets")?,
    })
}
