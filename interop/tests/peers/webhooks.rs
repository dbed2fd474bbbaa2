//! Our server's events for the TypeScript SDK's client, and across replicas that are killed.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcp_test_support::*;
use tokio::{net::TcpListener, time::sleep};

use crate::{
    built, command, output,
    redis::{KEY, Redis},
};

const TOKEN: &str = "a-token-of-some-length";

/// Has the TypeScript client follow `message` in all three modes. Its receiver has the certificate of `hook`.
async fn assert_follows(hook: &Hook, target: &[&str]) {
    let mut node = command("node");
    node.arg("events-client.js").args(&hook.certified.files[1..]).args(target).env("TOKEN", TOKEN);
    let seen: Value = serde_json::from_str(&output(&mut node).await).unwrap();
    let in_each_mode = json!({
        "live": ["héllo\n世界", "second"],
        "replayed": ["héllo\n世界", "second", "while away"],
        "gaps": ["no cursor of theirs"],
        "refusal": "invalidParams",
    });
    // A gap at the start is told by the result, and by a post in case the result is lost.
    let mut by_webhook = in_each_mode.clone();
    by_webhook["gaps"] = json!(["no cursor of theirs", "no cursor of theirs"]);
    let expected = json!({
        "modes": ["poll", "push", "webhook"],
        "poll": in_each_mode,
        "push": in_each_mode,
        "webhook": by_webhook,
        "errors": [],
    });
    assert_eq!(seen, expected, "{target:?}");
}

fn demo(hook: &Hook, more: &[(&str, &str)]) -> Process {
    let environment = [&[("DEMO_TOKEN", TOKEN)], &hook.environment()[..], more].concat();
    Process::start(built("demo"), &["--port", "0"], &environment)
}

fn replica(hook: &Hook, redis: &Redis, token: &str) -> Process {
    demo(hook, &[("MCP_REDIS_URL", &redis.url), ("MCP_STATE_KEY", KEY), ("DEMO_TOKEN", token)])
}

async fn url_of(server: &Process) -> String {
    format!("http://{}/mcp", server.address().await)
}

async fn client_at(server: &Process) -> Http {
    server.http().await.with("authorization", &format!("Bearer {TOKEN}")).speaking(MODERN).await
}

async fn publish(client: &Http, said: impl ToString) {
    let arguments = json!({"topic": "news", "text": said.to_string()});
    assert_eq!(text(&client.call(call(1, "publish", arguments)).await), "published");
}

