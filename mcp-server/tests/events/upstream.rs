//! Events that a function reads from an upstream.

use std::sync::Mutex;

use mcp_transports::{
    BoxError,
    events::{EventBatch, ReadFrom},
};

use crate::*;

/// A table of messages, whose cursor is a count of its rows. One read gives four of them at most.
#[derive(Default)]
struct Table {
    rows: Vec<NewEvent<Message>>,
    /// The rows before this one have been deleted.
    first_kept: usize,
    failure: Option<Error>,
    delay: Duration,
}

type Shared = Arc<Mutex<Table>>;

async fn read(cx: Context, _: Arc<()>, from: ReadFrom) -> Result<EventBatch<Message>, BoxError> {
    let table = cx.state::<Shared>()?;
    let delay = table.lock().unwrap().delay;
    sleep(delay).await;
    let table = table.lock().unwrap();
    if let Some(failure) = &table.failure {
        return Err(failure.clone().into());
    }
    let Some(cursor) = from.cursor() else {
        return Ok(EventBatch::new(table.rows.len().to_string()));
    };
    let asked: usize = cursor.parse()?;
    let start = asked.max(table.first_kept);
    let end = table.rows.len().min(start + 4);
    let batch = EventBatch::new(end.to_string())
        .events(table.rows[start..end].to_vec())
        .has_more(end < table.rows.len());
    Ok(if start > asked { batch.after_gap() } else { batch })
}

async fn table() -> (Follower, Shared) {
    let table = Shared::default();
    let part = Server::new("table", "1").state(table.clone()).event(
        "message",
        "",
        EventSource::upstream(read),
    );
    (Follower::of(Server::new("whole", "1").merge(part)).await, table)
}

fn insert(table: &Shared, texts: impl IntoIterator<Item: ToString>) {
    table.lock().unwrap().rows.extend(texts.into_iter().map(|text| NewEvent::new(message(text))));
}

