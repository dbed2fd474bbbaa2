//! Following events by webhook, at a server whose every message and delivery the test writes.

use std::time::{Duration, SystemTime};

use futures::{FutureExt, StreamExt};
use http::Request;
use mcp_test_support::{script::*, *};
use mcp_transports::{
    Client, ErrorCode, ErrorKind,
    events::{EventStream, Follow, Update},
    protocol::DeliveryMode,
    webhooks::WebhookReceiver,
};
use mcp_webhooks::delivery::Secret;
use tokio::time::{Instant, timeout};

/// Nothing is ever sent there: deliveries are handed to the receiver.
const URL: &str = "https://127.0.0.1/hooks";

#[derive(Debug, serde::Deserialize)]
struct Tick {
    number: u32,
}

/// An event whose cursor is its number.
fn tick(number: u32) -> Value {
    json!({
        "eventId": format!("e{number}"), "name": "tick", "timestamp": "2027-01-01T00:00:00Z",
        "data": {"number": number}, "cursor": number.to_string(),
    })
}

/// Checks the start of each of the next items, and the cursor after it. `-` is no cursor.
async fn assert_next(events: &mut EventStream<Tick>, expected: &[(&str, &str)]) {
    for (item, cursor) in expected {
        let got = match within(events.next()).await {
            Some(Ok(Update::Event(event))) => event.data.number.to_string(),
            Some(Ok(other)) => format!("{other:?}"),
            Some(Err(error)) => format!("failed: {error}"),
            None => "end".into(),
        };
        assert!(got.starts_with(item), "{got} is not {item}");
        assert_eq!(events.cursor().unwrap_or("-"), *cursor, "after {got}");
    }
}

/// What a server knows of one subscription.
#[derive(Clone)]
struct Hook {
    receiver: WebhookReceiver,
    request: Value,
    id: String,
    secret: Secret,
}

impl Hook {
    fn url(&self) -> &str {
        self.request["params"]["delivery"]["url"].as_str().unwrap()
    }

    fn cursor(&self) -> &Value {
        &self.request["params"]["cursor"]
    }

    fn signed_at(&self, time: u64, message_id: &str, body: &str) -> Request<String> {
        let signature = self.secret.sign(message_id, &time.to_string(), body.as_bytes());
        Request::post(self.url())
            .header("webhook-id", message_id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,b2xk v1a,b3RoZXI= {signature}"))
            .header("x-mcp-subscription-id", &self.id)
            .body(body.to_owned())
            .unwrap()
    }

    async fn status_of(&self, request: Request<String>) -> u16 {
        self.receiver.handle(request).await.status().as_u16()
    }

    async fn post(&self, message_id: &str, body: impl ToString) -> u16 {
        self.status_of(self.signed_at(now(), message_id, &body.to_string())).await
    }
}

struct Scene {
    client: Client,
    wire: Wire,
    receiver: WebhookReceiver,
}

impl Scene {
    async fn new() -> Self {
        let mut script = Script::start(pinned(MODERN));
        let mut wire = script.accept().await;
        let mut result = discovered();
        result["capabilities"] = json!({"extensions": {"io.modelcontextprotocol/events": {}}});
        answer(&mut wire, "server/discover", result).await;
        Self {
            client: script.outcome().await.unwrap(),
            wire,
            receiver: WebhookReceiver::new(URL).unwrap(),
        }
    }

    fn follow(&self, arguments: Value) -> Follow<Tick> {
        self.client.follow_events("tick", arguments).webhook(self.receiver.clone())
    }

    async fn list(&mut self, modes: &[&str]) {
        answer(
            &mut self.wire,
            "events/list",
            json!({"events": [{"name": "tick", "delivery": modes}]}),
        )
        .await;
    }