async fn subscribe(client: &Http, hook: &Hook) -> Value {
    let response = client.call(hook.subscribe("message", "/", json!({}))).await;
    assert!(response["result"]["id"].is_string(), "{response}");
    response["result"].clone()
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_client_follows_our_events_directly() {
    let hook = Hook::start().await;
    let demo = demo(&hook, &[]);
    assert_follows(&hook, &["http", &url_of(&demo).await]).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_client_follows_our_events_through_the_bridge_on_stdio() {
    let hook = Hook::start().await;
    let demo = demo(&hook, &[]);
    let url = url_of(&demo).await;
    let header = format!("Authorization: Bearer {TOKEN}");
    assert_follows(&hook, &["stdio", &built("mcp-bridge"), &url, "--header", &header, "--silent"])
        .await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_typescript_client_follows_a_stdio_servers_events_through_serve() {
    let hook = Hook::start().await;
    let args = ["serve", "--port", "0", "--token", TOKEN, "--", &built("demo")];
    let bridge = Process::start(built("mcp-bridge"), &args, &hook.environment());
    assert_follows(&hook, &["http", &url_of(&bridge).await]).await;
}

#[tokio::test]
#[ignore = "needs the programs that interop/run builds"]
async fn a_proxy_in_the_environment_gets_no_webhooks() {
    let hook = Hook::start().await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let demo = demo(&hook, &["HTTPS_PROXY", "https_proxy", "ALL_PROXY"].map(|name| (name, &*url)));
    let client = client_at(&demo).await;
    tokio::select! {
        _ = proxy.accept() => panic!("the proxy was used"),
        _ = subscribe(&client, &hook) => assert_eq!(hook.verifications().len(), 1),
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_webhook_outlasts_restarts_with_no_refresh_but_not_its_token() {
    let hook = Hook::start().await;
    let redis = Redis::start().await;
    let mut server = replica(&hook, &redis, TOKEN);
    let id = subscribe(&client_at(&server).await, &hook).await["id"].take();
    let keys = redis.ask(&format!("keys *webhook:{}", id.as_str().unwrap())).await;
    let read_record = format!("get {}", keys.trim());
    for signal in ["TERM", "KILL"] {
        // This event is not accepted before the restart.
        hook.react(|_| Reaction::Answer(503, ""));
        publish(&client_at(&server).await, signal).await;
        hook.next().await;
        server.signal(signal).await;
        server.exit().await;
        hook.rest();
        hook.react(|_| Reaction::Accept);

        server = replica(&hook, &redis, TOKEN);
        let post = hook.next().await;
        assert!(post.body["data"]["text"] == signal && post.is_signed_with(SECRET), "{post:?}");
        // Until its cursor is stored, a kill would have this event posted again.
        let cursor = post.body["cursor"].as_str().unwrap();
        within(async {
            while !redis.ask(&read_record).await.contains(cursor) {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        })
        .await;
    }
    assert_eq!(hook.verifications().len(), 1);
    for key in redis.ask("keys *webhook*").await.lines() {
        assert!(!redis.ask(&format!("get {key}")).await.contains(TOKEN), "{key}");
    }

    server.signal("TERM").await;
    server.exit().await;
    let _with_a_new_token = replica(&hook, &redis, "another-token");
    let last = hook.next().await;
    assert!(last.kind() == "terminated" && last.body["error"]["code"] == -32024, "{last:?}");
}

/// What one subscriber has got, and where it goes on.
#[derive(Default)]
struct Followed {
    numbers: BTreeSet<u32>,
    gaps: usize,
    cursor: Value,
}

impl Followed {
    /// Takes an event, a stream's status, a poll's result or a webhook's body.
    fn note(&mut self, message: &Value) {
        let listed = message["events"].as_array().into_iter().flatten();
        for event in listed.chain([message]) {
            if let Some(number) = event["data"]["text"].as_str() {
                self.numbers.insert(number.parse().unwrap());
            }
        }
        self.gaps += usize::from(message["truncated"] == true || message["type"] == "gap");
        if message["cursor"].is_string() {
            self.cursor = message["cursor"].clone();
        }
    }

    fn request(&self, method: &str) -> Value {
        request(1, method, json!({"name": "message", "cursor": self.cursor, "maxEvents": 7}))
    }
}

async fn poll(client: Http, followed: Arc<Mutex<Followed>>) {
    loop {
        let request = followed.lock().unwrap().request("events/poll");
        let response = client.call(request).await;
        followed.lock().unwrap().note(&response["result"]);
        sleep(Duration::from_millis(20)).await;
    }
}

async fn stream(client: Http, followed: Arc<Mutex<Followed>>) {
    let request = followed.lock().unwrap().request("events/stream");
    let mut stream = client.post(request).send().await;
    while let Some((_, message)) = stream.numbered().await {
        followed.lock().unwrap().note(&message["params"]);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn when_a_replica_is_killed_while_events_flow_every_subscriber_gets_them_all() {
    const EVENTS: u32 = 300;
    let hook = Hook::start().await;
    let redis = Redis::start().await;
    let replicas = [(); 3].map(|()| replica(&hook, &redis, TOKEN));
    let doomed = client_at(&replicas[0]).await;
    let survivors = [client_at(&replicas[1]).await, client_at(&replicas[2]).await];

    // All three subscribers begin at the replica that is killed.
    subscribe(&doomed, &hook).await;
    let [polled, pushed] = [(); 2].map(|()| Arc::new(Mutex::new(Followed::default())));
    let mut tasks = [
        tokio::spawn(poll(doomed.clone(), polled.clone())),
        tokio::spawn(stream(doomed.clone(), pushed.clone())),
    ];
    let both = |condition: fn(&Followed) -> bool| {
        condition(&polled.lock().unwrap()) && condition(&pushed.lock().unwrap())
    };
    eventually(|| both(|followed| followed.cursor.is_string())).await;

    for number in 0..20 {
        publish(&doomed, number).await;
    }
    let publishing = async {
        for (number, client) in (20..EVENTS).zip(survivors.iter().cycle()) {
            publish(client, number).await;
            sleep(Duration::from_millis(10)).await;
        }
    };
    let killing = async {
        eventually(|| both(|followed| followed.numbers.len() > 50) && hook.posts().len() > 50)
            .await;
        replicas[0].signal("KILL").await;
        // The bare clients end, or panic, when their server has gone.
        for task in &mut tasks {
            let _ = within(task).await;
        }
        tokio::spawn(poll(survivors[0].clone(), polled.clone()));
        tokio::spawn(stream(survivors[1].clone(), pushed.clone()));
    };
    tokio::join!(publishing, killing);

    // The webhook is never refreshed.
    let mut posted = Followed::default();
    while posted.numbers.len() < EVENTS as usize && posted.gaps == 0 {
        posted.note(&hook.next().await.body);
    }
    eventually(|| both(|followed| followed.numbers.len() == EVENTS as usize || followed.gaps > 0))
        .await;
    // Redis has kept every event, so there is no cause for a gap either.
    for followed in [&posted, &polled.lock().unwrap(), &pushed.lock().unwrap()] {
        assert_eq!(followed.gaps, 0);
        assert!(followed.numbers.iter().copied().eq(0..EVENTS));
    }
}
