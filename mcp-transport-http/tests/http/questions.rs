//! Questions over HTTP.

use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, ResponseMode};

use crate::serve;

fn ask() -> Value {
    call(1, "ask", json!({"text": "?"}))
}

#[tokio::test]
async fn a_legacy_question_comes_on_the_calls_stream_and_only_its_session_can_answer() {
    let server = serve(HttpConfig::new());
    let client = server.speaking_with(LEGACY, all_capabilities()).await;
    let other = server.speaking(LEGACY).await;
    let mut stream = client.post(ask()).send().await;
    let question = stream.next().await;
    for (sender, answer) in [(&other, "theirs"), (&client, "ours")] {
        assert_eq!(
            sender.post(response(&question, accept(json!({"text": answer})))).send().await.status,
            202
        );
    }
    assert_eq!(text(&stream.response().await), "ours");

    let mut stream = client.post(ask()).send().await;
    assert_eq!(client.post(response(&stream.next().await, json!(5))).send().await.status, 400);
    assert_error(&stream.response().await, -32603, "result must be an object");
}

#[tokio::test]
async fn a_legacy_client_that_cannot_be_reached_is_not_asked() {
    for (server, cause) in [
        (serve(HttpConfig::new().stateless(true)), "stateless"),
        (serve(HttpConfig::new().response_mode(ResponseMode::Json)), "response_mode"),
        (serve(HttpConfig::new()).with("accept", "application/json"), "Accept"),
    ] {
        assert_error(
            &server.speaking_with(LEGACY, all_capabilities()).await.call(ask()).await,
            -32600,
            cause,
        );

        let modern = server.speaking_with(MODERN, all_capabilities()).await;
        let answers = json!({"question": accept(json!({"text": "fine"}))});
        assert_eq!(
            text(&modern.call(retry(ask(), &modern.call(ask()).await, answers)).await),
            "fine"
        );
    }
}

#[tokio::test]
async fn a_missing_capability_is_400_for_a_modern_client() {
    serve(HttpConfig::new())
        .speaking(MODERN)
        .await
        .post(ask())
        .send()
        .await
        .assert_refused(400, -32021, "elicitation")
        .await;
}

#[tokio::test]
async fn a_stateless_server_promises_no_change_notifications() {
    let server = serve(HttpConfig::new().stateless(true));
    assert_eq!(
        server.call(initialize(LEGACY, json!({}))).await["result"]["capabilities"]["tools"],
        json!({})
    );
    assert_error(
        &server.call(request(1, "resources/subscribe", json!({"uri": "a:1"}))).await,
        -32600,
        "stateless",
    );
}

#[tokio::test]
async fn request_state_belongs_to_its_caller() {
    use axum::{Router, extract::Request, middleware::map_request};
    let endpoint = mcp_core::Endpoint::new(sample::server()).unwrap();
    let mcp = mcp_transport_http::StreamableHttp::new(endpoint, HttpConfig::new()).unwrap();
    let login = |mut request: Request| async {
        let caller = request
            .headers()
            .get("x-user")
            .map(|name| mcp_core::Caller::new(name.to_str().unwrap()));
        caller.map(|caller| request.extensions_mut().insert(caller));
        request
    };
    let nobody =
        Http::to_app(Router::new().nest_service("/mcp", mcp).layer(map_request(login))).await;
    let nobody = nobody.speaking_with(MODERN, all_capabilities()).await;
    let ada = nobody.with("x-user", "ada");
    let bob = nobody.with("x-user", "bob");
    let answered =
        retry(ask(), &ada.call(ask()).await, json!({"question": accept(json!({"text": "hers"}))}));
    for stranger in [bob, nobody] {
        assert_error(&stranger.call(answered.clone()).await, -32602, "another caller");
    }
    assert_eq!(text(&ada.call(answered).await), "hers");
}
