//! `demo` as a process: its flags and its streams.

use mcp_test_support::*;

const DEMO: &str = env!("CARGO_BIN_EXE_demo");
type Env<'a> = &'a [(&'a str, &'a str)];

#[tokio::test]
async fn requests_then_end_of_input_are_all_answered() {
    let mut demo = Process::start(DEMO, &[], &[]);
    let mut wire = demo.wire().speaking(LEGACY).await;
    wire.send(call(1, "count", json!({"to": 2, "delay_ms": 50}))).await;
    assert_eq!(text(&wire.finish().await[0]), "done");
    assert!(demo.exit().await.0.success());
}

#[tokio::test]
async fn stdio_is_the_default_and_reads_no_http_setting() {
    let cases: [(&[&str], Env); 3] = [
        (&[], &[("PORT", ""), ("MCP_PORT", " "), ("HOST", "not an address")]),
        (&["--transport", "STDIO"], &[("PORT", "0")]),
        (&[], &[("MCP_TRANSPORT", "stdio"), ("MCP_PORT", "0"), ("RUST_LOG", "trace")]),
    ];
    for (args, env) in cases {
        let mut demo = Process::start(DEMO, args, env);
        assert_eq!(text(&demo.wire().call(modern(echo(1, "a"))).await), "a");
    }
}

#[tokio::test]
async fn host_is_taken_only_if_it_is_an_address_or_localhost() {
    for name in ["my-laptop", "my-laptop.local", "0", "LocalHost", " 127.0.0.1 "] {
        let demo = Process::start(DEMO, &["--port", "0"], &[("HOST", name)]);
        assert_eq!(demo.address().await.ip().to_string(), "127.0.0.1", "{name}");
    }
    if cfg!(target_os = "linux") {
        let demo = Process::start(DEMO, &["--port", "0"], &[("HOST", "127.0.0.2")]);
        assert_eq!(demo.address().await.ip().to_string(), "127.0.0.2");
    }
}

#[tokio::test]
async fn a_port_means_http_and_a_flag_beats_the_environment() {
    let cases: [(&[&str], Env); 5] = [
        (&["--port", "0"], &[("MCP_PORT", "bad")]),
        (
            &[],
            &[
                ("MCP_PORT", " 0 "),
                ("PORT", "bad"),
                ("MCP_HOST", "localhost"),
                ("HOST", "bad host"),
            ],
        ),
        (&[], &[("MCP_PORT", ""), ("PORT", "0"), ("LOG_LEVEL", "INFO")]),
        (&["--transport=Streamable_HTTP", "--port=0"], &[("MCP_TRANSPORT", "stdio")]),
        (&["--port", "0"], &[("MCP_TRANSPORT", "streamable-http")]),
    ];
    for (args, env) in cases {
        let demo = Process::start(DEMO, args, env);
        assert_eq!(demo.address().await.ip().to_string(), "127.0.0.1");
        assert_eq!(text(&demo.http().await.call(modern(echo(1, "a"))).await), "a");
    }
}

#[tokio::test]
async fn a_bad_value_stops_start_up_and_is_named() {
    for (name, value) in [
        ("PORT", "http"),
        ("MCP_PORT", "65536"),
        ("--port", "-1"),
        ("MCP_TRANSPORT", "pigeon"),
        ("MCP_STATELESS", "maybe"),
        ("--protocols", "2025-11-26"),
        ("MCP_ALLOWED_ORIGINS", "app.example"),
        ("MCP_ALLOWED_HOSTS", "https://mcp.example"),
        ("MCP_PUBLIC_URL", "nowhere"),
        ("LOG_LEVEL", "loud"),
        ("RUST_LOG", "demo=loud"),
    ] {
        let mut command = Process::command(DEMO);
        if name.starts_with("--") {
            command.env("PORT", "0").args([name, value])
        } else {
            command.env("PORT", "0").env(name, value)
        };
        let (status, log) = Process::spawn(&mut command).exit().await;
        assert!(!status.success() && log.contains(name) && log.contains(value), "{name}: {log}");
    }
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let first = Process::start(DEMO, &["--port", "0"], &[]);
    let port = first.address().await.port().to_string();
    let (status, log) = Process::start(DEMO, &["--port", &port], &[]).exit().await;
    assert!(!status.success() && log.contains(&port) && log.contains("--port"), "{log}");
}

