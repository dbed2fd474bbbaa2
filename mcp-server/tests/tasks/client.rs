//! The client's waiting.

use std::sync::mpsc;

use futures::TryStreamExt;
use mcp_core::{ErrorKind, protocol::TaskStatus};

use crate::*;

const LISTEN: &str = "subscriptions/listen";

#[tokio::test]
async fn one_call_gives_the_same_result_with_tasks_and_without() {
    for (way, takes_tasks) in WAYS.into_iter().flat_map(|way| [(way, true), (way, false)]) {
        let (calls, (reporter, reports)) = (Calls::default(), mpsc::channel());
        let client = client_of(calls.of(handler(), ""), way, shouting().tasks(takes_tasks)).await;
        let counting = client.call_tool("count", json!({"to": 2, "ms": 20}));
        let counting =
            counting.on_progress(move |it| reporter.send((it.progress, it.total)).unwrap());
        let (counted, asked) = tokio::join!(counting, client.call_tool("interview", ()));
        assert_eq!([counted.unwrap().text(), asked.unwrap().text()], ["done", "A B C D"]);
        assert_eq!(reports.try_iter().last(), Some((2.0, Some(2.0))));
        assert!(client.call_tool("fail", ()).await.unwrap().failed());
        assert_eq!(
            calls.times("tasks/update").len(),
            if way.0 == MODERN && takes_tasks { 2 } else { 0 }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn it_polls_at_the_servers_interval_and_seldom_where_it_is_told() {
    for (refused, polls, time) in
        [(LISTEN, vec![3, 6, 9, 12, 15, 18, 21, 24, 27], 27), ("", vec![10, 20], 25)]
    {
        let calls = Calls::default();
        let endpoint =
            Endpoint::new(calls.of(handler().poll_interval(seconds(3)), refused)).unwrap();
        let (client, began) =
            (connect(&endpoint, ClientConfig::new().timeout(seconds(2))).await, Instant::now());
        assert_eq!(client.call_tool("sleep", json!({"ms": 25_000})).await.unwrap().text(), "slept");
        let times = calls.times("tasks/get").into_iter().map(|at| (at - began).as_secs());
        assert_eq!((times.collect::<Vec<_>>(), began.elapsed().as_secs()), (polls, time));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_given_up_cancels_its_task() {
    let ((server, probe), calls) = (probed(), Calls::default());
    let endpoint = Endpoint::new(calls.of(as_tasks(server), "")).unwrap();
    let config =
        ClientConfig::new().max_timeout(seconds(30)).on_form(|_| async { Err("no screen".into()) });
    let client = connect(&endpoint, config).await;
    let slow = || client.call_tool("sleep", json!({"ms": 1_000_000}));

    assert_fails(
        slow().timeout(seconds(5)).await,
        ErrorKind::Timeout,
        &["5s (timeout)", "cancelled"],
    );
    assert_fails(slow().await, ErrorKind::Timeout, &["30s (max_timeout)"]);
    probe.reaches(2, 0, 2).await;
    let counting = client.call_tool("count", json!({"to": 5, "ms": 4000})).timeout(seconds(5));
    assert_eq!(counting.await.unwrap().text(), "done", "progress extends the timeout");
    client.call_tool("ask", json!({"text": "?"})).await.unwrap_err();

    tokio::time::timeout(seconds(1), slow()).await.unwrap_err();
    client.close().await.unwrap();
    probe.reaches(4, 1, 3).await;
    assert_eq!(calls.times("tasks/cancel").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_was_started_goes_on_for_another_client() {
    let (server, probe) = probed();
    let endpoint = Endpoint::new(as_tasks(server)).unwrap();
    let first = connect(&endpoint, shouting()).await;
    let asking = start(&first, "interview", json!({})).await;
    let (slow, doomed) = (
        start(&first, "sleep", json!({"ms": 20_000})).await,
        start(&first, "sleep", json!({"ms": 20_000})).await,
    );
    assert!(matches!(first.call_tool("array", ()).start().await, Ok(Started::Finished(_))));
    assert_fails(
        first.wait_for_task(&slow).timeout(seconds(1)).await,
        ErrorKind::Timeout,
        &["it goes on"],
    );
    first.close().await.unwrap();

    let second = connect(&endpoint, shouting()).await;
    assert_eq!(second.wait_for_task(&asking).await.unwrap().text(), "A B C D");
    let (waited, cancelled) =
        tokio::join!(second.wait_for_task(&doomed), second.cancel_task(&doomed));
    assert_fails(cancelled.and(waited), ErrorKind::Closed, &["The task was cancelled"]);

    let states: Vec<_> =
        second.follow_task(second.task(&slow).await.unwrap()).try_collect().await.unwrap();
    assert_eq!(
        [states[0].status, states.last().unwrap().status],
        [TaskStatus::Working, TaskStatus::Completed]
    );
    probe.reaches(2, 1, 1).await;
    assert_eq!(second.wait_for_task("never made").await.unwrap_err().code().get(), -32602);
}

#[tokio::test(start_paused = true)]
async fn a_user_may_take_longer_than_every_limit() {
    let config = ClientConfig::new().max_timeout(seconds(60)).on_form(|_| async {
        sleep(seconds(600)).await;
        Ok(ElicitResult::new(ElicitAction::Decline))
    });
    let patient = mcp_core::EndpointConfig::new().answer_timeout(HOUR);
    let client = connect(&Endpoint::with_config(handler(), patient).unwrap(), config).await;
    assert_eq!(
        client.call_tool("interview", ()).timeout(seconds(5)).await.unwrap().text(),
        "- - - -"
    );
}

#[tokio::test(start_paused = true)]
async fn a_form_is_dropped_when_another_client_has_answered() {
    let endpoint = Endpoint::new(handler()).unwrap();
    let stuck = connect(&endpoint, ClientConfig::new().on_form(|_| std::future::pending())).await;
    let id = start(&stuck, "ask", json!({"text": "hello"})).await;
    let other = async {
        sleep(seconds(5)).await;
        connect(&endpoint, shouting()).await.wait_for_task(&id).await
    };
    let (one, other) = tokio::join!(within(stuck.wait_for_task(&id).into_future()), other);
    assert_eq!([one.unwrap().text(), other.unwrap().text()], ["HELLO"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_when_its_client_is_closed() {
    let client = connect(&Endpoint::new(handler()).unwrap(), ClientConfig::new()).await;
    let (began, closing) = (Instant::now(), async {
        sleep(seconds(1)).await;
        client.close().await
    });
    let (outcome, closed) =
        tokio::join!(client.call_tool("sleep", json!({"ms": 100_000})), closing);
    assert_fails(closed.and(outcome), ErrorKind::Closed, &["closed"]);
    assert!(began.elapsed() < seconds(2));
}
