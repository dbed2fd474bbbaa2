//! Events through a relay, whose server is in memory or behind HTTP.

use mcp_transport_http::{HttpConfig, client::HttpClientConfig};
use mcp_transports::{Client, ProtocolVersion, Relay, memory::InMemory, protocol::EventType};

use crate::*;

/// A relay on which all callers share one connection to `server`.
pub async fn relay_to(server: impl Handler, via: Via) -> Relay {
    let endpoint = Endpoint::new(server).unwrap();
    if via == Via::Memory {
        return Relay::shared(move |config| {
            Client::connect_with(vec![Box::new(InMemory::new(endpoint.clone()))], config)
        });
    }
    let address = serve_http(endpoint, HttpConfig::new()).await;
    Relay::shared(move |config| {
        Client::connect_with(
            vec![Box::new(http_transport(address, HttpClientConfig::new()))],
            config,
        )
    })
}

#[tokio::test]
async fn two_callers_with_one_request_id_each_get_their_own_events_and_their_termination() {
    for via in [Via::Memory, Via::Http] {
        let (server, messages) = chat();
        let endpoint = Endpoint::new(relay_to(server.clone(), via).await).unwrap();
        let mut ada = Follower::at(&endpoint, "ada").await;
        let mut bob = Follower::at(&endpoint, "bob").await;
        assert_eq!(ada.list().await[0]["name"], "message");
        let cursor = ada.stream(json!({"arguments": {"topic": "news"}})).await["cursor"].clone();
        bob.stream(json!({"arguments": {"topic": "sport"}})).await;
        messages.emit(Message { topic: "sport".into(), text: "goal".into() }).await.unwrap();
        emit_all(&messages, ["headline"]).await;
        assert_eq!([ada.next_text().await, bob.next_text().await], ["headline", "goal"]);
        assert_eq!(texts(&ada.poll(json!({"cursor": cursor})).await), ["goal", "headline"]);

        server.remove_event("message");
        ada.assert_terminated(NOT_FOUND).await;
        bob.assert_terminated(NOT_FOUND).await;
    }
}

#[tokio::test]
async fn a_replay_that_is_larger_than_the_relays_queue_arrives_whole_and_in_order() {
    for via in [Via::Memory, Via::Http] {
        let (server, messages) = chat();
        let mut follower = Follower::of(relay_to(server, via).await).await;
        let mut cursor = follower.now().await;
        let padding = "x".repeat(10_000);
        emit_all(&messages, (0..1000).map(|number| format!("{number} {padding}"))).await;
        follower.stream(json!({"cursor": cursor})).await;
        // The caller stalls, while the server sends all that it can.
        sleep(Duration::from_millis(300)).await;
        let mut expected = 0;
        let mut streams = 1;
        while expected < 1000 {
            let next = follower.wire.next().await;
            if next.get("error").is_some() {
                assert_error(&next, -31000, "behind");
                follower.stream(json!({"cursor": cursor})).await;
                streams += 1;
                continue;
            }
            let event = params_of(next, "event");
            assert!(event["data"]["text"].as_str().unwrap().starts_with(&format!("{expected} ")));
            cursor = event["cursor"].clone();
            expected += 1;
        }
        assert!(streams <= if via == Via::Http { 1 } else { 4 }, "{streams} streams {via:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn middleware_in_front_of_a_relay_is_asked_again() {
    let (server, messages) = chat();
    let switch = Switch::new();
    let is_let_in = switch.clone();
    let relay = relay_to(server, Via::Memory).await;
    let mut follower = Follower::of(relay.around(move |request, cx, next| {
        let is_let_in = is_let_in.is_on();
        async move {
            if is_let_in { next.call(request, cx).await } else { Err(Error::forbidden("Banned")) }
        }
    }))
    .await;
    follower.stream(json!({})).await;
    follower.next("heartbeat").await;
    emit_all(&messages, ["once"]).await;
    assert_eq!(follower.next_text().await, "once");
    switch.set(false);
    follower.assert_terminated(FORBIDDEN).await;
}

#[tokio::test]
async fn a_marked_argument_gets_its_header_from_the_relay() {
    let (server, messages) = chat();
    let schema = json!({"type": "object", "properties": {"topic": {"type": "string", "x-mcp-header": "Topic"}}});
    let server =
        server.event_with(EventType::new("marked").input_schema(schema), source(&messages));
    let mut follower = Follower::of(relay_to(server, Via::Http).await).await.following("marked");
    follower.stream(json!({"arguments": {"topic": "news"}})).await;
    emit_all(&messages, ["one"]).await;
    assert_eq!(follower.next_text().await, "one");
}

#[tokio::test]
async fn the_extension_is_not_offered_where_either_side_is_legacy() {
    let mut legacy = Wire::to(relay_to(chat().0, Via::Memory).await).await;
    let welcome = legacy.call(initialize(LEGACY, json!({}))).await;
    assert_eq!(welcome["result"]["capabilities"].get("extensions"), None, "{welcome}");

    let endpoint = Endpoint::new(chat().0).unwrap();
    let mut follower = Follower::of(Relay::new(move |config| {
        let transport = Box::new(InMemory::new(endpoint.clone()));
        Client::connect_with(vec![transport], config.protocol(ProtocolVersion::V2025_11_25))
    }))
    .await;
    let discovered = follower.wire.call(request(1, "server/discover", json!({}))).await;
    assert_eq!(discovered["result"]["capabilities"].get("extensions"), None, "{discovered}");
    assert_error(&follower.ask("s", "events/stream", json!({})).await, -32601, "not found");
}

#[tokio::test]
async fn an_event_that_the_relay_cannot_read_ends_its_stream_and_is_not_skipped() {
    for via in [Via::Memory, Via::Http] {
        let (ends, mut has_ended) = tokio::sync::mpsc::unbounded_channel();
        let server = chat().0.around(move |request, cx, next| {
            let ends = ends.clone();
            async move {
                if request.method().as_str() != "events/stream" {
                    return next.call(request, cx).await;
                }
                let watched = cx.clone();
                tokio::spawn(async move {
                    watched.ended().await;
                    ends.send(())
                });
                let too_deep = (0..130).fold(json!(0), |inner, _| json!([inner]));
                for data in [too_deep, json!("later")] {
                    cx.send_event(
                        &json!({"data": data, "_meta": {SUBSCRIPTION_ID: cx.request_id()}}),
                    )
                    .await?;
                }
                std::future::pending().await
            }
        });
        let mut follower = Follower::of(relay_to(server, via).await).await;
        assert_eq!(follower.ask("s", "events/stream", json!({})).await["error"]["code"], -32603);
        assert_eq!(within(has_ended.recv()).await, Some(()));
    }
}
