//! Large results that nobody reads, with the services mounted on a bare hyper.

use std::time::Duration;

use mcp_test_support::*;
use mcp_transports::{
    Endpoint, EndpointConfig,
    http::{HttpConfig, StreamableHttp},
    sse::LegacySse,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};

use crate::{MEMORY, MIB, TURN, peak};

const RESULT: usize = 2 * MIB;
const LIMIT: usize = 16 * MIB;
/// What hyper may buffer for a connection, and what the pipe and the client's own end hold.
const CONNECTION: usize = MIB;

fn service() -> StreamableHttp {
    let server = sample::server().tool("large", "", |_, ()| async { "x".repeat(RESULT) });
    let endpoint =
        Endpoint::with_config(server, EndpointConfig::new().max_call_bytes(LIMIT)).unwrap();
    StreamableHttp::new(endpoint, HttpConfig::new().max_replay_bytes(LIMIT / 4)).unwrap()
}

fn large() -> Value {
    call(1, "large", json!({}))
}

#[tokio::test(start_paused = true)]
async fn unread_results_stay_within_the_limit_and_give_way_to_a_caller_who_reads() {
    let _turn = TURN.lock().await;
    for (revision, accept) in
        [(MODERN, "application/json"), (MODERN, "text/event-stream"), (LEGACY, "text/event-stream")]
    {
        let client = Http::to_service(service()).with("accept", accept).speaking(revision).await;
        let (mut unread, bytes) = peak(async {
            let mut unread = Vec::new();
            for _ in 0..40 {
                unread.push(client.post(large()).send().await);
            }
            unread
        })
        .await;
        assert!(
            bytes < LIMIT + LIMIT / 4 + 2 * RESULT + 8 * CONNECTION,
            "{bytes} in {revision} {accept}"
        );
        assert_error(&unread.pop().unwrap().response().await, -32603, "max_call_bytes");
        assert_eq!(text(&client.call(echo(1, "small")).await), "small");
        client
            .post(echo(1, &"x".repeat(RESULT)))
            .send()
            .await
            .assert_refused(503, -31000, "max_call_bytes")
            .await;

        sleep(Duration::from_secs(1)).await;
        assert_eq!(text(&client.call(large()).await).len(), RESULT);
    }
}

#[tokio::test(start_paused = true)]
async fn unread_results_of_legacy_sse_count_and_give_way_too() {
    let _turn = TURN.lock().await;
    let server = Http::to_service(LegacySse::new(service()));
    let (_unread, bytes) = peak(async {
        let mut unread = Vec::new();
        for _ in 0..4 {
            let (stream, poster) = server.sse("/sse").await;
            for _ in 0..12 {
                poster.post(modern(large())).send().await;
            }
            unread.push(stream);
        }
        unread
    })
    .await;
    assert!(bytes < LIMIT + 2 * RESULT + 4 * CONNECTION, "{bytes}");
    sleep(Duration::from_secs(2)).await;
    let (mut stream, poster) = server.sse("/sse").await;
    poster.post(modern(large())).send().await;
    assert_eq!(text(&stream.next().await).len(), RESULT);
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_does_not_keep_its_last_result() {
    let server = sample::server().tool("large", "", |_, ()| async { "x".repeat(4 * MIB) });
    let _turn = TURN.lock().await;
    let server = Http::to(server, HttpConfig::new().stateless(true));
    let mut connection = server.pipe();
    let mut piece = vec![0; 1 << 16];
    let body = large().to_string();
    let before = MEMORY.current_usage();
    let head =
        format!("POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", body.len());
    connection.write_all((head + &body).as_bytes()).await.unwrap();
    let mut size = 0;
    while let Ok(read) =
        tokio::time::timeout(Duration::from_secs(1), connection.read(&mut piece)).await
    {
        let read = read.unwrap();
        assert!(read > 0, "it was closed");
        size += read;
    }
    let kept = MEMORY.current_usage().saturating_sub(before);
    assert!(size > 4 * MIB && kept < size * 3 / 10, "{kept} of {size}");
}