#[tokio::test]
async fn http_settings_take_effect() {
    let args = [
        "--port",
        "0",
        "--stateless",
        "--protocols",
        "2025-06-18, 2025-03-26,",
        "--allowed-hosts",
        "a.example",
    ];
    let demo = Process::start(
        DEMO,
        &args,
        &[("MCP_ALLOWED_ORIGINS", "https://a.example, https://b.example")],
    );
    let client = demo.http().await.with("host", "a.example").with("origin", "https://b.example");
    let answer = client.post(initialize(LEGACY, json!({}))).send().await;
    assert_eq!(answer.header("mcp-session-id"), None);
    assert_eq!(answer.response().await["result"]["protocolVersion"], "2025-06-18");
}

#[tokio::test]
async fn health_needs_no_host_and_a_trailing_slash_no_redirect() {
    let demo = Process::start(DEMO, &["--port", "0"], &[]);
    let (client, stranger) = (demo.http().await, demo.http().await.with("host", "pod.cluster"));
    let health = stranger.path("/health").get().await.response().await;
    assert_eq!(health, json!({"status": "ok", "transport": "streamable_http"}));
    assert_eq!(stranger.post(modern(echo(1, "a"))).send().await.status, 403);
    assert_eq!(text(&client.path("/mcp/").call(modern(echo(1, "a"))).await), "a");
    client.path("/other").get().await.assert_refused(404, -32600, "/mcp").await;
}

#[tokio::test]
async fn stdio_works_on_files() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (input, output) = (folder.join("input.jsonl"), folder.join("output.jsonl"));
    std::fs::write(&input, format!("{}\n", modern(echo(1, "filed"))).repeat(1000)).unwrap();
    let mut command = Process::command(DEMO);
    command
        .stdin(std::fs::File::open(input).unwrap())
        .stdout(std::fs::File::create(&output).unwrap());
    assert!(Process::spawn(&mut command).exit().await.0.success());
    assert_eq!(std::fs::read_to_string(output).unwrap().matches("\"filed\"}]}}\n").count(), 1000);
}

#[cfg(unix)]
#[tokio::test]
async fn stdio_works_on_one_socket() {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let theirs = std::os::fd::OwnedFd::from(theirs);
    let demo =
        Process::spawn(Process::command(DEMO).stdin(theirs.try_clone().unwrap()).stdout(theirs));
    ours.set_nonblocking(true).unwrap();
    let (reader, writer) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
    let (mut wire, large) = (Wire::new(reader, writer), "x".repeat(1 << 20));
    wire.send(modern(echo(1, &large))).await;
    assert!(text(&wire.finish().await[0]) == large);
    assert!(demo.exit().await.0.success());
}

#[tokio::test]
async fn an_answer_at_a_replica_with_no_store_is_refused_with_the_cure() {
    let (old, new) = ("1".repeat(64), "AB".repeat(32));
    let start = |keys: &str| Process::start(DEMO, &[], &[("MCP_STATE_KEY", keys)]);
    let (mut first, mut second) = (start(&old), start(&format!("{new}, {old}")));
    let confirm = modern_with(call(1, "confirm", json!({"action": "go"})), all_capabilities());
    let asked = first.wire().call(confirm.clone()).await;
    let answered = retry(confirm, &asked, json!({"confirm": accept(json!({"ok": true}))}));
    assert_error(&second.wire().call(answered).await, -32602, "MCP_REDIS_URL");

    let (status, log) = start(&old[1..]).exit().await;
    assert!(!status.success() && log.contains("MCP_STATE_KEY") && !log.contains("111"), "{log}");
}