    /// Takes the next `events/subscribe`.
    async fn take_subscribe(&mut self) -> Hook {
        let request = expect(&mut self.wire, "events/subscribe").await;
        let secret = request["params"]["delivery"]["secret"].as_str().unwrap().parse().unwrap();
        Hook { receiver: self.receiver.clone(), request, id: "sub_1".into(), secret }
    }

    /// Answers with `result`, which by default grants two minutes.
    async fn grant(&mut self, hook: &Hook, mut result: Value) {
        result["id"] = json!(hook.id);
        if result.get("refreshBefore").is_none() {
            result["refreshBefore"] = json!(in_seconds(121));
        }
        self.wire.send(response(&hook.request, result)).await;
    }

    async fn start(&mut self, follow: Follow<Tick>, result: Value) -> (EventStream<Tick>, Hook) {
        let following = tokio::spawn(follow.into_future());
        self.list(&["push", "webhook"]).await;
        let hook = self.take_subscribe().await;
        self.grant(&hook, result).await;
        (following.await.unwrap().unwrap(), hook)
    }

    /// A subscription that goes on from the cursor 0.
    async fn resume(&mut self, follow: Follow<Tick>) -> (EventStream<Tick>, Hook) {
        self.start(follow.cursor("0".to_owned()), json!({"cursor": "0"})).await
    }

    async fn expect_unsubscribe(&mut self, hook: &Hook) {
        let request = answer(&mut self.wire, "events/unsubscribe", json!({})).await;
        assert_eq!(request["params"]["delivery"], json!({"url": hook.url()}));
        assert_eq!(request["params"]["arguments"], hook.request["params"]["arguments"]);
    }

    async fn assert_silent(&mut self, seconds: u64) {
        let sent = timeout(Duration::from_secs(seconds), self.wire.next()).await;
        assert!(sent.is_err(), "{sent:?}");
    }
}

fn in_seconds(seconds: u64) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() + Duration::from_secs(seconds)).to_string()
}

#[test]
fn a_url_that_no_server_would_take_is_refused() {
    for url in ["http://127.0.0.1/hooks", "/hooks", "https://", "https://127.0.0.1/hooks#a", ""] {
        assert_fails(WebhookReceiver::new(url), ErrorKind::Config, &["must start with https://"]);
    }
}

