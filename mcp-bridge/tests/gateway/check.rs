//! `mcp-bridge check` finds all that is wrong with a file.

use mcp_transports::oauth::ResourceServer;

use crate::{removal::ends, *};

/// What the command has printed, on both streams.
struct Outcome {
    code: i32,
    printed: String,
}

impl Outcome {
    async fn of(servers: Value, tokens: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokens"), tokens).unwrap();
        let mut command = Process::command(BRIDGE);
        command.args(["check", "--config", &write(&folder, &servers)]).args(flags);
        command.envs([("PATH", "/usr/bin:/bin"), ("MCP_BRIDGE_DIR", "state")]);
        let output = within(command.current_dir(&folder).output()).await.unwrap();
        assert!(!folder.path().join("state/running").exists());
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Self { code: output.status.code().unwrap(), printed }
    }

    fn assert_line(&self, server: &str, verdict: &str, parts: &[&str]) {
        let is_it = |line: &&str| line.split_whitespace().take(2).eq([server, verdict]);
        let line = self.printed.lines().find(is_it);
        let has_all = line.is_some_and(|line| parts.iter().all(|part| line.contains(part)));
        assert!(has_all, "{server} {verdict} {parts:?} in\n{}", self.printed);
    }
}

#[tokio::test]
async fn a_good_file_passes_although_some_servers_need_a_caller() {
    let issuer = Issuer::start().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let config = HttpConfig::new().auth(ResourceServer::new(&url, &issuer.url).build().unwrap());
    let endpoint = Endpoint::new(sample::server()).unwrap();
    let service = mcp_transports::http::StreamableHttp::new(endpoint, config).unwrap();
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback_service(service)).into_future(),
    );

    let servers = json!({
        "near": with(script(""), json!({"tokens": ["Ada"]})),
        "far": with(remote().await, json!({"tools": ["echo", "fail"], "disabledTools": ["fail"]})),
        "named": script("${caller}"),
        "notes": {"url": url},
        "off": {"command": "none", "disabled": true},
    });
    let flags = ["--token-file", "tokens", "--port", "0"];
    let outcome = Outcome::of(servers, TEAM, &flags).await;
    outcome.assert_line("near", "ok", &["1 of 1"]);
    outcome.assert_line("far", "ok", &["offered: 1 of"]);
    outcome.assert_line("named", "unchecked", &["caller's name"]);
    outcome.assert_line("notes", "unchecked", &["logs in"]);
    assert_eq!((outcome.code, outcome.printed.lines().count()), (0, 4), "{}", outcome.printed);

    let outcome = Outcome::of(json!({"notes": {"url": url}}), "", &[]).await;
    outcome.assert_line("notes", "failing", &["mcp-bridge inspect"]);
}

#[tokio::test]
async fn every_mistake_is_reported_with_no_secret() {
    let crash = "echo no licence >&2; echo for $API_KEY >&2";
    let servers = json!({
        "broken": {"command": "/bin/sh", "args": ["-c", crash], "env": {"API_KEY": KEY}},
        "denying": with(script(""), json!({"disabledTools": ["one", "say", "two"], "tools": ["three"]})),
        "exposed": {"command": "/bin/cat", "args": ["."]},
        "good": script(""),
        "misspelt": with(script(""), json!({"toekns": [], "tols": [], "groups": ["a"], "login": "x"})),
        "stranger": with(script(""), json!({"tokens": ["eve"]})),
        "unset": {"url": "${NOT_SET}"},
    });
    let tokens = "ada: first\nbob a-token-of-bob\ngrace:\n!: third\n";
    let outcome = Outcome::of(servers, tokens, &["--token-file", "tokens"]).await;
    outcome.assert_line("broken", "failing", &["no licence", "[hidden]"]);
    outcome.assert_line("denying", "mistake", &["\"one\"", "\"two\"", "\"three\""]);
    outcome.assert_line("exposed", "mistake", &["is given the folder"]);
    outcome.assert_line("good", "ok", &[]);
    outcome.assert_line("misspelt", "mistake", &["toekns", "tols", "--issuer", "login must be"]);
    outcome.assert_line("stranger", "warning", &["\"eve\", who has no token"]);
    outcome.assert_line("unset", "mistake", &["NOT_SET"]);
    let Outcome { code, printed } = outcome;
    for line in ["Line 2 of", "Line 3 of", "Line 4 of"] {
        assert!(printed.contains(line), "{printed}");
    }
    assert!(!printed.contains(KEY) && !printed.contains("a-token-of-bob"), "{printed}");
    assert_eq!((code, printed.lines().count()), (1, 10), "{printed}");
}

