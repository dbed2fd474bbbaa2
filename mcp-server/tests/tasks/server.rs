//! What a server with tasks says on the wire.

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_task_reports_its_progress_keeps_its_result_and_expires() {
    let mut wire = wire_to(handler().poll_interval(seconds(2))).await;
    let discovered = wire.call(request(1, "server/discover", json!({}))).await;
    assert_eq!(discovered["result"]["capabilities"]["extensions"][Task::EXTENSION], json!({}));

    let made = wire.call(call(1, "count", json!({"to": 3, "ms": 1000}))).await;
    let (id, task) = (id_of(&made), &made["result"]);
    assert_eq!(
        [&task["status"], &task["ttlMs"], &task["pollIntervalMs"]],
        [&json!("working"), &json!(3_600_000), &json!(2000)]
    );
    assert_eq!(id.len(), 32);

    sleep(Duration::from_millis(2500)).await;
    let polled = wire.call(get(&id)).await;
    assert_eq!(
        [&polled["result"]["resultType"], &polled["result"]["statusMessage"]],
        ["complete", "2 of 3"]
    );
    assert_eq!(text(&reaches(async |it| wire.call(it).await, &id, "completed").await), "done");

    sleep(HOUR - seconds(1)).await;
    wire.call(stop(&id)).await;
    assert_eq!(text(&wire.call(get(&id)).await["result"]), "done");
    sleep(seconds(2)).await;
    for request in [get(&id), stop(&id), update(&id, "a", "b"), get("never made")] {
        assert_error(&wire.call(request).await, -32602, "unknown, or has expired");
    }
}

