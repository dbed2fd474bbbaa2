//! JSON or an event stream, and what a closed connection means.

use std::time::Duration;

use mcp_core::{Endpoint, EndpointConfig};
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, ResponseMode, StreamableHttp};
use tokio::time::{Instant, timeout};

use crate::{serve, streaming};

fn counting() -> Value {
    with_progress(call(1, "count", json!({"to": 2})))
}

#[tokio::test(start_paused = true)]
async fn a_silent_call_is_json_for_15_seconds_and_a_longer_or_talkative_one_is_a_stream() {
    for (revision, stateless) in
        REVISIONS.into_iter().flat_map(|revision| [(revision, false), (revision, true)])
    {
        let client = serve(HttpConfig::new().stateless(stateless)).speaking(revision).await;
        for (request, is_stream, expected) in [
            (echo(1, "a\r\n\nb"), false, "a\r\n\nb"),
            (call(1, "sleep", json!({"ms": 14_000})), false, "slept"),
            (call(1, "sleep", json!({"ms": 16_000})), true, "slept"),
        ] {
            let answer = client.post(request).send().await;
            assert_eq!((answer.status, answer.is_stream()), (200, is_stream));
            assert_eq!(text(&answer.response().await), expected);
        }
        let mut answer = client.post(counting()).send().await;
        assert_eq!(answer.header("x-accel-buffering"), Some("no"));
        let messages = answer.rest().await;
        assert_eq!(
            (messages.len(), &messages[1]["params"]["progress"], text(&messages[2])),
            (3, &json!(2.0), "done")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_stream_sends_a_comment_at_once_and_then_every_15_seconds() {
    let client = serve(streaming()).speaking(MODERN).await;
    let mut answer = client.post(call(1, "sleep", json!({"ms": 40_000}))).send().await;
    let opened = Instant::now();
    for second in [0, 15, 30] {
        assert!(answer.event().await.unwrap().comment);
        assert_eq!(opened.elapsed().as_secs(), second);
    }
    assert_eq!(text(&answer.next().await), "slept");
}

#[tokio::test(start_paused = true)]
async fn either_form_can_be_forced() {
    for revision in [LEGACY, MODERN] {
        let json =
            serve(HttpConfig::new().response_mode(ResponseMode::Json)).speaking(revision).await;
        let answer =
            json.post(with_progress(call(1, "count", json!({"to": 2, "ms": 900})))).send().await;
        assert!(!answer.is_stream());
        assert_eq!(text(&answer.response().await), "done");

        let stream =
            serve(HttpConfig::new().response_mode(ResponseMode::Stream)).speaking(revision).await;
        let answer = stream.post(echo(1, "a")).send().await;
        assert!(answer.is_stream());
        assert_eq!(text(&answer.response().await), "a");
        let status = stream.post(request(1, "no/such", json!({}))).send().await.status;
        assert_eq!(status, if revision == MODERN { 404 } else { 200 });
    }
}

#[tokio::test]
async fn the_answer_has_a_form_that_the_caller_accepts() {
    let client = serve(HttpConfig::new()).speaking(MODERN).await;
    for (accept, quick, talkative) in [
        (None, false, true),
        (Some(""), false, true),
        (Some("*/*"), false, true),
        (Some("Application/JSON"), false, false),
        (Some("text/event-stream"), true, true),
        (Some("text/*;q=0.5"), true, true),
        (Some("*/*, text/event-stream; Q=0"), false, false),
    ] {
        for (request, is_stream) in [(call(1, "count", json!({})), quick), (counting(), talkative)]
        {
            let post = client.post(request).without("accept");
            let answer = accept
                .into_iter()
                .fold(post, |post, value| post.header("accept", value))
                .send()
                .await;
            assert_eq!(answer.is_stream(), is_stream, "{accept:?}");
            assert_eq!(text(&answer.response().await), "done");
        }
    }
    let answer = client.post(echo(4, "")).header("accept", "text/html").send().await;
    assert_eq!(answer.assert_refused(406, -32600, "Accept").await["id"], 4);
}

#[tokio::test(start_paused = true)]
async fn a_closed_connection_cancels_a_modern_call_but_not_a_legacy_one() {
    for (revision, finished, dropped) in [(MODERN, 0, 2), (LEGACY, 2, 0)] {
        let (server, probe) = sample::probed();
        let client = Http::to(server, streaming()).speaking(revision).await;
        let slow = || client.post(call(1, "sleep", json!({"ms": 5000}))).send();
        // Once before the answer has begun, and once in the middle of it.
        assert!(timeout(Duration::from_millis(100), slow()).await.is_err());
        drop(slow().await);
        probe.reaches(2, finished, dropped).await;
    }
}

#[tokio::test]
async fn bad_messages_get_their_errors() {
    for revision in [LEGACY, MODERN] {
        let client = serve(HttpConfig::new()).speaking(revision).await;
        client.post_raw("").send().await.assert_refused(400, -32700, "EOF").await;
        client.post_raw("{nope").send().await.assert_refused(400, -32700, "Parse error").await;
        let answer = client.post_raw(r#"{"id":3,"method":"ping"}"#).send().await;
        assert_eq!(answer.assert_refused(400, -32600, "jsonrpc").await["id"], 3);
        client
            .post(call(1, "panic", json!({})))
            .send()
            .await
            .assert_refused(200, -32603, "panicked")
            .await;
        client
            .post(call(1, "nope", json!({})))
            .send()
            .await
            .assert_refused(200, -32602, "nope")
            .await;
        assert_tool_error(&client.call(call(1, "echo", json!({}))).await, "text");
    }
}

#[tokio::test(start_paused = true)]
async fn overload_is_503_with_retry_after() {
    let limits = EndpointConfig::new().max_calls(1).max_queued_calls(0);
    let endpoint = Endpoint::with_config(sample::server(), limits).unwrap();
    let client = Http::to_service(StreamableHttp::new(endpoint, streaming()).unwrap())
        .speaking(MODERN)
        .await;
    let _running = client.post(call(1, "sleep", json!({"ms": 5000}))).send().await;
    let answer = client.post(echo(2, "")).send().await;
    assert_eq!(answer.header("retry-after"), Some("1"));
    assert_eq!(answer.assert_refused(503, -31000, "max_calls").await["id"], 2);
}

#[tokio::test]
async fn a_large_result_can_be_streamed() {
    let client = serve(HttpConfig::new().stream_above(1000)).speaking(LEGACY).await;
    for (size, is_stream) in [(100, false), (1000, true)] {
        let answer = client.post(echo(1, &"x".repeat(size))).send().await;
        assert_eq!((answer.is_stream(), text(&answer.response().await).len()), (is_stream, size));
    }
}
