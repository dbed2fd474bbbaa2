//! `mcp-bridge` among real programs.

use mcp_test_support::*;

use crate::{
    built, command,
    conformance::assert_conforms,
    oauth::{Scene, log_in},
    output,
    typescript::assert_works,
};

/// The ids of the living processes whose command line has `text`.
async fn processes(text: &str) -> Vec<u32> {
    let table = output(command("ps").args(["-eww", "-o", "pid=,args="])).await;
    table
        .lines()
        .filter(|line| line.contains(text))
        .map(|line| line.split_whitespace().next().unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs Node"]
async fn both_typescript_clients_reach_every_kind_of_server_under_each_strategy_that_fits() {
    for (revision, path, strategies) in [
        (LEGACY, "mcp", ["http-first", "sse-first", "http-only"]),
        (MODERN, "mcp", ["http-first", "sse-first", "http-only"]),
        (LEGACY, "sse", ["http-first", "sse-first", "sse-only"]),
    ] {
        let demo = Process::start(built("demo"), &["--port", "0", "--protocols", revision], &[]);
        let (bridge, url) =
            (built("mcp-bridge"), format!("http://{}/{path}", demo.address().await));
        for strategy in strategies {
            let target = ["stdio", &bridge, &url, "--transport", strategy, "--silent"];
            tokio::join!(assert_works("legacy", &target), assert_works("modern", &target));
        }
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn serve_conforms_in_front_of_a_stdio_server() {
    let bridge = Process::start(
        built("mcp-bridge"),
        &["serve", "--roots", "--", &built("conformance-server")],
        &[("PORT", "0")],
    );
    for revision in [LEGACY, MODERN] {
        assert_conforms(&format!("http://{}/mcp", bridge.address().await), revision, &[]).await;
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn serve_gives_each_session_and_caller_a_child_and_leaves_none_behind() {
    let mark = format!("--allowed-hosts=child{}", free_port());
    let args = [
        "serve",
        "--port",
        "0",
        "--token",
        "a",
        "--token",
        "b",
        "--",
        &built("demo"),
        "--protocols",
        LEGACY,
        &mark,
    ];
    let bridge = Process::start(built("mcp-bridge"), &args, &[]);
    let (http, children) = (bridge.http().await, async || processes(&mark).await.len() - 1);
    assert_eq!(http.post(modern(echo(1, ""))).send().await.status, 401);
    let [a, b] = ["Bearer a", "Bearer b"].map(|token| http.with("authorization", token));
    let clients = [
        a.speaking(LEGACY).await,
        a.speaking(LEGACY).await,
        a.speaking(MODERN).await,
        b.speaking(MODERN).await,
    ];
    for client in clients.iter().chain(&clients) {
        assert_eq!(text(&client.call(echo(1, "a")).await), "a");
    }
    assert_eq!(children().await, 4);
    clients[0].request("DELETE").send().await;
    within(async { while children().await != 3 {} }).await;
    bridge.signal("TERM").await;
    assert!(bridge.exit().await.0.success());
    assert_eq!(processes(&mark).await, [0; 0]);

    let bridge =
        Process::start(built("mcp-bridge"), &["serve", "--port", "0", "--", &built("demo")], &[]);
    assert_works("legacy", &["sse", &format!("http://{}/sse", bridge.address().await)]).await;
}

#[tokio::test]
#[ignore = "needs the workspace's programs"]
async fn hosts_that_share_a_token_get_only_their_own_forms() {
    let (bridge, demo) = (built("mcp-bridge"), built("demo"));
    for server_revision in [LEGACY, MODERN] {
        let flags =
            ["serve", "--port", "0", "--token", "t", "--", &demo, "--protocols", server_revision];
        let serve = Process::start(&bridge, &flags, &[]);
        let url = format!("http://{}/mcp", serve.address().await);
        let host = async |(number, revision): (usize, &str)| {
            let mut host =
                Process::start(&bridge, &[&url, "--header", "Authorization: Bearer t"], &[]);
            let mut wire = host.wire().speaking_with(revision, all_capabilities()).await;
            for turn in 0..10 {
                let action = format!("host {number}, turn {turn}");
                let answer = |form: &Value| {
                    assert_eq!(form["params"]["message"], format!("Please confirm: {action}"));
                    accept(json!({"ok": true}))
                };
                let heard =
                    wire.converse(call(turn, "confirm", json!({"action": action})), answer).await;
                assert_eq!(text(heard.last().unwrap()), "confirmed");
            }
        };
        futures::future::join_all(
            [LEGACY, LEGACY, MODERN, MODERN].into_iter().enumerate().map(host),
        )
        .await;
    }
}

#[tokio::test]
#[ignore = "needs the workspace's programs"]
async fn ten_bridges_share_one_server_that_outlives_them_and_is_started_again() {
    /// Leaves no server behind if the test fails.
    struct Stop<'a>(&'a str, &'a [(&'a str, &'a str)]);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            let _ = std::process::Command::new(built("mcp-bridge"))
                .args(["stop", self.0])
                .envs(self.1.iter().copied())
                .output();
        }
    }
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port().to_string());
    let (url, env) = (
        format!("http://localhost:{port}/mcp"),
        [("MCP_BRIDGE_DIR", folder.path().to_str().unwrap())],
    );
    // The server leaves a child behind that has its stdin.
    let (spawn, _stop) = (
        format!(
            "/bin/sh -c 'exec 3<&0; /bin/sleep 20 >&- 2>&- & exec \"$0\" --port {port}' '{}'",
            built("demo")
        ),
        Stop(&url, &env),
    );
    let servers = async || processes(&format!("/demo --port {port}")).await;
    let mut bridges =
        [(); 10].map(|()| Process::start(built("mcp-bridge"), &[&url, "--spawn", &spawn], &env));
    let mut wires =
        futures::future::join_all(bridges.iter_mut().map(|bridge| bridge.wire().speaking(LEGACY)))
            .await;
    let [first] = servers().await[..] else { panic!("there is not exactly one server") };

    signal(first, "KILL").await;
    within(async { while servers().await.iter().all(|id| *id == first) {} }).await;
    for wire in &mut wires {
        let heard = wire.converse(echo(1, "back"), Value::clone).await;
        assert_eq!(text(heard.last().unwrap()), "back");
    }
    drop(wires);
    for bridge in bridges {
        assert!(bridge.exit().await.0.success());
    }
    assert_eq!(servers().await.len(), 1);
    let log = std::fs::read_to_string(folder.path().join(format!("servers/{port}.log"))).unwrap();
    assert!(log.contains("listening on"), "{log}");

    let stop = async || {
        Process::start(built("mcp-bridge"), &["stop", &url], &env).exit().await.0.success()
    };
    assert!(stop().await && servers().await.is_empty());
    let own = Process::start(built("demo"), &["--port", &port], &[]);
    own.address().await;
    assert!(!stop().await && servers().await == [own.id()]);
}

/// Logs in at the address that the bridge shows.
async fn browse(bridge: &Process) {
    eventually(|| bridge.log().contains("to log in, open ")).await;
    log_in(bridge.log().split("open ").nth(1).unwrap().lines().next().unwrap().to_owned())
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs Node"]
async fn a_login_works_and_a_second_start_needs_no_browser() {
    let (scene, folder) = (Scene::start("jwt").await, tempfile::tempdir().unwrap());
    let start = |flags: &[&str]| {
        let env = [
            ("MCP_BRIDGE_DIR", folder.path().to_str().unwrap()),
            ("BROWSER", "/bin/echo"),
            ("SECRET", "secret"),
        ];
        Process::start(built("mcp-bridge"), &[&[&*scene.url], flags].concat(), &env)
    };
    let notes = async |wire: Wire| {
        text(&wire.speaking(LEGACY).await.call(call(1, "read_notes", json!({}))).await).to_owned()
    };
    let mut first = start(&[]);
    let wire = first.wire();
    assert_eq!(tokio::join!(notes(wire), browse(&first)).0, "Notes of ada:");
    assert_eq!(notes(start(&[]).wire()).await, "Notes of ada:");
    assert_eq!(scene.grants("authorization_code"), 1);

    let info = r#"{"client_id": "robot", "client_secret": "${SECRET}"}"#;
    assert!(
        notes(start(&["--client-credentials", "--static-oauth-client-info", info]).wire())
            .await
            .ends_with("robot:")
    );
}

#[tokio::test]
#[ignore = "needs Node"]
async fn inspect_logs_in_and_call_and_the_gateway_use_that_login() {
    let (scene, folder) = (Scene::start("jwt").await, tempfile::tempdir().unwrap());
    let file = folder.path().join("servers.json").display().to_string();
    std::fs::write(&file, json!({"mcpServers": {"notes": {"url": scene.url}}}).to_string())
        .unwrap();
    let env = [("MCP_BRIDGE_DIR", folder.path().to_str().unwrap()), ("BROWSER", "/bin/echo")];
    let start = |args: &[&str]| Process::start(built("mcp-bridge"), args, &env);

    let mut inspect = start(&["inspect", "--config", &file, "notes"]);
    let mut report = inspect.wire();
    browse(&inspect).await;
    while !report.line().await.contains("read_notes") {}
    let mut once = start(&["call", &scene.url, "read_notes"]);
    assert_eq!(once.wire().line().await.trim_end(), "Notes of ada:");
    let gateway = start(&["serve", "--port", "0", "--config", &file]);
    let caller = gateway.http().await.speaking(LEGACY).await;
    assert_eq!(text(&caller.call(call(1, "notes__read_notes", json!({}))).await), "Notes of ada:");
    assert_eq!(scene.grants("authorization_code"), 1);
}
