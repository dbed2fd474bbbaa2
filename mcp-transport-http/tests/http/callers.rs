//! Keys, the ownership of sessions, rate limits and hooks.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcp_core::{Caller, Endpoint, EndpointConfig, Notification};
use mcp_test_support::*;
use mcp_transport_http::{
    HttpConfig, StreamableHttp,
    auth::{Auth, Source},
};
use tokio::time::sleep;

use crate::serve;

fn keyed() -> HttpConfig {
    let tokens = [("a+key=", "ada"), ("new", "ada"), ("b", "bob"), ("", "empty")]
        .map(|(token, id)| (token, Caller::new(id)));
    HttpConfig::new().auth(Auth::tokens(tokens).sources([
        Source::bearer(),
        Source::header("X-Api-Key"),
        Source::query("apiKey"),
    ]))
}

fn whoami() -> Value {
    modern(call(1, "whoami", json!({})))
}

#[test]
fn one_token_for_two_callers_stops_start_up() {
    let auth = Auth::tokens([("same", Caller::new("ada")), ("same", Caller::new("bob"))]);
    let endpoint = Endpoint::new(sample::server()).unwrap();
    let service = StreamableHttp::new(endpoint, HttpConfig::new().auth(auth));
    assert_fails(service.map(drop), mcp_core::ErrorKind::Config, &["ada", "bob", "same token"]);
}

#[tokio::test]
async fn a_key_is_taken_from_the_first_source_that_has_one() {
    let server = serve(keyed());
    for (client, expected) in [
        (server.with("authorization", "Bearer a+key="), "ada"),
        (server.with("authorization", "bEARER   b"), "bob"),
        (server.with("authorization", "Basic abc").with("x-api-key", "b"), "bob"),
        (server.with("authorization", "Bearer ").path("/mcp?x=1&apiKey=a+key="), "ada"),
        (server.path("/mcp?APIKEY=a%2Bkey%3D"), "ada"),
        (server.with("x-api-key", "b").path("/mcp?apiKey=new"), "bob"),
    ] {
        assert_eq!(text(&client.call(whoami()).await), expected);
    }
}

#[tokio::test]
async fn no_key_or_a_refused_one_is_401_that_says_where_to_put_it() {
    let server = serve(keyed());
    for (client, is_refused) in [
        (server.path("/mcp?apiKey="), false),
        (server.with("authorization", "Bearer hunter2").with("x-api-key", "b"), true),
    ] {
        for outbound in [client.post(whoami()), client.request("GET"), client.request("DELETE")] {
            let answer = outbound.send().await;
            let challenge = answer.header("www-authenticate").unwrap();
            assert_eq!(
                (
                    answer.status,
                    challenge.starts_with("Bearer"),
                    challenge.contains("invalid_token")
                ),
                (401, true, is_refused)
            );
            let error = answer.response().await["error"].as_str().unwrap().to_owned();
            assert!(
                ["Authorization: Bearer", "X-Api-Key", "?apiKey="]
                    .iter()
                    .all(|part| error.contains(part))
                    && !error.contains("hunter2")
            );
        }
    }
    assert_eq!(
        server.with("origin", "http://localhost").request("OPTIONS").send().await.status,
        204
    );
}

#[tokio::test]
async fn a_check_that_fails_is_503_and_no_debug_output_has_the_key() {
    let auth = Auth::new(|key| async move {
        match key.expose() {
            "hunter2" => Ok(Some(Caller::new("ada").with(key))),
            other => Err(format!("no database for {other}").into()),
        }
    });
    let server = sample::server().tool("debug", "", |cx, ()| async move {
        let caller = cx.caller().unwrap();
        format!(
            "{cx:?} {caller:?} {:?} {:?}",
            caller.data::<mcp_transport_http::auth::Key>().unwrap(),
            cx.headers()
        )
    });
    let server = Http::to(server, HttpConfig::new().auth(auth)).speaking(MODERN).await;
    let shown =
        server.with("authorization", "Bearer hunter2").call(call(1, "debug", json!({}))).await;
    assert!(text(&shown).contains("ada") && !text(&shown).contains("hunter2"), "{shown}");
    let failed = server.with("authorization", "Bearer hunter3").post(whoami()).send().await;
    assert!(
        !failed
            .assert_refused(503, -31000, "could not be checked")
            .await
            .to_string()
            .contains("hunter3")
    );
    assert!(!format!("{:?}", keyed()).contains("a+key"));
}

