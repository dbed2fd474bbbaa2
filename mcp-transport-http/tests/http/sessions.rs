//! Legacy sessions.

use std::time::Duration;

use mcp_core::Endpoint;
use mcp_test_support::*;
use mcp_transport_http::StreamableHttp;
use tokio::time::{Instant, sleep};

use crate::{serve, streaming};

async fn status(client: &Http) -> u16 {
    client.post(request(1, "ping", json!({}))).send().await.status
}

#[tokio::test]
async fn a_missing_session_is_400_and_an_unknown_one_404() {
    let server = serve(streaming());
    let answer = server.post(echo(8, "")).send().await;
    assert_eq!(answer.assert_refused(400, -32600, "Mcp-Session-Id").await["id"], 8);
    for id in ["nonsense", &"0".repeat(32)] {
        let client = server.with("mcp-session-id", id);
        assert_eq!(
            client.post(echo(8, "")).send().await.assert_refused(404, -32600, "initialize").await["id"],
            8
        );
        assert_eq!(
            (client.get().await.status, client.request("DELETE").send().await.status),
            (404, 404)
        );
        // A client that starts over may still carry its old id.
        assert_eq!(status(&client.speaking(LEGACY).await).await, 200);
    }
}

#[tokio::test]
async fn the_revision_header_may_be_absent_but_not_unknown() {
    let client = serve(streaming()).speaking(LEGACY).await;
    assert_tool_error(
        &client
            .post(call(1, "echo", json!({})))
            .without("mcp-protocol-version")
            .send()
            .await
            .response()
            .await,
        "text",
    );
    client
        .post(echo(1, ""))
        .header("mcp-protocol-version", "1.0")
        .send()
        .await
        .assert_refused(400, -32022, "1.0")
        .await;
}

#[tokio::test]
async fn a_failed_initialize_makes_no_session() {
    let answer = serve(streaming()).post(request(1, "initialize", json!({}))).send().await;
    assert_eq!(answer.header("mcp-session-id"), None);
    answer.assert_refused(400, -32602, "protocolVersion").await;

    let server = Http::to((), streaming());
    let answer = server.post(initialize(LEGACY, json!({}))).send().await;
    assert_eq!(answer.header("mcp-session-id"), None);
    assert_error(&answer.response().await, -32601, "server/discover");
}

