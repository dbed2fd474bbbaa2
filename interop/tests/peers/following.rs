//! Our client following the events of the TypeScript SDK's server: in each mode, directly and through the bridge both ways.

use std::time::Duration;

use futures::StreamExt;
use mcp_test_support::*;
use mcp_transports::{
    Client, ErrorCode,
    events::{EventStream, Follow, Update},
    http::client::HttpClientConfig,
    protocol::DeliveryMode,
    stdio::ChildProcess,
    webhooks::WebhookReceiver,
};
use tokio::net::TcpListener;

use crate::{built, command, node_folder};

const MODES: [DeliveryMode; 3] = [DeliveryMode::PUSH, DeliveryMode::POLL, DeliveryMode::WEBHOOK];
/// The server's event type that is emitted, and the one that it reads from an upstream.
const TYPES: [&str; 2] = ["message", "row"];

#[derive(Debug, serde::Deserialize)]
struct Message {
    text: String,
}

/// A receiver of webhooks, served over HTTPS on loopback.
struct Hooks {
    receiver: WebhookReceiver,
    origin: String,
    /// The file with the authority of its certificate.
    authority: String,
    _folder: tempfile::TempDir,
}

impl Hooks {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certified = certify(folder.path());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("https://{}", listener.local_addr().unwrap());
        let receiver = WebhookReceiver::new(&format!("{origin}/hooks")).unwrap();
        let served = receiver.clone();
        serve_https(listener, &certified, move |request| {
            let receiver = served.clone();
            async move { receiver.handle(request).await }
        });
        let [authority, ..] = certified.files;
        Self { receiver, origin, authority, _folder: folder }
    }

    /// The TypeScript server on HTTP, which delivers here.
    fn server(&self) -> Process {
        let mut node = command("node");
        node.args(["events-server.js", "--port", "0", "--hooks", &self.origin]);
        Process::spawn(node.env("NODE_EXTRA_CA_CERTS", &self.authority))
    }

    fn follow(
        &self,
        client: &Client,
        name: &str,
        topic: &str,
        mode: &DeliveryMode,
    ) -> Follow<Message> {
        let follow =
            client.follow_events(name, json!({"topic": topic})).webhook(self.receiver.clone());
        follow.mode(mode.clone()).min_poll_interval(Duration::from_millis(50))
    }

    /// Each event type in each mode gives the events of its topic, replays after a stored cursor, and ends when access does.
    async fn assert_follows(&self, client: &Client) {
        let mut streams = Vec::new();
        for mode in &MODES {
            for name in TYPES {
                streams.push((name, self.follow(client, name, "café", mode).await.unwrap()));
            }
        }
        publish(client, "other", "unwanted").await;
        publish(client, "café", "first").await;
        let mut stored = Vec::new();
        for (name, mut events) in streams {
            assert_eq!(next_text(&mut events).await, "first", "{name} by {}", events.mode());
            stored.push((name, events.mode(), events.cursor().unwrap().to_owned()));
            events.close().await.unwrap();
        }

        publish(client, "café", "missed").await;
        let mut streams = Vec::new();
        for (name, mode, cursor) in stored {
            let mut events = self.follow(client, name, "café", &mode).cursor(cursor).await.unwrap();
            let mut text = next_text(&mut events).await;
            // A webhook's cursor may lag behind the event that it comes with.
            if text == "first" && mode == DeliveryMode::WEBHOOK {
                text = next_text(&mut events).await;
            }
            assert_eq!(text, "missed", "{name} by {mode}");
            streams.push(events);
        }

        client.call_tool("revoke", ()).await.unwrap();
        for events in streams {
            let mode = events.mode();
            let last = within(events.collect::<Vec<_>>()).await.pop().unwrap();
            assert_eq!(last.unwrap_err().code(), ErrorCode::FORBIDDEN, "by {mode}");
        }
        client.close().await.unwrap();
    }
}

async fn publish(client: &Client, topic: &str, text: &str) {
    let result = client.call_tool("publish", json!({"topic": topic, "text": text})).await;
    assert_eq!(result.unwrap().text(), "published");
}

async fn next_text(events: &mut EventStream<Message>) -> String {
    loop {
        match within(events.next()).await {
            Some(Ok(Update::Event(event))) => return event.data.text,
            Some(Ok(Update::Cursor)) => {}
            other => panic!("by {}: {other:?}", events.mode()),
        }
    }
}

async fn connect(server: &Process, config: HttpClientConfig) -> Client {
    Client::connect(http_transport(server.address().await, config)).await.unwrap()
}

