//! What only a whole process shows.

use mcp_test_support::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const SERVER: &str = env!("CARGO_BIN_EXE_sample-server");

#[tokio::test]
async fn println_in_a_tool_goes_to_stderr() {
    let mut server = Process::start(SERVER, &[], &[]);
    let mut wire = server.wire().speaking(MODERN).await;
    assert_eq!(wire.call(call(1, "print", json!({"text": "stray words"}))).await["id"], 1);
    assert!(wire.finish().await.is_empty());
    assert!(server.exit().await.1.contains("stray words"));
}

#[tokio::test]
async fn a_sender_that_never_finishes_its_headers_is_cut_off() {
    let server = Process::start(SERVER, &["--port", "0"], &[]);
    let mut socket = TcpStream::connect(server.address().await).await.unwrap();
    socket.write_all(b"POST /mcp HTTP/1.1\r\nHost: local").await.unwrap();
    assert_eq!(within(socket.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_reader_that_stops_is_cut_off() {
    let server = Process::start(SERVER, &["--port", "0"], &[("RUST_LOG", "info,mcp_runner=debug")]);
    let client = server.http().await.speaking(MODERN).await;
    let chatty =
        with_meta(call(1, "count", json!({"to": 100_000})), "progressToken", "x".repeat(100_000));
    let _unread = client.post(chatty).send().await;
    eventually(|| server.log().contains("write_timeout")).await;
}

fn transfer() -> Value {
    with_progress(call(1, "transfer", json!({})))
}

async fn assert_ends_between_writes(server: Process) {
    let (status, log) = server.exit().await;
    assert!(status.success() && log.contains("credited") && !log.contains("went on"), "{log}");
    assert_eq!(log.matches("was stopped").count(), 1, "{log}");
}

#[tokio::test]
async fn the_end_of_input_waits_for_a_cancelled_tool_that_is_writing() {
    for revision in [LEGACY, MODERN] {
        let mut server = Process::start(SERVER, &[], &[]);
        let mut wire = server.wire().speaking(revision).await;
        wire.call(transfer()).await;
        eventually(|| server.log().contains("debited")).await;
        wire.send(cancel(1)).await;
        wire.finish().await;
        assert_ends_between_writes(server).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn so_does_a_signal_over_stdio_and_over_http() {
    for revision in [LEGACY, MODERN] {
        let mut server = Process::start(SERVER, &[], &[]);
        let mut wire = server.wire().speaking(revision).await;
        wire.call(transfer()).await;
        eventually(|| server.log().contains("debited")).await;
        server.signal("TERM").await;
        assert_ends_between_writes(server).await;

        let server = Process::start(SERVER, &["--port", "0"], &[]);
        let client = server.http().await.speaking(revision).await;
        let running = client.post(transfer()).send().await;
        eventually(|| server.log().contains("debited")).await;
        drop(running);
        if revision == LEGACY {
            client.post(cancel(1)).send().await;
        }
        server.signal("TERM").await;
        assert_ends_between_writes(server).await;
    }
}
