//! `--config`, in front of servers in this process and of scripts.
#![cfg(unix)]

mod apart;
mod check;
mod doors;
mod events;
mod hosts;
mod logins;
mod removal;
mod room;
mod rules;
mod secrets;
mod sessions;
mod skills;
mod webhooks;

use std::time::Duration;

use futures::StreamExt;
use mcp_test_support::*;
use mcp_transports::{
    Change, Client, ClientConfig, Connect, Context, Endpoint, Error, ErrorKind, Handler,
    http::{HttpConfig, client::HttpClientConfig},
    stdio::ChildProcess,
};
use tempfile::TempDir;

const BRIDGE: &str = env!("CARGO_BIN_EXE_mcp-bridge");
const KEY: &str = "a-key-of-the-operator";
const TEAM: &str = "# the team\r\nAda: first\r\n grace : second\r\n";

/// The entry of a server in this process.
async fn entry_of(server: impl Handler) -> Value {
    let address = serve_http(Endpoint::new(server).unwrap(), HttpConfig::new()).await;
    json!({"url": format!("http://{address}/mcp")})
}

async fn remote() -> Value {
    let server = sample::server().tool("headers", "", async |cx: Context, ()| {
        let headers = cx.headers().unwrap().iter();
        json!(
            headers
                .map(|(name, it)| format!("{name}: {}", it.to_str().unwrap()))
                .collect::<Vec<_>>()
        )
        .to_string()
    });
    entry_of(server).await
}

/// A legacy child with one tool, which gives what the shell makes of `text`.
fn script(text: &str) -> Value {
    let (welcome, tools) =
        (welcoming(LEGACY), json!({"tools": [{"name": "say", "inputSchema": {"type": "object"}}]}));
    let script = format!(
        r#"while read -r line; do
            id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
            reply() {{ echo '{{"jsonrpc":"2.0","id":'$id,"$1}}"; }}
            case $line in
                *'"initialize"'*) reply '"result":{welcome}';;
                *tools/list*) reply '"result":{tools}';;
                *tools/call*) reply '"result":{{"content":[{{"type":"text","text":"'"{text}"'"}}]}}';;
                *'"id"'*) reply '"error":{{"code":-32601,"message":"no"}}';;
            esac
        done"#
    );
    json!({"command": "/bin/sh", "args": ["-c", script]})
}

