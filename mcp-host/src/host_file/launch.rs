//! How an entry's server is started or reached.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use jsonc_parser::ast::ObjectProp;
use mcp_core::{Error, exchange::Quoted};
use mcp_transport_stdio::ChildProcess;

use super::{
    environment::{harmless_variables, passed_to_a_container},
    fields::{Fields, Pairs, is_named},
    source::{Mistake, is_a_server, mistake},
    variables::Variables,
};
use crate::{Strategy, connect::Target};

/// The members that are read here, or for whether an entry is disabled.
pub(super) const MEMBERS: &[&str] = &[
    "args",
    "arguments",
    "command",
    "cwd",
    "disabled",
    "enabled",
    "env",
    "envFile",
    "envVars",
    "headers",
    "headersHelper",
    "httpUrl",
    "sandboxEnabled",
    "serverUrl",
    "transport",
    "transportType",
    "type",
    "url",
];

#[derive(Clone, Default, PartialEq)]
pub(super) struct Launch {
    pub(super) kind: Kind,
    /// The program and its arguments, or the URL.
    pub(super) words: Vec<String>,
    /// Variables or headers, in the order of their names.
    pub(super) settings: Vec<(String, String)>,
    pub(super) folder: Option<PathBuf>,
    pub(super) env_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    /// A program that gets all our variables, since no file has named it.
    OwnProgram,
    Program {
        removed_variables: Vec<String>,
    },
    Url(Option<Strategy>),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Url(None)
    }
}

impl Launch {
    /// That of a URL or a command line.
    pub(super) fn parse(target: &str) -> Result<Self, Error> {
        Ok(match Target::parse(target)? {
            Target::Url { url, .. } => Self { words: vec![url], ..Self::default() },
            Target::Child(child) => {
                Self { kind: Kind::OwnProgram, words: words_of(&child), ..Self::default() }
            }
        })
    }

    pub(super) fn target(&self) -> Target {
        let first = self.words.first().cloned().unwrap_or_default();
        let mut child = ChildProcess::new(&first).args(self.words.iter().skip(1));
        let removed = match &self.kind {
            Kind::OwnProgram => return Target::Child(child),
            Kind::Url(strategy) => {
                let headers = self.settings.clone();
                return Target::Url { url: first, headers, strategy: *strategy };
            }
            Kind::Program { removed_variables } => removed_variables,
        };
        child = child.env_clear().env("MCP_TRANSPORT", "stdio");
        for (name, value) in harmless_variables() {
            if !removed.iter().any(|removed| name == removed.as_str()) {
                child = child.env(name, value);
            }
        }
        for (name, value) in &self.settings {
            child = child.env(name, value);
        }
        if let Some(folder) = &self.folder {
            child = child.current_dir(folder);
        }
        Target::Child(child)
    }
}

fn words_of(child: &ChildProcess) -> Vec<String> {
    child.command_line().map(|word| word.to_string_lossy().into_owned()).collect()
}

pub(super) fn read(fields: Fields) -> Result<Launch, Mistake> {
    let is_ours = |it: &&ObjectProp| {
        is_named(it.name.as_str(), &["env", "headers", "transport", "dev", "oauth", "auth"])
    };
    if let Some(inner) =
        fields.entry.properties.iter().filter(|it| !is_ours(it)).find(|it| is_a_server(it))
    {
        return mistake(
            inner,
            format!("{} is inside it; check the braces", Quoted(inner.name.as_str())),
        );
    }
    // Going on without these would be less safe than the user expects, or fail for no clear reason.
    if fields.flag("sandboxEnabled")? == Some(true) {
        return mistake(fields.entry, "sandboxEnabled is not supported");
    }
    if let Some(helper) = fields.get(&["headersHelper"])? {
        return mistake(helper, "headersHelper is not supported; use headers with ${NAME}");
    }
    let (command, url) = (fields.get(&["command"])?, fields.get(&["url", "serverUrl", "httpUrl"])?);
    // Some hosts have an object under the second name.
    let transport = fields.get(&["transport", "transportType"])?;
    let kind = fields.get(&["type"])?.or(transport.filter(|it| it.value.as_string_lit().is_some()));
    let Some(kind) = kind else {
        return match (command, url) {
            (Some(command), None) => child(fields, command),
            (None, Some(url)) => remote(&fields, url, None),
            (Some(_), Some(url)) => mistake(url, "it has a command and a url; say which with type"),
            (None, None) => mistake(fields.entry, "it has neither a command nor a url"),
        };
    };
    let name = fields.text(kind)?;
    let is_local = is_named(&name, &["stdio", "local"]);
    match (command, url) {
        (Some(command), _) if is_local => child(fields, command),
        _ if is_local => mistake(kind, "a server of this type needs a command"),
        _ if !is_named(&name, &["http", "streamableHttp", "sse", "remote"]) => {
            mistake(kind, "type must be stdio, http or sse")
        }
        // Files often have the wrong one of the two, so the other is tried as well.
        (_, Some(url)) => {
            remote(&fields, url, is_named(&name, &["sse"]).then_some(Strategy::SseFirst))
        }
        (_, None) => mistake(kind, "a server of this type needs a url"),
    }
}

