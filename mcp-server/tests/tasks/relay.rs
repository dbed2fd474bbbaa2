//! Tasks behind a relay.

use std::sync::mpsc;

use mcp_core::EndpointConfig;
use mcp_transports::Relay;

use crate::*;

fn relay(handler: impl Handler) -> Relay {
    relay_to(handler, EndpointConfig::new())
}

/// To a server with which no caller can keep a legacy revision.
fn modern_relay(handler: impl Handler) -> Relay {
    relay_to(handler, EndpointConfig::new().protocols([MODERN.parse().unwrap()]))
}

fn relay_to(handler: impl Handler, config: EndpointConfig) -> Relay {
    let transport = InMemory::new(Endpoint::with_config(handler, config).unwrap());
    Relay::new(move |config| Client::connect_with(vec![Box::new(transport.clone())], config))
}

#[tokio::test]
async fn every_caller_gets_the_result_of_a_task_with_its_progress_and_questions() {
    for (way, takes_tasks) in WAYS.into_iter().flat_map(|way| [(way, true), (way, false)]) {
        let (calls, (reporter, reports)) = (Calls::default(), mpsc::channel());
        let client = client_of(
            calls.of(modern_relay(relay(handler())), ""),
            way,
            shouting().tasks(takes_tasks),
        )
        .await;
        assert_eq!(client.call_tool("long", ()).await.unwrap().text(), "long");
        let counting = client.call_tool("count", json!({"to": 2, "ms": 20}));
        let counting = counting.on_progress(move |it| reporter.send(it.progress).unwrap());
        let (counted, asked) = tokio::join!(counting, client.call_tool("interview", ()));
        assert_eq!(
            [counted.unwrap().text(), asked.unwrap().text()],
            ["done", "A B C D"],
            "{way:?}"
        );
        assert_eq!(reports.try_iter().last(), Some(2.0));
        assert_eq!(
            calls.times("tasks/update").len(),
            if way.0 == MODERN && takes_tasks { 2 } else { 0 }
        );
    }
}

#[tokio::test]
async fn a_legacy_caller_keeps_its_revision_except_for_a_tool_that_requires_tasks() {
    for via in [Via::Memory, Via::Http] {
        let server = probed().0.tool("strict", "", |cx: Context, ()| async move {
            tasks::require(&cx)?;
            interview(cx, ()).await
        });
        let calls = Calls::default();
        let relay = relay(calls.of(as_tasks(server).on_demand("strict"), ""));
        let client = client_of(relay, (LEGACY, via), shouting()).await;
        assert_eq!(client.call_tool("interview", ()).await.unwrap().text(), "A B C D");
        assert!(calls.times("tasks/update").is_empty());
        assert_eq!(client.call_tool("strict", ()).await.unwrap().text(), "A B C D");
        assert_eq!(calls.times("tasks/update").len(), 2);
    }
}

