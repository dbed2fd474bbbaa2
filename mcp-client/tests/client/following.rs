//! Following events by push and by poll: at our own server, and at one whose every message the test writes.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use mcp_transports::{
    ErrorCode, ErrorKind, Server,
    events::{Emitter, EventSource, EventStream, Follow, Update},
    protocol::DeliveryMode,
};
use tokio::time::{Instant, sleep, timeout};

use super::*;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Tick {
    number: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Filter {
    multiple_of: Option<u32>,
}

fn ticking(ticks: &Emitter<Tick>) -> Server {
    let source = EventSource::emitted(ticks, |_, filter: &Filter, tick| {
        tick.number.is_multiple_of(filter.multiple_of.unwrap_or(1))
    });
    sample::server().event("tick", "Ticks", source.poll_interval(Duration::from_millis(10)))
}

/// The next item, in a word or two.
async fn next(events: &mut EventStream<Tick>) -> String {
    match within(events.next()).await {
        Some(Ok(Update::Event(event))) => event.data.number.to_string(),
        Some(Ok(Update::Gap)) => "gap".into(),
        Some(Ok(Update::Cursor)) => "cursor".into(),
        Some(Ok(Update::Unreadable(error))) => format!("unreadable: {error}"),
        Some(Ok(Update::Error(error))) => format!("error: {error}"),
        Some(Ok(other)) => panic!("{other:?}"),
        Some(Err(error)) => format!("failed: {error}"),
        None => "end".into(),
    }
}

/// The next item that is more than a cursor.
async fn news(events: &mut EventStream<Tick>) -> String {
    loop {
        let item = next(events).await;
        if item != "cursor" {
            return item;
        }
    }
}

/// Checks the start of each of the next items, and the cursor after it. `-` is no cursor.
async fn assert_next(events: &mut EventStream<Tick>, expected: &[(&str, &str)]) {
    for (item, cursor) in expected {
        let got = next(events).await;
        assert!(got.starts_with(item), "{got} is not {item}");
        assert_eq!(events.cursor().unwrap_or("-"), *cursor, "after {got}");
    }
}

fn tick(number: u32) -> Value {
    json!({"eventId": format!("e{number}"), "name": "tick", "timestamp": "2027-01-01T00:00:00Z", "data": {"number": number}})
}

/// The result of `server/discover`.
fn with_events() -> Value {
    let mut result = discovered();
    result["capabilities"] = json!({"extensions": {"io.modelcontextprotocol/events": {}}});
    result
}

/// A server that the test speaks for.
struct Scene {
    script: Script,
    client: Client,
    wire: Wire,
    /// The latest `events/stream`.
    stream: Value,
}

impl Scene {
    async fn new() -> Self {
        Self::with(pinned(MODERN)).await
    }

    async fn with(config: ClientConfig) -> Self {
        let mut script = Script::start(config);
        let wire = Self::accept(&mut script).await;
        Self { client: script.outcome().await.unwrap(), script, wire, stream: Value::Null }
    }

    async fn accept(script: &mut Script) -> Wire {
        let mut wire = script.accept().await;
        answer(&mut wire, "server/discover", with_events()).await;
        wire
    }

    fn follow(&self) -> Follow<Tick> {
        self.client.follow_events("tick", ())
    }

    async fn list(&mut self, modes: &[&str]) {
        answer(
            &mut self.wire,
            "events/list",
            json!({"events": [{"name": "tick", "delivery": modes}]}),
        )
        .await;
    }

    /// Takes the next `events/stream`, and returns its cursor.
    async fn take_stream(&mut self) -> Value {
        self.stream = expect(&mut self.wire, "events/stream").await;
        self.stream["params"]["cursor"].clone()
    }

    async fn push(&mut self, kind: &str, mut params: Value) {
        params["_meta"] = json!({"io.modelcontextprotocol/subscriptionId": self.stream["id"]});
        self.wire.send(notification(&format!("notifications/events/{kind}"), params)).await;
    }

    /// Pushes an event whose cursor is its number.
    async fn push_tick(&mut self, number: u32) {
        let mut event = tick(number);
        event["cursor"] = json!(number.to_string());
        self.push("event", event).await;
    }

    async fn start_stream(&mut self, follow: Follow<Tick>, active: Value) -> EventStream<Tick> {
        let serving = async {
            self.list(&["poll", "webhook", "push"]).await;
            self.take_stream().await;
            self.push("active", active).await;
        };
        tokio::join!(follow.into_future(), serving).0.unwrap()
    }

    /// A stream that starts from now, at the cursor 0, which has been read.
    async fn pushing(&mut self) -> EventStream<Tick> {
        let mut events =
            self.start_stream(self.follow(), json!({"cursor": "0", "heartbeatMs": 5000})).await;
        assert_eq!((events.mode(), events.cursor()), (DeliveryMode::PUSH, Some("0")));
        assert_eq!(next(&mut events).await, "cursor");
        events
    }

    async fn start_polls(&mut self, follow: Follow<Tick>, first: Value) -> EventStream<Tick> {
        let serving = async {
            self.list(&["poll", "webhook"]).await;
            self.answer_poll(first).await;
        };
        tokio::join!(follow.into_future(), serving).0.unwrap()
    }

    /// Answers the next poll, and returns its cursor.
    async fn answer_poll(&mut self, result: Value) -> Value {
        answer(&mut self.wire, "events/poll", result).await["params"]["cursor"].clone()
    }

    /// Refuses the next request, and returns its cursor.
    async fn refuse(&mut self, method: &str, code: i64, data: Value) -> Value {
        let request = expect(&mut self.wire, method).await;
        self.wire.send(failure(&request, code, data)).await;
        request["params"]["cursor"].clone()
    }

    async fn expect_cancellation(&mut self) {
        let cancellation = expect(&mut self.wire, "notifications/cancelled").await;
        assert_eq!(cancellation["params"]["requestId"], self.stream["id"]);
    }

    async fn assert_silent(&mut self, seconds: u64) {
        let sent = timeout(Duration::from_secs(seconds), self.wire.next()).await;
        assert!(sent.is_err(), "{sent:?}");
    }
}

#[tokio::test]
async fn several_streams_get_their_own_events_and_resume_from_a_stored_cursor() {
    for via in [Via::Memory, Via::Http] {
        for mode in [DeliveryMode::PUSH, DeliveryMode::POLL] {
            let ticks = Emitter::new();
            let client = client_of(ticking(&ticks), (MODERN, via), ClientConfig::new()).await;
            let follow = |multiple_of: u32| {
                let follow = client.follow_events("tick", json!({"multiple_of": multiple_of}));
                follow.mode(mode.clone()).min_poll_interval(Duration::ZERO)
            };
            ticks.emit(Tick { number: 0 }).await.unwrap();
            let mut even = follow(2).await.unwrap();
            let mut triple = follow(3).await.unwrap();
            let stored = even.cursor().map(str::to_owned);
            for number in 1..=6 {
                ticks.emit(Tick { number }).await.unwrap();
            }
            assert_eq!([news(&mut triple).await, news(&mut triple).await], ["3", "6"]);
            let mut again = follow(2).cursor(stored).await.unwrap();
            for number in ["2", "4", "6"] {
                assert_eq!([news(&mut even).await, news(&mut again).await], [number; 2]);
            }
            assert_eq!(even.mode(), mode);
        }
    }
}

#[tokio::test]
async fn a_slow_reader_loses_nothing_and_holds_up_no_call() {
    for via in [Via::Memory, Via::Http] {
        let ticks = Emitter::new();
        let client = client_of(ticking(&ticks), (MODERN, via), ClientConfig::new()).await;
        let mut events = client.follow_events("tick", ()).max_unread(20_000).await.unwrap();
        for number in 0..1000 {
            ticks.emit(Tick { number }).await.unwrap();
        }
        assert_eq!(client.call_tool("echo", json!({"text": "hi"})).await.unwrap().text(), "hi");
        for number in 0..1000 {
            assert_eq!(news(&mut events).await, number.to_string());
        }
    }
}

#[tokio::test]
async fn a_subscription_that_cannot_be_had_fails_where_it_is_awaited() {
    let ticks = Emitter::new();
    let closed = EventSource::emitted(&ticks, |_, (): &(), _| true).allow(async |_, _| Ok(false));
    let client = connect(ticking(&ticks).event("secret", "", closed), pinned(MODERN)).await;
    let legacy = connect(ticking(&ticks), pinned(LEGACY)).await;
    let plain = connect(sample::server(), pinned(MODERN)).await;
    for (follow, code, cause) in [
        (client.follow_events::<Tick>("tock", ()), ErrorCode::NOT_FOUND, "no event type \"tock\""),
        (client.follow_events("secret", ()), ErrorCode::FORBIDDEN, ""),
        (
            client.follow_events("tick", json!({"multiple_of": "x"})),
            ErrorCode::INVALID_PARAMS,
            "multiple_of",
        ),
        (client.follow_events("tick", [1]), ErrorCode::INVALID_PARAMS, "must be an object"),
        (
            client.follow_events("tick", ()).mode(DeliveryMode::WEBHOOK),
            ErrorCode::UNSUPPORTED,
            "by webhook",
        ),
        (legacy.follow_events("tick", ()), ErrorCode::NOT_FOUND, "need revision 2026-07-28"),
        (plain.follow_events("tick", ()), ErrorCode::NOT_FOUND, "does not offer events"),
    ] {
        let error = follow.await.unwrap_err();
        assert!(error.code() == code && error.to_string().contains(cause), "{error:?}");
    }
    client.close().await.unwrap();
    assert_fails(client.follow_events::<Tick>("tick", ()).await, ErrorKind::Closed, &["closed"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_never_confirmed_runs_into_the_clients_timeout() {
    let mut scene = Scene::with(pinned(MODERN).timeout(Duration::from_secs(7))).await;
    let following = tokio::spawn(scene.follow().into_future());
    scene.list(&["push"]).await;
    scene.take_stream().await;
    scene.expect_cancellation().await;
    assert_fails(following.await.unwrap(), ErrorKind::Timeout, &["not confirmed in 7s"]);
}

#[tokio::test(start_paused = true)]
async fn the_cursor_is_never_ahead_of_what_has_been_read() {
    let mut scene = Scene::new().await;
    let follow = scene
        .follow()
        .cursor("0".to_owned())
        .max_age(Duration::from_secs(9))
        .heartbeat(Duration::from_secs(2));
    // This server confirms with the cursor of its newest event, and then replays.
    let mut events = scene.start_stream(follow, json!({"cursor": "2"})).await;
    let params = &scene.stream["params"];
    assert_eq!(
        json!([params["arguments"], params["cursor"], params["maxAgeMs"], params["heartbeatMs"]]),
        json!([{}, "0", 9000, 2000])
    );
    scene.push_tick(1).await;
    scene.push_tick(2).await;
    scene.push("heartbeat", json!({"cursor": "5"})).await;
    scene.assert_silent(1).await;
    assert_eq!(events.cursor(), Some("0"));
    assert_next(&mut events, &[("1", "1"), ("2", "5")]).await;

    for cursor in 6..2000 {
        scene.push("heartbeat", json!({"cursor": cursor.to_string()})).await;
    }
    scene.assert_silent(1).await;
    assert_next(&mut events, &[("cursor", "1999")]).await;
    assert!(events.next().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn gaps_errors_and_unreadable_events_are_told_and_the_stream_goes_on() {
    let mut scene = Scene::new().await;
    let follow = scene.follow().cursor("old".to_owned());
    let mut events = scene.start_stream(follow, json!({"cursor": "0", "truncated": true})).await;
    assert_eq!(events.cursor(), Some("old"));
    let mut odd = tick(1);
    odd["data"]["number"] = json!("one");
    odd["cursor"] = json!("1");
    scene.push("event", odd).await;
    scene.push("event", json!({"eventId": 7})).await;
    scene.push("error", json!({"error": {"code": -32603, "message": "Gmail is away"}})).await;
    scene.push("error", json!({})).await;
    scene.push("active", json!({"cursor": "8", "truncated": true})).await;
    scene.push("from_the_future", json!({})).await;
    scene.push_tick(9).await;
    assert_next(&mut events, &[("gap", "0")]).await;
    let Some(Ok(Update::Unreadable(error))) = events.next().await else { panic!() };
    assert!(error.to_string().contains("\"e1\" cannot be read: number"), "{error}");
    assert_eq!(error.data().unwrap().parse::<Value>().unwrap()["data"]["number"], "one");
    let rest = [
        ("unreadable: An event is malformed", "1"),
        ("error: Gmail is away", "1"),
        ("error: The server sent a malformed", "1"),
        ("gap", "8"),
    ];
    assert_next(&mut events, &rest).await;
    let Some(Ok(Update::Event(event))) = events.next().await else { panic!() };
    assert_eq!(
        (&*event.id, &*event.name, &*event.timestamp),
        ("e9", "tick", "2027-01-01T00:00:00Z")
    );
    assert!(event.meta.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_opened_again_with_its_cursor_and_repeats_are_dropped() {
    let mut scene = Scene::new().await;
    let mut events = scene.pushing().await;
    scene.push_tick(1).await;
    scene.push("event", tick(2)).await;
    scene.wire.send(response(&scene.stream, json!({}))).await;
    assert_eq!(scene.refuse("events/stream", -32025, json!({"limit": "subscriptions"})).await, "1");
    assert_next(&mut events, &[("1", "1"), ("2", "1"), ("error", "1")]).await;

    // The server dies.
    scene.take_stream().await;
    scene.wire.finish().await;
    scene.wire = Scene::accept(&mut scene.script).await;
    assert_eq!(scene.take_stream().await, "1");
    scene.push("active", json!({"cursor": "1"})).await;
    scene.push_tick(2).await;
    scene.push_tick(3).await;
    assert!(news(&mut events).await.starts_with("error"));
    assert_eq!((&*news(&mut events).await, events.cursor()), ("3", Some("3")));
}

#[tokio::test]
async fn a_stream_outlasts_a_proxy_that_answers_503() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    let ticks = Emitter::new();
    let is_away = Arc::new(AtomicBool::new(false));
    let cut = Arc::new(tokio::sync::Notify::new());
    let (away, is_cut) = (is_away.clone(), cut.clone());
    let server = ticking(&ticks).around(move |request, cx, next| {
        let is_cut = is_cut.clone();
        async move {
            tokio::select! {
                outcome = next.call(request, cx) => outcome,
                () = is_cut.notified() => Err(Error::other("cut off")),
            }
        }
    });
    let endpoint = mcp_transports::Endpoint::new(server).unwrap();
    let service = mcp_transport_http::StreamableHttp::new(endpoint, Default::default()).unwrap();
    let proxy = move |request: axum::extract::Request| async move {
        if away.load(SeqCst) {
            Err(http::StatusCode::SERVICE_UNAVAILABLE)
        } else {
            Ok(service.handle(request).await)
        }
    };
    let address =
        Http::to_app(axum::Router::new().route("/mcp", axum::routing::any(proxy))).await.address();
    let client = Client::connect(http_transport(address, Default::default())).await.unwrap();
    let mut events = client.follow_events("tick", ()).await.unwrap();

    is_away.store(true, SeqCst);
    cut.notify_waiters();
    assert!(news(&mut events).await.starts_with("error"));
    ticks.emit(Tick { number: 1 }).await.unwrap();
    let mut item = news(&mut events).await;
    assert!(item.starts_with("error: HTTP 503"), "{item}");
    is_away.store(false, SeqCst);
    while item.starts_with("error: HTTP 503") {
        item = news(&mut events).await;
    }
    assert_eq!(item, "1");
}

#[tokio::test(start_paused = true)]
async fn three_missed_heartbeats_end_a_stream_and_fewer_do_not() {
    let mut scene = Scene::new().await;
    let mut events = scene.pushing().await;
    // This takes longer than any timeout of the client's.
    for _ in 0..100 {
        scene.assert_silent(14).await;
        scene.push("heartbeat", json!({"cursor": "0"})).await;
    }
    let last = Instant::now();
    scene.expect_cancellation().await;
    assert_eq!(last.elapsed().as_secs(), 15);
    assert_eq!(scene.take_stream().await, "0");
    assert_next(&mut events, &[("error: The stream of events has had no heartbeat for 15s", "0")])
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_keeps_ending_streams_is_asked_ever_less_often() {
    let mut scene = Scene::new().await;
    let _events = scene.pushing().await;
    let began = Instant::now();
    let mut streams = 0;
    while began.elapsed() < Duration::from_secs(60) {
        scene.wire.send(response(&scene.stream, json!({}))).await;
        scene.take_stream().await;
        scene.push("active", json!({"cursor": "0"})).await;
        streams += 1;
    }
    assert!(streams < 15, "{streams}");
}

#[tokio::test(start_paused = true)]
async fn a_break_with_no_cursor_to_replay_from_is_a_gap() {
    let mut scene = Scene::new().await;
    let mut events =
        scene.start_stream(scene.follow(), json!({"cursor": null, "truncated": true})).await;
    scene.push("event", tick(1)).await;
    scene.wire.send(response(&scene.stream, json!({}))).await;
    assert_eq!(scene.take_stream().await, Value::Null);
    scene.push("active", json!({})).await;
    scene.push("event", tick(2)).await;
    assert_next(&mut events, &[("1", "-"), ("gap", "-"), ("2", "-")]).await;

    // So is a stored cursor of an event type that has no replay any more.
    let mut events = scene.start_stream(scene.follow().cursor("0".to_owned()), json!({})).await;
    assert_next(&mut events, &[("gap", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_has_the_stream_given_up_until_it_has_caught_up() {
    let mut scene = Scene::new().await;
    let follow = scene.follow().cursor("0".to_owned()).max_unread(1);
    let mut events = scene.start_stream(follow, json!({"cursor": "0"})).await;
    scene.push_tick(1).await;
    scene.push_tick(2).await;
    scene.push("heartbeat", json!({"cursor": "2"})).await;
    scene.expect_cancellation().await;
    scene.assert_silent(80).await;
    assert_next(&mut events, &[("1", "1")]).await;
    assert_eq!(scene.take_stream().await, "1");
    scene.push("active", json!({"cursor": "1"})).await;
    scene.push_tick(2).await;
    assert_next(&mut events, &[("2", "2")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_with_no_cursor_is_told_of_one_gap() {
    let mut scene = Scene::new().await;
    let mut events = scene.start_stream(scene.follow().max_unread(1), json!({})).await;
    for number in 1..100 {
        scene.push("event", tick(number)).await;
    }
    scene.assert_silent(1).await;
    assert_next(&mut events, &[("1", "-"), ("gap", "-")]).await;
    scene.push("event", tick(100)).await;
    assert_next(&mut events, &[("100", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_ten_thousand_ids_are_remembered() {
    let mut scene = Scene::new().await;
    let mut events = scene.pushing().await;
    for number in (0..=10_000).chain([1, 0]) {
        scene.push("event", tick(number)).await;
    }
    for number in (0..=10_000).chain([0]) {
        assert_eq!(next(&mut events).await, number.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_termination_ends_the_stream_with_its_error_after_the_events_before_it() {
    for code in [-32024, -32602] {
        let mut scene = Scene::new().await;
        let mut events = scene.pushing().await;
        scene.push_tick(1).await;
        scene.push("terminated", json!({"error": {"code": code, "message": "Revoked"}})).await;
        scene.push_tick(2).await;
        assert_next(&mut events, &[("1", "1")]).await;
        let error = events.next().await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.code().get()), (ErrorKind::Peer, code));
        assert_next(&mut events, &[("end", "1"), ("end", "1")]).await;
        scene.expect_cancellation().await;
        scene.assert_silent(80).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_termination_that_refuses_nothing_is_followed_by_a_new_subscription() {
    let mut scene = Scene::new().await;
    let mut events = scene.pushing().await;
    scene.push_tick(1).await;
    scene.push("terminated", json!({"error": {"code": -32603, "message": "Lost"}})).await;
    scene.expect_cancellation().await;
    assert_eq!(scene.take_stream().await, "1");
    scene.push("active", json!({"cursor": "1"})).await;
    scene.push_tick(2).await;
    assert_next(&mut events, &[("1", "1"), ("error: Lost", "1"), ("2", "2")]).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_poll_whose_result_is_lost_is_a_gap() {
    let mut scene = Scene::new().await;
    let mut events = scene.start_polls(scene.follow(), json!({})).await;
    expect(&mut scene.wire, "events/poll").await;
    scene.wire.finish().await;
    scene.wire = Scene::accept(&mut scene.script).await;
    scene.answer_poll(json!({"events": [tick(2)]})).await;
    assert_next(&mut events, &[("error", "-"), ("gap", "-"), ("2", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_for_good_or_a_client_that_gives_up_ends_the_stream() {
    for code in [-32024, -32602, -32601] {
        let mut scene = Scene::new().await;
        let mut events = scene.pushing().await;
        scene.wire.send(response(&scene.stream, json!({}))).await;
        scene.refuse("events/stream", code, json!({})).await;
        assert_next(&mut events, &[("failed", "0"), ("end", "0")]).await;
    }
    let mut scene = Scene::with(pinned(MODERN).reconnect(false)).await;
    let events = scene.pushing().await;
    scene.wire.finish().await;
    assert!(within(events.collect::<Vec<_>>()).await.last().unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn an_event_type_that_has_changed_is_listed_and_followed_again_until_it_is_gone() {
    let changed = json!({"feature": "payloadSchema", "reason": "schema_changed"});
    let mut scene = Scene::new().await;
    let mut events = scene.pushing().await;
    scene
        .push(
            "terminated",
            json!({"error": {"code": -32026, "message": "Changed", "data": changed}}),
        )
        .await;
    scene.expect_cancellation().await;
    scene.list(&["poll"]).await;
    assert_eq!(scene.answer_poll(json!({"events": [tick(1)], "cursor": "1"})).await, "0");
    assert_next(&mut events, &[("error: Changed", "0"), ("1", "1")]).await;
    assert_eq!(events.mode(), DeliveryMode::POLL);

    // This server's cursors belong to one schema.
    for _ in 0..2 {
        assert_eq!(scene.refuse("events/poll", -32026, changed.clone()).await, "1");
        scene.list(&["poll"]).await;
    }
    assert_eq!(scene.answer_poll(json!({"cursor": "new"})).await, Value::Null);
    assert_next(&mut events, &[("error", "1"), ("gap", "new")]).await;

    scene.refuse("events/poll", -32023, json!({"kind": "event"})).await;
    answer(&mut scene.wire, "events/list", json!({"events": []})).await;
    let error = events.next().await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Peer, ErrorCode::NOT_FOUND));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_lists_what_it_refuses_is_not_asked_for_ever() {
    let mut scene = Scene::new().await;
    let mut events = scene.start_polls(scene.follow(), json!({})).await;
    scene.refuse("events/poll", -32023, json!({})).await;
    scene.list(&["poll"]).await;
    scene.refuse("events/poll", -32023, json!({})).await;
    assert_next(&mut events, &[("error", "-"), ("failed", "-")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_polls_cursor_counts_only_after_its_last_event() {
    let mut scene = Scene::new().await;
    let mut early = tick(1);
    early["cursor"] = json!("3");
    let page = json!({"events": [early, 5, tick(3)], "cursor": "3", "truncated": true});
    let mut events = scene.start_polls(scene.follow().cursor("0".to_owned()), page).await;
    assert_next(&mut events, &[("gap", "0"), ("1", "0"), ("unreadable", "0"), ("3", "3")]).await;
    assert_eq!(scene.answer_poll(json!({"events": [tick(3)], "cursor": "4"})).await, "3");
    assert_next(&mut events, &[("cursor", "4")]).await;
    assert_eq!(scene.refuse("events/poll", -32603, json!({})).await, "4");
    assert_eq!(
        scene.answer_poll(json!({"events": null, "cursor": "9", "truncated": true})).await,
        "4"
    );
    assert_next(&mut events, &[("error", "4"), ("gap", "9")]).await;
}

#[tokio::test(start_paused = true)]
async fn polls_keep_to_the_servers_pace_but_never_make_a_tight_loop() {
    let mut scene = Scene::new().await;
    let _events = scene.start_polls(scene.follow(), json!({"cursor": "0"})).await;
    let mut poll = expect(&mut scene.wire, "events/poll").await;
    for (result, seconds) in [
        (json!({"cursor": "0", "nextPollMs": 30_000}), 30),
        (json!({"cursor": "0", "nextPollMs": 0}), 1),
        (json!({"cursor": "0", "nextPollMs": -1}), 5),
        (json!({"cursor": "1", "nextPollMs": 30_000, "hasMore": true, "events": [tick(1)]}), 0),
        (json!({"cursor": "2", "nextPollMs": 30_000, "hasMore": true}), 0),
        (json!({"cursor": "2", "nextPollMs": 0, "hasMore": true, "events": [tick(1)]}), 1),
    ] {
        scene.wire.send(response(&poll, result.clone())).await;
        let answered = Instant::now();
        poll = expect(&mut scene.wire, "events/poll").await;
        assert_eq!(answered.elapsed().as_secs(), seconds, "{result}");
    }
}

#[tokio::test(start_paused = true)]
async fn polls_wait_for_a_reader_that_is_behind() {
    let mut scene = Scene::new().await;
    let page = json!({"events": [tick(1), tick(2)], "cursor": "2", "hasMore": true});
    let mut events = scene.start_polls(scene.follow().max_unread(1), page).await;
    scene.assert_silent(80).await;
    assert_next(&mut events, &[("1", "-"), ("2", "2")]).await;
    assert_eq!(scene.answer_poll(json!({})).await, "2");
}

#[tokio::test(start_paused = true)]
async fn dropping_a_stream_cancels_it_and_lets_go_of_the_client() {
    let mut scene = Scene::new().await;
    drop(scene.pushing().await);
    scene.expect_cancellation().await;

    let mut events = scene.pushing().await;
    let mut states = scene.client.states();
    scene.client = connect(sample::server(), ClientConfig::new()).await;
    sleep(Duration::from_secs(1)).await;
    scene.push_tick(1).await;
    assert_next(&mut events, &[("1", "1")]).await;
    drop(events);
    within(async { while states.next().await.is_some() {} }).await;
}

#[tokio::test(start_paused = true)]
async fn closing_the_client_ends_its_streams_after_what_has_come() {
    let mut scene = Scene::new().await;
    let mut events = scene.pushing().await;
    scene.push_tick(1).await;
    scene.assert_silent(1).await;
    scene.client.close().await.unwrap();
    assert_next(&mut events, &[("1", "1"), ("end", "1")]).await;
    sleep(Duration::from_secs(100)).await;
    assert!(scene.script.connections.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_server_of_both_eras_that_is_slow_to_start_keeps_its_events() {
    let mut script = Script::start(ClientConfig::new());
    let mut wire = script.accept().await;
    let probe = expect(&mut wire, "server/discover").await;
    let hello = expect(&mut wire, "initialize").await;
    wire.send(response(&probe, with_events())).await;
    wire.send(response(&hello, welcoming(LEGACY))).await;
    let _second = Scene::accept(&mut script).await;
    assert!(script.outcome().await.unwrap().server().capabilities.events().is_some());
}