fn with(mut entry: Value, more: Value) -> Value {
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

fn holding(token: &str) -> HttpClientConfig {
    HttpClientConfig::new().proxy(None).header("Authorization", format!("Bearer {token}"))
}

struct Gateway {
    folder: TempDir,
    process: Process,
}

fn write(folder: &TempDir, servers: &Value) -> String {
    let path = folder.path().join("servers.json");
    std::fs::write(&path, format!("{:#}", json!({"mcpServers": servers}))).unwrap();
    path.to_str().unwrap().to_owned()
}

impl Gateway {
    fn start(servers: Value, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokens"), TEAM).unwrap();
        Self::start_in(folder, servers, flags)
    }

    /// One for Ada, whose token is `first`, and for Grace, whose token is `second`.
    fn protected(servers: Value) -> Self {
        Self::start(servers, &["--token-file", "tokens"])
    }

    fn start_in(folder: TempDir, servers: Value, flags: &[&str]) -> Self {
        let mut command = Process::command(BRIDGE);
        command.args(["serve", "--port", "0", "--config", &write(&folder, &servers)]).args(flags);
        command.envs([
            ("PATH", "/usr/bin:/bin"),
            ("MCP_BRIDGE_DIR", "."),
            ("FOR_ONE", KEY),
            ("FOR_ALL", "shared"),
            ("ARG_PASS", "a-long-password"),
        ]);
        Self { process: Process::spawn(command.current_dir(&folder)), folder }
    }

    async fn connect(&self, path: &str, revision: &str, token: &str) -> Result<Client, Error> {
        self.connect_with(path, revision, holding(token), ClientConfig::new()).await
    }

    async fn connect_with(
        &self,
        path: &str,
        revision: &str,
        http: HttpClientConfig,
        config: ClientConfig,
    ) -> Result<Client, Error> {
        let config = config.protocol(revision.parse().unwrap()).reconnect(false);
        within(
            Connect::new()
                .http(http)
                .client(config)
                .to(&format!("http://{}{path}", self.process.address().await)),
        )
        .await
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let answer = self.process.http().await.path(path).get().await;
        (answer.status, answer.text().await)
    }

    async fn health_has(&self, member: &str, value: Value) {
        within(async {
            while serde_json::from_str::<Value>(&self.get("/health").await.1).unwrap()[member]
                != value
            {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        })
        .await;
    }

    /// Waits until the edit is in force.
    async fn set_tokens(&self, text: &str) {
        self.process.address().await;
        let edits = || self.process.log().matches("--token-file now has").count();
        let before = edits();
        std::fs::write(self.folder.path().join("tokens"), text).unwrap();
        eventually(|| edits() > before).await;
    }

    async fn lets_in(&self, path: &str, token: &str) -> bool {
        match self.connect(path, MODERN, token).await {
            Ok(_) => true,
            Err(error) if matches!(error.status(), Some(401 | 403)) => false,
            Err(error) => panic!("{error}"),
        }
    }

    /// Waits for it to refuse to start.
    async fn fails_with(self, cause: &str) {
        let (status, log) = self.process.exit().await;
        assert!(!status.success() && log.contains(cause), "{cause} in {log}");
    }

    async fn logs(&self, parts: &[&str]) {
        eventually(|| {
            self.process.log().lines().any(|line| parts.iter().all(|it| line.contains(it)))
        })
        .await;
    }
}

async fn tools(client: &Client) -> Vec<String> {
    client.list_tools().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

async fn says(client: &Client, tool: &str) -> String {
    client.call_tool(tool, json!({"text": "hello"})).await.unwrap().text()
}

#[tokio::test]
async fn each_server_is_served_alone_and_with_the_rest_whatever_the_others_do() {
    let servers = json!({
        "far": with(remote().await, json!({"tools": ["E*", "fail"], "disabledTools": "far__everything"})),
        "My script": script("near"),
        "hung": {"command": "/bin/sh", "args": ["-c", "cat >/dev/null"]},
        "broken": {"command": "/bin/sh", "args": ["-c", "echo no licence >&2"]},
        "mistaken": {"url": "${NOT_SET}"},
        "off": with(script(""), json!({"disabled": true})),
    });
    let gateway = Gateway::start(servers, &["--list-timeout", "1"]);
    for (end, revision) in [("mcp", MODERN), ("mcp", LEGACY), ("sse", LEGACY)] {
        let whole = gateway.connect(&format!("/{end}"), revision, "").await.unwrap();
        assert_eq!(
            [says(&whole, "far__echo").await, says(&whole, "My_script__say").await],
            ["hello", "near"]
        );
        assert_eq!(tools(&whole).await, ["My_script__say", "far__echo", "far__fail"]);
        assert_fails(
            whole.call_tool("far__everything", ()).await,
            ErrorKind::Peer,
            &["not offered"],
        );
        assert_fails(
            whole.call_tool("broken__any", ()).await,
            ErrorKind::Peer,
            &["operator's log"],
        );
        let alone = gateway.connect(&format!("/servers/far/{end}"), revision, "").await.unwrap();
        assert_eq!(
            (tools(&alone).await, alone.server().implementation.unwrap().name),
            (vec!["echo".into(), "fail".into()], "sample".into())
        );
        assert!(alone.call_tool("fail", ()).await.unwrap().failed());
    }
    let states = json!({"far": "ok", "My_script": "ok", "hung": "starting", "broken": "failing", "mistaken": "failing"});
    gateway.health_has("servers", states).await;
    gateway.logs(&["broken cannot start", "no licence"]).await;
    gateway.logs(&[r#"name="everything" outcome="refused""#]).await;
    assert_eq!(gateway.process.log().matches(r#"server{name="broken"}"#).count(), 1);
    gateway.logs(&["mistaken cannot start", "line", "NOT_SET"]).await;
    let (metrics, health) = (gateway.get("/metrics").await.1, gateway.get("/health").await);
    assert!(health.0 == 200 && !health.1.contains("licence"));
    for line in [
        r#"server_up{server="far"} 1"#,
        r#"server_up{server="broken"} 0"#,
        r#"calls_total{server="far",outcome="ok"} 3"#,
        r#"calls_total{server="far",outcome="tool_error"} 3"#,
        r#"calls_total{server="broken",outcome="internal_error"} 3"#,
    ] {
        assert!(metrics.contains(&format!("\nmcp_gateway_{line}\n")), "{line} in {metrics}");
    }
    for path in ["/servers/off/mcp", "/servers/far/", "/"] {
        assert_eq!(gateway.get(path).await.0, 404);
    }
    gateway.process.signal("TERM").await;
    assert!(gateway.process.exit().await.0.success());
}

#[tokio::test]
async fn an_edit_changes_only_what_it_changes_and_a_bad_one_nothing() {
    let mut servers =
        json!({"same": script("$$"), "changed": script("before"), "removed": script("")});
    let gateway = Gateway::start(servers.clone(), &[]);
    let (legacy, modern) = (
        gateway.connect("/mcp", LEGACY, "").await.unwrap(),
        gateway.connect("/mcp", MODERN, "").await.unwrap(),
    );
    let same = gateway.connect("/servers/same/mcp", LEGACY, "").await.unwrap();
    let changed = gateway.connect("/servers/changed/sse", LEGACY, "").await.unwrap();
    let children = async || {
        [
            says(&legacy, "same__say").await,
            says(&modern, "same__say").await,
            says(&same, "say").await,
        ]
    };
    let (before, listeners) =
        (children().await, [legacy.changes().await.unwrap(), modern.changes().await.unwrap()]);

    servers = json!({"added": script("new"), "changed": script("after"), "same": servers["same"]});
    write(&gateway.folder, &servers);
    for listener in listeners {
        within(listener.any(async |change| change == Change::Tools)).await;
    }
    within(changed.disconnected()).await;
    assert_eq!(
        says(&gateway.connect("/servers/added/mcp", MODERN, "").await.unwrap(), "say").await,
        "new"
    );
    assert_eq!(gateway.get("/servers/removed/mcp").await.0, 404);

    for (text, cause) in [
        ("{\"mcpServers\": {\n\"same\": {,}}}".into(), "line 2, server \"same\""),
        (json!({"mcpServers": {"same": {"comand": "a"}}}).to_string(), "neither a command"),
        (
            json!({"mcpServers": {"same": {"command": "a", "tokens": ["ada"]}}}).to_string(),
            "need --token-file",
        ),
    ] {
        std::fs::write(gateway.folder.path().join("servers.json"), text).unwrap();
        gateway.logs(&["last good file", cause]).await;
    }
    gateway.health_has("config", json!("refused")).await;
    for client in [&legacy, &modern] {
        assert_eq!(tools(client).await, ["added__say", "changed__say", "same__say"]);
        assert_eq!(says(client, "changed__say").await, "after");
    }
    write(&gateway.folder, &servers);
    gateway.health_has("config", json!("ok")).await;
    assert_eq!(children().await, before);
}

#[tokio::test]
async fn a_server_is_for_the_tokens_that_it_names_and_each_call_is_logged() {
    let servers =
        json!({"all": remote().await, "hers": with(script("private"), json!({"tokens": ["ADA"]}))});
    let gateway = Gateway::start(servers, &["--token-file", "tokens"]);
    for revision in [MODERN, LEGACY] {
        let [ada, grace] = [
            gateway.connect("/mcp", revision, "first").await.unwrap(),
            gateway.connect("/mcp", revision, "second").await.unwrap(),
        ];
        assert_eq!(says(&ada, "hers__say").await, "private");
        assert!(tools(&grace).await.iter().all(|name| name.starts_with("all__")));
        assert_fails(grace.call_tool("hers__say", ()).await, ErrorKind::Peer, &["Unknown tool"]);
        for (path, token, status) in [
            ("/servers/hers/mcp", "second", 403),
            ("/servers/all/mcp", "", 401),
            ("/mcp", "wrong", 401),
        ] {
            assert_eq!(
                gateway.connect(path, revision, token).await.unwrap_err().status(),
                Some(status)
            );
        }
        assert_eq!(
            says(&gateway.connect("/servers/hers/mcp", revision, "first").await.unwrap(), "say")
                .await,
            "private"
        );
        grace
            .call_tool("all__sleep", json!({"ms": 600_000}))
            .timeout(Duration::from_millis(500))
            .await
            .unwrap_err();
        grace.call_tool("all__a\nb", ()).await.unwrap_err();
    }
    for line in [
        r#"caller="ada" server="hers" method="tools/call" name="say" outcome="ok" ms="#,
        r#"caller="grace" server="hers" method="tools/call" name="hers__say" outcome="refused""#,
        r#"caller="grace" server="all" method="tools/call" name="sleep" outcome="cancelled""#,
        r#"name="a\nb" outcome="invalid_params""#,
    ] {
        let expected = if line.contains("ada") { 4 } else { 2 };
        eventually(|| gateway.process.log().matches(line).count() == expected).await;
    }

    std::fs::write(gateway.folder.path().join("tokens"), "ada third").unwrap();
    gateway.health_has("config", json!("refused")).await;
    std::fs::write(gateway.folder.path().join("tokens"), "ada: third").unwrap();
    gateway.logs(&["now has 1 tokens"]).await;
    assert_eq!(gateway.connect("/mcp", MODERN, "first").await.unwrap_err().status(), Some(401));
    gateway.connect("/servers/hers/sse", LEGACY, "third").await.unwrap();
}

#[tokio::test]
async fn a_server_is_for_the_scopes_that_it_names() {
    let (issuer, resource) = (Issuer::start().await, "https://tools.example/team");
    let servers = json!({"open": script(""), "files": with(script("files"), json!({"scopes": ["read", "write"]}))});
    let gateway = Gateway::start(servers, &["--issuer", &issuer.url, "--resource", resource]);
    let token = |scope| issuer.token(resource, json!({"scope": scope, "sub": "ada"}));
    for (scope, expected) in
        [("read", &["open__say"][..]), ("write read", &["files__say", "open__say"])]
    {
        assert_eq!(
            tools(&gateway.connect("/mcp", MODERN, &token(scope)).await.unwrap()).await,
            expected
        );
    }
    let http = gateway.process.http().await;
    let holding = |scope| {
        http.path("/servers/files/mcp").with("authorization", &format!("Bearer {}", token(scope)))
    };
    for (http, status) in [(http.clone(), 401), (holding("read"), 403)] {
        let answer = http.post(initialize(LEGACY, json!({}))).send().await;
        assert!(
            answer.status == status
                && answer.header("www-authenticate").unwrap().contains(r#"scope="read write""#)
        );
    }
    assert_eq!(
        text(&holding("read write").speaking(LEGACY).await.call(call(1, "say", json!({}))).await),
        "files"
    );
    gateway.logs(&[r#"caller="ada" server="files" method="tools/call""#]).await;
    let mut stream = holding("read write").path("/servers/files/sse").get().await;
    assert!(
        stream.event().await.unwrap().data.unwrap().starts_with("/team/servers/files/messages?")
    );
}

#[tokio::test]
async fn the_merge_is_offered_on_stdio_too() {
    let folder = tempfile::tempdir().unwrap();
    let crash = json!({"command": "/bin/sh", "args": ["-c", "echo bad $PASSWORD >&2"], "env": {"PASSWORD": "hunter2"}});
    for revision in [MODERN, LEGACY] {
        let path = write(
            &folder,
            &json!({"far": with(remote().await, json!({"tokens": []})), "broken": crash}),
        );
        let child = ChildProcess::new(BRIDGE)
            .args(["--config", &path])
            .env("MCP_BRIDGE_DIR", folder.path());
        let config = ClientConfig::new().protocol(revision.parse().unwrap());
        let client = Client::connect_with(vec![Box::new(child)], config).await.unwrap();
        assert_eq!(says(&client, "far__echo").await, "hello");
        assert_fails(client.call_tool("broken__any", ()).await, ErrorKind::Peer, &["bad [hidden]"]);
        let changes = client.changes().await.unwrap();
        write(&folder, &json!({"near": script("")}));
        within(changes.any(async |_| tools(&client).await == ["near__say"])).await;
        client.close().await.unwrap();
    }
}

#[tokio::test]
async fn the_test_page_is_at_each_route_if_it_is_asked_for() {
    let gateway = Gateway::start(json!({"a": script("")}), &["--test-page"]);
    for path in ["/", "/servers/a/"] {
        assert!(gateway.get(path).await.1.contains("MCP test page"));
        assert_eq!(gateway.get(&format!("{path}page.js")).await.0, 200);
    }
    let http = gateway.process.http().await;
    assert_eq!(http.path("/servers/a").get().await.header("location"), Some("./a/"));
    assert_eq!(http.with("host", "evil.example").path("/servers/a/").get().await.status, 403);
}

#[tokio::test]
async fn a_rule_that_cannot_hold_stops_start_up() {
    for (rule, flags, cause) in [
        (json!({"tokens": ["ada"]}), &[][..], "need --token-file"),
        (json!({"allowedTokens": ["ada"]}), &["--token", "a"], "\"allowedTokens\" is none of"),
        (json!({"toekns": ["ada"]}), &["--token", "a"], "\"toekns\" is none of"),
        (json!({"token": "ada"}), &["--token", "a"], "\"token\" is none of"),
        (json!({"disabeld": true}), &["--allow-anonymous"], "\"disabeld\" is none of"),
        (json!({"tokens": null}), &["--token", "a"], "tokens is null"),
        (json!({"tokens": {"ada": true}}), &["--token", "a"], "tokens must be one list"),
        (json!({"login": "sharde"}), &["--token", "a"], "login must be shared or own"),
        (json!({"secrets": ["KEY"]}), &[], "secrets names \"KEY\""),
        (json!({"groups": ["a"]}), &["--token", "a"], "groups, which need --issuer"),
        (json!({"claims": {"a": "b"}}), &["--token", "a"], "claims, which need --issuer"),
        (json!({"scopes": ["a"]}), &["--token", "a"], "need --issuer"),
        (json!({"tools": [1]}), &[], "line 3, server \"a\": tools must be one list"),
        (json!({}), &["--token-file", "servers.json"], "Line 1 of --token-file"),
    ] {
        Gateway::start(json!({"a": with(script(""), rule)}), flags).fails_with(cause).await;
    }
}
