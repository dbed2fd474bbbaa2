//! Five published servers behind `mcp-bridge serve --config`.

use std::{path::PathBuf, process::Stdio};

use futures::future::join_all;
use mcp_test_support::*;
use mcp_transports::{ClientConfig, Connect, http::client::HttpClientConfig, protocol::Root};
use tempfile::TempDir;

use super::{Route, Subject, allowed, differences};
use crate::{built, command, installed, output, published::old, python};

/// Each by the name of its script in `scripts.js`, with its command.
fn published() -> [(&'static str, Vec<String>); 5] {
    let sqlite = python("mcp-1.6").replace("bin/python", "bin/mcp-server-sqlite");
    [
        ("everything", vec![installed("mcp-server-everything")]),
        ("filesystem", vec![installed("mcp-server-filesystem"), "FOLDER".into()]),
        (
            "memory",
            vec![
                "env".into(),
                "MEMORY_FILE_PATH=FOLDER/graph.jsonl".into(),
                installed("mcp-server-memory"),
            ],
        ),
        ("sqlite", vec![sqlite, "--db-path".into(), "FOLDER/db".into()]),
        ("thinking", vec!["node".into(), old("sequential-thinking-2025")]),
    ]
}

struct Gateway {
    process: Process,
    url: String,
    servers: Value,
    file: PathBuf,
    scratch: TempDir,
}

impl Gateway {
    async fn start() -> Self {
        let (scratch, mut servers) = (tempfile::tempdir().unwrap(), json!({}));
        for (name, words) in published() {
            let folder = scratch.path().join(name);
            std::fs::create_dir(&folder).unwrap();
            let args: Vec<_> = words[1..]
                .iter()
                .map(|it| it.replace("FOLDER", folder.to_str().unwrap()))
                .collect();
            servers[name] = json!({"command": words[0], "args": args, "roots": true});
        }
        let file = scratch.path().join("servers.json");
        std::fs::write(&file, json!({"mcpServers": servers}).to_string()).unwrap();
        let mut serve = command(built("mcp-bridge"));
        let process = Process::spawn(serve.args(["serve", "--port", "0", "--config"]).arg(&file));
        Self { url: format!("http://{}", process.address().await), process, servers, file, scratch }
    }

    async fn stop(self) {
        self.process.signal("TERM").await;
        assert!(self.process.exit().await.0.success());
    }

    /// Those of the gateway's children whose command lines have `word`.
    fn children(&self, word: &str) -> Vec<u32> {
        let id = self.process.id();
        let all = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        let has_word = |id: &&str| {
            std::fs::read_to_string(format!("/proc/{id}/cmdline")).is_ok_and(|it| it.contains(word))
        };
        all.split_whitespace().filter(has_word).map(|id| id.parse().unwrap()).collect()
    }
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn each_is_unchanged_at_its_own_route() {
    let mut faults = Vec::new();
    for (era, kinds) in
        [("legacy", &[("http", "mcp"), ("sse", "sse")][..]), ("either", &[("http", "mcp")])]
    {
        let mut direct = Vec::new();
        for (script, words) in published() {
            let command: Vec<_> = words.iter().map(String::as_str).collect();
            direct.push((
                script,
                Subject { script, command: &command, path: None }
                    .transcript(era, Route::Direct)
                    .await,
            ));
        }
        for (kind, end) in kinds {
            let gateway = Gateway::start().await;
            for (script, direct) in &direct {
                let (mut client, url) =
                    (command("node"), format!("{}/servers/{script}/{end}", gateway.url));
                client.args(["transcript.js", script]).arg(gateway.scratch.path().join(script));
                let seen =
                    serde_json::from_str(&output(client.args([era, kind, &url])).await).unwrap();
                let mut both = [direct.clone(), seen];
                allowed::leave_out(script, &mut both);
                let found = differences("", &both[0], &both[1]);
                faults.extend(found.iter().map(|it| format!("{script}, {era}, {kind}: {it}")));
            }
            gateway.stop().await;
        }
        // Two runs that failed alike would match too.
        assert!(super::said(&direct[3].1, "select").contains("thé"));
        assert!(super::said(&direct[4].1, "thought 2").contains(r#""thoughtHistoryLength": 2"#));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn official_clients_use_the_merge_while_a_child_is_killed_and_the_file_is_edited() {
    let mut gateway = Gateway::start().await;
    let ways = [("legacy", "http", "mcp"), ("legacy", "sse", "sse"), ("modern", "http", "mcp")];
    let mut clients = ways.map(|(era, kind, end)| {
        let (mut node, url) = (command("node"), format!("{}/{end}", gateway.url));
        let mut client = Process::spawn(
            node.args(["gateway.js", era, kind, &url]).stdin(Stdio::piped()).stdout(Stdio::piped()),
        );
        (client.wire(), client)
    });
    for line in join_all(clients.iter_mut().map(|(wire, _)| wire.line())).await {
        assert_eq!(line.trim(), "ready");
    }

    let memories = gateway.children("server-memory");
    assert!(memories.len() >= ways.len(), "{memories:?}");
    join_all(memories.into_iter().map(|id| signal(id, "KILL"))).await;
    gateway.servers.as_object_mut().unwrap().remove("filesystem");
    gateway.servers["added"] = json!({"command": built("demo")});
    std::fs::write(&gateway.file, json!({"mcpServers": gateway.servers}).to_string()).unwrap();

    for ((era, ..), (mut wire, _client)) in ways.into_iter().zip(clients) {
        wire.write("go on\n").await;
        let mut expected = json!({
            "before": ["everything", "filesystem", "memory", "sqlite", "thinking"],
            "after": ["added", "everything", "memory", "sqlite", "thinking"],
            "form": true, "sampling": true, "progress": true, "prompt": true,
            "sqlite": "[{'answer': 42}]",
            "completion": ["Engineering"],
            "resources": ["memo://insights", "demo://resource/dynamic/text/1"],
            "added": "hello",
        });
        if era == "legacy" {
            expected["listedTasks"] = 1.into();
            (expected["task"], expected["thoughts"]) =
                (json!(["taskCreated", "taskStatus", "result"]), json!(2));
        }
        assert_eq!(wire.next().await, expected, "{era}");
    }
    assert!(!gateway.process.log().contains("tasks/list"), "it has crashed the Python server");
    eventually(|| gateway.children("server-filesystem").is_empty()).await;
    gateway.stop().await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn a_callers_roots_do_not_move_the_folder_of_a_protected_gateways_child() {
    let scratch = tempfile::tempdir().unwrap();
    let [shared, private] = ["shared", "private"].map(|name| scratch.path().join(name));
    [&shared, &private].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let entry = |roots: Value| json!({"command": installed("mcp-server-filesystem"), "args": [shared], "roots": roots});
    let file = scratch.path().join("servers.json");
    std::fs::write(
        &file,
        json!({"servers": {"usual": entry(Value::Null), "trusting": entry(true.into())}})
            .to_string(),
    )
    .unwrap();
    let gateway = Process::spawn(
        command(built("mcp-bridge"))
            .args(["serve", "--port", "0", "--token", "t", "--config"])
            .arg(file),
    );
    for revision in [LEGACY, MODERN] {
        let root = Root::new(format!("file://{}", private.display()));
        let config = ClientConfig::new().protocol(revision.parse().unwrap());
        let connect = Connect::new()
            .client(config.on_roots(move || std::future::ready(Ok(vec![root.clone()]))));
        let connect =
            connect.http(HttpClientConfig::new().proxy(None).header("Authorization", "Bearer t"));
        let client = connect.to(&format!("http://{}/mcp", gateway.address().await)).await.unwrap();
        let allowed = async |server| {
            client
                .call_tool(&format!("{server}__list_allowed_directories"), ())
                .await
                .unwrap()
                .text()
        };
        allowed("usual").await;
        within(async { while !allowed("trusting").await.contains("private") {} }).await;
        assert!(allowed("usual").await.ends_with("shared"));
    }
    gateway.signal("TERM").await;
    gateway.exit().await;
}
