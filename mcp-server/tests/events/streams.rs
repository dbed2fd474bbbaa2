//! `events/stream` of emitted events.

use mcp_transport_http::HttpConfig;
use tokio::time::Instant;

use crate::*;

#[tokio::test]
async fn a_stream_replays_from_its_cursor_goes_on_live_and_can_be_resumed_after_any_event() {
    let (server, messages) = chat();
    let endpoint = Endpoint::new(server).unwrap();
    let mut follower = Follower::at(&endpoint, "ada").await;
    let cursor = follower.now().await;
    emit_all(&messages, ["one", "two"]).await;
    let active = follower.stream(json!({"cursor": cursor})).await;
    assert_eq!((&active["cursor"], &active["truncated"]), (&cursor, &json!(false)));
    let one = follower.next("event").await;
    assert_eq!(follower.next_text().await, "two");
    emit_all(&messages, ["three"]).await;
    assert_eq!(follower.next_text().await, "three");

    let mut again = Follower::at(&endpoint, "ada").await;
    again.stream(json!({"cursor": one["cursor"]})).await;
    assert_eq!([again.next_text().await, again.next_text().await], ["two", "three"]);
}

#[tokio::test]
async fn streams_on_one_connection_get_their_own_events_until_they_are_cancelled() {
    let (server, messages) = chat();
    let mut follower = Follower::of(server).await;
    follower.stream(json!({"arguments": {"topic": "news"}})).await;
    follower.ask("other", "events/stream", json!({"arguments": {"topic": "sport"}})).await;
    let goal = Message { topic: "sport".into(), text: "goal".into() };
    messages.emit(goal.clone()).await.unwrap();
    assert_eq!(follower.wire.next().await["params"]["_meta"][SUBSCRIPTION_ID], "other");

    follower.wire.send(cancel("other")).await;
    follower.now().await;
    messages.emit(goal).await.unwrap();
    emit_all(&messages, ["headline"]).await;
    assert_eq!(follower.next_text().await, "headline");
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_comes_only_after_silence_and_moves_the_cursor_past_others_events() {
    let (server, messages) = chat();
    let mut follower = Follower::of(server).await;
    let active =
        follower.stream(json!({"arguments": {"topic": "news"}, "heartbeatMs": 4000})).await;
    assert_eq!(active["heartbeatMs"], 4000);
    sleep(Duration::from_secs(3)).await;
    emit_all(&messages, ["one"]).await;
    follower.next("event").await;
    let last_message = Instant::now();
    messages.emit(Message { topic: "sport".into(), text: String::new() }).await.unwrap();
    for beats in 1..=10 {
        let cursor = follower.next("heartbeat").await["cursor"].clone();
        assert_eq!(last_message.elapsed().as_secs(), 4 * beats);
        assert_eq!(cursor, follower.now().await);
    }
}

#[tokio::test]
async fn the_time_between_heartbeats_is_kept_within_bounds() {
    for (asked, granted) in [(json!(null), 30_000), (json!(-5), 1000), (json!(i64::MAX), 300_000)] {
        let active = Follower::of(chat().0).await.stream(json!({"heartbeatMs": asked})).await;
        assert_eq!(active["heartbeatMs"], granted);
    }
}

#[tokio::test]
async fn a_subscriber_that_stalls_holds_nobody_up_and_is_told_of_its_gap() {
    let messages = Emitter::with_max_history_bytes(200_000);
    let endpoint = Endpoint::new(chat_of(&messages)).unwrap();
    let mut stalled = Follower::at(&endpoint, "ada").await;
    let mut quick = Follower::at(&endpoint, "bob").await;
    stalled.stream(json!({})).await;
    quick.stream(json!({})).await;
    for number in 0..5000 {
        emit_all(&messages, [number]).await;
        assert_eq!(quick.next_text().await, number.to_string());
    }
    let mut expected = Some(0);
    let mut gaps = 0;
    while expected != Some(5000) {
        let params = stalled.wire.next().await["params"].clone();
        if params["truncated"] == true {
            expected = None;
            gaps += 1;
            continue;
        }
        let number: u32 = params["data"]["text"].as_str().unwrap().parse().unwrap();
        assert_eq!(number, expected.unwrap_or(number), "an event was skipped untold");
        expected = Some(number + 1);
    }
    assert_eq!(gaps, 1);
}

#[tokio::test]
async fn streams_take_no_place_of_a_call_and_have_a_limit_of_their_own() {
    let config = EndpointConfig::new().max_calls(1).max_queued_calls(0).max_listeners(3);
    let mut follower = Follower::at(&Endpoint::with_config(chat().0, config).unwrap(), "ada").await;
    let mut answer = Value::Null;
    for id in ["a", "b", "c", "d"] {
        answer = follower.ask(id, "events/stream", json!({})).await;
    }
    assert_error(&answer, -32025, "max_listeners");
    assert_eq!(answer["error"]["data"]["limit"], "subscriptions");
    assert!(follower.now().await.is_string());
}

#[tokio::test]
async fn over_http_a_stream_needs_its_name_and_marked_arguments_in_headers() {
    #[derive(Deserialize, JsonSchema)]
    struct Place {
        #[schemars(extend("x-mcp-header" = "Region"))]
        region: String,
    }
    let messages = Emitter::<Message>::new();
    let source =
        EventSource::emitted(&messages, |_, place: &Place, message| message.topic == place.region);
    let server = Server::new("chat", "1").event("message", "", source);
    let http = Http::to(server, HttpConfig::new()).speaking(MODERN).await;
    let asked =
        request("s", "events/stream", json!({"name": "message", "arguments": {"region": "news"}}));
    let post = |name, region| {
        http.post(asked.clone())
            .without("mcp-name")
            .header("mcp-name", name)
            .header("mcp-param-region", region)
    };
    post("other", "news").send().await.assert_refused(400, -32020, "Mcp-Name").await;
    post("message", "west").send().await.assert_refused(400, -32020, "Mcp-Param-Region").await;

    let mut stream = post("message", "news").send().await;
    params_of(stream.next().await, "active");
    emit_all(&messages, ["one"]).await;
    assert_eq!(params_of(stream.next().await, "event")["data"]["text"], "one");
}
