//! The official TypeScript clients, and mcp-remote, against `demo`.

use mcp_test_support::*;

use crate::{built, command, installed, output};

pub async fn assert_works(era: &str, target: &[&str]) {
    let seen = output(command("node").args(["client.js", era]).args(target)).await;
    let expected = json!({
        "server": "demo",
        "tools": ["echo", "count", "confirm", "job", "announce", "publish"],
        "echo": "héllo\n世界",
        "wrongArguments": true,
        "progress": [1, 2, 3],
        "cancelled": true,
        "count": "done",
        "confirm": ["confirmed", "declined"],
        "changed": "notifications/tools/list_changed",
        "resource": "144",
        "prompt": "Translate this into French:\n\nHi",
    });
    assert_eq!(serde_json::from_str::<Value>(&seen).unwrap(), expected, "{era} {target:?}");
}

/// Each client meets a server of its own era only, so it cannot have fallen back to the other.
const ERAS: [(&str, &str); 2] = [("legacy", LEGACY), ("modern", MODERN)];

#[tokio::test]
#[ignore = "needs Node"]
async fn both_clients_work_over_stdio() {
    for (era, revision) in ERAS {
        assert_works(era, &["stdio", &built("demo")]).await;
        assert_works(era, &["stdio", &built("demo"), "--protocols", revision]).await;
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn both_clients_work_over_http() {
    for (era, revision) in ERAS {
        for env in [&[][..], &[("MCP_PROTOCOLS", revision)]] {
            let demo = Process::start(built("demo"), &["--port", "0"], env);
            assert_works(era, &["http", &format!("http://{}/mcp", demo.address().await)]).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_sse_client_works_at_its_own_path_and_at_a_shared_one() {
    for (path, flag) in [("sse", "--shared-path=no"), ("mcp", "--shared-path")] {
        let demo = Process::start(built("demo"), &["--port", "0", flag], &[]);
        let url = format!("http://{}/{path}", demo.address().await);
        assert_works("legacy", &["sse", &url]).await;
        if path == "mcp" {
            assert_works("legacy", &["http", &url]).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn mcp_remote_works_on_each_transport_and_falls_back_from_the_wrong_one() {
    let demo = Process::start(built("demo"), &["--port", "0"], &[]);
    for (path, strategy) in
        [("mcp", "http-only"), ("sse", "sse-only"), ("mcp", "sse-first"), ("sse", "http-first")]
    {
        let url = format!("http://{}/{path}", demo.address().await);
        assert_works("legacy", &["stdio", &installed("mcp-remote"), &url, "--transport", strategy])
            .await;
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_inspector_works_on_all_three_transports() {
    let demo = Process::start(built("demo"), &["--port", "0"], &[]);
    let url = async |path| format!("http://{}/{path}", demo.address().await);
    for (target, transport) in
        [(built("demo"), "stdio"), (url("mcp").await, "http"), (url("sse").await, "sse")]
    {
        let inspect = async |args: &str| {
            let mut inspector = command(installed("mcp-inspector"));
            inspector.args(["--cli", &target, "--transport", transport]).args(args.split(' '));
            serde_json::from_str::<Value>(&output(&mut inspector).await).unwrap()
        };
        assert_eq!(inspect("--method tools/list").await["tools"][0]["name"], "echo");
        let result = inspect("--method tools/call --tool-name echo --tool-arg text=hello").await;
        assert_eq!(result["content"][0]["text"], "hello");
    }
}
