//! `events/poll` of emitted events.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::*;

#[tokio::test]
async fn a_poll_with_no_cursor_starts_now_and_a_cursor_can_be_used_again() {
    let (server, messages) = chat();
    emit_all(&messages, ["before"]).await;
    let mut follower = Follower::of(server).await;
    let first = follower.poll(json!({"cursor": null, "arguments": null, "maxAgeMs": 1})).await;
    assert_eq!(
        (texts(&first).len(), &first["truncated"], &first["hasMore"]),
        (0, &json!(false), &json!(false))
    );
    assert_eq!(first["nextPollMs"], 1000);

    let time = UNIX_EPOCH + Duration::from_millis(1_800_000_000_250);
    messages.emit(NewEvent::new(message("é\n")).id("evt 1").at(time)).await.unwrap();
    let expected = json!([{
        "eventId": "evt 1", "name": "message", "timestamp": "2027-01-15T08:00:00.250Z",
        "data": {"topic": "news", "text": "é\n"},
    }]);
    // A cursor that was kept in a file may have gained a line end.
    for end in ["", "\r\n"] {
        let cursor = first["cursor"].as_str().unwrap().to_owned() + end;
        let polled = follower.poll(json!({"cursor": cursor})).await;
        assert_eq!(polled["events"], expected);
        assert!(texts(&follower.poll(json!({"cursor": polled["cursor"]})).await).is_empty());
    }
}

#[tokio::test]
async fn a_backlog_comes_in_order_in_batches_of_what_matches() {
    let (server, messages) = chat();
    let mut follower = Follower::of(server).await;
    let mut cursor = follower.now().await;
    for number in 0..2100 {
        let topic = if number % 300 == 0 { "rare" } else { "news" };
        messages.emit(Message { topic: topic.into(), text: number.to_string() }).await.unwrap();
    }
    for (expected, has_more) in
        [(&["0", "300", "600"][..], true), (&["900", "1200", "1500"], true), (&["1800"], false)]
    {
        let polled = follower
            .poll(json!({"cursor": cursor, "arguments": {"topic": "rare"}, "maxEvents": 3}))
            .await;
        assert_eq!((&texts(&polled)[..], &polled["hasMore"]), (expected, &json!(has_more)));
        cursor = polled["cursor"].clone();
    }
    assert_eq!(cursor, follower.now().await);
}

#[tokio::test]
async fn one_result_stays_small_whatever_is_asked_for() {
    let (server, messages) = chat();
    let mut follower = Follower::of(server).await;
    let cursor = follower.now().await;
    emit_all(&messages, 0..1500).await;
    for (asked, given) in [(json!(null), 100), (json!(i64::MAX), 1000), (json!(-1), 1)] {
        assert_eq!(
            texts(&follower.poll(json!({"cursor": cursor, "maxEvents": asked})).await).len(),
            given
        );
    }
    let cursor = follower.now().await;
    emit_all(&messages, vec!["x".repeat(300_000); 5]).await;
    let polled = follower.poll(json!({"cursor": cursor})).await;
    assert_eq!((texts(&polled).len(), &polled["hasMore"]), (2, &json!(true)));
}

#[tokio::test]
async fn a_cursor_that_has_left_the_history_is_told_of_the_gap_and_gets_what_is_left() {
    let messages = Emitter::with_max_history_bytes(10_000);
    let mut follower = Follower::of(chat_of(&messages)).await;
    let cursor = follower.now().await;
    emit_all(&messages, 0..100).await;
    let polled = follower.poll(json!({"cursor": cursor})).await;
    assert_eq!(polled["truncated"], true);
    assert!(
        (5..20).contains(&texts(&polled).len()) && texts(&polled).ends_with(&["98", "99"]),
        "{polled}"
    );
    assert_eq!(follower.poll(json!({"cursor": polled["cursor"]})).await["truncated"], false);
}

#[tokio::test]
async fn a_cursor_from_before_a_restart_or_from_nowhere_is_told_of_a_gap() {
    let old = Follower::of(chat().0).await.now().await;
    let (server, messages) = chat();
    emit_all(&messages, ["since the restart"]).await;
    let mut follower = Follower::of(server).await;
    for (cursor, expected) in
        [(old, &["since the restart"][..]), (json!("historyId_7"), &[]), (json!(""), &[])]
    {
        let polled = follower.poll(json!({"cursor": cursor})).await;
        assert_eq!((&texts(&polled)[..], &polled["truncated"]), (expected, &json!(true)));
        assert_eq!(polled["cursor"], follower.now().await);
    }
}

#[tokio::test]
async fn a_limit_on_age_is_a_gap_only_if_it_leaves_out_an_event_of_this_subscriber() {
    let (server, messages) = chat();
    let mut follower = Follower::of(server).await;
    let cursor = follower.now().await;
    let long_ago = SystemTime::now() - Duration::from_secs(3600);
    messages
        .emit(NewEvent::new(Message { topic: "old".into(), text: "old".into() }).at(long_ago))
        .await
        .unwrap();
    emit_all(&messages, ["new"]).await;
    for (arguments, truncated) in [(json!({}), true), (json!({"topic": "news"}), false)] {
        let polled = follower
            .poll(json!({"cursor": cursor, "arguments": arguments, "maxAgeMs": 600_000}))
            .await;
        assert_eq!((texts(&polled), &polled["truncated"]), (vec!["new"], &json!(truncated)));
    }
}

#[tokio::test]
async fn all_histories_together_keep_to_their_part_of_the_budget() {
    let emitters = [Emitter::new(), Emitter::new()];
    let server = chat_of(&emitters[0]).event("other", "", source(&emitters[1]));
    let endpoint =
        Endpoint::with_config(server, EndpointConfig::new().max_memory(64 << 20)).unwrap();
    let mut follower = Follower::at(&endpoint, "ada").await;
    let cursor = follower.now().await;
    emit_all(&emitters[0], vec!["x".repeat(9000); 100]).await;
    // Half of 1 MiB holds 18 events that count for 28 KB each.
    assert_eq!(texts(&follower.poll(json!({"cursor": cursor})).await).len(), 18);
}
