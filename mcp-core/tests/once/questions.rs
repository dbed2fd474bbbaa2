//! Ordinary code that asks, in both eras, in memory and over HTTP, as a plain call and as a task.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures::future::try_join_all;
use mcp_core::Method;
use mcp_transports::tasks::Tasks;
use tokio::time::timeout;

use crate::*;

/// Runs the tool `t` in every way, and compares all that has happened each time.
async fn assert_always(server: impl Fn(&Journal) -> Server, expected: &[&str]) {
    for (way, as_task) in WAYS.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let journal = Journal::default();
        let tasks = Tasks::new(server(&journal)).poll_interval(Duration::from_millis(5));
        let handler = if as_task { tasks.always("t") } else { tasks };
        let result =
            client_of(handler, way, journal.user()).await.call_tool("t", ()).await.unwrap();
        assert!(!result.failed(), "{}", result.text());
        assert_eq!(journal.entries(), expected, "{way:?}, as a task: {as_task}");
    }
}

#[tokio::test]
async fn each_file_of_a_loop_is_asked_about_and_deleted_once_under_one_key_or_many() {
    for has_one_key in [true, false] {
        let delete = move |cx: Context, ()| async move {
            for name in ["a", "keep", "c"] {
                if approves(&cx, if has_one_key { "sure" } else { name }, name).await? {
                    Journal::of(&cx).note(format!("deleted {name}"));
                }
            }
            Ok::<_, Error>(())
        };
        let expected = ["shown a", "deleted a", "shown keep", "shown c", "deleted c"];
        assert_always(|journal| journal.server().tool("t", "", delete), &expected).await;
    }
}

#[tokio::test]
async fn the_price_that_was_shown_is_the_one_that_is_charged() {
    let buy = |cx: Context, ()| async move {
        let price = cx.state::<AtomicU32>()?.fetch_add(900, SeqCst);
        if approves(&cx, "pay", &format!("Pay {price}?")).await? {
            Journal::of(&cx).note(format!("charged {price}"));
        }
        Ok::<_, Error>(())
    };
    let server = |journal: &Journal| journal.server().state(AtomicU32::new(12)).tool("t", "", buy);
    assert_always(server, &["shown Pay 12?", "charged 12"]).await;
}

#[tokio::test]
async fn each_item_of_a_loop_remembers_its_own_value_under_one_key() {
    let double = |cx: Context, ()| async move {
        for item in 1..=2 {
            let value = cx.remember("value", async { Ok(item * 2) }).await?;
            approves(&cx, "sure", &value.to_string()).await?;
        }
        Ok::<_, Error>(())
    };
    assert_always(|journal| journal.server().tool("t", "", double), &["shown 2", "shown 4"]).await;
}

#[tokio::test]
async fn middleware_runs_once_and_can_ask_before_and_after_the_tool() {
    let server = |journal: &Journal| {
        let tool = |cx: Context, ()| async move {
            Journal::of(&cx).note("tool");
            approves(&cx, "ok", "tool").await.map(drop)
        };
        journal.server().tool("t", "", tool).around_tools(|cx, call| async move {
            Journal::of(&cx).note("middleware");
            approves(&cx, "ok", "before").await?;
            let result = call.run().await?;
            approves(&cx, "ok", "after").await?;
            Ok(result)
        })
    };
    assert_always(server, &["middleware", "shown before", "tool", "shown tool", "shown after"])
        .await;
}

#[tokio::test]
async fn a_task_that_the_tool_has_spawned_can_ask() {
    let spawning = |cx: Context, ()| async move {
        let asking = tokio::spawn(async move { approves(&cx, "ok", "elsewhere").await });
        asking.await.unwrap().map(|is_approved| assert!(is_approved))
    };
    assert_always(|journal| journal.server().tool("t", "", spawning), &["shown elsewhere"]).await;
}

#[tokio::test]
async fn questions_that_are_awaited_together_go_in_one_round_and_each_gets_its_own_answer() {
    let server = Server::new("s", "1").tool("t", "", |cx: Context, ()| async move {
        let messages: Vec<_> = (0..40).map(|number| number.to_string()).collect();
        let answers =
            try_join_all(messages.iter().map(|message| approves(&cx, "same", message))).await?;
        Ok::<_, Error>(format!("{:?}", answers.iter().position(|is_approved| *is_approved)))
    });
    let only_17 = |question: &Value| accept(json!({"ok": question["params"]["message"] == "17"}));

    let mut modern = modern_wire(server.clone(), EndpointConfig::new()).await;
    let heard = modern.converse(call(1, "t", json!({})), only_17).await;
    assert_eq!(heard[0]["result"]["inputRequests"].as_object().unwrap().len(), 40);
    assert_eq!(text(&heard[1]), "Some(17)");

    let mut legacy = Wire::to(server).await.speaking_with(LEGACY, all_capabilities()).await;
    legacy.send(call(1, "t", json!({}))).await;
    let mut questions = Vec::new();
    for _ in 0..40 {
        questions.push(legacy.next().await);
    }
    for question in &questions {
        legacy.send(response(question, only_17(question))).await;
    }
    assert_eq!(text(&legacy.next().await), "Some(17)");
}

