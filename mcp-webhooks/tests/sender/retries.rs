//! Receivers that fail, are slow, or are dead.

use super::*;

/// Keeps the subscription to all notes alive for that many minutes, and returns the last refresh's result.
async fn refresh_for(minutes: u32, site: &Site, hook: &Hook) -> Value {
    let mut result = Value::Null;
    for _ in 0..minutes {
        pass(60).await;
        result = site.result("ada", subscribe(hook)).await;
    }
    result
}

async fn scene(notes: &Notes) -> (Site, Hook, Value) {
    let hook = hook().await;
    let site = Site::new(webhooks(notes.server(), &hook));
    let start = site.result("ada", subscribe(&hook)).await["cursor"].take();
    (site, hook, start)
}

fn failing(text: &'static str, status: u16) -> impl Fn(&Post) -> Reaction {
    move |post| {
        if shown(post) == text { Reaction::Answer(status, "private") } else { Reaction::Accept }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_event_is_tried_again_while_later_ones_go_ahead_and_no_cursor_passes_it() {
    let notes = Notes::new();
    let (site, hook, start) = scene(&notes).await;
    hook.react(failing("first", 500));
    notes.write("first").await;
    notes.write("second").await;
    let [failed, ahead, again] = [hook.next().await, hook.next().await, hook.next().await];
    assert_eq!([&failed, &ahead, &again].map(shown), ["first", "second", "first"]);
    assert_eq!(failed.header("webhook-id"), again.header("webhook-id"));
    assert_eq!(ahead.body["cursor"], start);
    pass(1).await;
    let refreshed = site.result("ada", subscribe(&hook)).await;
    let status = &refreshed["deliveryStatus"];
    assert!(status["lastError"] == "http_5xx" && status["failedSince"].is_string(), "{status}");
    assert!(refreshed["cursor"] == start && !refreshed.to_string().contains("private"));

    hook.react(|_| Reaction::Accept);
    let accepted = hook.next().await;
    assert_eq!(posted_within(60, &hook).await, NOTHING);
    // Its cursor lies after both.
    let from_there = json!({"cursor": accepted.body["cursor"]});
    notes.write("third").await;
    site.result("bob", hook.subscribe("note", "/", from_there)).await;
    assert_eq!(posted_within(1, &hook).await, ["third"; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_event_is_given_up_after_five_attempts_and_told_as_a_gap() {
    let notes = Notes::new();
    let (site, hook, start) = scene(&notes).await;
    hook.react(failing("bad", 500));
    notes.write("bad").await;
    for number in 0..100 {
        notes.write(number).await;
    }
    let refreshed = refresh_for(7, &site, &hook).await;
    let posts = hook.rest();
    assert_eq!(posts.iter().filter(|post| shown(post) == "bad").count(), 5);
    assert_eq!(posts.len(), 106);
    let gap = posts.last().unwrap();
    assert!(gap.header("webhook-id").starts_with("msg_gap_") && gap.is_signed_with(SECRET));
    assert!(gap.body["cursor"] != start && gap.body["cursor"] == refreshed["cursor"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_gets_410_or_413_is_not_tried_again() {
    for status in [410, 413] {
        let notes = Notes::new();
        let (_site, hook, _) = scene(&notes).await;
        hook.react(failing("refused", status));
        notes.write("refused").await;
        assert_eq!(posted_within(60, &hook).await, ["refused", "(gap)"]);
        notes.write("next").await;
        assert_eq!(posted_within(1, &hook).await, ["next"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_that_the_receiver_refuses_is_told_by_the_next_refresh() {
    let notes = Notes::new();
    let (site, hook, _) = scene(&notes).await;
    hook.react(|_| Reaction::Answer(410, ""));
    notes.write("lost").await;
    assert_eq!(posted_within(60, &hook).await, ["lost", "(gap)"]);
    assert_eq!(site.result("ada", subscribe(&hook)).await["truncated"], true);
    assert_eq!(site.result("ada", subscribe(&hook)).await["truncated"], false);
}

#[tokio::test(start_paused = true)]
async fn a_dead_receiver_hinders_nobody_and_later_gets_a_gap_and_all_that_was_not_given_up() {
    let notes = Notes::new();
    let (site, hook, start) = scene(&notes).await;
    site.result("bob", hook.subscribe("note", "/well", json!({}))).await;
    hook.react(|post| if post.path == "/" { Reaction::Hang } else { Reaction::Accept });
    let all: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    for text in &all {
        notes.write(text).await;
    }
    pass(4).await;
    let well: Vec<_> = hook.rest().iter().filter(|post| post.path == "/well").map(shown).collect();
    assert_eq!(well, all);

    hook.react(|_| Reaction::Answer(502, ""));
    let refreshed = refresh_for(8, &site, &hook).await;
    assert!(refreshed["truncated"] == true && refreshed["cursor"] == start, "{refreshed}");
    assert_eq!(refreshed["deliveryStatus"]["active"], false);
    pass(1).await;
    // Only as many as the queue holds were ever taken from the source.
    assert!(hook.rest().iter().map(shown).all(|text| text == "(gap)" || all[..32].contains(&text)));

    hook.react(|_| Reaction::Accept);
    site.result("ada", subscribe(&hook)).await;
    let after = posted_within(10, &hook).await;
    assert!(after[0] == "(gap)" && after[1..] == all[32..], "{after:?}");
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_falls_behind_the_history_is_told_of_the_gap() {
    let notes = Notes(Emitter::with_max_history_bytes(64 << 10));
    let (_site, hook, _) = scene(&notes).await;
    hook.react(|_| Reaction::Answer(503, ""));
    for number in 0..1000 {
        notes.write(number).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    hook.rest();
    hook.react(|_| Reaction::Accept);
    let after = posted_within(60, &hook).await;
    assert!(after.contains(&"(gap)".into()) && after.len() < 200, "{after:?}");
    assert!((0..32).all(|number| after.contains(&number.to_string())), "{after:?}");
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_is_not_ready_for_the_first_post_still_gets_the_events_in_order() {
    for status in [503, 425] {
        let notes = Notes::new();
        let (_site, hook, _) = scene(&notes).await;
        hook.react(failing("a", status));
        notes.write("a").await;
        notes.write("b").await;
        hook.next().await;
        hook.react(|_| Reaction::Accept);
        notes.write("c").await;
        assert_eq!(posted_within(2, &hook).await, ["a", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_cursor_passes_a_refused_gap_until_a_refresh_has_told_of_it() {
    for status in [410, 413] {
        let notes = Notes::new();
        let (site, hook, start) = scene(&notes).await;
        hook.react(move |post| {
            if shown(post) == "later" { Reaction::Accept } else { Reaction::Answer(status, "") }
        });
        notes.write("lost").await;
        assert_eq!(posted_within(1, &hook).await, ["lost", "(gap)"]);
        notes.write("later").await;
        assert_eq!(hook.next().await.body["cursor"], start);
        pass(1).await;

        // The first result is lost, so the subscriber asks again with the same cursor.
        let from = |cursor: &Value| hook.subscribe("note", "/", json!({"cursor": cursor}));
        assert_eq!(site.result("ada", from(&start)).await["truncated"], true);
        let told = site.result("ada", from(&start)).await;
        assert!(told["truncated"] == true && told["cursor"] != start, "{told}");
        assert_eq!(site.result("ada", from(&told["cursor"])).await["truncated"], false);
        notes.write("later").await;
        assert_ne!(hook.next().await.body["cursor"], start);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_at_the_start_is_kept_until_the_receiver_has_accepted_it() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    hook.react(failing("(gap)", 500));
    let stale = || hook.subscribe("note", "/", json!({"cursor": "long ago"}));
    let first = site.result("ada", stale()).await;
    assert!(first["truncated"] == true && first["cursor"] != "long ago", "{first}");
    notes.write("a").await;
    let posts = [hook.next().await, hook.next().await];
    assert_eq!(posts.each_ref().map(shown), ["(gap)", "a"]);
    assert_eq!(posts[1].body["cursor"], "long ago");
    pass(2).await;
    assert_eq!(site.result("ada", stale()).await["truncated"], true);

    pass(1).await;
    hook.rest();
    hook.react(|_| Reaction::Accept);
    assert_eq!(posted_within(60, &hook).await, ["(gap)"]);
    assert_eq!(site.result("ada", stale()).await["truncated"], false);
}
