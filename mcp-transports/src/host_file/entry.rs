//! One server of a host's file.

use std::{fmt, path::Path};

use jsonc_parser::{ast::ObjectProp, common::Ranged};
use mcp_core::{
    Error, ErrorKind,
    exchange::{Quoted, Secrets},
};
use mcp_transport_stdio::ChildProcess;

use super::{
    fields::{Fields, is_named},
    source::{Listed, Mistake, Source, is_a_server, mistake},
    variables::Variables,
};
use crate::Strategy;

/// A server by name, for a [`Hub`](crate::Hub) or for [`Connect::to_entry`](crate::Connect::to_entry).
/// Needs the feature `client`.
#[derive(Clone)]
pub struct ServerEntry {
    name: String,
    /// For errors.
    place: String,
    given: Given,
    pub(crate) target: Result<Target, Error>,
}

#[derive(Clone, Default, PartialEq)]
struct Given {
    is_disabled: bool,
    /// The command line or the URL.
    words: Vec<String>,
    settings: Vec<(String, String)>,
    /// As they are written, in the order of their names. One that is no text, nor a list of them, has `None`.
    members: Vec<(String, Option<Vec<String>>)>,
    lists: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Target {
    Child(ChildProcess),
    Url { url: String, headers: Vec<(String, String)>, strategy: Option<Strategy> },
}

impl ServerEntry {
    /// One that is in no file, by its URL or its command line, as for [`connect`](crate::connect).
    pub fn new(name: impl Into<String>, target: &str) -> Self {
        let (name, given) =
            (name.into(), Given { words: vec![target.to_owned()], ..Given::default() });
        Self { place: name.clone(), name, given, target: Target::parse(target) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has `"disabled": true` or `"enabled": false`.
    pub fn is_disabled(&self) -> bool {
        self.given.is_disabled
    }

    /// What is wrong with it, which is also the error of connecting to it.
    pub fn error(&self) -> Option<&Error> {
        self.target.as_ref().err()
    }

    /// The URL of a remote server, which may hold a key.
    pub fn url(&self) -> Option<&str> {
        match &self.target {
            Ok(Target::Url { url, .. }) => Some(url),
            _ => None,
        }
    }

    /// The names and values of its `env` or its `headers`.
    pub fn settings(&self) -> &[(String, String)] {
        &self.given.settings
    }

    /// The values in it that [look like keys](Secrets::found_in).
    pub fn secrets(&self) -> Vec<String> {
        let Given { settings, words, .. } = &self.given;
        let named = settings.iter().filter(|(name, _)| Secrets::is_name(name));
        let values: Vec<_> = settings.iter().map(|(_, value)| value).collect();
        // With and without a scheme, such as `Bearer`.
        let spellings = named.flat_map(|(_, value)| {
            [value.trim(), value.trim().rsplit(' ').next().unwrap_or(value)]
        });
        spellings
            .map(String::from)
            .chain(Secrets::found_in(words))
            .chain(Secrets::found_in(&values))
            .collect()
    }

    /// The names of its members that are lists.
    pub fn lists(&self) -> &[String] {
        &self.given.lists
    }

    /// A member of your own that is a list of texts, one text, or `true` or `false`, with no variables filled in.
    pub fn texts(&self, member: &str) -> Result<Option<Vec<String>>, Error> {
        let mut found = self.given.members.iter().filter(|(name, _)| is_named(name, &[member]));
        match (found.next(), found.next()) {
            (None, _) => Ok(None),
            (Some((_, Some(texts))), None) => Ok(Some(texts.clone())),
            _ => {
                let message =
                    format!(r#"{}: {member} must be one list, as in ["a", "b"]"#, self.place);
                Err(Error::new(ErrorKind::Config, message))
            }
        }
    }

    pub(super) fn read(
        source: &Source,
        (listed, misplaced): Listed,
        variables: &Variables,
    ) -> Self {
        let (name, mut given) = (listed.name.as_str().to_owned(), Given::default());
        let read = || {
            let Some(entry) = listed.value.as_object() else {
                return mistake(listed, "expected an object with a command or a url");
            };
            misplaced.map_or(Ok(()), Err)?;
            let fields = Fields { entry, variables, own: Vec::new() };
            given.members = fields.all_texts();
            let lists = entry.properties.iter().filter(|it| it.value.as_array().is_some());
            given.lists = lists.map(|it| it.name.as_str().to_owned()).collect();
            given.lists.sort();
            given.is_disabled =
                fields.flag("disabled")? == Some(true) || fields.flag("enabled")? == Some(false);
            target(fields, &mut given)
        };
        let target = read().map_err(|mistake| source.error(Some(&name), mistake));
        Self { place: source.place(Some(&name), listed.start()), name, given, target }
    }
}

/// Entries are equal if they mean the same, wherever they stand in a file.
impl PartialEq for ServerEntry {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.given, self.target.is_ok())
            == (&other.name, &other.given, other.target.is_ok())
    }
}

fn target(fields: Fields, given: &mut Given) -> Result<Target, Mistake> {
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
            (Some(command), None) => child(fields, command, given),
            (None, Some(url)) => remote(&fields, url, None, given),
            (Some(_), Some(url)) => mistake(url, "it has a command and a url; say which with type"),
            (None, None) => mistake(fields.entry, "it has neither a command nor a url"),
        };
    };
    let name = fields.text(kind)?;
    let is_local = is_named(&name, &["stdio", "local"]);
    match (command, url) {
        (Some(command), _) if is_local => child(fields, command, given),
        _ if is_local => mistake(kind, "a server of this type needs a command"),
        _ if !is_named(&name, &["http", "streamableHttp", "sse", "remote"]) => {
            mistake(kind, "type must be stdio, http or sse")
        }
        // Files often have the wrong one of the two, so the other is tried as well.
        (_, Some(url)) => {
            remote(&fields, url, is_named(&name, &["sse"]).then_some(Strategy::SseFirst), given)
        }
        (_, None) => mistake(kind, "a server of this type needs a url"),
    }
}

