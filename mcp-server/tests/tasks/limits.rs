//! What tasks may take, and what a drain does to them.

use mcp_core::EndpointConfig;

use crate::*;

#[tokio::test]
async fn running_tasks_are_limited_for_each_caller_and_for_all() {
    let [a, b] = two_callers(handler().max_running(3).max_running_per_caller(2)).await;
    let refusal = async |http: &Http| http.call(nap(100_000)).await["error"]["message"].to_string();
    let first = id_of(&a.call(nap(100_000)).await);
    id_of(&a.call(nap(100_000)).await);
    assert!(refusal(&a).await.ends_with("max_running_per_caller\""));
    id_of(&b.call(nap(100_000)).await);
    assert!(refusal(&b).await.ends_with("max_running\""));

    a.call(stop(&first)).await;
    within(async {
        while b.call(nap(100_000)).await.get("error").is_some() {
            tokio::task::yield_now().await
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_a_call_whose_time_has_come_stays_a_plain_one() {
    let mut wire = wire_to(Tasks::new(probed().0).after("sleep", seconds(1)).max_running(1)).await;
    id_of(&wire.call(nap(60_000)).await);
    assert_eq!(text(&wire.call(nap(5000)).await), "slept");
}

#[tokio::test(start_paused = true)]
async fn results_are_limited_by_their_bytes_until_they_expire() {
    let server = Server::new("s", "1").tool("big", "", |_, ()| async { "x".repeat(40_000) });
    let mut wire = wire_to(Tasks::new(server).always("big").max_bytes(100_000)).await;
    let mut run = async |status| {
        let id = id_of(&wire.call(call(1, "big", json!({}))).await);
        reaches(async |it| wire.call(it).await, &id, status).await
    };
    run("completed").await;
    run("completed").await;
    assert_error(&run("failed").await, -32603, "raise max_bytes");
    sleep(HOUR).await;
    assert_eq!(text(&run("completed").await).len(), 40_000);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_outlasts_its_time_to_live_is_stopped_and_makes_room() {
    let (server, probe) = probed();
    let mut wire = wire_to(as_tasks(server).time_to_live(seconds(10)).max_running(2)).await;
    let ids = [
        id_of(&wire.call(nap(60_000)).await),
        id_of(&wire.call(call(1, "ask", json!({"text": "?"}))).await),
    ];
    sleep(seconds(11)).await;
    probe.reaches(1, 0, 1).await;
    for id in ids {
        assert_error(&wire.call(get(&id)).await, -32602, "expired");
        id_of(&wire.call(nap(60_000)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_lets_tasks_finish_within_the_grace_period_and_fails_the_rest() {
    let (store, (server, probe)) = (Arc::<Spy>::default(), probed());
    let config = || EndpointConfig::grace_period(store.replica(), seconds(10));
    let [leaving, staying] =
        [as_tasks(server), handler()].map(|it| Endpoint::with_config(it, config()).unwrap());
    let (first, second) =
        (connect(&leaving, shouting()).await, connect(&staying, shouting()).await);
    let short = start(&first, "sleep", json!({"ms": 5000})).await;
    let long = start(&first, "sleep", json!({"ms": 60_000})).await;

    let began = Instant::now();
    leaving.shutdown().await;
    assert!(began.elapsed() < seconds(10));
    probe.reaches(2, 1, 1).await;
    assert_eq!(second.task(&long).await.unwrap().error.unwrap().code.get(), -32603);
    assert_eq!(second.wait_for_task(&short).await.unwrap().text(), "slept");
    let error = second.wait_for_task(&long).await.unwrap_err();
    assert!(error.to_string().contains("was not run again"), "{error}");
}

#[tokio::test]
async fn the_only_server_tells_its_waiting_callers_the_outcome_before_it_stops() {
    let calls = Calls::default();
    let endpoint = Endpoint::new(calls.of(handler(), "")).unwrap();
    let config = ClientConfig::new().on_form(|_| std::future::pending());
    let client = Client::connect_with(vec![Via::Http.transport(endpoint.clone()).await], config)
        .await
        .unwrap();
    let stopping = async {
        eventually(|| calls.times("subscriptions/listen").len() == 2).await;
        endpoint.shutdown().await;
    };
    let (working, asking) = (
        client.call_tool("sleep", json!({"ms": 500})),
        client.call_tool("ask", json!({"text": "?"})),
    );
    let (working, asking, ()) = within(async { tokio::join!(working, asking, stopping) }).await;
    assert_eq!(working.unwrap().text(), "slept");
    assert_fails(asking, mcp_core::ErrorKind::Peer, &["stopped before its end"]);
}