#[tokio::test]
async fn any_one_fault_fails_the_check() {
    for (rule, tokens) in [
        (json!({"tools": ["none"]}), TEAM),
        (json!({"disabledTools": ["none"]}), TEAM),
        (json!({"command": "/bin/false"}), TEAM),
        (json!({}), "ada first"),
    ] {
        let servers = json!({"a": with(script(""), rule)});
        let outcome = Outcome::of(servers, tokens, &["--token-file", "tokens"]).await;
        assert_eq!(outcome.code, 1, "{}", outcome.printed);
    }
}

#[tokio::test]
async fn rules_for_event_types_are_compared_with_the_list() {
    let (entry, _ticks) = events::clock().await;
    let servers = json!({
        "right": with(entry.clone(), json!({"events": ["public"], "disabledEvents": ["private"]})),
        "wrong": with(entry, json!({"disabledEvents": ["privat"]})),
        "legacy": with(script(""), json!({"disabledEvents": ["private"]})),
    });
    let outcome = Outcome::of(servers, TEAM, &["--token-file", "tokens"]).await;
    outcome.assert_line("right", "ok", &[]);
    outcome.assert_line("wrong", "mistake", &["\"privat\""]);
    outcome.assert_line("legacy", "mistake", &["\"private\""]);
}

#[tokio::test]
async fn servers_are_tried_at_once() {
    // Each answers only once the other has started.
    let shared = tempfile::tempdir().unwrap();
    let meeting = |own: &str, other: &str| {
        let mut entry = with(script(""), json!({"cwd": shared.path()}));
        let rest = entry["args"][1].as_str().unwrap();
        let wait = format!("touch {own}; until test -e {other}; do sleep 0.05; done; {rest}");
        entry["args"][1] = json!(wait);
        entry
    };
    let servers = json!({"a": meeting("one", "two"), "b": meeting("two", "one")});
    let outcome = Outcome::of(servers, "", &[]).await;
    assert_eq!(outcome.code, 0, "{}", outcome.printed);
}

#[tokio::test]
async fn a_server_that_never_answers_fails_and_is_stopped() {
    let shared = tempfile::tempdir().unwrap();
    let args = ["-c", "echo $$ >pid; exec sleep 600"];
    let servers = json!({"hung": {"command": "/bin/sh", "args": args, "cwd": shared.path()}});
    let outcome = Outcome::of(servers, "", &["--timeout", "2"]).await;
    outcome.assert_line("hung", "failing", &["--timeout"]);
    if let Ok(child) = std::fs::read_to_string(shared.path().join("pid")) {
        ends(child.trim()).await;
    }
}

#[tokio::test]
async fn what_cannot_be_tried_still_needs_its_program_and_a_budget() {
    let servers = json!({"a": {"command": "no-such-program", "args": ["${caller}"]}});
    let outcome = Outcome::of(servers, TEAM, &["--token-file", "tokens"]).await;
    outcome.assert_line("a", "failing", &["no-such-program"]);
    assert_eq!(outcome.code, 1);

    let outcome = Outcome::of(json!({"a": script("")}), TEAM, &["--max-memory", "lots"]).await;
    assert!(outcome.code == 1 && outcome.printed.contains("--max-memory"), "{}", outcome.printed);
}