#[tokio::test(start_paused = true)]
async fn a_session_serves_its_owner_under_any_key_and_nobody_else() {
    let ada = serve(keyed()).with("x-api-key", "a+key=").speaking(LEGACY).await;
    let mut stream =
        ada.post(with_progress(call(1, "count", json!({"to": 2, "ms": 1000})))).send().await;
    let event = stream.numbered().await.unwrap().0.unwrap();

    let bob = ada.with("x-api-key", "b");
    for outbound in [
        bob.post(echo(2, "")),
        bob.post(cancel(1)),
        bob.request("GET"),
        bob.request("GET").header("last-event-id", &event),
        bob.request("DELETE"),
    ] {
        outbound.send().await.assert_refused(404, -32600, "unknown").await;
    }
    assert_eq!(text(&stream.response().await), "done");
    assert_eq!(text(&ada.with("x-api-key", "new").call(call(2, "whoami", json!({}))).await), "ada");
}

#[tokio::test(start_paused = true)]
async fn each_caller_has_its_own_rate() {
    let server = serve(keyed().stateless(true).rate_limit(3, Duration::from_secs(30)));
    let ada = server.with("x-api-key", "new");
    let bob = server.with("x-api-key", "b");
    assert_eq!(ada.post(json!([echo(1, ""), echo(2, ""), echo(3, "")])).send().await.status, 200);
    let refused = ada.post(echo(4, "")).send().await;
    assert_eq!(refused.header("retry-after"), Some("10"));
    assert_eq!(refused.assert_refused(429, -31000, "rate_limit").await["id"], 4);
    assert_eq!(
        (ada.post(cancel(1)).send().await.status, bob.post(echo(1, "")).send().await.status),
        (202, 200)
    );
    sleep(Duration::from_secs(10)).await;
    assert_eq!(
        (ada.post(echo(5, "")).send().await.status, ada.post(echo(6, "")).send().await.status),
        (200, 429)
    );
}

#[tokio::test(start_paused = true)]
async fn hooks_see_each_session_open_and_close_once_and_can_use_it() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let sessions = Arc::new(Mutex::new(Vec::new()));
    let closed = log.clone();
    let opened = sessions.clone();
    let config = EndpointConfig::new()
        .on_session_close(|_| panic!("a faulty hook"))
        .on_session_open(move |session| opened.lock().unwrap().push(session.clone()))
        .on_session_close(move |info| {
            closed.lock().unwrap().push(format!(
                "{} {}",
                info.caller().unwrap().id(),
                info.age().as_secs()
            ))
        });
    let endpoint = Endpoint::with_config(sample::server(), config).unwrap();
    let server = Http::to_service(
        StreamableHttp::new(endpoint, keyed().session_idle_timeout(Duration::from_secs(60)))
            .unwrap(),
    );
    let ada = server.with("x-api-key", "new");
    let bob = server.with("x-api-key", "b");
    let first = ada.speaking(LEGACY).await;
    let deleted = bob.speaking(LEGACY).await;
    let _expired = ada.speaking(LEGACY).await;
    ada.call(whoami()).await;

    let session = sessions.lock().unwrap()[0].clone();
    let mut stream = first.get().await;
    assert_eq!(session.info().protocol_version().unwrap().as_str(), LEGACY);
    session.notify(Notification::new("hello", &()).unwrap()).await.unwrap();
    assert_eq!(stream.next().await["method"], "hello");
    session.close().await.unwrap();
    assert_eq!(first.post(echo(1, "")).send().await.status, 404);

    deleted.request("DELETE").send().await;
    sleep(Duration::from_secs(100)).await;
    assert_eq!(
        (log.lock().unwrap().join(", "), sessions.lock().unwrap().len()),
        ("ada 0, bob 0, ada 60".into(), 3)
    );
}
