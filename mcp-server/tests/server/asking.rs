//! Questions to the client, written once for both eras.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use mcp_core::{
    Context, Error, Handler, Reply,
    ask::{Form, Link, Roots},
    protocol::{CreateMessageParams, Resource, Tool},
};
use mcp_test_support::{sample::Text, *};
use mcp_transports::Server;

fn answer(question: &Value) -> Value {
    match question["method"].as_str().unwrap() {
        "roots/list" => json!({"roots": [{"uri": "file:///work"}]}),
        "sampling/createMessage" => {
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}})
        }
        _ => {
            accept(json!({"text": question["params"]["message"].as_str().unwrap().to_uppercase()}))
        }
    }
}

async fn form(cx: &Context, key: &str) -> Result<String, Error> {
    Ok(cx.ask(key, Form::<Text>::new(key)).await?.accepted().unwrap().text)
}

async fn outcome(handler: impl Handler, revision: &str, request: Value) -> Value {
    let mut wire = Wire::to(handler).await.speaking_with(revision, all_capabilities()).await;
    wire.converse(request, answer).await.pop().unwrap()
}

#[tokio::test]
async fn a_handler_runs_once_in_both_eras() {
    for revision in ["2025-06-18", LEGACY, MODERN] {
        let entries = Arc::new(AtomicU32::new(0));
        let effects = Arc::new(AtomicU32::new(0));
        let server = Server::new("s", "1").state((entries.clone(), effects.clone())).tool(
            "t",
            "",
            |cx, ()| async move {
                let (entries, effects) = cx.state::<(Arc<AtomicU32>, Arc<AtomicU32>)>()?;
                entries.fetch_add(1, SeqCst);
                let ticket =
                    cx.remember("ticket", async { Ok(effects.fetch_add(1, SeqCst) + 100) }).await?;
                let (first, model, roots) = tokio::try_join!(
                    form(&cx, "a"),
                    cx.ask("model", CreateMessageParams::prompt("?", 9)),
                    cx.ask("roots", Roots),
                )?;
                let model = model.content.text();
                Ok::<_, Error>(format!(
                    "{ticket} {first} {model} {} {}",
                    roots[0].uri,
                    form(&cx, "b").await?
                ))
            },
        );
        assert_eq!(
            text(&outcome(server, revision, call(1, "t", json!({}))).await),
            "100 A hi file:///work B"
        );
        assert_eq!((entries.load(SeqCst), effects.load(SeqCst)), (1, 1), "{revision}");
    }
}

#[tokio::test]
async fn tools_prompts_and_resources_ask_and_no_other_method_does() {
    use anyhow::Context as _;
    let server = Server::new("s", "1")
        .tool("anyhow", "", |cx, ()| async move { form(&cx, "a").await.context("while asking") })
        .tool("string", "", |cx, ()| async move {
            form(&cx, "a").await.map_err(|error| format!("oh: {error}"))
        })
        .tool(
            "reworded",
            "",
            |cx, ()| async move { form(&cx, "a").await.or(Err("something else")) },
        )
        .prompt("p", "", |cx, ()| async move { form(&cx, "a").await })
        .resource(Resource::new("a:b", "b"), |cx| async move { form(&cx, "a").await })
        .method("x/y", |cx, ()| async move { Ok(Text { text: form(&cx, "a").await? }) });
    for revision in [LEGACY, MODERN] {
        let run = |request| outcome(server.clone(), revision, request);
        assert_eq!(text(&run(call(1, "anyhow", json!({}))).await), "A");
        assert_eq!(text(&run(call(1, "string", json!({}))).await), "A");
        assert_eq!(text(&run(call(1, "reworded", json!({}))).await), "A");
        assert_eq!(
            run(request(1, "prompts/get", json!({"name": "p"}))).await["result"]["messages"][0]["content"]
                ["text"],
            "A"
        );
        assert_eq!(
            run(request(1, "resources/read", json!({"uri": "a:b"}))).await["result"]["contents"][0]
                ["text"],
            "A"
        );
        assert_error(&run(request(1, "x/y", json!({}))).await, -32603, "Only tools");
    }
    let mut wire = Wire::to(server).await.speaking(MODERN).await;
    assert_error(&wire.call(call(1, "anyhow", json!({}))).await, -32021, "elicitation");
}

