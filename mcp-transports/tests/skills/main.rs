//! Agent Skills at both ends, and both they and MCP Apps through relays and merges.

mod apps;
mod checks;
mod folders;
mod merged;
mod rules;
mod serving;

use mcp_test_support::{script::*, *};
use mcp_transports::{
    Client, Context, Error, Handler, Merged, Reply, Request, Server, async_trait, protocol::Skill,
};

const ERAS: [(&str, &str); 4] =
    [(MODERN, MODERN), (MODERN, LEGACY), (LEGACY, MODERN), (LEGACY, LEGACY)];

fn skill_md(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}\n---\n{body}")
}

/// A server whose every file has the server's `name` as its text, after the front matter if it is a `SKILL.md`.
fn with_files(name: &str, paths: &[&str]) -> Server {
    let mut files = Vec::new();
    for path in paths {
        let text = match path.strip_suffix("/SKILL.md") {
            Some(folder) => skill_md(folder.rsplit('/').next().unwrap(), name),
            None => name.to_owned(),
        };
        files.push((*path, text));
    }
    Server::new(name, "1").embedded_skills(files)
}

/// A merge of relays to servers of one revision.
fn merge(parts: &[(&str, &Server)], revision: &str) -> Merged {
    let merged = Merged::new("whole", "1");
    for (name, server) in parts {
        merged.insert(name, relay(Server::clone(server), revision).0.into_part()).unwrap();
    }
    merged
}

async fn skill_uris(client: &Client) -> Vec<String> {
    client.list_skills().await.unwrap().into_iter().map(|skill| skill.uri).collect()
}

async fn resource_uris(client: &Client) -> Vec<String> {
    client.list_resources().await.unwrap().into_iter().map(|resource| resource.uri).collect()
}

async fn children(client: &Client, directory: &str) -> Vec<String> {
    client.read_directory(directory).await.unwrap().into_iter().map(|child| child.uri).collect()
}

fn file_uris(skill: &Skill) -> Vec<&str> {
    skill.files().iter().map(|file| file.uri.as_str()).collect()
}

/// Checks that every file of `skill` passes verification, and comes from the server with this name.
async fn assert_is_from(client: &Client, skill: &Skill, server: &str) {
    assert!(!skill.files().is_empty());
    for file in skill.files() {
        let read = client.read_skill_file(skill, &file.uri).await.unwrap();
        assert!(read.text().unwrap().ends_with(server), "{read:?}");
    }
}

/// A server that is not ours. Its function gives the result for a method and its params, or `None` for an unknown
/// method. It declares skills, but no directory reads.
struct Foreign<F>(F);

#[async_trait]
impl<F: Fn(&str, Value) -> Option<Value> + Send + Sync + 'static> Handler for Foreign<F> {
    async fn call(&self, request: Request, _: Context) -> Result<Reply, Error> {
        let method = request.method();
        if method.as_str() == "server/discover" {
            let capabilities = json!({"resources": {}, "extensions": {Skill::EXTENSION: {}}});
            return Reply::new(&json!({"capabilities": capabilities}));
        }
        let result = self.0(method.as_str(), request.params()?);
        Reply::new(&result.ok_or_else(|| Error::method_not_found(method))?)
    }
}

/// The entry of the skill `skill://NAME`, which lists these paths with these texts.
fn entry(name: &str, files: &[(&str, &str)]) -> Value {
    let listed = files.iter().map(|(path, text)| {
        let digest = mcp_core::skills::digest(text.as_bytes());
        json!({"uri": format!("skill://{name}/{path}"), "digest": digest, "size": text.len()})
    });
    json!({
        "uri": format!("skill://{name}/SKILL.md"),
        "frontmatter": {"name": name, "description": format!("About {name}")},
        "resources": listed.collect::<Vec<_>>(),
    })
}

fn contents(params: &Value, text: &str) -> Value {
    json!({"contents": [{"uri": params["uri"], "text": text}]})
}