fn child() -> ChildProcess {
    ChildProcess::new("node").args(["events-server.js"]).current_dir(node_folder())
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_server_is_followed_on_stdio() {
    let hooks = Hooks::start().await;
    let child =
        child().args(["--hooks", &hooks.origin]).env("NODE_EXTRA_CA_CERTS", &hooks.authority);
    hooks.assert_follows(&Client::connect(child).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_server_is_followed_over_http() {
    let hooks = Hooks::start().await;
    let server = hooks.server();
    hooks.assert_follows(&connect(&server, HttpClientConfig::new()).await).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_server_is_followed_through_the_bridge_to_its_url() {
    let hooks = Hooks::start().await;
    let server = hooks.server();
    let url = format!("http://{}/mcp", server.address().await);
    let bridge = ChildProcess::new(built("mcp-bridge")).args([url]).env_clear();
    let bridge = bridge.env("MCP_BRIDGE_DIR", env!("CARGO_TARGET_TMPDIR"));
    hooks.assert_follows(&Client::connect(bridge).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_server_is_followed_through_serve_which_delivers_the_webhooks() {
    let hooks = Hooks::start().await;
    let mut serve = command(built("mcp-bridge"));
    serve.args(["serve", "--port", "0", "--token", "secret", "--", "node", "events-server.js"]);
    serve.envs([
        ("MCP_WEBHOOK_NETWORKS", "127.0.0.1/32"),
        ("MCP_WEBHOOK_CA_FILE", &hooks.authority),
    ]);
    let bridge = Process::spawn(&mut serve);
    let with_token = HttpClientConfig::new().header("Authorization", "Bearer secret");
    hooks.assert_follows(&connect(&bridge, with_token).await).await;
}

/// The server allows ten verifications a minute.
#[tokio::test]
#[ignore = "needs Node"]
async fn one_receiver_takes_more_subscriptions_than_the_server_would_verify() {
    let hooks = Hooks::start().await;
    let server = hooks.server();
    let client = connect(&server, HttpClientConfig::new()).await;
    let topics: Vec<_> = (0..30).map(|number| format!("topic {number}")).collect();
    let following = topics
        .iter()
        .map(|topic| hooks.follow(&client, "message", topic, &DeliveryMode::WEBHOOK).into_future());
    let streams = futures::future::try_join_all(following).await.unwrap();
    for (topic, mut events) in topics.iter().zip(streams) {
        publish(&client, topic, topic).await;
        assert_eq!(next_text(&mut events).await, *topic);
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn a_slow_reader_of_the_typescript_server_loses_nothing() {
    let hooks = Hooks::start().await;
    let server = hooks.server();
    let client = connect(&server, HttpClientConfig::new()).await;
    let mut streams = Vec::new();
    for mode in &MODES {
        for name in TYPES {
            streams.push(hooks.follow(&client, name, "a", mode).max_unread(16_000).await.unwrap());
        }
    }
    for number in 0..80 {
        publish(&client, "a", &number.to_string()).await;
    }
    for mut events in streams {
        let mut numbers = Vec::new();
        for _ in 0..80 {
            numbers.push(next_text(&mut events).await.parse::<u32>().unwrap());
        }
        if events.mode() == DeliveryMode::WEBHOOK {
            numbers.sort_unstable();
        }
        assert_eq!(numbers, Vec::from_iter(0..80), "by {}", events.mode());
    }
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs Node"]
async fn a_slow_child_that_is_killed_is_started_again_and_its_lost_history_is_a_gap() {
    // It starts too late for the first probe.
    let child = ChildProcess::new("sh").args(["-c", "sleep 3; exec node events-server.js"]);
    let client = Client::connect(child.current_dir(node_folder())).await.unwrap();
    let mut streams = Vec::new();
    for mode in [DeliveryMode::PUSH, DeliveryMode::POLL] {
        for name in ["message", "moment"] {
            streams.push(client.follow_events(name, ()).mode(mode.clone()).await.unwrap());
        }
    }
    publish(&client, "a", "before").await;
    for events in &mut streams {
        assert_eq!(next_text(events).await, "before");
    }
    signal(client.server().process_id.unwrap(), "KILL").await;
    for events in &mut streams {
        while !matches!(within(events.next()).await.unwrap().unwrap(), Update::Gap) {}
    }
    publish(&client, "a", "after").await;
    for events in &mut streams {
        assert_eq!(next_text(events).await, "after");
    }
    client.close().await.unwrap();
}
