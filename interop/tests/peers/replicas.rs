//! `demo` processes on one Redis.

use mcp_test_support::*;

use crate::{conformance::assert_conforms, nginx::balance, redis::Redis, typescript::assert_works};

pub struct Fleet {
    pub redis: Redis,
    pub replicas: [Process; 3],
}

impl Fleet {
    pub async fn start(program: &str) -> Self {
        let redis = Redis::start().await;
        Self { replicas: [0; 3].map(|port| redis.replica(program, port)), redis }
    }

    /// One client at each replica, having shaken hands at the first.
    pub async fn clients(&self, revision: &str) -> [Http; 3] {
        let first = self.replicas[0].http().await.speaking_with(revision, all_capabilities()).await;
        let at = async |index: usize| first.moved_to(&self.replicas[index].http().await);
        [at(0).await, at(1).await, at(2).await]
    }

    pub async fn addresses(&self) -> Vec<std::net::SocketAddr> {
        futures::future::join_all(self.replicas.iter().map(Process::address)).await
    }
}

pub fn count(to: u32, delay_ms: u32) -> Value {
    with_progress(call(7, "count", json!({"to": to, "delay_ms": delay_ms})))
}

pub fn announce() -> Value {
    modern(call(1, "announce", json!({})))
}

pub fn listen() -> Value {
    modern(request(1, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}})))
}

pub async fn resume(client: &Http, id: Option<String>) -> Answer {
    client.with("last-event-id", &id.unwrap()).get().await
}

/// Waits until a session's own stream is set up.
pub async fn own_stream(client: &Http) -> (Answer, Option<String>) {
    let mut stream = client.get().await;
    stream.event().await;
    let id = stream.event().await.unwrap().id;
    (stream, id)
}

fn confirm() -> Value {
    call(1, "confirm", json!({"action": "go"}))
}

