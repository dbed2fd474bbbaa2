//! The sealed request state of a stateless tool.

use std::time::Duration;

use mcp_core::{Endpoint, EndpointConfig, Error, ask::Form};
use mcp_test_support::{sample::Text, *};
use mcp_transports::Server;

fn server() -> Server {
    waiting_server().stateless("two")
}

fn waiting_server() -> Server {
    sample::server().tool("two", "", |cx, _: Value| async move {
        let secret = cx.remember("secret", async { Ok("swordfish".to_owned()) }).await?;
        let a = cx.ask("a", Form::<Text>::new("?")).await?.accepted().unwrap().text;
        let b = cx.ask("b", Form::<Text>::new("?")).await?.accepted().unwrap().text;
        Ok::<_, Error>(format!("{secret} {a} {b}"))
    })
}

async fn with(config: EndpointConfig) -> Wire {
    Wire::to_endpoint(Endpoint::with_config(server(), config).unwrap())
        .await
        .speaking_with(MODERN, all_capabilities())
        .await
}

fn keys(bytes: &[u8]) -> EndpointConfig {
    EndpointConfig::new().state_keys(bytes.iter().map(|byte| [*byte; 32].into()))
}

fn start() -> Value {
    call(1, "two", json!({"x": 1, "y": ["é"]}))
}

fn said(key: &str, text: &str) -> Value {
    json!({key: accept(json!({"text": text}))})
}

#[tokio::test]
async fn state_is_good_for_its_own_request_only() {
    let mut wire = with(EndpointConfig::new()).await;
    let asked = wire.call(start()).await;
    let state = asked["result"]["requestState"].as_str().unwrap();
    let flipped = format!(
        "{}{}{}",
        &state[..40],
        if &state[40..41] == "A" { "B" } else { "A" },
        &state[41..]
    );
    for altered in
        [json!(flipped), json!(state[..state.len() - 4]), json!(""), json!("é"), json!(5)]
    {
        let forged = json!({"result": {"requestState": altered}});
        assert_error(&wire.call(retry(start(), &forged, json!({}))).await, -32602, "requestState");
    }
    for other in
        [call(1, "two", json!({"x": 2, "y": ["é"]})), call(1, "sleep", json!({"x": 1, "y": ["é"]}))]
    {
        assert_error(&wire.call(retry(other, &asked, json!({}))).await, -32602, "other arguments");
    }
    let respelled = modern_with(
        retry(call(1, "two", json!("ARGUMENTS")), &asked, said("a", "1")),
        all_capabilities(),
    );
    let line = respelled.to_string().replace("\"ARGUMENTS\"", r#"{ "y": ["\u00e9"], "x": 1.0 }"#);
    assert!(wire.call_raw(line).await["result"]["inputRequests"]["b"].is_object());
}

#[tokio::test]
async fn an_answer_is_asked_for_again_if_missing_and_cannot_be_taken_back() {
    let mut wire = with(EndpointConfig::new()).await;
    let first = wire.call(start()).await;
    let again = wire.call(retry(start(), &first, said("other", "1"))).await;
    assert_eq!(again["result"]["inputRequests"], first["result"]["inputRequests"]);
    let second = wire.call(retry(start(), &again, said("a", "1"))).await;
    let answers =
        json!({"a": accept(json!({"text": "changed"})), "b": accept(json!({"text": "2"}))});
    assert_eq!(text(&wire.call(retry(start(), &second, answers)).await), "swordfish 1 2");

    let huge = said("a", &"x".repeat(1 << 20));
    assert_error(&wire.call(retry(start(), &first, huge)).await, -32603, "1048576 bytes");
    assert_error(&wire.call(retry(start(), &first, json!([]))).await, -32602, "inputResponses");
}

#[tokio::test]
async fn expired_state_is_refused() {
    let mut wire = with(EndpointConfig::new().answer_timeout(Duration::ZERO)).await;
    let asked = wire.call(start()).await;
    assert_error(&wire.call(retry(start(), &asked, json!({}))).await, -32602, "expired");
}

#[tokio::test]
async fn state_opens_under_any_key_of_the_ring_and_no_other() {
    let asked = with(keys(&[1, 2])).await.call(start()).await;
    for (config, opens) in [(keys(&[3, 1]), true), (keys(&[2]), false), (keys(&[]), false)] {
        let response = with(config).await.call(retry(start(), &asked, json!({}))).await;
        assert_eq!(response.get("result").is_some(), opens, "{response}");
    }
}

/// State that clients hold must open after an upgrade. Never change this sample; add another.
#[tokio::test]
async fn state_of_format_1_opens() {
    let stored = json!({"result": {"requestState": include_str!("state-format-1.txt").trim()}});
    let response = with(keys(&[1])).await.call(retry(start(), &stored, said("b", "new"))).await;
    assert_eq!(text(&response), "swordfish stored new");

    // Every tool had such state then, so it opens for one that now waits.
    let endpoint = Endpoint::with_config(waiting_server(), keys(&[1])).unwrap();
    let mut wire =
        Wire::to_endpoint(endpoint).await.speaking_with(MODERN, all_capabilities()).await;
    assert_eq!(
        text(&wire.call(retry(start(), &stored, said("b", "new"))).await),
        "swordfish stored new"
    );
}

#[tokio::test]
async fn its_answers_do_not_count_for_a_tool_that_has_stopped_remembering() {
    let forgetful = Server::new("s", "1").tool("two", "", |cx, _: Value| async move {
        cx.ask("a", Form::<Text>::new("Another price?")).await.map(drop)
    });
    let endpoint = Endpoint::with_config(forgetful, keys(&[1])).unwrap();
    let mut wire =
        Wire::to_endpoint(endpoint).await.speaking_with(MODERN, all_capabilities()).await;
    let stored = json!({"result": {"requestState": include_str!("state-format-1.txt").trim()}});
    let response = wire.call(retry(start(), &stored, json!({}))).await;
    assert_eq!(response["result"]["inputRequests"]["a"]["params"]["message"], "Another price?");
}