fn child(mut fields: Fields, command: &ObjectProp) -> Result<Launch, Mistake> {
    let (env_file, mut env) = env_file(&fields)?;
    env.extend(fields.pairs("env")?);
    fields.own = env.iter().map(|(name, _)| name.clone()).collect();
    let Variables { workspace, .. } = fields.variables;
    let folder = fields.get(&["cwd"])?.map(|it| fields.path(it)).transpose()?;
    let folder = folder.unwrap_or_else(|| workspace.clone());

    let program = fields.variables.with_home(fields.text(command)?.trim().to_owned());
    let mut words = if program.is_empty() {
        return mistake(command, "command is empty");
    } else if is_a_command_line(&program, &folder) {
        // Cursor takes a whole command line here.
        words_of(&ChildProcess::parse(&program).or_else(|it| mistake(command, it.to_string()))?)
    } else {
        vec![program]
    };
    for argument in fields.list(&["args", "arguments"])? {
        words.push(fields.variables.with_home(argument));
    }

    // A later value replaces an earlier one.
    let mut variables = BTreeMap::new();
    for name in [fields.list(&["envVars"])?, passed_to_a_container(&words)].concat() {
        let name = name.trim();
        if let Some(value) = fields.variables.get(name) {
            variables.insert(name.to_owned(), Some(value));
        }
    }
    variables.extend(env);
    let mut settings = Vec::new();
    let mut removed_variables = Vec::new();
    for (name, value) in variables {
        match value {
            Some(value) => settings.push((name, value)),
            None => removed_variables.push(name),
        }
    }
    let kind = Kind::Program { removed_variables };
    Ok(Launch { kind, words, settings, folder: Some(folder), env_file })
}

/// And not a path with spaces, which may be of a file that is missing.
fn is_a_command_line(command: &str, folder: &Path) -> bool {
    let Some((first, _)) = command.split_once(char::is_whitespace) else { return false };
    let is_a_program = !first.contains(['/', '\\'])
        || first.starts_with(['"', '\''])
        || folder.join(first).is_file();
    is_a_program && !folder.join(command).exists()
}

/// The `envFile`, if there is one, and its variables.
fn env_file(fields: &Fields) -> Result<(Option<PathBuf>, Pairs), Mistake> {
    let Some(member) = fields.get(&["envFile"])? else { return Ok((None, Vec::new())) };
    let path = fields.path(member)?;
    let unread = |reason: &dyn fmt::Display| format!("cannot read {}: {reason}", path.display());
    let text = std::fs::read_to_string(&path).or_else(|error| mistake(member, unread(&error)))?;
    // The library's own error shows the line, with its secret.
    let pairs = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    let read = |(index, pair): (usize, dotenvy::Result<_>)| match pair {
        Ok((name, value)) => Ok((name, Some(value))),
        Err(_) => {
            let reason = format!("its setting {} is not NAME=value or NAME=\"a value\"", index + 1);
            mistake(member, unread(&reason))
        }
    };
    let pairs = pairs.enumerate().map(read).collect::<Result<_, _>>()?;
    Ok((Some(path), pairs))
}

fn remote(
    fields: &Fields,
    url: &ObjectProp,
    strategy: Option<Strategy>,
) -> Result<Launch, Mistake> {
    let text = fields.text(url)?;
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    if !scheme.is_some_and(|scheme| is_named(scheme, &["http", "https", "unix"])) {
        return mistake(url, "url must start with http://, https:// or unix://");
    }
    let headers = fields.pairs("headers")?.into_iter();
    let mut settings: Vec<_> = headers.filter_map(|(name, value)| Some((name, value?))).collect();
    settings.sort_by_key(|(name, _)| name.to_lowercase());
    Ok(Launch { kind: Kind::Url(strategy), words: vec![text], settings, ..Launch::default() })
}