#[tokio::test]
async fn a_client_that_cannot_be_asked_fails_at_once_with_the_reason() {
    let server = sample::server()
        .tool("link", "", |cx, ()| async move {
            cx.ask("k", Link::new("Pay", "https://pay.example")).await.map(drop)
        })
        .tool("roots", "", |cx, ()| async move { cx.ask("k", Roots).await.map(drop) })
        .tool("agent", "", |cx, ()| async move {
            cx.ask("k", CreateMessageParams::prompt("?", 9).tools([Tool::new("t")])).await.map(drop)
        })
        .tool("careful", "", |cx, ()| async move { cx.can_ask(&Roots).to_string() });
    for revision in [LEGACY, MODERN] {
        for (tool, declared, required) in [
            ("ask", json!({}), json!({"elicitation": {"form": {}}})),
            ("ask", json!({"elicitation": {"url": {}}}), json!({"elicitation": {"form": {}}})),
            ("link", json!({"elicitation": {}}), json!({"elicitation": {"url": {}}})),
            ("roots", json!({"sampling": {}}), json!({"roots": {}})),
            ("agent", json!({"sampling": {}}), json!({"sampling": {"tools": {}}})),
        ] {
            let mut wire = Wire::to(server.clone()).await.speaking_with(revision, declared).await;
            let response = wire.call(call(1, tool, json!({"text": "?"}))).await;
            assert_error(&response, -32021, "capability");
            assert_eq!(response["error"]["data"]["requiredCapabilities"], required);
            assert_eq!(text(&wire.call(call(2, "careful", json!({}))).await), "false");
        }
    }
    for (revision, tool, cause) in [
        ("2025-03-26", "ask", "no forms"),
        ("2025-06-18", "link", "no links"),
        ("2025-06-18", "agent", "no tools"),
    ] {
        assert_error(
            &outcome(server.clone(), revision, call(1, tool, json!({"text": "?"}))).await,
            -32600,
            cause,
        );
    }
    for (revision, has_id) in [(LEGACY, true), (MODERN, false)] {
        let mut wire =
            Wire::to(server.clone()).await.speaking_with(revision, all_capabilities()).await;
        let heard = wire.converse(call(1, "link", json!({})), |question| {
            assert_eq!(
                (&question["params"]["url"], question["params"]["elicitationId"].is_string()),
                (&json!("https://pay.example"), has_id)
            );
            json!({"action": "accept"})
        });
        assert_eq!(heard.await[1]["result"]["content"], json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_question_never_hangs_its_call() {
    let mut wire = Wire::to(sample::server()).await.speaking_with(LEGACY, all_capabilities()).await;
    let ask = || call(1, "ask", json!({"text": "?"}));

    let question = wire.call(ask()).await;
    let refusal =
        json!({"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "busy"}});
    assert_error(&wire.call(refusal).await, -32603, "busy");

    let question = wire.call(ask()).await;
    assert_error(
        &wire.call(response(&question, accept(json!({"text": 5})))).await,
        -32602,
        "text: invalid type",
    );

    let question = wire.call(ask()).await;
    assert_eq!(wire.call(cancel(1)).await, cancel(question["id"].clone()));

    let question = wire.call(ask()).await;
    tokio::time::sleep(std::time::Duration::from_secs(601)).await;
    assert_eq!(wire.next().await, cancel(question["id"].clone()));
    assert_error(&wire.next().await, -32603, "answer_timeout");

    wire.call(ask()).await;
    assert_error(&wire.finish().await[0], -32603, "session ended");
}

#[tokio::test]
async fn a_hand_written_input_required_result_works_in_both_eras() {
    let handler = || {
        sample::server().around(|request, cx, next| async move {
            let params: Value = request.params()?;
            match (request.name(), params["requestState"].as_str()) {
                (None, _) => next.call(request, cx).await,
                (_, None) => Reply::new(&json!({"resultType": "input_required", "requestState": "mine", "inputRequests": {"k": {"method": "roots/list"}}})),
                (_, Some(state)) => Reply::new(&json!({"content": [{"type": "text", "text": format!("{state} {}", params["inputResponses"]["k"]["roots"][0]["uri"])}]})),
            }
        })
    };
    for revision in [LEGACY, MODERN] {
        assert_eq!(text(&outcome(handler(), revision, echo(1, "")).await), "mine \"file:///work\"");
        assert_error(
            &Wire::to(handler()).await.speaking(revision).await.call(echo(1, "")).await,
            -32021,
            "roots",
        );
    }
}

#[tokio::test]
async fn a_handler_that_never_stops_asking_is_stopped() {
    let server = Server::new("s", "1")
        .tool("t", "", |cx, ()| async move { while form(&cx, "again").await.is_ok() {} });
    assert_error(
        &outcome(server, LEGACY, call(1, "t", json!({}))).await,
        -32603,
        "10000 questions",
    );

    let returning = sample::server().around(|request, cx, next| async move {
        match request.name() {
            Some(_) => Reply::new(&json!({"resultType": "input_required", "inputRequests": {"k": {"method": "roots/list"}}})),
            None => next.call(request, cx).await,
        }
    });
    assert_error(&outcome(returning, LEGACY, echo(1, "")).await, -32603, "64 rounds");
}