#[tokio::test]
async fn a_client_at_the_wrong_address_is_told_the_right_one() {
    let demo = Process::start(DEMO, &["--port", "0", "--transport", "sse"], &[]);
    let (client, hello) = (demo.http().await, || initialize(LEGACY, json!({})));
    client.get().await.assert_refused(405, -32600, "SSE client at /sse").await;
    for path in ["/sse", "/messages", "/"] {
        client.path(path).post(hello()).send().await.assert_refused(405, -32600, "at /mcp").await;
    }
    assert_eq!(client.path("/health").get().await.response().await["transport"], "sse");
}

#[tokio::test]
async fn metrics_count_requests_sessions_and_errors_under_bounded_labels() {
    let demo = Process::start(DEMO, &["--port", "0"], &[("DEMO_TOKEN", "sesame")]);
    let (stranger, client) =
        (demo.http().await, demo.http().await.with("authorization", "Bearer sesame"));
    let (ended, open) = (client.speaking(LEGACY).await, client.speaking(LEGACY).await);
    let _stream = client.sse("/sse").await;
    ended.request("DELETE").send().await;
    for request in [echo(1, "a"), call(1, "echo", json!({})), request(1, "made/up", json!({}))] {
        open.call(request).await;
    }
    stranger.post(echo(1, "")).send().await;
    ended.post(echo(1, "")).send().await;

    let metrics = stranger.path("/metrics").get().await.text().await;
    for line in [
        r#"mcp_requests_total{method="tools/call"} 2"#,
        r#"mcp_requests_total{method="other"} 1"#,
        r#"mcp_request_duration_seconds_count{method="tools/call"} 2"#,
        r#"mcp_sessions_active{transport="streamable_http"} 1"#,
        r#"mcp_sessions_active{transport="sse"} 1"#,
        r#"mcp_session_duration_seconds_count{transport="streamable_http"} 1"#,
        r#"mcp_errors_total{kind="invalid_params"} 1"#,
        r#"mcp_errors_total{kind="method_not_found"} 1"#,
        r#"mcp_errors_total{kind="unauthorized"} 1"#,
        r#"mcp_errors_total{kind="unknown_session"} 1"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in {metrics}");
    }
    assert!(
        metrics.contains("mcp_request_duration_seconds_bucket{") && !metrics.contains("made/up")
    );
    assert_eq!(stranger.with("host", "evil.example").path("/metrics").get().await.status, 403);
    for address in ["10.1.2.3:8000", "[fd00::1]:8000"].map(|it| stranger.with("host", it)) {
        assert_eq!(address.path("/metrics").get().await.status, 200);
        assert_eq!(address.path("/mcp").post(modern(echo(1, ""))).send().await.status, 403);
    }

    let off = Process::start(DEMO, &["--port", "0"], &[("MCP_METRICS", "off")]);
    off.http().await.path("/metrics").get().await.assert_refused(404, -32600, "--metrics").await;
}

#[tokio::test]
async fn a_setting_that_cannot_be_honoured_is_named_without_its_password() {
    for name in ["MCP_REDIS_URL", "MCP_PUBLIC_URL"] {
        let env = [(name, "https://me:secret@localhost"), ("PORT", "0")];
        let (status, log) = Process::start(DEMO, &[], &env).exit().await;
        assert!(!status.success() && log.contains(name) && !log.contains("secret"), "{log}");
    }
}

#[tokio::test]
async fn the_resource_with_an_accent_is_found_when_a_host_encodes_its_uri() {
    let mut demo = Process::start(DEMO, &[], &[]);
    let read = request(1, "resources/read", json!({"uri": "demo://files/caf%C3%A9%20menu.txt"}));
    assert_eq!(
        demo.wire().call(modern(read)).await["result"]["contents"][0]["text"],
        "Espresso, crème brûlée"
    );
}

#[tokio::test]
async fn a_flag_lets_a_listed_origin_send_credentials() {
    let flags = ["--port=0", "--allowed-origins=https://app.example", "--allow-credentials"];
    let demo = Process::start(DEMO, &flags, &[]);
    let answer =
        demo.http().await.with("origin", "https://app.example").request("OPTIONS").send().await;
    assert_eq!(answer.header("access-control-allow-credentials"), Some("true"));
}