#[tokio::test]
async fn a_result_that_was_waited_for_is_in_the_callers_revision() {
    for revision in REVISIONS {
        let open = async |relay| Wire::to(relay).await.speaking(revision).await;
        let mut waited = open(modern_relay(as_tasks(probed().0).always("everything"))).await;
        let (mut plain, request) =
            (open(relay(probed().0)).await, call(1, "everything", json!({})));
        let mut expected = plain.call(request.clone()).await;
        // A task's result does not name the server.
        expected["result"].as_object_mut().unwrap().remove("_meta");
        assert_eq!(waited.call(request).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_without_tasks_cancels_the_task_with_its_call() {
    for revision in [LEGACY, MODERN] {
        let ((server, probe), calls) = (probed(), Calls::default());
        let relay = modern_relay(calls.of(as_tasks(server), ""));
        let mut wire = Wire::to(relay).await.speaking_with(revision, all_capabilities()).await;
        wire.send(nap(1_000_000)).await;
        sleep(seconds(5)).await;
        wire.send(cancel(1)).await;
        probe.reaches(1, 0, 1).await;
        if revision == LEGACY {
            assert_eq!(
                wire.call(call(2, "ask", json!({"text": "?"}))).await["method"],
                "elicitation/create"
            );
            wire.send(cancel(2)).await;
            eventually(|| calls.times("tasks/cancel").len() == 2).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_closes_cancels_the_tasks_that_it_waits_for() {
    let (server, probe) = probed();
    let relay = modern_relay(as_tasks(server));
    let mut wire = Wire::to(relay.clone()).await.speaking(LEGACY).await;
    wire.send(nap(1_000_000)).await;
    sleep(seconds(5)).await;
    relay.close().await;
    probe.reaches(1, 0, 1).await;
}

#[tokio::test]
async fn callers_are_kept_apart_though_the_server_sees_only_the_relay() {
    let [owner, other] = two_callers(relay(handler())).await;
    let id = id_of(&owner.call(call(1, "ask", json!({"text": "?"}))).await);
    for request in [get(&id), stop(&id), update(&id, "question", "theirs")] {
        assert_error(&other.call(request).await, -32602, "unknown, or has expired");
    }
    let agreed = other.post(listen(&[&id])).send().await.next().await;
    assert!(!agreed.to_string().contains(&id), "{agreed}");
    reaches(async |it| owner.call(it).await, &id, "input_required").await;
}

#[tokio::test(start_paused = true)]
async fn a_child_is_kept_for_as_long_as_its_tasks() {
    // Each connection has a server of its own, as a child process has.
    let relay = Relay::new(|config| async {
        Client::connect_with(vec![Box::new(InMemory::new(Endpoint::new(handler())?))], config).await
    });
    let mut wire = wire_to(relay.idle_timeout(seconds(60))).await;
    let id = id_of(&wire.call(nap(1_800_000)).await);
    sleep(seconds(3000)).await;
    assert_eq!(text(&wire.call(get(&id)).await["result"]), "slept");
}

#[tokio::test(start_paused = true)]
async fn a_gateway_makes_tasks_of_a_server_that_has_none() {
    let gateway = Tasks::new(relay(probed().0)).always("ask");
    let client = connect(&Endpoint::new(gateway).unwrap(), shouting()).await;
    let id = start(&client, "ask", json!({"text": "hello"})).await;
    assert_eq!(client.wait_for_task(&id).await.unwrap().text(), "HELLO");
}

#[tokio::test]
async fn no_spelling_of_a_request_reaches_another_callers_task() {
    let received = Arc::new(Mutex::new(Vec::new()));
    let noted = received.clone();
    let server = handler().around(move |request, cx, next| {
        noted.lock().unwrap().extend(request.raw_params().map(|it| it.as_str().to_owned()));
        async move { next.call(request, cx).await }
    });
    let [owner, other] = two_callers(modern_relay(server)).await;
    let id = id_of(&owner.call(nap(600_000)).await);
    let send = async |http: &Http, mut message: Value, members: &str| {
        let method = message["method"].as_str().unwrap().to_owned();
        message = modern(message);
        message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = with_tasks();
        let text = message.to_string().replace(r#""HERE":0"#, &members.replace("ID", &id));
        let post = http
            .post_raw(text)
            .header("mcp-protocol-version", MODERN)
            .header("mcp-method", &method)
            .header("mcp-name", "other");
        post.send().await
    };
    let listening = request(5, "subscriptions/listen", json!({"HERE": 0}));
    for members in [
        r#""notifications":{"taskIds":[],"taskIds":["ID"]}"#,
        r#""notifications":{"taskIds":["ID"],"taskIds":[]}"#,
        r#""notifications":{"taskIds":[],"task\u0049ds":["ID"]}"#,
        r#""notifications":{"TaskIds":["ID"]}"#,
        r#""notifications":{},"notifications":{"taskIds":["ID"]}"#,
    ] {
        send(&other, listening.clone(), members).await;
    }
    for members in [r#""taskId":"other","taskId":"ID""#, r#""taskId":"ID","taskId":"other""#] {
        send(&other, request(2, "tasks/get", json!({"HERE": 0})), members).await;
    }
    let has_seen_it = || received.lock().unwrap().iter().any(|params| params.contains(&id));
    assert!(!has_seen_it(), "{received:?}");
    let _stream =
        send(&owner, listening, r#""notifications":{"taskIds":[],"taskIds":["ID"]}"#).await;
    eventually(has_seen_it).await;
}