#[tokio::test(start_paused = true)]
async fn overlapping_posts_with_one_id_each_get_their_own_reply() {
    let client = serve(streaming()).speaking(LEGACY).await;
    let slow = client.post(call(1, "sleep", json!({"ms": 1000}))).send().await;
    assert_eq!(text(&client.call(echo(1, "quick")).await), "quick");
    assert_eq!(text(&slow.response().await), "slept");
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_ends_the_stream_of_its_own_session_only() {
    let (server, probe) = sample::probed();
    let server = Http::to(server, streaming());
    let ours = server.speaking(LEGACY).await;
    let theirs = server.speaking(LEGACY).await;
    let slow = call(1, "sleep", json!({"ms": 5000}));
    let mut cancelled = ours.post(slow.clone()).send().await;
    let kept = theirs.post(slow).send().await;
    assert_eq!(ours.post(cancel(1)).send().await.status, 202);
    assert!(cancelled.rest().await.is_empty());
    assert_eq!(text(&kept.response().await), "slept");
    probe.reaches(2, 1, 1).await;
}

#[tokio::test(start_paused = true)]
async fn delete_ends_the_session_with_its_calls_and_its_stream() {
    let client = serve(streaming()).speaking(LEGACY).await;
    let mut stream = client.get().await;
    let running = client.post(call(1, "sleep", json!({"ms": 5000}))).send().await;
    assert_eq!(client.request("DELETE").send().await.status, 200);
    assert!(stream.rest().await.is_empty());
    assert_error(&running.response().await, -32603, "session ended");
    assert_eq!(status(&client).await, 404);
}

#[tokio::test(start_paused = true)]
async fn a_get_stream_begins_at_once_and_a_new_one_replaces_it() {
    let client = serve(streaming()).speaking(LEGACY).await;
    let started = Instant::now();
    let mut stale = client.get().await;
    assert!(stale.is_stream() && stale.event().await.unwrap().comment);
    assert_eq!(stale.header("x-accel-buffering"), Some("no"));
    let mut fresh = client.get().await;
    assert!(stale.rest().await.is_empty() && fresh.event().await.is_some());
    assert_eq!(started.elapsed(), Duration::ZERO);

    client
        .with("last-event-id", "made-up")
        .get()
        .await
        .assert_refused(400, -32600, "Last-Event-ID")
        .await;
    client
        .with("accept", "application/json")
        .get()
        .await
        .assert_refused(406, -32600, "Accept")
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_session_expires_only_while_it_has_no_call_or_stream() {
    let server = serve(streaming().session_idle_timeout(Duration::from_secs(10)));
    let idle = server.speaking(LEGACY).await;
    let used = server.speaking(LEGACY).await;
    let listening = server.speaking(LEGACY).await;
    let calling = server.speaking(LEGACY).await;
    let stream = listening.get().await;
    drop(calling.post(call(1, "sleep", json!({"ms": 20_000}))).send().await);
    for _ in 0..3 {
        sleep(Duration::from_secs(8)).await;
        assert_eq!(status(&used).await, 200);
    }
    assert_eq!(
        [status(&idle).await, status(&listening).await, status(&calling).await],
        [404, 200, 200]
    );
    drop(stream);
    sleep(Duration::from_secs(11)).await;
    assert_eq!(status(&listening).await, 404);
}

#[tokio::test(start_paused = true)]
async fn at_the_cap_the_longest_idle_session_goes_and_a_live_one_never() {
    let server = serve(streaming().max_sessions(2));
    let older = server.speaking(LEGACY).await;
    let newer = server.speaking(LEGACY).await;
    sleep(Duration::from_secs(1)).await;
    status(&older).await;
    let third = server.speaking(LEGACY).await;
    assert_eq!([status(&older).await, status(&newer).await, status(&third).await], [200, 404, 200]);

    let _live = (older.get().await, third.get().await);
    server
        .post(initialize(LEGACY, json!({})))
        .send()
        .await
        .assert_refused(503, -31000, "max_sessions")
        .await;
}

#[tokio::test]
async fn a_stateless_server_issues_no_id_and_has_no_get_stream() {
    let server = serve(streaming().stateless(true));
    assert_eq!(
        server.post(initialize(LEGACY, json!({}))).send().await.header("mcp-session-id"),
        None
    );
    assert_eq!(text(&server.call(echo(1, "no handshake")).await), "no handshake");
    assert_eq!(
        (server.get().await.status, server.request("DELETE").send().await.status),
        (405, 405)
    );
}

#[tokio::test]
async fn batches_work_under_2025_03_26_only() {
    for stateless in [false, true] {
        let server = serve(streaming().stateless(stateless));
        let client = server.speaking("2025-03-26").await;
        let responses =
            client.call(json!([echo(1, "a"), cancel(9), modern(echo(2, "unchecked"))])).await;
        assert_error(&responses[0], -32600, "batch");
        assert_eq!(text(&responses[1]), "a");
        assert_eq!(client.post(json!([cancel(9)])).send().await.status, 202);
        let later = server.speaking("2025-06-18").await;
        later
            .post(json!([echo(1, "a")]))
            .send()
            .await
            .assert_refused(400, -32600, "2025-03-26")
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_idle_streams_at_once_and_waits_for_calls() {
    let endpoint = Endpoint::new(sample::server()).unwrap();
    let client = Http::to_service(StreamableHttp::new(endpoint.clone(), streaming()).unwrap());
    let client = client.speaking(LEGACY).await;
    let started = Instant::now();
    let mut stream = client.get().await;
    let running = client.post(call(1, "sleep", json!({"ms": 5000}))).send().await;
    tokio::join!(endpoint.shutdown(), async {
        assert!(stream.rest().await.is_empty());
        assert_eq!(started.elapsed().as_secs(), 0);
    });
    assert_eq!(started.elapsed().as_secs(), 5);
    assert_eq!(text(&running.response().await), "slept");
}

#[tokio::test]
async fn the_session_id_may_be_in_the_query_if_that_is_switched_on() {
    for allowed in [true, false] {
        let server = serve(streaming().session_query(allowed));
        let client =
            server.path(&format!("/mcp?session_id={}", server.speaking(LEGACY).await.session_id()));
        if allowed {
            assert_eq!((status(&client).await, client.get().await.status), (200, 200));
            assert_eq!(status(&server.path("/mcp?session_id=my-own")).await, 404);
        } else {
            client
                .post(echo(1, ""))
                .send()
                .await
                .assert_refused(400, -32600, "MCP_SESSION_QUERY")
                .await;
        }
    }
}
