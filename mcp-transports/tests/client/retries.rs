//! What is sent again, when, and what never is.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use axum::response::{IntoResponse, Response};
use futures::{StreamExt, channel::mpsc, stream};
use mcp_test_support::*;

use crate::{connect, script::*};

fn rpc_error(code: i64, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": message}}).to_string()
}

fn busy(status: u16, wait: &str) -> Response {
    ([("retry-after", wait), ("date", "Sun, 06 Nov 1994 08:49:37 GMT")], plain(status, "busy"))
        .into_response()
}

#[tokio::test]
async fn a_forgotten_session_is_known_by_the_words_of_any_sdk() {
    for (status, body) in [
        (400, rpc_error(-32000, "Bad Request: Server not initialized")),
        (400, rpc_error(-32602, "Invalid session ID")),
        (400, "No active session".into()),
        (400, "No valid session.".into()),
        (400, "\"Session ID not found.\"".into()),
        (400, "No transport found for sessionId".into()),
        (400, r#"{"error":"SESSION_EXPIRED"}"#.into()),
        (400, "Unknown Mcp-Session-Id: 550e8400-e29b-41d4-abcd-446655440000".into()),
        (404, rpc_error(-32601, "Session not found")),
        (410, String::new()),
        (401, "Unauthorized".into()),
    ] {
        let said = body.clone();
        let script = Script::on("tools/call", move |seen| match seen.header("mcp-session-id") {
            Some("s0") => plain(status, &said),
            _ => seen.usual(),
        })
        .await;
        let outcome = connect(&script.url).await.unwrap().call_tool("any", ()).await;
        assert_eq!(outcome.unwrap_or_else(|error| panic!("{body}: {error}")).text(), "usual");
    }
}

#[tokio::test]
async fn other_words_count_if_a_ping_gets_them_too() {
    let script = Script::start(|seen| match (seen.what.as_str(), seen.header("mcp-session-id")) {
        ("tools/call" | "ping", Some("s0")) => plain(400, "We lost track of your session, sorry"),
        _ => seen.usual(),
    })
    .await;
    assert_eq!(
        connect(&script.url).await.unwrap().call_tool("any", ()).await.unwrap().text(),
        "usual"
    );
}

#[tokio::test]
async fn a_refusal_that_may_be_a_tools_own_is_reported_and_keeps_the_session() {
    let answering = |message| {
        json!({"jsonrpc": "2.0", "id": 3, "error": {"code": -32603, "message": message}})
            .to_string()
    };
    for (status, body) in [
        (400, "Invalid checkout session ID".into()),
        (400, "Database not initialized".into()),
        (500, "Session store is down".into()),
        (404, rpc_error(-32601, "Method not found")),
        (404, answering("Order 17 not found")),
        (410, answering("The order is gone")),
        (400, answering("Session 17 not found")),
        (401, answering("The shop refused its token")),
        (502, "Bad gateway".into()),
        (503, "Unavailable".into()),
        (429, "Slow down".into()),
    ] {
        let script = Script::on("tools/call", move |_| plain(status, &body)).await;
        let error = connect(&script.url).await.unwrap().call_tool("pay", ()).await.unwrap_err();
        assert_eq!(error.status(), Some(status));
        assert_eq!(
            ["tools/call", "initialize"].map(|what| script.seen(what).len()),
            [1, 1],
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_401_in_the_new_session_too_is_reported() {
    let script = Script::on("tools/call", |_| plain(401, "no entry")).await;
    let error = connect(&script.url).await.unwrap().call_tool("any", ()).await.unwrap_err();
    assert_eq!((error.status(), script.seen("tools/call").len()), (Some(401), 2));
    assert!(error.to_string().contains("no entry"), "{error}");
}

#[tokio::test]
async fn retry_after_is_waited_out_at_each_step() {
    let check = async |(what, status, wait): (&'static str, u16, &'static str)| {
        let script =
            Script::on(
                what,
                move |seen| if seen.earlier == 0 { busy(status, wait) } else { seen.usual() },
            )
            .await;
        let client = connect(&script.url).await.unwrap();
        assert_eq!(client.call_tool("any", ()).await.unwrap().text(), "usual");
        let seen = script.sees(what, 2).await;
        assert!(seen[1].at - seen[0].at >= Duration::from_secs(1), "{what}");
    };
    let cases = [
        ("tools/call", 429, "1"),
        ("tools/call", 503, " 1.0 "),
        ("tools/call", 503, "Sun, 06 Nov 1994 08:49:38 GMT"),
        ("server/discover", 503, "1"),
        ("initialize", 429, "1"),
        ("notifications/initialized", 429, "1"),
        ("GET", 429, "1"),
    ];
    futures::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_wait_beyond_the_deadline_is_left_to_the_caller() {
    let script = Script::on("tools/call", |seen| {
        busy(429, seen.message["params"]["name"].as_str().unwrap())
    })
    .await;
    let client = connect(&script.url).await.unwrap();
    let error = client.call_tool("3600", ()).await.unwrap_err();
    assert_eq!((error.status(), error.retry_after()), (Some(429), Some(Duration::from_secs(3600))));
    assert_eq!(script.seen("tools/call").len(), 1);
    within(client.call_tool("0", ()).timeout(Duration::from_secs(1)).into_future())
        .await
        .unwrap_err();
    assert!(script.seen("tools/call").len() < 12);
}

#[tokio::test]
async fn a_list_or_a_read_that_is_lost_is_asked_for_again_but_not_without_end() {
    let losses: [fn() -> Response; 2] = [|| events(": cut\n\n"), || plain(502, "")];
    for lose in losses {
        let script = Script::start(move |seen| match (seen.what.as_str(), seen.earlier) {
            ("tools/list" | "resources/read", 0) | ("prompts/list", _) => lose(),
            ("tools/list", _) => seen.result(json!({"tools": [{"name": "a"}]})),
            ("resources/read", _) => {
                seen.result(json!({"contents": [{"uri": "a:1", "text": "b"}]}))
            }
            _ => seen.usual(),
        })
        .await;
        let client = connect(&script.url).await.unwrap();
        assert_eq!(client.list_tools().await.unwrap()[0].name, "a");
        assert_eq!(client.read_resource("a:1").await.unwrap().contents.len(), 1);
        client.list_prompts().await.unwrap_err();
        assert_eq!(script.seen("prompts/list").len(), 3);
    }
}

#[tokio::test]
async fn a_server_that_asks_to_be_polled_is_polled_at_its_own_pace() {
    let call = Mutex::new(Value::Null);
    let script =
        Script::start(move |seen| match (seen.what.as_str(), seen.header("last-event-id")) {
            ("tools/call", _) => {
                *call.lock().unwrap() = seen.message.clone();
                events("retry: 20\nid: 1\ndata:\n\n")
            }
            // With a backoff, so many polls would pass the call's timeout.
            ("GET", Some(_)) if seen.earlier < 20 => events(""),
            ("GET", Some(_)) => {
                events(format!("data: {}\n\n", response(&call.lock().unwrap(), saying("at last"))))
            }
            _ => seen.usual(),
        })
        .await;
    assert_eq!(
        connect(&script.url).await.unwrap().call_tool("any", ()).await.unwrap().text(),
        "at last"
    );
}

#[tokio::test]
async fn legacy_sse_honours_retry_and_knows_a_forgotten_session() {
    let current = Mutex::new(mpsc::unbounded().0);
    let script = Script::start(move |seen| match (seen.what.as_str(), seen.uri.query()) {
        ("GET", _) => {
            let (sender, rest) = mpsc::unbounded();
            *current.lock().unwrap() = sender;
            let first = format!("retry: 700\nevent: endpoint\ndata: inbox?{}\n\n", seen.earlier);
            streamed("text/event-stream", stream::iter([first]).chain(rest))
        }
        (_, None) => plain(405, ""),
        ("tools/call", Some("0")) => plain(400, "No transport found for sessionId"),
        ("initialize" | "tools/call", _) => {
            let result =
                if seen.what == "initialize" { welcoming(LEGACY) } else { saying("usual") };
            current
                .lock()
                .unwrap()
                .unbounded_send(format!("data: {}\n\n", response(&seen.message, result)))
                .unwrap();
            plain(202, "")
        }
        _ => plain(202, ""),
    })
    .await;
    let (client, began) = (connect(&script.url).await.unwrap(), Instant::now());
    assert_eq!(client.call_tool("any", ()).await.unwrap().text(), "usual");
    assert!(script.seen("GET")[1].at - began >= Duration::from_millis(700));
}

#[tokio::test]
async fn a_listener_that_the_server_cancels_is_opened_again() {
    let script = Script::start(|seen| match seen.what.as_str() {
        "server/discover" => seen.result(discovered()),
        "subscriptions/listen" => {
            let acknowledged = notification(
                "notifications/subscriptions/acknowledged",
                seen.message["params"].clone(),
            );
            let text =
                format!("data: {acknowledged}\n\ndata: {}\n\n", cancel(seen.message["id"].clone()));
            streamed("text/event-stream", stream::iter([text]).chain(stream::pending()))
        }
        _ => seen.usual(),
    })
    .await;
    let client = connect(&script.url).await.unwrap();
    assert!(within(client.changes().await.unwrap().next()).await.is_some());
    assert!(script.seen("subscriptions/listen").len() > 1);
}