pub const CHANGED: &str = "notifications/tools/list_changed";

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_session_works_everywhere_and_ends_everywhere() {
    let fleet = Fleet::start("demo").await;
    let [a, b, c] = fleet.clients(LEGACY).await;
    for client in [&c, &b, &a] {
        assert_eq!(text(&client.call(echo(1, "a")).await), "a");
    }
    let ((mut own, _), mut running) =
        (own_stream(&a).await, b.post(count(10_000, 20)).send().await);
    assert_eq!(c.request("DELETE").send().await.status, 200);
    assert!(own.rest().await.is_empty());
    assert_error(&running.rest().await.pop().unwrap(), -32603, "session ended");
    for client in [&a, &b, &c] {
        assert_eq!(client.post(echo(1, "a")).send().await.status, 404);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn answers_cancellations_and_sse_posts_find_their_call() {
    let fleet = Fleet::start("demo").await;
    let [a, b, c] = fleet.clients(LEGACY).await;
    let (mut first, mut second) = (a.post(confirm()).send().await, b.post(confirm()).send().await);
    for (question, ok) in [(first.next().await, true), (second.next().await, false)] {
        assert_eq!(c.post(response(&question, accept(json!({"ok": ok})))).send().await.status, 202);
    }
    assert_eq!(
        [text(&first.response().await), text(&second.response().await)],
        ["confirmed", "declined"]
    );

    let mut running = a.post(count(10_000, 20)).send().await;
    b.post(cancel(7)).send().await;
    assert!(running.rest().await.iter().all(|message| message.get("id").is_none()));

    let (mut stream, poster) = fleet.replicas[0].http().await.sse("/sse").await;
    let post = async |at: &Http, message| poster.moved_to(at).post(message).send().await.status;
    assert_eq!(post(&b, initialize(LEGACY, all_capabilities())).await, 202);
    stream.next().await;
    post(&c, confirm()).await;
    post(&b, response(&stream.next().await, accept(json!({"ok": true})))).await;
    assert_eq!(text(&stream.next().await), "confirmed");
    drop(stream);
    within(async { while post(&b, echo(1, "")).await != 404 {} }).await;

    let [a, b, _] = fleet.clients(MODERN).await;
    let answers = json!({"confirm": accept(json!({"ok": true}))});
    assert_eq!(
        text(&b.call(retry(confirm(), &a.call(confirm()).await, answers)).await),
        "confirmed"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_stream_is_resumed_on_one_replica_after_another_with_nothing_lost_or_repeated() {
    let fleet = Fleet::start("demo").await;
    let clients = fleet.clients(LEGACY).await;
    let mut stream = clients[0].post(count(200, 5)).send().await;
    for number in 1..=200 {
        let (id, message) = stream.numbered().await.unwrap();
        assert_eq!(message["params"]["progress"], f64::from(number));
        if number % 20 == 0 {
            stream = resume(&clients[number as usize % 3], id).await;
        }
    }
    assert_eq!(stream.rest().await.iter().map(text).collect::<Vec<_>>(), ["done"]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_change_reaches_each_listener_once_wherever_it_listens() {
    let fleet = Fleet::start("demo").await;
    let [a, b, c] = fleet.clients(LEGACY).await;
    let ((mut own, _), mut listener) = (own_stream(&b).await, a.post(listen()).send().await);
    listener.next().await;
    c.call(announce()).await;
    let (id, message) = own.numbered().await.unwrap();
    assert_eq!([&message["method"], &listener.next().await["method"]], [CHANGED; 2]);

    drop(own);
    a.call(announce()).await;
    let mut resumed = resume(&c, id).await;
    assert_eq!(resumed.next().await["method"], CHANGED);
    // The first replica has held the session all along, and must not repeat what it heard.
    let (mut newest, _) = own_stream(&a).await;
    assert!(resumed.rest().await.is_empty());
    b.request("DELETE").send().await;
    assert!(newest.rest().await.is_empty());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn settings_are_shared_every_key_expires_and_connections_do_not_grow() {
    let fleet = Fleet::start("conformance-server").await;
    let [a, b, c] = fleet.clients(LEGACY).await;
    let talk = || call(1, "test_tool_with_logging", json!({}));
    assert!(c.post(talk()).send().await.rest().await.len() > 1);
    b.call(request(1, "logging/setLevel", json!({"level": "error"}))).await;
    for client in [&a, &c] {
        assert!(!client.post(talk()).send().await.text().await.contains("notifications/message"));
    }

    let mut streams = Vec::new();
    for _ in 0..50 {
        let [a, b, _] = fleet.clients(LEGACY).await;
        let (own, id) = own_stream(&a).await;
        streams.push((own, resume(&b, id).await, a.sse("/sse").await));
    }
    assert_eq!(fleet.redis.ask("client list").await.lines().count(), 3 * 2 + 1);
    let keyspace = fleet.redis.ask("info keyspace").await;
    let figure = |name| {
        keyspace.split(name).nth(1).unwrap().split(',').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(figure("keys=") > 150 && figure("keys=") == figure("expires="), "{keyspace}");
}

#[tokio::test]
#[ignore = "needs Redis, nginx and Node"]
async fn three_replicas_behind_round_robin_conform() {
    let fleet = Fleet::start("conformance-server").await;
    let proxied = balance(&fleet.addresses().await, false).await;
    for revision in [LEGACY, MODERN] {
        assert_conforms(&format!("http://{}/tools/mcp", proxied.client.address()), revision, &[])
            .await;
    }
}

#[tokio::test]
#[ignore = "needs Redis, nginx and Node"]
async fn the_typescript_clients_work_behind_round_robin() {
    let fleet = Fleet::start("demo").await;
    let proxied = balance(&fleet.addresses().await, false).await;
    for (era, transport, path) in
        [("modern", "http", "mcp"), ("legacy", "http", "mcp"), ("legacy", "sse", "sse")]
    {
        assert_works(
            era,
            &[transport, &format!("http://{}/tools/{path}", proxied.client.address())],
        )
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn another_server_starts_on_the_same_redis_only_with_a_prefix_of_its_own() {
    let fleet = Fleet::start("demo").await;
    let [session, ..] = fleet.clients(LEGACY).await;
    let (status, log) = fleet.redis.replica("conformance-server", 0).exit().await;
    assert!(!status.success() && log.contains("MCP_REDIS_PREFIX"), "{log}");

    let env = [
        ("MCP_REDIS_URL", &*fleet.redis.url),
        ("MCP_STATE_KEY", crate::redis::KEY),
        ("MCP_REDIS_PREFIX", "other:"),
    ];
    let other = Process::start(crate::built("conformance-server"), &["--port", "0"], &env);
    let ping = request(1, "ping", json!({}));
    assert_eq!(session.moved_to(&other.http().await).post(ping.clone()).send().await.status, 404);
    assert_eq!(session.post(ping).send().await.status, 200);
}
