//! Which tools, prompts and resources an entry allows and denies, under each name that a host has for that.

use jsonc_parser::ast::{Object, Value};
use mcp_core::exchange::Quoted;

use super::{
    fields::Fields,
    host::Host,
    names::{has_part, is_named},
    source::{Mistake, mistake},
    tree::{at, flag_at, scalar, text_at, texts},
};
use crate::filter::{Filter, MEMBERS, Rule, Verdict, Verdicts};

/// Whether `name` is that of a member which is read here.
pub(super) fn is_a_rule(name: &str) -> bool {
    MEMBERS.iter().any(|(_, only, never)| is_named(name, only) || is_named(name, never))
}

pub(super) fn read(fields: &Fields) -> Result<Filter, Mistake> {
    check_names(fields.entry)?;
    let mut filter = Filter::default();
    for (kind, only, never) in MEMBERS {
        let mut rule = Rule::default();
        for name in only.iter().chain(never) {
            let Some(member) = fields.get(&[name])? else { continue };
            if let Some(verdicts) = by_tool(fields.host(), name, &member.value)? {
                rule.verdicts.push(Verdicts::new(&[""], &verdicts));
                continue;
            }
            let patterns = texts(member)?;
            if never.contains(name) {
                rule.never.extend(patterns);
            } else if *name == "includeTools" {
                rule.only.push(patterns.iter().map(|pattern| without_arguments(pattern)).collect());
            } else {
                rule.only.push(patterns);
            }
        }
        if rule != Rule::default() {
            filter.0.insert(kind, rule);
        }
    }
    Ok(filter)
}

/// The name in `name(arguments)`.
pub(super) fn without_arguments(pattern: &str) -> String {
    pattern.split('(').next().unwrap_or(pattern).to_owned()
}

/// Fails for a list that is named much as a rule is, since ignoring it would offer what it is meant to withhold.
fn check_names(entry: &Object) -> Result<(), Mistake> {
    let restricting = [
        "allow", "block", "deni", "deny", "disab", "enab", "exclu", "hid", "ignor", "inclu", "only",
    ];
    for member in entry.properties.iter().filter(|member| member.value.as_array().is_some()) {
        let name = member.name.as_str();
        let is_like_a_rule = has_part(name, &["tool", "prompt", "resource", "event"])
            && has_part(name, &restricting)
            && !has_part(name, &["always", "auto"]);
        if is_like_a_rule && !is_a_rule(name) {
            let known = "tools, prompts, resources, events, disabledTools, disabledPrompts, \
                         disabledResources and disabledEvents";
            return mistake(member, format!("{} is none of {known}", Quoted(name)));
        }
    }
    Ok(())
}

/// Whether each tool is allowed, if the member `name` has settings for single tools in the form of Codex or Claude
/// Code. Any other form is refused, since it may be meant to deny all tools that it does not name.
fn by_tool(host: Host, name: &str, value: &Value) -> Result<Option<Vec<Verdict>>, Mistake> {
    let mut verdicts = Vec::new();
    match (name, value) {
        ("tools", Value::Object(_)) if host != Host::Codex => return Ok(None),
        ("tools" | "toolPermissions", Value::Object(tools)) => {
            for tool in &tools.properties {
                verdicts.push(Verdict::new(tool.name.as_str(), allows(&tool.value)?));
            }
        }
        ("tools", Value::Array(tools)) if !tools.elements.is_empty() => {
            for tool in &tools.elements {
                let Some(tool) = tool.as_object() else { return Ok(None) };
                let policy = at(tool, &["permissionPolicy"]);
                let (Some(name), Some(policy)) = (text_at(tool, &["name"]), policy) else {
                    return Ok(None);
                };
                verdicts.push(Verdict::new(name, allows(&policy.value)?));
            }
        }
        _ => return Ok(None),
    }
    Ok(Some(verdicts))
}

/// Whether the `setting` of one tool lets it be offered. One for which the host asks its user first is offered.
pub(super) fn allows(setting: &Value) -> Result<bool, Mistake> {
    // These are Codex's settings, all of which but `enabled` are about asking.
    if let Value::Object(tool) = setting
        && (at(tool, &["approvalMode"]).is_some() || at(tool, &["enabled"]).is_some())
    {
        return Ok(flag_at(tool, &["enabled"])? != Some(false));
    }
    let word = scalar(setting).unwrap_or_default();
    if is_named(&word, &["true", "allow", "alwaysAllow", "ask", "alwaysAsk", "askUser", "confirm"])
    {
        Ok(true)
    } else if is_named(&word, &["false", "deny", "alwaysDeny", "blocked"]) {
        Ok(false)
    } else {
        mistake(setting, "a tool's setting must be true, false, allow, ask or deny")
    }
}
