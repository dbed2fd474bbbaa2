//! The events of a merge's parts.

use mcp_transports::{Change, Merged, protocol::EventType};

use crate::{relay::relay_to, *};

#[tokio::test]
async fn each_parts_events_come_under_the_name_that_the_merge_lists() {
    let (first, from_first) = chat();
    let from_second = Emitter::new();
    let second = Server::new("mail", "1").event("mail.received", "", source(&from_second));
    let merged = Merged::new("all", "1");
    merged.insert("a", first).unwrap();
    merged.insert("b", relay_to(second, Via::Http).await).unwrap();
    merged.insert("plain", Server::new("plain", "1")).unwrap();
    let endpoint = Endpoint::new(merged).unwrap();
    for (name, messages) in [("a__message", from_first), ("b__mail_received", from_second)] {
        let mut follower = Follower::at(&endpoint, "ada").await.following(name);
        let cursor = follower.stream(json!({})).await["cursor"].clone();
        emit_all(&messages, [name]).await;
        let pushed = follower.next("event").await;
        assert_eq!((&pushed["name"], &pushed["data"]["text"]), (&json!(name), &json!(name)));
        assert_eq!(follower.poll(json!({"cursor": cursor})).await["events"][0]["name"], name);
    }

    let mut follower = Follower::at(&endpoint, "ada").await;
    let names: Vec<_> = follower.list().await.iter().map(|listed| listed["name"].clone()).collect();
    assert_eq!(names, ["a__message", "b__mail_received"]);
    for name in ["message", "plain__message", "a__nothing", "b__mail.received"] {
        follower = follower.following(name);
        assert_eq!(
            follower.ask("s", "events/stream", json!({})).await["error"]["code"],
            NOT_FOUND,
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_when_its_part_is_hidden_removed_or_replaced() {
    let switch = Switch::new();
    let is_shown = switch.clone();
    let merged = Merged::new("all", "1").filter(move |_, _| is_shown.is_on());
    let (server, messages) = chat();
    merged.insert("a", server.clone()).unwrap();
    let mut follower = Follower::of(merged.clone()).await.following("a__message");

    follower.stream(json!({})).await;
    follower.next("heartbeat").await;
    switch.set(false);
    emit_all(&messages, ["secret"]).await;
    follower.assert_terminated(NOT_FOUND).await;

    switch.set(true);
    follower.stream(json!({})).await;
    merged.insert("a", server).unwrap();
    assert_error(&follower.wire.next().await, -31000, "subscribe again");

    follower.stream(json!({})).await;
    merged.remove("a");
    follower.assert_terminated(NOT_FOUND).await;
}

#[tokio::test]
async fn a_listener_hears_when_a_part_behind_a_relay_gains_a_type() {
    let server = Server::new("chat", "1").expecting(Change::Events);
    let merged = Merged::new("all", "1");
    merged.insert("a", relay_to(server.clone(), Via::Memory).await.into_part()).unwrap();
    let mut follower = Follower::of(merged).await;
    let wanted = json!({"notifications": {"eventsListChanged": true}});
    let agreed = follower.wire.call(request(1, "subscriptions/listen", wanted.clone())).await;
    assert_eq!(agreed["params"]["notifications"], wanted["notifications"]);
    server.add_event(EventType::new("message"), source(&Emitter::new())).unwrap();
    assert_eq!(follower.wire.next().await["method"], "notifications/events/list_changed");
    assert_eq!(follower.list().await[0]["name"], "a__message");
}
