//! Two people at one protected gateway, in front of a real issuer and of published servers.

use std::time::Duration;

use mcp_test_support::*;
use mcp_transports::{
    Client, ClientConfig, Connect, http::client::HttpClientConfig, protocol::Root,
};
use tempfile::TempDir;

use crate::{built, command, installed, oauth::Scene, output};

struct Team {
    gateway: Process,
    /// Ada's host is modern, and Grace's is legacy.
    ada: Client,
    grace: Client,
    folder: TempDir,
}

impl Team {
    async fn start(servers: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join("servers.json"),
            json!({"mcpServers": servers}).to_string(),
        )
        .unwrap();
        let bridge = |arguments: &str| {
            let mut bridge = command(built("mcp-bridge"));
            bridge.args(arguments.split(' ')).args(["--token-file", "tokens"]);
            bridge.current_dir(&folder).env("MCP_BRIDGE_DIR", "state");
            bridge
        };
        let ada = output(&mut bridge("token add ada")).await;
        let grace = output(&mut bridge("token add grace")).await;
        let gateway =
            Process::spawn(&mut bridge("serve --port 0 --list-timeout 60 --config servers.json"));
        let url = format!("http://{}/mcp", gateway.address().await);
        let connect = async |token: &str, revision: &str| {
            let http = HttpClientConfig::new()
                .proxy(None)
                .header("Authorization", format!("Bearer {}", token.trim()));
            let config = ClientConfig::new().protocol(revision.parse().unwrap());
            let config = config.on_roots(|| async { Ok(vec![Root::new("file:///")]) });
            Connect::new().http(http).client(config).to(&url).await.unwrap()
        };
        Self {
            ada: connect(&ada, MODERN).await,
            grace: connect(&grace, LEGACY).await,
            gateway,
            folder,
        }
    }

    async fn stop(self) {
        self.gateway.signal("TERM").await;
        assert!(self.gateway.exit().await.0.success());
    }
}

async fn says(client: &Client, tool: &str, arguments: Value) -> String {
    client.call_tool(tool, arguments).await.unwrap().text()
}

/// Follows the link in `steps` in a browser of this account's, and gives the gateway the code that it is shown.
async fn log_in(client: &Client, account: &str, steps: &str) {
    let link = steps.split_whitespace().find(|word| word.starts_with("http")).expect(steps);
    let browser = reqwest::Client::builder().no_proxy().cookie_store(true).build().unwrap();
    let page =
        browser.get(link).header("X-Account", account).send().await.unwrap().text().await.unwrap();
    let code = page.lines().nth(2).expect(&page);
    let outcome = says(client, "notes__gateway_log_in", json!({"code": code})).await;
    assert!(outcome.contains("is logged in"), "{outcome}");
}

#[tokio::test]
#[ignore = "needs Node"]
async fn each_logs_in_through_oidc_provider_and_sees_only_their_own_notes() {
    let scene = Scene::start("jwt").await;
    let team = Team::start(json!({"notes": {"url": scene.url}})).await;
    let people = [(&team.ada, "lovelace", "engines"), (&team.grace, "hopper", "compilers")];
    for (client, account, note) in people {
        log_in(client, account, &says(client, "notes__gateway_log_in", json!({})).await).await;
        assert_eq!(
            says(client, "notes__read_notes", json!({})).await,
            format!("Notes of {account}:")
        );
        // Writing needs another scope, and so another visit.
        log_in(client, account, &says(client, "notes__add_note", json!({"text": note})).await)
            .await;
        says(client, "notes__add_note", json!({"text": note})).await;
    }
    // By then each access token has expired.
    tokio::time::sleep(Duration::from_secs(4)).await;
    for (client, account, note) in people {
        assert_eq!(
            says(client, "notes__read_notes", json!({})).await,
            format!("Notes of {account}:\n{note}")
        );
    }
    eventually(|| scene.grants("refresh_token") >= 2).await;
    assert_eq!(scene.grants("authorization_code"), 4);
    team.stop().await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn each_has_their_own_data_in_the_memory_and_filesystem_servers() {
    let team = Team::start(json!({
        "memory": {"command": installed("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": "${callerHome}/memory.jsonl"}},
        "files": {"command": installed("mcp-server-filesystem"), "args": ["${callerHome}/files"], "disabledTools": ["move_file"]},
    }))
    .await;
    let mut paths = Vec::new();
    for (client, note) in [(&team.ada, "engines"), (&team.grace, "compilers")] {
        let entities =
            json!({"entities": [{"name": note, "entityType": "idea", "observations": []}]});
        says(client, "memory__create_entities", entities).await;
        let allowed = says(client, "files__list_allowed_directories", json!({})).await;
        let path = format!("{}/note.txt", allowed.lines().last().unwrap());
        says(client, "files__write_file", json!({"path": path, "content": note})).await;
        paths.push(path);
    }
    let tokens = team.folder.path().join("tokens");
    for (client, own, other, [own_path, other_path]) in [
        (&team.ada, "engines", "compilers", [&paths[0], &paths[1]]),
        (&team.grace, "compilers", "engines", [&paths[1], &paths[0]]),
    ] {
        let graph = says(client, "memory__read_graph", json!({})).await;
        assert!(graph.contains(own) && !graph.contains(other), "{graph}");
        assert_eq!(says(client, "files__read_text_file", json!({"path": own_path})).await, own);
        for path in [json!(other_path), json!(tokens)] {
            let refusal = says(client, "files__read_text_file", json!({"path": path})).await;
            assert!(refusal.starts_with("Access denied"), "{refusal}");
        }
    }
    team.stop().await;
}
