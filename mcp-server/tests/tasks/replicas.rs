//! Tasks in a store.

use std::sync::atomic::Ordering::SeqCst;

use mcp_core::{ErrorKind, protocol::TaskStatus, store::Store};

use crate::*;

async fn replica(store: &Arc<Spy>, handler: Tasks) -> Client {
    connect(&Endpoint::with_config(handler, store.replica()).unwrap(), shouting()).await
}

#[tokio::test(start_paused = true)]
async fn any_replica_polls_answers_and_cancels_also_when_messages_are_lost_or_repeated() {
    for (losses, repeats) in [(0, false), (0, true), (2, false), (3, false)] {
        let (store, (server, probe)) = (Arc::<Spy>::default(), probed());
        let first = replica(&store, as_tasks(server)).await;
        let [second, third] = [replica(&store, handler()).await, replica(&store, handler()).await];
        store.losses.store(losses, SeqCst);
        store.repeats_messages.store(repeats, SeqCst);

        let id = start(&first, "interview", json!({})).await;
        assert_eq!(second.wait_for_task(&id).await.unwrap().text(), "A B C D");
        assert_eq!(third.task(&id).await.unwrap().status, TaskStatus::Completed);

        let id = start(&first, "sleep", json!({"ms": 1_000_000})).await;
        sleep(seconds(60)).await;
        assert_eq!(second.task(&id).await.unwrap().status, TaskStatus::Working);
        third.cancel_task(&id).await.unwrap();
        probe.reaches(1, 0, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_and_its_caller_wait_out_a_store_that_is_away() {
    let (store, (server, probe)) = (Arc::<Spy>::default(), probed());
    let (first, second) =
        (replica(&store, as_tasks(server)).await, replica(&store, handler()).await);
    let ends_meanwhile = start(&first, "sleep", json!({"ms": 5000})).await;
    let ends_later = start(&first, "sleep", json!({"ms": 60_000})).await;
    let outage = async {
        sleep(seconds(1)).await;
        store.is_away.store(true, SeqCst);
        sleep(seconds(30)).await;
        store.is_away.store(false, SeqCst);
    };
    let (one, other, ()) = tokio::join!(
        second.wait_for_task(&ends_meanwhile),
        second.wait_for_task(&ends_later),
        outage
    );
    assert_eq!([one.unwrap().text(), other.unwrap().text()], ["slept"; 2]);
    probe.reaches(2, 2, 0).await;

    // With no record there is no task, and the call goes on as a plain one.
    store.is_away.store(true, SeqCst);
    assert!(matches!(
        first.call_tool("sleep", json!({"ms": 10})).start().await,
        Ok(Started::Finished(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn records_of_format_1_open_whole() {
    let store = Arc::<Spy>::default();
    let client = replica(&store, handler()).await;
    let keep = async |number: u8, state: &str| {
        let id = format!("{number:032x}");
        let record = format!(
            r#"{{"format":1,"data":{{"owner":null,"created":1798761600000,"updated":1798761601500,"ttl":315360000000,
            "revision":2,"runner":255,"progress":{{"progress":1.0,"total":4.0}},"state":{state}}}}}"#
        );
        store.swap(&format!("task:{id}"), None, record.as_bytes(), HOUR).await.unwrap();
        id
    };
    store.swap("task-runner:ff", None, br#"{"format":1,"data":null}"#, seconds(10)).await.unwrap();

    let working = keep(1, r#""working""#).await;
    let task = client.task(&working).await.unwrap();
    assert_eq!(
        [task.created_at, task.last_updated_at],
        ["2027-01-01T00:00:00.000Z", "2027-01-01T00:00:01.500Z"]
    );
    assert_eq!(
        (task.status, task.status_message.unwrap().as_str()),
        (TaskStatus::Working, "1 of 4")
    );
    let asking =
        r#"{"asking":{"round":1,"questions":{"k":{"method":"roots/list"}},"answers":{"j":{}}}}"#;
    assert!(
        client
            .task(&keep(2, asking).await)
            .await
            .unwrap()
            .input_requests
            .unwrap()
            .contains_key("k")
    );
    let completed = keep(3, r#"{"completed":{"content":[{"type":"text","text":"kept"}]}}"#).await;
    assert_eq!(client.wait_for_task(&completed).await.unwrap().text(), "kept");
    let failed = keep(4, r#"{"failed":{"code":7,"message":"broken"}}"#).await;
    assert_fails(client.wait_for_task(&failed).await, ErrorKind::Peer, &["broken"]);
    assert_eq!(
        client.task(&keep(5, r#""cancelled""#).await).await.unwrap().status,
        TaskStatus::Cancelled
    );
    let elsewhere = keep(6, r#"{"elsewhere":{"tool":"render","job":"17"}}"#).await;
    assert_fails(client.task(&elsewhere).await, ErrorKind::Peer, &["no jobs", "render"]);

    // Nobody renews that lease.
    assert_fails(
        client.wait_for_task(&working).await,
        ErrorKind::Peer,
        &["stopped before its end"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_an_outage_outlasts_names_its_task_and_a_new_one_bears_with_it() {
    let store = Arc::<Spy>::default();
    let client = replica(&store, handler()).await;
    let id = start(&client, "sleep", json!({"ms": 1000})).await;
    store.is_away.store(true, SeqCst);
    assert_fails(client.wait_for_task(&id).await, ErrorKind::Closed, &[&id, "unknown"]);
    let back = async {
        sleep(seconds(20)).await;
        store.is_away.store(false, SeqCst);
    };
    assert_eq!(tokio::join!(client.wait_for_task(&id), back).0.unwrap().text(), "slept");
}

#[tokio::test(start_paused = true)]
async fn a_task_outlasts_the_eviction_of_its_record_and_of_its_runners_lease() {
    let store = Arc::<Spy>::default();
    let (first, second) = (replica(&store, handler()).await, replica(&store, handler()).await);
    let id = start(&first, "sleep", json!({"ms": 100_000})).await;
    let key = format!("task:{id}");
    let record: Value =
        serde_json::from_slice(&store.load(&key, None).await.unwrap().unwrap()).unwrap();
    let lease = format!("task-runner:{:x}", record["data"]["runner"].as_u64().unwrap());
    sleep(seconds(31)).await;

    for (evicted, poller) in [(&key, &first), (&key, &second), (&lease, &second)] {
        store.remove(evicted).await.unwrap();
        assert_eq!(poller.task(&id).await.unwrap().status, TaskStatus::Working);
    }
    sleep(seconds(100)).await;
    for poller in [&first, &second] {
        store.remove(&key).await.unwrap();
        assert_eq!(poller.wait_for_task(&id).await.unwrap().text(), "slept");
    }
}