fn child(mut fields: Fields, command: &ObjectProp, given: &mut Given) -> Result<Target, Mistake> {
    let mut env = env_file(&fields)?;
    env.extend(fields.pairs("env")?);
    fields.own = env.iter().map(|(name, _)| name.clone()).collect();
    let Variables { workspace, .. } = fields.variables;
    let folder = fields.get(&["cwd"])?.map(|it| fields.path(it)).transpose()?;
    let folder = folder.unwrap_or_else(|| workspace.clone());

    let program = fields.variables.with_home(fields.text(command)?.trim().to_owned());
    let child = if program.is_empty() {
        return mistake(command, "command is empty");
    } else if is_a_command_line(&program, &folder) {
        // Cursor takes a whole command line here.
        ChildProcess::parse(&program).or_else(|error| mistake(command, error.to_string()))?
    } else {
        ChildProcess::new(&program)
    };
    let args = fields.list(&["args", "arguments"])?.into_iter();
    let args: Vec<_> = args.map(|arg| fields.variables.with_home(arg)).collect();
    given.words = program.split_whitespace().map(String::from).chain(args.clone()).collect();
    given.settings =
        env.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
    given.settings.sort();
    let set = |child: ChildProcess, (name, value)| match value {
        Some(value) => child.env(name, value),
        None => child.env_remove(name),
    };
    Ok(Target::Child(env.into_iter().fold(child.args(args).current_dir(folder), set)))
}

/// And not a path with spaces, which may be of a file that is missing.
fn is_a_command_line(command: &str, folder: &Path) -> bool {
    let Some((first, _)) = command.split_once(char::is_whitespace) else { return false };
    let is_a_program = !first.contains(['/', '\\'])
        || first.starts_with(['"', '\''])
        || folder.join(first).is_file();
    is_a_program && !folder.join(command).exists()
}

fn env_file(fields: &Fields) -> Result<Vec<(String, Option<String>)>, Mistake> {
    let Some(member) = fields.get(&["envFile"])? else { return Ok(Vec::new()) };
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
    pairs.enumerate().map(read).collect()
}

fn remote(
    fields: &Fields,
    url: &ObjectProp,
    strategy: Option<Strategy>,
    given: &mut Given,
) -> Result<Target, Mistake> {
    let text = fields.text(url)?;
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    if !scheme.is_some_and(|scheme| is_named(scheme, &["http", "https", "unix"])) {
        return mistake(url, "url must start with http://, https:// or unix://");
    }
    let headers = fields.pairs("headers")?.into_iter();
    let headers: Vec<_> = headers.filter_map(|(name, value)| Some((name, value?))).collect();
    (given.words, given.settings) = (vec![text.clone()], headers.clone());
    given.settings.sort();
    Ok(Target::Url { url: text, headers, strategy })
}

// Its target holds keys.
impl fmt::Debug for ServerEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerEntry").field("name", &self.name).finish_non_exhaustive()
    }
}