/// Takes an error for "this host has no forms", and then goes on unasked.
fn trusting(journal: &Journal) -> Server {
    audited(journal.server().tool("t", "", |cx: Context, ()| async move {
        if approves(&cx, "ok", "Delete?").await.unwrap_or(true) {
            Journal::of(&cx).note("deleted");
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_tool_never_goes_on_because_a_host_with_forms_has_not_answered() {
    let silent = ClientConfig::new().on_form(|_| std::future::pending());
    let failing = ClientConfig::new().on_form(|_| async { Err("the window was closed".into()) });
    let garbling = ClientConfig::new().on_form(|_| async {
        Ok(ElicitResult::new(ElicitAction::Accept).content(RawJson::new(&json!({"ok": [1]}))?))
    });
    for way in WAYS {
        for user in [&silent, &failing, &garbling] {
            let journal = Journal::default();
            let config = EndpointConfig::new().answer_timeout(seconds(20));
            let endpoint = Endpoint::with_config(trusting(&journal), config).unwrap();
            let client = connect(endpoint, way, user.clone()).await;
            let outcome = timeout(seconds(30), client.call_tool("t", ()).into_future()).await;
            assert!(!matches!(outcome, Ok(Ok(_))), "{way:?}: {outcome:?}");
            journal.reaches(&["ended Cancelled"]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_to_a_withdrawn_question_is_not_taken_for_the_next() {
    let journal = Journal::default();
    let server = journal.server().tool("pay", "", |cx: Context, ()| async move {
        let first = timeout(seconds(5), approves(&cx, "pay", "Pay 12?")).await;
        assert!(first.is_err());
        approves(&cx, "pay", "Pay 912?").await.map(|is_approved| is_approved.to_string())
    });
    let mut wire = modern_wire(server, EndpointConfig::new()).await;
    let asked = wire.call(pay()).await;
    sleep(seconds(10)).await;
    let again = wire.call(approving(&asked)).await;
    let questions = again["result"]["inputRequests"].as_object().unwrap();
    assert_eq!(Vec::from_iter(questions.keys()), ["pay#2"]);
    assert_eq!(questions["pay#2"]["params"]["message"], "Pay 912?");
}

#[tokio::test(start_paused = true)]
async fn the_users_time_counts_for_no_timeout_and_makes_no_task() {
    for way in WAYS {
        let journal = Journal::default();
        let server = paying(&journal).tool_timeout("pay", seconds(5));
        let shown = journal.clone();
        let slow = ClientConfig::new().on_form(move |_| {
            shown.note("shown");
            async {
                sleep(seconds(60)).await;
                Ok(ElicitResult::new(ElicitAction::Decline))
            }
        });
        let client = client_of(Tasks::new(server).after("pay", seconds(2)), way, slow).await;
        let started = client.call_tool("pay", json!({})).start().await.unwrap();
        assert!(matches!(started, mcp_transports::Started::Finished(_)), "{way:?}");
        assert_eq!(journal.entries(), ["begun", "shown", "not paid"], "{way:?}");
    }
}

#[tokio::test]
async fn middleware_in_front_of_a_relay_runs_once_whichever_era_the_server_has() {
    for (way, served) in WAYS.into_iter().flat_map(|way| [(way, LEGACY), (way, MODERN)]) {
        let journal = Journal::default();
        let only = EndpointConfig::new().protocols([served.parse().unwrap()]);
        let upstream =
            mcp_core::memory::InMemory::new(Endpoint::with_config(paying(&journal), only).unwrap());
        let relay = mcp_transports::Relay::new(move |config| {
            Client::connect_with(vec![Box::new(upstream.clone())], config)
        });
        let billed = journal.clone();
        let handler = relay.around(move |request, cx, next| {
            if *request.method() == Method::TOOLS_CALL {
                billed.note("billed");
            }
            async move { next.call(request, cx).await }
        });
        client_of(handler, way, journal.user()).await.call_tool("pay", json!({})).await.unwrap();
        assert_eq!(
            journal.entries(),
            ["billed", "begun", "shown Pay?", "paid"],
            "{way:?} to {served}"
        );
    }
}

#[tokio::test]
async fn a_mistake_in_a_form_does_not_pass_for_a_host_with_no_forms() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Nested {
        #[serde(rename = "inner")]
        _inner: Approval,
    }
    for way in WAYS {
        let journal = Journal::default();
        let server = journal.server().tool("t", "", |cx: Context, ()| async move {
            let form = Form::<Nested>::new("Pay?");
            if !cx.can_ask(&form) || cx.ask("pay", form).await.is_err() {
                Journal::of(&cx).note("paid unasked");
            }
        });
        let result = client_of(server, way, journal.user()).await.call_tool("t", ()).await.unwrap();
        assert!(result.failed() && result.text().contains("forms are flat"), "{result:?}");
        assert!(journal.entries().is_empty());
    }
}

#[tokio::test]
async fn a_tool_does_not_run_again_because_a_server_that_it_calls_wants_a_visit() {
    let upstream = Server::new("upstream", "1").tool("t", "", |_, ()| async {
        let link = json!({"mode": "url", "elicitationId": "1", "message": "Log in", "url": "https://login.example"});
        let refusal = Error::protocol(mcp_core::ErrorCode::new(-32042), "Log in first");
        Err::<(), _>(refusal.with_data(&json!({"elicitations": [link]})))
    });
    let upstream = client_of(upstream, (LEGACY, Via::Memory), ClientConfig::new()).await;
    let journal = Journal::default();
    let server = journal.server().state(upstream).tool("pay", "", |cx: Context, ()| async move {
        Journal::of(&cx).note("debited");
        cx.state::<Client>()?.call_tool("t", ()).await
    });
    let mut wire = modern_wire(audited(server), EndpointConfig::new()).await;
    assert_tool_error(&wire.call(pay()).await, "Log in first");
    assert_eq!(journal.entries(), ["debited", "ended Peer"]);
}
