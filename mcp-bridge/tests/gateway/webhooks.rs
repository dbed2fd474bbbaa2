//! Webhooks, which the gateway delivers itself for the events of its servers.

use mcp_transports::{
    Server,
    events::{Emitter, EventSource},
};

use super::*;

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Tick {
    number: u32,
}

struct Scene {
    gateway: Gateway,
    hook: Hook,
    ticks: Emitter<Tick>,
    entry: Value,
}

impl Scene {
    /// Ada and Grace have each subscribed at the merge and at the server's own route.
    async fn start() -> Self {
        let ticks = Emitter::new();
        let source = EventSource::emitted(&ticks, |_, (), _| true);
        let entry = entry_of(Server::new("clock", "1").event("tick", "", source)).await;
        let hook = Hook::start().await;
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokens"), TEAM).unwrap();
        let config = write(&folder, &json!({"clock": entry}));
        let mut command = Process::command(BRIDGE);
        command.args(["serve", "--port", "0", "--token-file", "tokens", "--config", &config]);
        command.env("MCP_BRIDGE_DIR", ".").envs(hook.environment());
        let gateway = Gateway { process: Process::spawn(command.current_dir(&folder)), folder };

        for (token, person) in [("first", "/ada"), ("second", "/grace")] {
            for (path, name) in [("/mcp", "clock__tick"), ("/servers/clock/mcp", "tick")] {
                let http = gateway.process.http().await.path(path);
                let client = http.with("authorization", &format!("Bearer {token}"));
                let client = client.speaking(MODERN).await;
                let listed = client.call(request(1, "events/list", json!({}))).await;
                assert_eq!(listed["result"]["events"][0]["delivery"][2], "webhook", "{listed}");
                let response = client.call(hook.subscribe(name, person, json!({}))).await;
                assert!(response["result"]["id"].is_string(), "{response}");
            }
        }
        let scene = Self { gateway, hook, ticks, entry };
        scene.ticks.emit(Tick { number: 0 }).await.unwrap();
        let all = ["/ada clock__tick", "/ada tick", "/grace clock__tick", "/grace tick"];
        assert_eq!(scene.next_posts(4).await, all);
        scene
    }

    async fn next_posts(&self, count: usize) -> Vec<String> {
        let mut posts = Vec::new();
        for _ in 0..count {
            let post = self.hook.next().await;
            posts.push(format!(
                "{} {}",
                post.path,
                post.body["name"].as_str().unwrap_or(post.kind())
            ));
        }
        posts.sort();
        posts
    }

    async fn assert_only_grace_is_left(&self) {
        assert_eq!(self.next_posts(2).await, ["/ada terminated"; 2]);
        for number in 1..4 {
            self.ticks.emit(Tick { number }).await.unwrap();
            assert_eq!(self.next_posts(2).await, ["/grace clock__tick", "/grace tick"]);
        }
    }
}

#[tokio::test]
async fn webhooks_end_when_their_person_is_removed_or_their_token_is_replaced() {
    for tokens in ["grace: second\n", "ada: third\ngrace: second\n"] {
        let scene = Scene::start().await;
        scene.gateway.set_tokens(tokens).await;
        scene.assert_only_grace_is_left().await;
    }
}

#[tokio::test]
async fn webhooks_end_when_a_rule_takes_their_server_from_their_person() {
    let scene = Scene::start().await;
    let for_grace = with(scene.entry.clone(), json!({"tokens": ["grace"]}));
    write(&scene.gateway.folder, &json!({"clock": for_grace}));
    scene.assert_only_grace_is_left().await;
}

#[tokio::test]
async fn a_bad_variable_for_webhooks_stops_start_up_and_is_named() {
    for (variable, value) in [
        ("MCP_WEBHOOK_NETWORKS", "127.0.0.1, everywhere"),
        ("MCP_WEBHOOK_CA_FILE", "no-such-file.pem"),
        ("MCP_WEBHOOK_CA_FILE", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")),
    ] {
        let args = ["serve", "--port", "0", "--", "/bin/cat"];
        let (status, log) = Process::start(BRIDGE, &args, &[(variable, value)]).exit().await;
        assert!(!status.success() && log.contains(&format!("for {variable}: ")), "{log}");
    }
}
