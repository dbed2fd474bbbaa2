//! A host's file as JSON with comments: where its servers are, and where a mistake is.

use std::path::Path;

use jsonc_parser::{
    ParseOptions, Scanner,
    ast::{Object, ObjectProp, Value},
    common::Ranged,
    parse_to_ast,
    tokens::Token,
};
use mcp_core::{Error, ErrorKind, exchange::Quoted};

use super::fields::is_named;

pub(super) struct Source<'a> {
    pub(super) text: &'a str,
    pub(super) path: Option<&'a Path>,
}

/// What is wrong, and at which byte. It never holds a value, which may be a key.
pub(super) struct Mistake(usize, String);

pub(super) fn mistake<T>(at: &impl Ranged, reason: impl Into<String>) -> Result<T, Mistake> {
    Err(Mistake(at.start(), reason.into()))
}

const EXPECTED: &str = r#"expected an object with "mcpServers" or "servers""#;

pub(super) type Listed<'a> = (&'a ObjectProp<'a>, Option<Mistake>);

/// Whether a member can hardly be anything else.
pub(super) fn is_a_server(member: &ObjectProp) -> bool {
    let is_url = |url: &str| url.contains("://") && (url.contains("mcp") || url.contains("sse"));
    let is_one = |it: &Object| {
        it.get_string("command").is_some()
            || it.get_string("url").is_some_and(|url| is_url(&url.value))
    };
    member.value.as_object().is_some_and(is_one) && !member.name.as_str().contains('.')
}

fn is_list(name: &str) -> bool {
    is_named(name, &["mcpServers", "servers", "mcp.servers"])
}

/// The members of a file that say nothing of its servers to us.
pub(super) fn other_members(root: &Object) -> Vec<String> {
    let in_settings = root.get_object("mcp").into_iter().flat_map(|it| &it.properties);
    let names = root.properties.iter().chain(in_settings).map(|member| member.name.as_str());
    let is_read = |name: &str| is_list(name) || ["mcp", "inputs", "projects"].contains(&name);
    names.filter(|name| !is_read(name)).map(String::from).collect()
}

impl<'a> Source<'a> {
    pub(super) fn parse(&self) -> Result<Object<'a>, Error> {
        // A missing comma may be a mistake of another kind, and "C:\Users" must not become "C:Users".
        let options = ParseOptions {
            allow_missing_commas: false,
            allow_extended_string_escapes: false,
            ..ParseOptions::default()
        };
        let parsed = parse_to_ast(self.text, &Default::default(), &options).map_err(|error| {
            let at = error.range().start;
            self.error(self.server_at(at).as_deref(), Mistake(at, error.kind().to_string()))
        })?;
        match parsed.value {
            Some(Value::Object(root)) => Ok(root),
            _ => Err(self.error(None, Mistake(0, EXPECTED.into()))),
        }
    }

    /// Each entry, with what is wrong with its place in the file.
    pub(super) fn servers<'b>(
        &self,
        root: &'b Object<'a>,
        workspace: &Path,
    ) -> Result<Vec<Listed<'b>>, Error> {
        // VS Code's settings.json, and Claude Code's file for the user and each project.
        let in_settings = root.get_object("mcp").map(|it| &it.properties);
        let mut projects = root.get_object("projects").into_iter().flat_map(|it| &it.properties);
        // As paths, since one folder may be written with either slash, or with one at its end.
        let project = projects.find(|it| Path::new(it.name.as_str()) == workspace);
        let project = project.and_then(|it| it.value.as_object());
        let members = root.properties.iter().chain(in_settings.into_iter().flatten());
        let mut servers = Vec::<Listed>::new();
        for (is_of_project, member) in members
            .map(|it| (false, it))
            .chain(project.iter().flat_map(|it| &it.properties).map(|it| (true, it)))
        {
            let (name, at) = (member.name.as_str(), member.start());
            let listed = match &member.value {
                Value::Object(list) if is_list(name) => &list.properties,
                _ if is_list(name) => {
                    return Err(self.error(
                        None,
                        Mistake(at, format!("{name} must be an object of servers by name")),
                    ));
                }
                _ if is_a_server(member) => {
                    servers.push((
                        member,
                        Some(Mistake(
                            at,
                            "it is outside the list of servers; check the braces".into(),
                        )),
                    ));
                    continue;
                }
                // The list, under a name that is misspelt.
                Value::Object(other)
                    if other.properties.iter().any(is_a_server)
                        && name.to_lowercase().contains("serv") =>
                {
                    return Err(
                        self.error(None, Mistake(at, format!("{EXPECTED}, not {}", Quoted(name))))
                    );
                }
                _ => continue,
            };
            for server in listed {
                match servers.iter_mut().find(|(it, _)| it.name.as_str() == server.name.as_str()) {
                    None => servers.push((server, None)),
                    Some(first) if is_of_project => *first = (server, None),
                    Some((first, mistake)) => {
                        let reason = format!("line {} has this name too", self.line(first.start()));
                        *mistake = Some(Mistake(server.start(), reason));
                    }
                }
            }
        }
        Ok(servers)
    }

    pub(super) fn error(&self, server: Option<&str>, Mistake(at, reason): Mistake) -> Error {
        Error::new(ErrorKind::Config, format!("{}: {reason}", self.place(server, at)))
    }

    pub(super) fn place(&self, server: Option<&str>, at: usize) -> String {
        let file = self.path.map(|path| format!("{}, ", path.display())).unwrap_or_default();
        let server = server.map(|name| format!(", server {}", Quoted(name))).unwrap_or_default();
        format!("{file}line {}{server}", self.line(at))
    }

    /// The whole lines on which a member stands.
    pub(super) fn lines_of(&self, member: &ObjectProp) -> &'a str {
        let start = self.text[..member.start()].rfind('\n').map_or(0, |line_end| line_end + 1);
        let rest = &self.text[member.end()..];
        &self.text[start..member.end() + rest.find('\n').unwrap_or(rest.len())]
    }

    fn line(&self, at: usize) -> usize {
        self.text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1
    }

    /// The server in whose entry a byte is, or after whose entry, in a text that cannot be parsed.
    fn server_at(&self, at: usize) -> Option<String> {
        let mut scanner = Scanner::new(self.text, &Default::default());
        // The last name in each of the objects and arrays that are open.
        let (mut names, mut word) = (Vec::<Option<String>>::new(), None);
        while let Ok(Some(token)) = scanner.scan()
            && scanner.token_start() < at
        {
            match token {
                Token::OpenBrace | Token::OpenBracket => names.push(None),
                Token::CloseBrace | Token::CloseBracket => drop(names.pop()),
                Token::String(text) => word = Some(text.into_owned()),
                Token::Colon => *names.last_mut()? = word.take(),
                _ => {}
            }
        }
        names.into_iter().skip_while(|name| !name.as_deref().is_some_and(is_list)).nth(1)?
    }
}