#[tokio::test]
async fn a_caller_without_the_extension_gets_the_plain_result_or_is_told_what_it_lacks() {
    for revision in REVISIONS {
        // A legacy caller has no tasks, whatever it declares.
        let declared = if revision == MODERN { json!({}) } else { with_tasks() };
        let mut wire = Wire::to(handler()).await.speaking_with(revision, declared).await;
        assert_eq!(text(&wire.call(echo(1, "plain")).await), "plain");
        let (refusal, poll) =
            (wire.call(call(1, "long", json!({}))).await, wire.call(get("1")).await);
        if revision == MODERN {
            for refusal in [refusal, poll, wire.call(listen(&["1"])).await] {
                assert_error(&refusal, -32021, "tasks extension");
                let required = &refusal["error"]["data"]["requiredCapabilities"];
                assert_eq!(*required, json!({"extensions": {Task::EXTENSION: {}}}));
            }
        } else {
            assert!(refusal.to_string().contains("tasks extension"), "{refusal}");
            assert_eq!(poll["error"]["code"], -32601);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_becomes_a_task_when_its_time_has_come_and_runs_once() {
    let (server, probe) = probed();
    let mut wire = wire_to(Tasks::new(server).after("count", seconds(5))).await;
    let count = |to| with_progress(call(1, "count", json!({"to": to, "ms": 2000})));
    let quick = wire.converse(count(2), |_| json!({})).await;
    assert_eq!((quick.len(), text(&quick[2])), (3, "done"));

    let began = Instant::now();
    let slow = wire.converse(count(4), |_| json!({})).await;
    assert_eq!((slow.len(), began.elapsed()), (3, seconds(5)));
    assert_eq!(slow[2]["result"]["statusMessage"], "2 of 4");
    assert_eq!(
        text(&reaches(async |it| wire.call(it).await, &id_of(&slow[2]), "completed").await),
        "done"
    );
    probe.reaches(2, 2, 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_tools_failure_completes_its_task_and_a_panic_fails_it() {
    let server = probed().0.tool("late", "", |cx: Context, Text { text }| async move {
        tasks::start(&cx).await?;
        assert_ne!(text, "panic", "a secret");
        Err::<(), _>(Error::other(text))
    });
    let server =
        server.tool("hidden", "", |_, ()| async {}).filter_tools(|_, tool| tool.name != "hidden");
    let mut wire = wire_to(as_tasks(server).on_demand("late").always("hidden")).await;
    let id = id_of(&wire.call(call(1, "late", json!({"text": "the disk is full"}))).await);
    assert_tool_error(
        &reaches(async |it| wire.call(it).await, &id, "completed").await,
        "disk is full",
    );

    let id = id_of(&wire.call(call(1, "late", json!({"text": "panic"}))).await);
    let failed = reaches(async |it| wire.call(it).await, &id, "failed").await;
    assert_eq!(failed["error"]["code"], -32603);
    assert!(!failed.to_string().contains("secret"));

    // What fails at once is no task.
    assert_tool_error(&wire.call(call(1, "echo", json!({}))).await, "text");
    assert_error(&wire.call(call(1, "hidden", json!({}))).await, -32602, "hidden");
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_is_not_named_is_told_why_it_cannot_start() {
    let server = Server::new("s", "1")
        .tool("t", "", |cx: Context, ()| async move { tasks::start(&cx).await.map(drop) });
    let response = wire_to(Tasks::new(server)).await.call(call(1, "t", json!({}))).await;
    assert!(response.to_string().contains("Tasks::on_demand"), "{response}");
}

#[tokio::test(start_paused = true)]
async fn questions_are_answered_one_by_one_and_other_keys_are_ignored() {
    let (mut wire, first) = (wire_to(handler()).await, call(1, "interview", json!({})));
    let asked = wire.call(first.clone()).await;
    assert_eq!(asked["result"]["resultType"], "input_required");
    let id =
        id_of(&wire.call(retry(first, &asked, json!({"a": accept(json!({"text": "1"}))}))).await);

    let open = async |wire: &mut Wire| {
        let task = reaches(async |it| wire.call(it).await, &id, "input_required").await;
        task["inputRequests"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(open(&mut wire).await, ["b", "c"]);
    for (key, text) in [("c", "3"), ("c", "again"), ("d", "too early")] {
        assert_eq!(wire.call(update(&id, key, text)).await["result"]["resultType"], "complete");
    }
    assert_eq!(open(&mut wire).await, ["b"]);
    assert_error(&wire.call(update(&id, "b", &"x".repeat(1 << 20))).await, -32602, "bytes");
    let malformed = request(
        4,
        "tasks/update",
        json!({"taskId": id, "inputResponses": {"b": {"action": "zz"}}}),
    );
    assert_error(&wire.call(malformed).await, -32602, "Invalid answer");
    wire.call(update(&id, "b", "2")).await;
    assert_eq!(open(&mut wire).await, ["d"]);
    wire.call(update(&id, "d", "4")).await;
    assert_eq!(text(&reaches(async |it| wire.call(it).await, &id, "completed").await), "1 2 3 4");
}

#[tokio::test(start_paused = true)]
async fn a_task_outlives_its_connection_and_only_its_own_cancellation_stops_it() {
    let (server, probe) = probed();
    let endpoint = Endpoint::new(as_tasks(server)).unwrap();
    let open = async || {
        Wire::to_endpoint(endpoint.clone()).await.speaking_with(MODERN, with_tasks()).await
    };
    let mut first = open().await;
    let id = id_of(&first.call(nap(100_000)).await);
    first.send(cancel(1)).await;
    first.finish().await;
    sleep(seconds(50)).await;
    probe.reaches(1, 0, 0).await;

    let mut second = open().await;
    assert_eq!(second.call(get(&id)).await["result"]["status"], "working");
    second.call(stop(&id)).await;
    assert_eq!(second.call(get(&id)).await["result"]["status"], "cancelled");
    probe.reaches(1, 0, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_listener_hears_of_its_tasks_beside_the_servers_changes() {
    let server = probed().0;
    let mut wire = wire_to(as_tasks(server.clone())).await;
    let id = id_of(&wire.call(call(1, "count", json!({"to": 2, "ms": 1000}))).await);
    let mut listening = listen(&[&id, "never made"]);
    listening["params"]["notifications"]["toolsListChanged"] = true.into();
    let agreed = wire.call(listening).await;
    assert_eq!(
        agreed["params"]["notifications"],
        json!({"taskIds": [id], "toolsListChanged": true})
    );

    for (status, message) in
        [("working", Value::Null), ("working", "1 of 2".into()), ("completed", Value::Null)]
    {
        let heard = wire.next().await;
        let task = &heard["params"];
        assert_eq!(
            [&heard["method"], &task["taskId"], &task["status"]],
            ["notifications/tasks", &id, status]
        );
        assert_eq!(task["statusMessage"], message);
        assert_eq!(task["_meta"]["io.modelcontextprotocol/subscriptionId"], 5);
    }
    server.announce(mcp_core::Change::Tools);
    assert_eq!(wire.next().await["method"], "notifications/tools/list_changed");
}

#[tokio::test]
async fn to_another_identity_a_task_does_not_exist() {
    let [owner, other] = two_callers(handler()).await;
    let id = id_of(&owner.call(call(1, "ask", json!({"text": "?"}))).await);
    for request in [get(&id), stop(&id), update(&id, "question", "theirs")] {
        assert_error(&other.call(request).await, -32602, "unknown, or has expired");
    }
    let agreed = other.post(listen(&[&id])).send().await.next().await;
    assert!(!agreed.to_string().contains(&id), "{agreed}");

    reaches(async |it| owner.call(it).await, &id, "input_required").await;
    owner.call(update(&id, "question", "mine")).await;
    assert_eq!(text(&reaches(async |it| owner.call(it).await, &id, "completed").await), "mine");

    let id = id_of(&other.call(call(1, "whoami", json!({}))).await);
    assert_eq!(text(&reaches(async |it| other.call(it).await, &id, "completed").await), "b");
    let misrouted = other.post(get(&id)).header("mcp-name", "another").send().await;
    misrouted.assert_refused(400, -32020, "Mcp-Name").await;
}

#[tokio::test]
async fn middleware_asks_and_edits_on_either_side_of_tasks() {
    fn asking(handler: impl Handler, key: &'static str) -> impl Handler {
        handler.around(move |request, cx, next| async move {
            if request.name().as_deref() == Some("interview") {
                assert_eq!(
                    cx.ask(key, Form::<Text>::new(key)).await?.accepted().unwrap().text,
                    key.to_uppercase()
                );
            }
            next.call(request, cx).await
        })
    }
    for way in WAYS {
        let handler = asking(as_tasks(asking(probed().0, "inner")), "outer");
        let client = client_of(handler, way, shouting()).await;
        assert_eq!(client.call_tool("interview", ()).await.unwrap().text(), "A B C D", "{way:?}");
    }
}