#[tokio::test(start_paused = true)]
async fn polls_of_any_size_give_each_row_once_under_the_same_id() {
    let (mut follower, table) = table().await;
    insert(&table, ["before"]);
    let start = follower.now().await;
    insert(&table, 0..10);
    let mut runs = Vec::new();
    for size in [1, 3, 100] {
        let mut events = Vec::new();
        let mut polled = json!({"cursor": start, "hasMore": true});
        while polled["hasMore"] == true {
            polled = follower.poll(json!({"cursor": polled["cursor"], "maxEvents": size})).await;
            assert!(texts(&polled).len() <= size && polled["truncated"] == false, "{polled}");
            let new = polled["events"].as_array().unwrap().iter();
            events
                .extend(new.map(|event| (event["eventId"].clone(), event["data"]["text"].clone())));
        }
        assert!(
            events
                .iter()
                .map(|(_, text)| text.clone())
                .eq((0..10).map(|number| json!(number.to_string())))
        );
        assert_eq!(polled["nextPollMs"], 5000);
        runs.push(events);
    }
    assert!(runs[0] == runs[1] && runs[1] == runs[2]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_reads_at_its_interval_and_can_be_resumed_in_the_middle_of_a_batch() {
    let (mut follower, table) = table().await;
    follower.stream(json!({})).await;
    insert(&table, 0..6);
    let mut cursors = Vec::new();
    for number in 0..6 {
        let event = follower.next("event").await;
        assert_eq!(event["data"]["text"], number.to_string());
        cursors.push(event["cursor"].clone());
    }
    assert_eq!(texts(&follower.poll(json!({"cursor": cursors[1]})).await), ["2", "3"]);
    assert_eq!(cursors[5], follower.now().await);
}

#[tokio::test(start_paused = true)]
async fn a_cursor_of_the_first_release_is_read_and_a_repeated_id_holds_nothing_up() {
    let (mut follower, table) = table().await;
    let rows = ["a", "b", "b", "c"].map(|id| NewEvent::new(message(id)).id(id));
    table.lock().unwrap().rows.extend(rows);
    let mut cursor = json!(r#"{"at":"0","after":"a"}"#);
    for expected in ["b", "c"] {
        let polled = follower.poll(json!({"cursor": cursor, "maxEvents": 1})).await;
        assert_eq!(texts(&polled), [expected]);
        cursor = polled["cursor"].clone();
    }
}

#[tokio::test(start_paused = true)]
async fn rows_with_no_ids_are_not_taken_for_others_that_the_upstream_has_dropped() {
    for later in [["c", "d"], ["a", "b"]] {
        let (mut follower, table) = table().await;
        let start = follower.now().await;
        insert(&table, ["a", "b"]);
        let within_batch =
            follower.poll(json!({"cursor": start, "maxEvents": 1})).await["cursor"].clone();
        insert(&table, later);
        table.lock().unwrap().first_kept = 2;
        let polled = follower.poll(json!({"cursor": within_batch})).await;
        assert_eq!((texts(&polled), &polled["truncated"]), (later.to_vec(), &json!(true)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cursor_that_is_too_long_never_reaches_the_function() {
    let (mut follower, table) = table().await;
    insert(&table, ["old"]);
    let cursor = json!({"at": "0".repeat(5000)}).to_string();
    let polled = follower.poll(json!({"cursor": cursor})).await;
    assert_eq!((texts(&polled).len(), &polled["truncated"]), (0, &json!(true)));
}

#[tokio::test(start_paused = true)]
async fn access_that_is_lost_during_a_slow_read_gives_no_event() {
    for method in ["events/poll", "events/stream"] {
        let table = Shared::default();
        let switch = Switch::new();
        let allows = switch.clone();
        let source =
            EventSource::upstream(read).allow(move |_, _| std::future::ready(Ok(allows.is_on())));
        let mut follower = Follower::of(
            Server::new("table", "1").state(table.clone()).event("message", "", source),
        )
        .await;
        let cursor = follower.now().await;
        table.lock().unwrap().delay = Duration::from_secs(2);
        let revoking = async {
            sleep(Duration::from_secs(1)).await;
            switch.set(false);
            insert(&table, ["secret"]);
        };
        let (answer, ()) =
            tokio::join!(follower.ask("s", method, json!({"cursor": cursor})), revoking);
        assert_error(&answer, FORBIDDEN, "may not");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_told_once_and_before_the_events_that_follow_it() {
    let (mut follower, table) = table().await;
    let start = follower.stream(json!({})).await["cursor"].clone();
    insert(&table, 0..4);
    table.lock().unwrap().first_kept = 2;
    assert_eq!(follower.next("active").await["truncated"], true);
    assert_eq!([follower.next_text().await, follower.next_text().await], ["2", "3"]);

    let first = follower.poll(json!({"cursor": start, "maxEvents": 1})).await;
    let second = follower.poll(json!({"cursor": first["cursor"]})).await;
    assert_eq!((texts(&first), &first["truncated"]), (vec!["2"], &json!(true)));
    assert_eq!((texts(&second), &second["truncated"]), (vec!["3"], &json!(false)));
    assert_eq!(follower.poll(json!({"cursor": "another server's"})).await["truncated"], true);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_cannot_be_sent_is_a_gap_and_one_for_another_caller_is_none() {
    let (mut follower, table) = table().await;
    for (row, truncated) in [
        (NewEvent::new(message("x".repeat(2 << 20))), true),
        (NewEvent::new(message("")).to("bob"), false),
    ] {
        let cursor = follower.now().await;
        table.lock().unwrap().rows.push(row);
        insert(&table, ["next"]);
        let polled = follower.poll(json!({"cursor": cursor})).await;
        assert_eq!((texts(&polled), &polled["truncated"]), (vec!["next"], &json!(truncated)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_outlasts_a_failing_or_slow_upstream_and_ends_when_that_refuses_its_caller() {
    let (mut follower, table) = table().await;
    follower.stream(json!({})).await;
    insert(&table, ["kept"]);
    table.lock().unwrap().failure = Some(Error::other("password=hunter2"));
    let failure = follower.next("error").await;
    assert!(
        failure["error"]["code"] == -32603 && !failure.to_string().contains("hunter2"),
        "{failure}"
    );

    table.lock().unwrap().failure = None;
    table.lock().unwrap().delay = Duration::from_secs(70);
    follower.next("heartbeat").await;
    follower.next("heartbeat").await;
    assert_eq!(follower.next_text().await, "kept");

    *table.lock().unwrap() =
        Table { failure: Some(Error::forbidden("Not yours")), ..Table::default() };
    follower.assert_terminated(FORBIDDEN).await;
    assert_error(&follower.ask("s", "events/stream", json!({})).await, FORBIDDEN, "Not yours");
}