#[tokio::test]
async fn a_receiver_in_a_router_answers_a_verification_and_takes_events_before_it_knows_their_id() {
    let mut scene = Scene::new().await;
    scene.receiver = WebhookReceiver::new(" HTTPS://127.0.0.1/app/hooks?team=7\r\n").unwrap();
    let inner = axum::Router::new().route_service("/hooks", scene.receiver.clone());
    let http = Http::to_app(axum::Router::new().nest("/app", inner)).await;
    let following = tokio::spawn(scene.follow(json!({})).into_future());
    scene.list(&["poll", "push", "webhook"]).await;
    let hook = scene.take_subscribe().await;
    assert!(
        hook.url().starts_with("https://127.0.0.1/app/hooks?team=7&mcp-webhook="),
        "{}",
        hook.url()
    );
    assert_eq!(hook.request["params"]["delivery"]["mode"], "webhook");

    let challenge = r#"{"type": "verification", "challenge": "nonce"}"#;
    let signed = hook.signed_at(now(), "msg_verification_1", challenge);
    let mut post = http.path(signed.uri().path_and_query().unwrap().as_str()).post_raw(challenge);
    for (name, value) in signed.headers() {
        post = post.header(name.as_str(), value.to_str().unwrap());
    }
    let echo = post.send().await;
    assert_eq!((echo.status, &*echo.text().await), (200, r#"{"challenge":"nonce"}"#));
    let stranger = Hook { secret: Secret::random().unwrap(), ..hook.clone() };
    let refused = scene.receiver.handle(stranger.signed_at(now(), "msg", challenge)).await;
    assert!(refused.status() == 503 && !refused.body().contains("nonce"));

    assert_eq!(hook.post("m1", tick(1)).await, 200);
    scene.grant(&hook, json!({"cursor": "1"})).await;
    let mut events = following.await.unwrap().unwrap();
    assert_eq!((events.mode(), events.cursor()), (DeliveryMode::WEBHOOK, None));
    assert_next(&mut events, &[("1", "1")]).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_fresh_delivery_with_its_own_signature_is_taken() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.resume(scene.follow(json!({}))).await;
    let body = tick(1).to_string();
    let changed = |change: fn(&mut Request<String>)| {
        let mut request = hook.signed_at(now(), "m1", &body);
        change(&mut request);
        request
    };
    let stranger = Hook { secret: Secret::random().unwrap(), ..hook.clone() };
    let unknown = Hook { id: "sub_2".into(), ..hook.clone() };
    for (request, status) in [
        (stranger.signed_at(now(), "m1", &body), 401),
        (changed(|request| request.body_mut().push(' ')), 401),
        (changed(|request| drop(request.headers_mut().insert("webhook-id", 2.into()))), 401),
        (hook.signed_at(now() - 400, "m1", &body), 400),
        (hook.signed_at(now() + 400, "m1", &body), 400),
        (hook.signed_at(u64::MAX, "m1", &body), 400),
        (changed(|request| drop(request.headers_mut().remove("webhook-signature"))), 400),
        (changed(|request| *request.method_mut() = http::Method::GET), 405),
        (unknown.signed_at(now(), "m1", &body), 503),
        (changed(|request| *request.uri_mut() = URL.parse().unwrap()), 503),
    ] {
        let shown = format!("{request:?}");
        assert_eq!(hook.status_of(request).await, status, "{shown}");
    }
    assert!(events.next().now_or_never().is_none());

    // The signature is over the bytes as they are, and no refusal has used up the message's id.
    let spaced = format!("{:#}\r\n", tick(1));
    assert_eq!(hook.status_of(hook.signed_at(now() - 200, "m1", &spaced)).await, 200);
    assert_next(&mut events, &[("1", "1")]).await;
}

#[tokio::test(start_paused = true)]
async fn repeats_are_acknowledged_and_dropped_and_control_bodies_are_passed_on() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.resume(scene.follow(json!({}))).await;
    let gap = json!({"type": "gap", "cursor": "5"});
    let terminated = json!({"type": "terminated", "error": {"code": -32024, "message": "Revoked"}});
    for (message_id, body) in [
        ("m1", tick(1)),
        ("m1", tick(1)),
        ("m2", tick(1)),
        ("g1", gap.clone()),
        ("m3", tick(6)),
        ("g1", gap),
        ("x1", json!({"type": "from_the_future"})),
        ("m4", json!({"eventId": "e7"})),
        ("t1", terminated),
    ] {
        assert_eq!(hook.post(message_id, body).await, 200);
    }
    let expected = [
        ("1", "1"),
        ("Gap", "5"),
        ("6", "6"),
        ("Unreadable", "6"),
        ("failed: Revoked", "6"),
        ("end", "6"),
    ];
    assert_next(&mut events, &expected).await;
    scene.assert_silent(80).await;
    assert_eq!(hook.post("m5", tick(8)).await, 503);
}

#[tokio::test(start_paused = true)]
async fn a_delivery_that_can_never_be_taken_is_a_gap() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.resume(scene.follow(json!({}))).await;
    let mut large = tick(1);
    large["data"]["text"] = json!("a".repeat(1 << 20));
    assert_eq!(hook.post("m1", &large).await, 200);
    large["data"]["text"] = json!("a".repeat(2 << 20));
    assert_eq!(hook.post("m2", &large).await, 413);
    assert_next(&mut events, &[("1", "1"), ("Gap", "1")]).await;
    assert_eq!(hook.post("m3", "{").await, 400);
    assert_next(&mut events, &[("Gap", "1")]).await;
    assert_eq!(hook.post("m3", "{").await, 400);
    assert!(events.next().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_is_given_up() {
    let mut scene = Scene::new().await;
    let (_events, hook) = scene.resume(scene.follow(json!({}))).await;
    let endless = futures::stream::pending::<Result<bytes::Bytes, std::io::Error>>();
    let request = hook.signed_at(now(), "m1", "").map(|_| axum::body::Body::from_stream(endless));
    assert_eq!(within(scene.receiver.handle(request)).await.status(), 408);
}

#[tokio::test(start_paused = true)]
async fn subscriptions_share_a_url_unless_the_server_would_take_them_for_one() {
    let mut scene = Scene::new().await;
    // Every subscription here has the same id, as at two servers that count from one.
    let (mut first, first_hook) = scene.resume(scene.follow(json!({"a": 1, "b": 2}))).await;
    let (mut other, other_hook) = scene.resume(scene.follow(json!({"a": 2}))).await;
    let reordered: mcp_transports::RawJson = serde_json::from_str(r#"{"b": 2, "a": 1}"#).unwrap();
    let follow = scene.client.follow_events("tick", reordered).webhook(scene.receiver.clone());
    let (mut twin, twin_hook) = scene.resume(follow).await;
    assert_eq!(first_hook.url(), other_hook.url());
    assert_ne!(first_hook.url(), twin_hook.url());
    for (hook, number) in [(&first_hook, 1), (&other_hook, 2), (&other_hook, 1), (&twin_hook, 3)] {
        assert_eq!(hook.post(&format!("m{number}"), tick(number)).await, 200);
    }
    assert_next(&mut first, &[("1", "1")]).await;
    assert_next(&mut other, &[("2", "2"), ("1", "1")]).await;
    assert_next(&mut twin, &[("3", "3")]).await;

    // After a restart the server may still have the old subscription, and would ignore the stored cursor.
    scene.receiver = WebhookReceiver::new(URL).unwrap();
    let (_restarted, hook) = scene.resume(scene.follow(json!({"a": 2}))).await;
    assert_ne!(hook.url(), other_hook.url());
}

#[tokio::test(start_paused = true)]
async fn a_subscription_is_refreshed_halfway_with_its_cursor() {
    let mut scene = Scene::new().await;
    let (mut events, first) = scene.resume(scene.follow(json!({}))).await;
    assert_eq!(first.request["params"]["ttlMs"], 600_000);
    assert_eq!(first.post("m1", tick(1)).await, 200);
    let mut hook = scene.take_subscribe().await;
    assert_eq!(
        (hook.url(), &hook.secret, hook.cursor()),
        (first.url(), &first.secret, &json!("1"))
    );

    let in_helsinki = in_seconds(2 * 3600 + 400).replace('Z', "+02:00");
    let in_newfoundland =
        humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(12_600 - 500));
    // A grant is counted by the real clock, which goes on a little.
    for (refresh_before, wait) in [
        (json!(in_helsinki), 170..201),
        (json!(in_newfoundland.to_string().replace('Z', "-0330")), 220..251),
        (json!(in_seconds(100_000)), 300..301),
        (Value::Null, 300..301),
        (json!("2001-01-01T00:00:00Z"), 15..16),
        (json!("soon"), 15..16),
    ] {
        scene.grant(&hook, json!({"cursor": "2", "refreshBefore": refresh_before})).await;
        let granted = Instant::now();
        tokio::time::sleep(Duration::from_secs(wait.start - 1)).await;
        scene.assert_silent(0).await;
        hook = scene.take_subscribe().await;
        assert!(
            wait.contains(&granted.elapsed().as_secs()),
            "{refresh_before}: {:?}",
            granted.elapsed()
        );
    }
    assert_next(&mut events, &[("1", "2")]).await;

    // A refresh that fails is tried again, and deliveries go on meanwhile.
    scene.wire.send(failure(&hook.request, -32603, json!({}))).await;
    assert_next(&mut events, &[("Error", "2")]).await;
    assert_eq!(first.post("m3", tick(3)).await, 200);
    let hook = scene.take_subscribe().await;
    assert_eq!((hook.url(), hook.cursor()), (first.url(), &json!("3")));
    scene.grant(&hook, json!({"cursor": "9", "truncated": true})).await;
    assert_next(&mut events, &[("3", "3"), ("Gap", "9")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_has_the_refused_events_replayed() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.resume(scene.follow(json!({})).max_unread(1)).await;
    assert_eq!([hook.post("m1", tick(1)).await, hook.post("m2", tick(2)).await], [200, 503]);
    scene.expect_unsubscribe(&hook).await;
    scene.assert_silent(80).await;
    assert_next(&mut events, &[("1", "1")]).await;
    // The server may have given up on the second event by now, and the cursor of the third would pass it.
    assert_eq!(hook.post("m3", tick(3)).await, 503);

    let again = scene.take_subscribe().await;
    assert!(again.url() != hook.url() && again.cursor() == "1");
    scene.grant(&again, json!({"cursor": "1"})).await;
    assert_eq!(again.post("m4", tick(2)).await, 200);
    assert_next(&mut events, &[("2", "2")]).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_reader_that_falls_behind_gets_a_gap_and_the_servers_next_attempt() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.start(scene.follow(json!({})).max_unread(1), json!({})).await;
    let [first, second] = [1, 2].map(|number| {
        let mut event = tick(number);
        event["cursor"] = Value::Null;
        event
    });
    assert_eq!([hook.post("m1", first).await, hook.post("m2", &second).await], [200, 503]);
    assert_next(&mut events, &[("1", "-"), ("Gap", "-")]).await;
    assert_eq!(hook.post("m2", second).await, 200);
    assert_next(&mut events, &[("2", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn deliveries_that_have_failed_on_their_way_are_replayed() {
    let mut scene = Scene::new().await;
    let (mut events, _) = scene.resume(scene.follow(json!({}))).await;
    let hook = scene.take_subscribe().await;
    let status = json!({"active": true, "lastError": "timeout"});
    scene.grant(&hook, json!({"cursor": "7", "deliveryStatus": status})).await;
    scene.expect_unsubscribe(&hook).await;
    assert_next(
        &mut events,
        &[("Error(The server's deliveries to the webhook have failed: \"timeout\"", "0")],
    )
    .await;
    let again = scene.take_subscribe().await;
    assert!(again.url() != hook.url() && again.cursor() == "0");
}

#[tokio::test(start_paused = true)]
async fn dropping_or_closing_the_stream_unsubscribes() {
    let mut scene = Scene::new().await;
    let (events, hook) = scene.resume(scene.follow(json!({"a": 1}))).await;
    drop(events);
    assert_eq!(hook.post("m1", tick(1)).await, 503);
    scene.expect_unsubscribe(&hook).await;

    let (events, hook) = scene.resume(scene.follow(json!({}))).await;
    tokio::join!(events.close(), scene.expect_unsubscribe(&hook)).0.unwrap();
    let (events, _) = scene.resume(scene.follow(json!({}))).await;
    assert_fails(events.close().await, ErrorKind::Timeout, &["events/unsubscribe"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_verification_is_an_error_and_a_server_with_no_webhooks_is_polled() {
    let mut scene = Scene::new().await;
    let following = tokio::spawn(scene.follow(json!({})).into_future());
    scene.list(&["webhook"]).await;
    let hook = scene.take_subscribe().await;
    scene.wire.send(failure(&hook.request, -32027, json!({"reason": "tls_error"}))).await;
    assert_eq!(following.await.unwrap().unwrap_err().code(), ErrorCode::CALLBACK_ENDPOINT_ERROR);

    let with_no_receiver = scene.client.follow_events::<Tick>("tick", ());
    let (outcome, ()) = tokio::join!(with_no_receiver.into_future(), scene.list(&["webhook"]));
    assert_fails(outcome, ErrorKind::Protocol, &["needs a receiver"]);

    let following = tokio::spawn(scene.follow(json!({})).into_future());
    scene.list(&["poll"]).await;
    answer(&mut scene.wire, "events/poll", json!({})).await;
    assert_eq!(following.await.unwrap().unwrap().mode(), DeliveryMode::POLL);
}

#[tokio::test(start_paused = true)]
async fn a_large_body_is_a_gap_only_if_its_signature_is_checked_and_right() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.resume(scene.follow(json!({}))).await;
    let stranger = Hook { secret: Secret::random().unwrap(), ..hook.clone() };
    assert_eq!(stranger.post("m1", "a".repeat(2 << 20)).await, 401);
    for sender in [&stranger, &hook] {
        assert_eq!(sender.post("m2", "a".repeat((16 << 20) + 1)).await, 413);
    }
    assert!(events.next().now_or_never().is_none());

    let in_parts = hook.signed_at(now(), "m3", &"a".repeat(16 << 20)).map(|_| {
        let parts = (0..16).map(|_| Ok::<_, std::io::Error>("a".repeat(1 << 20)));
        axum::body::Body::from_stream(futures::stream::iter(parts))
    });
    assert_eq!(scene.receiver.handle(in_parts).await.status(), 413);
    assert_next(&mut events, &[("Gap", "0")]).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_refresh_that_no_longer_has_a_status_is_a_gap() {
    for cursor in [Value::Null, json!("0")] {
        let mut scene = Scene::new().await;
        let follow = scene.follow(json!({})).cursor(cursor.as_str().map(str::to_owned));
        let (mut events, _) = scene.start(follow, json!({"cursor": cursor})).await;
        let healthy = json!({"active": true});
        for (status, is_new) in [(&Value::Null, false), (&healthy, false), (&Value::Null, true)] {
            let hook = scene.take_subscribe().await;
            scene.grant(&hook, json!({"cursor": cursor, "deliveryStatus": status})).await;
            scene.assert_silent(1).await;
            if is_new && cursor.is_null() {
                assert_next(&mut events, &[("Gap", "-")]).await;
            }
            assert!(events.next().now_or_never().is_none());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_restart_before_the_first_regular_refresh_is_a_gap() {
    let mut scene = Scene::new().await;
    let (mut events, _) = scene.start(scene.follow(json!({})), json!({})).await;
    let early = timeout(Duration::from_secs(1), scene.take_subscribe()).await.unwrap();
    scene.grant(&early, json!({"deliveryStatus": {"active": true}})).await;
    scene.assert_silent(50).await;
    let regular = scene.take_subscribe().await;
    scene.grant(&regular, json!({})).await;
    assert_next(&mut events, &[("Gap", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_refresh_after_the_grant_has_run_out_is_a_gap() {
    let mut scene = Scene::new().await;
    let short = json!({"refreshBefore": in_seconds(20)});
    let (mut events, _) = scene.start(scene.follow(json!({})), short).await;
    let hook = scene.take_subscribe().await;
    tokio::time::sleep(Duration::from_secs(21)).await;
    scene.grant(&hook, json!({})).await;
    assert_next(&mut events, &[("Gap", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_termination_that_invites_a_new_subscription_gets_one() {
    let mut scene = Scene::new().await;
    let (mut events, hook) = scene.resume(scene.follow(json!({}))).await;
    let terminated = json!({"type": "terminated", "error": {"code": -32603, "message": "Lost"}});
    assert_eq!([hook.post("m1", tick(1)).await, hook.post("t1", terminated).await], [200; 2]);
    let again = scene.take_subscribe().await;
    assert_eq!(again.cursor(), "1");
    scene.grant(&again, json!({"cursor": "1"})).await;
    assert_eq!(again.post("m2", tick(2)).await, 200);
    assert_next(&mut events, &[("1", "1"), ("Error(Lost", "1"), ("2", "2")]).await;
}
