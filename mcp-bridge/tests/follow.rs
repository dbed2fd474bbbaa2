//! `mcp-bridge follow`, and the event types in `mcp-bridge inspect`.

use std::process::Stdio;

use mcp_test_support::*;
use mcp_transports::{
    Endpoint, Handler, Method, Server,
    events::{Emitter, EventSource},
    http::HttpConfig,
};
use tokio::process::Command;

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Message {
    topic: String,
    text: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Topic {
    topic: Option<String>,
}

struct Scene {
    url: String,
    messages: Emitter<Message>,
}

impl Scene {
    async fn new(messages: Emitter<Message>) -> Self {
        let source = EventSource::emitted(&messages, |_, wanted: &Topic, message| {
            wanted.topic.as_ref().is_none_or(|topic| *topic == message.topic)
        });
        let server = Server::new("news", "1").event("message", "Says\u{1b}[2J so", source);
        let address = serve_http(Endpoint::new(server).unwrap(), HttpConfig::new()).await;
        Self { url: format!("http://{address}/mcp"), messages }
    }

    async fn publish(&self, topic: &str, text: &str) {
        self.messages.emit(Message { topic: topic.into(), text: text.into() }).await.unwrap();
    }
}

fn bridge(args: &[&str]) -> Command {
    let mut command = Process::command(env!("CARGO_BIN_EXE_mcp-bridge"));
    command.args(args).env("MCP_BRIDGE_DIR", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// Starts `mcp-bridge follow`, and returns once it has subscribed.
async fn follow(args: &[&str]) -> (Process, Wire) {
    let mut process = Process::spawn(&mut bridge(&[&["follow"], args].concat()));
    eventually(|| process.log().contains("Following message by ")).await;
    let wire = process.wire();
    (process, wire)
}

/// Waits for a successful end, and returns the cursor to go on from.
async fn last_cursor(process: Process) -> String {
    let (status, log) = process.exit().await;
    assert!(status.success(), "{log}");
    let flag = log.lines().last().unwrap().strip_prefix("To go on from here: ").unwrap();
    shell_words::split(flag).unwrap().remove(1)
}

#[tokio::test]
async fn inspect_lists_event_types() {
    let scene = Scene::new(Emitter::new()).await;
    let text = bridge(&["inspect", &scene.url]).output().await.unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    let expected =
        "Event types: 1\n  message(topic?: string) by push, poll\n      Says\u{fffd}[2J so";
    assert!(text.contains(expected), "{text}");
    let json = bridge(&["inspect", "--json", &scene.url]).output().await.unwrap().stdout;
    let listed = &serde_json::from_slice::<Value>(&json).unwrap()["events"][0];
    assert_eq!(
        (&listed["name"], &listed["delivery"]),
        (&json!("message"), &json!(["push", "poll"]))
    );
    assert_eq!(listed["payloadSchema"]["properties"]["text"]["type"], "string");
}

#[tokio::test]
async fn a_closed_stdout_ends_it_and_the_next_run_begins_with_the_event_that_was_not_written() {
    let scene = Scene::new(Emitter::new()).await;
    let (process, mut out) = follow(&[&scene.url, "message", r#"{"topic": "a"}"#]).await;
    scene.publish("b", "other").await;
    scene.publish("a", "two\nlines\u{1b}[2J").await;
    let line = out.line().await;
    let (time, payload) = line.split_once(' ').unwrap();
    assert!(time.starts_with("20") && time.ends_with('Z'), "{line}");
    assert_eq!(payload.trim_end(), r#"{"topic":"a","text":"two\nlines\u001b[2J"}"#);
    drop(out);
    scene.publish("a", "unwritten").await;
    let cursor = last_cursor(process).await;

    let (_process, mut out) = follow(&["--json", "--cursor", &cursor, &scene.url, "message"]).await;
    let event = out.next().await;
    assert_eq!((&event["name"], &event["data"]["text"]), (&json!("message"), &json!("unwritten")));
    assert!(
        event["eventId"].is_string() && event["cursor"].is_string() && event["cursor"] != *cursor
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_signal_ends_it_although_nobody_reads_and_events_that_are_gone_are_a_gap() {
    let scene = Scene::new(Emitter::with_max_history_bytes(4 << 20)).await;
    let (process, mut out) = follow(&["--cursor", "", &scene.url, "message"]).await;
    // One of these fills a pipe.
    let long = "a".repeat(200_000);
    scene.publish("a", "short").await;
    scene.publish("a", &long).await;
    out.line().await;
    process.signal("INT").await;
    let cursor = last_cursor(process).await;

    for _ in 0..20 {
        scene.publish("b", &long).await;
    }
    let (process, _out) = follow(&["--cursor", &cursor, &scene.url, "message"]).await;
    eventually(|| process.log().contains("gap: events may have been missed")).await;
}

#[tokio::test]
async fn an_event_takes_one_line_whatever_the_server_puts_into_it() {
    let event = r#"{"eventId": "1", "name": "message", "timestamp": "now\nforged\u001b[2J", "data": {"a":\r1}}"#;
    let page = format!(r#"{{"events": [{}]}}"#, event.replace("\\r", "\r\n"));
    let source = EventSource::emitted(&Emitter::<Message>::new(), |_, (): &(), _| true);
    let server =
        Server::new("odd", "1").event("message", "", source).around(move |request, cx, next| {
            let page: mcp_transports::RawJson = serde_json::from_str(&page).unwrap();
            async move {
                match *request.method() {
                    Method::EVENTS_LIST => mcp_transports::Reply::new(
                        &json!({"events": [{"name": "message", "delivery": ["poll"]}]}),
                    ),
                    Method::EVENTS_POLL => mcp_transports::Reply::new(&page),
                    _ => next.call(request, cx).await,
                }
            }
        });
    let url = format!(
        "http://{}/mcp",
        serve_http(Endpoint::new(server).unwrap(), HttpConfig::new()).await
    );
    let (_process, mut out) = follow(&[&url, "message"]).await;
    let line = out.line().await;
    assert_eq!(line.replace(' ', ""), "now\\nforged\\u{1b}[2J{\"a\":1}\n");
    let (_process, mut out) = follow(&["--json", &url, "message"]).await;
    assert_eq!(out.next().await["data"], json!({"a": 1}));
}

#[tokio::test]
async fn a_failure_names_its_cause() {
    let scene = Scene::new(Emitter::new()).await;
    for (args, cause) in [
        (
            &["follow", &scene.url, "massage"][..],
            "Error while subscribing: The server has no event type \"massage\"",
        ),
        (&["follow", &scene.url, "message", "topic=a"], "must be a JSON object"),
        (&["follow", &scene.url, "message", "--protocol", "legacy"], "need revision 2026-07-28"),
        (&["follow", &scene.url], "<EVENT>"),
        (&["follow"], "<TARGET>"),
    ] {
        let output = within(bridge(args).stderr(Stdio::piped()).output()).await.unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty() && log.contains(cause),
            "{log}"
        );
    }
}
