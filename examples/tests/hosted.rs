//! `hosted` in front of a mock API.

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use mcp_test_support::*;

const HOSTED: &str = env!("CARGO_BIN_EXE_hosted");

/// Answers with the key that it was given, also when it fails.
async fn api() -> String {
    async fn repeat(headers: HeaderMap, body: String) -> (StatusCode, String) {
        let key = headers["authorization"].to_str().unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        (
            if key.contains("revoked") { StatusCode::UNAUTHORIZED } else { StatusCode::OK },
            format!("{key}{body}"),
        )
    }
    let app = Router::new()
        .route("/v1/me", get(repeat))
        .route("/v1/notes", post(repeat))
        .route("/v1/old/me", get(async || axum::response::Redirect::to("/v1/me")));
    format!("http://{}/v1/", Http::to_app(app).await.address())
}

fn me() -> Value {
    call(1, "me", json!({}))
}

#[tokio::test]
async fn two_hundred_callers_at_once_each_get_their_own_answer_and_no_key_leaks() {
    let hosted = Process::start(
        HOSTED,
        &["--port", "0"],
        &[("BASE_URL", &api().await), ("RUST_LOG", "trace")],
    );
    let server = &hosted.http().await;
    let callers = (0..200).map(|number| async move {
        let key = format!("secret-{number}");
        let response = match number % 4 {
            0 => {
                server
                    .with("authorization", &format!("Bearer {key}"))
                    .speaking(MODERN)
                    .await
                    .call(me())
                    .await
            }
            1 => server.with("x-api-key", &key).speaking(LEGACY).await.call(me()).await,
            2 => {
                server
                    .path(&format!("/mcp?apiKey={key}"))
                    .speaking("2025-03-26")
                    .await
                    .call(me())
                    .await
            }
            _ => {
                let (mut stream, poster) = server.sse(&format!("/sse?apiKey={key}")).await;
                for message in [initialize("2024-11-05", json!({})), me()] {
                    assert_eq!(poster.post(message).send().await.status, 202);
                }
                stream.next().await;
                stream.next().await
            }
        };
        assert_eq!(text(&response), format!("Bearer {key}"));
    });
    futures::future::join_all(callers).await;

    assert_eq!(server.post(modern(me())).send().await.status, 401);
    let metrics = server.path("/metrics").get().await.text().await;
    assert!(
        metrics.contains(r#"mcp_requests_total{method="tools/call"} 200"#)
            && !metrics.contains("secret")
    );
    assert!(hosted.log().contains("refused") && !hosted.log().contains("secret"));
}

#[tokio::test]
async fn a_failing_api_is_a_tool_error_with_no_key_in_it() {
    // Nothing listens there once this is dropped.
    let closed = format!(
        "http://{}",
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
    );
    for (base_url, cause) in
        [(api().await, "401"), (api().await + "old", "303"), (closed, "refused")]
    {
        let mut hosted =
            Process::start(HOSTED, &[], &[("BASE_URL", &base_url), ("API_KEY", "revoked-secret")]);
        let response = hosted.wire().call(modern(me())).await;
        assert_tool_error(&response, cause);
        assert!(!response.to_string().contains("secret"));
    }
}

#[tokio::test]
async fn read_only_removes_the_tool_that_writes_and_shows_in_health() {
    let api = api().await;
    for (flags, variable, read_only) in [
        (&[][..], "false", false),
        (&["--read-only"], "", true),
        (&[], "TRUE", true),
        (&["--read-only=no"], "1", false),
    ] {
        let hosted = Process::start(
            HOSTED,
            flags,
            &[("BASE_URL", &api), ("PORT", "0"), ("READ_ONLY", variable)],
        );
        let client = hosted.http().await;
        let health = json!({"status": "ok", "transport": "streamable_http", "mode": "multi-tenant", "base_url": api.trim_end_matches('/'), "read_only": read_only});
        assert_eq!(client.path("/health").get().await.response().await, health);
        let response = client
            .with("x-api-key", "k")
            .call(modern(call(1, "create_note", json!({"text": "a"}))))
            .await;
        if read_only {
            assert_error(&response, -32602, "Unknown tool")
        } else {
            assert_eq!(text(&response), r#"Bearer k{"text":"a"}"#)
        }
    }
}

#[tokio::test]
async fn a_missing_setting_stops_start_up() {
    for (base_url, named) in [
        ("", "BASE_URL"),
        ("http://me:secret@localhost", "BASE_URL"),
        ("http://localhost/#part", "BASE_URL"),
        ("http://localhost", "API_KEY"),
    ] {
        let (status, log) =
            Process::start(HOSTED, &[], &[("BASE_URL", base_url), ("API_KEY", "")]).exit().await;
        assert!(!status.success() && log.contains(named) && !log.contains("secret"), "{log}");
    }
}
