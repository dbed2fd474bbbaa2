//! What a server says of its event types, and what it refuses to start with.

use mcp_transports::{
    Change, ErrorKind,
    protocol::{DeliveryMode, EventType},
};

use crate::*;

const EXTENSION: &str = "io.modelcontextprotocol/events";

#[tokio::test]
async fn a_type_is_listed_with_its_modes_and_the_schemas_of_its_rust_types() {
    let mut follower = Follower::of(chat().0).await;
    let discovered = follower.wire.call(request(1, "server/discover", json!({}))).await;
    assert_eq!(
        discovered["result"]["capabilities"]["extensions"][EXTENSION],
        json!({"listChanged": true})
    );
    let [listed] = &follower.list().await[..] else { panic!("there is one type") };
    assert_eq!(listed["name"], "message");
    assert_eq!(listed["delivery"], json!(["push", "poll"]));
    assert_eq!(listed["inputSchema"]["properties"]["topic"]["type"], "string");
    assert_eq!(listed["payloadSchema"]["required"], json!(["topic", "text"]));
}

#[tokio::test]
async fn a_server_with_no_types_and_a_legacy_session_have_no_extension() {
    let plain = Wire::to(Server::new("plain", "1")).await.speaking(MODERN).await;
    let mut legacy = Wire::to(chat().0).await;
    let welcome = legacy.call(initialize(LEGACY, json!({}))).await;
    assert_eq!(welcome["result"]["capabilities"].get("extensions"), None, "{welcome}");
    for mut wire in [plain, legacy] {
        for method in ["list", "poll", "stream", "subscribe", "unsubscribe"] {
            let asked = request(1, &format!("events/{method}"), json!({"name": "message"}));
            assert_error(&wire.call(asked).await, -32601, "not found");
        }
    }
}

#[tokio::test]
async fn each_wrong_request_gets_the_code_of_the_specification() {
    let polled = EventType::new("polled").delivery([DeliveryMode::POLL]);
    let (server, messages) = chat();
    let mut follower = Follower::of(server.event_with(polled, source(&messages))).await;
    for method in ["events/poll", "events/stream"] {
        let mistyped = follower.ask("s", method, json!({"arguments": {"topic": []}})).await;
        assert_error(&mistyped, -32602, "the event type \"message\": topic");
        // A filter that is misspelt would otherwise give every event.
        let misspelt = follower.ask("s", method, json!({"arguments": {"Topic": "a"}})).await;
        assert_error(&misspelt, -32602, "Topic");
        let unknown = follower.wire.call(request(1, method, json!({"name": "nothing"}))).await;
        assert_error(&unknown, NOT_FOUND, "nothing");
        assert_eq!(unknown["error"]["data"], json!({"kind": "event"}));
    }
    let mut follower = follower.following("polled");
    for (method, mode) in [("events/stream", "push"), ("events/subscribe", "webhook")] {
        let refused = follower.ask("s", method, json!({})).await;
        assert_error(&refused, -32026, mode);
        assert_eq!(refused["error"]["data"], json!({"feature": "deliveryMode", "value": mode}));
    }
}

#[test]
fn a_wrong_declaration_stops_start_up_and_is_named() {
    let (server, messages) = chat();
    let numbers = EventSource::emitted(&Emitter::<u32>::new(), |_, (), _| true);
    let hooked = EventType::new("hooked").delivery([DeliveryMode::WEBHOOK]);
    for (server, cause) in [
        (server.event("message", "", source(&messages)), "\"message\" is registered twice"),
        (chat().0.event("number", "", numbers), "\"number\" needs a payload that is a JSON object"),
        (
            chat().0.event_with(hooked, source(&messages)),
            "\"hooked\" must be delivered by push, poll or both",
        ),
    ] {
        assert_fails(Endpoint::new(server), ErrorKind::Config, &[cause]);
    }
}

#[tokio::test]
async fn an_event_that_cannot_be_sent_is_refused_where_it_is_emitted() {
    let messages = Emitter::new();
    assert_fails(
        messages.emit(message("x".repeat(1 << 20))).await,
        ErrorKind::Other,
        &["1048576 bytes"],
    );
    assert_fails(messages.emit(NewEvent::new(message("")).id("")).await, ErrorKind::Other, &["id"]);

    let too_deep = (0..101).fold(json!(0), |inner, _| json!({"in": inner}));
    let reserved = json!({"in": {"$serde_json::private::RawValue": "1"}});
    for (unreadable, cause) in [(too_deep, "100 deep"), (reserved, "RawValue")] {
        assert_fails(Emitter::<Value>::new().emit(unreadable).await, ErrorKind::Other, &[cause]);
    }

    #[derive(Serialize, Deserialize)]
    struct Reading {
        celsius: f64,
    }
    let emitted = Emitter::<Reading>::new().emit(Reading { celsius: f64::NAN }).await;
    assert_fails(emitted, ErrorKind::Other, &["cannot be read back", "celsius"]);
}

#[tokio::test]
async fn listeners_hear_of_a_type_that_is_added_and_its_removal_terminates_its_streams() {
    let part = Server::new("part", "1").expecting(Change::Events);
    let endpoint = Endpoint::new(Server::new("whole", "1").nest("p", part.clone())).unwrap();
    let mut listener = Follower::at(&endpoint, "ada").await.wire;
    let wanted = json!({"notifications": {"eventsListChanged": true}});
    let agreed = listener.call(request(1, "subscriptions/listen", wanted.clone())).await;
    assert_eq!(agreed["params"]["notifications"], wanted["notifications"]);

    let messages = Emitter::new();
    part.add_event(EventType::new("message"), source(&messages)).unwrap();
    assert_eq!(listener.next().await["method"], "notifications/events/list_changed");
    let mut follower = Follower::at(&endpoint, "ada").await.following("p__message");
    follower.stream(json!({})).await;
    emit_all(&messages, ["one"]).await;
    assert_eq!(follower.next("event").await["name"], "p__message");

    assert!(part.remove_event("message"));
    follower.assert_terminated(NOT_FOUND).await;
    assert_eq!(listener.next().await["method"], "notifications/events/list_changed");
    assert!(follower.list().await.is_empty());
}
