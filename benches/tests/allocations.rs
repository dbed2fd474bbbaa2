//! The budgets of allocations. They are one test, alone in its program, because the count is global.

use std::alloc::System;

use mcp_benches::{CALL, dispatch, endpoint, server};
use mcp_transports::{Client, Options, Serve, Transport, stdio::Lines};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split},
    net::TcpStream,
    sync::oneshot,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The fewest that one `call` makes. Now and then a call makes more, since a buffer is renewed.
async fn allocations(mut call: impl AsyncFnMut()) -> usize {
    let mut counts = Vec::with_capacity(5000);
    for _ in 0..counts.capacity() {
        let region = Region::new(ALLOCATOR);
        call().await;
        counts.push(region.change().allocations + region.change().reallocations);
    }
    counts.into_iter().min().unwrap()
}

/// The lowest count of several new endpoints. One whose call the machine has held up spawns its later calls.
async fn lowest(count: impl AsyncFn() -> usize) -> usize {
    let mut lowest = usize::MAX;
    for _ in 0..3 {
        lowest = lowest.min(count().await);
    }
    lowest
}

async fn round_trip(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), request: &[u8]) {
    let mut reply = [0; 1024];
    stream.write_all(request).await.unwrap();
    let length = stream.read(&mut reply).await.unwrap();
    assert!(str::from_utf8(&reply[..length]).unwrap().contains("64 bytes"));
}

fn lines(stream: DuplexStream) -> impl Transport {
    let (reader, writer) = split(stream);
    Lines::new(reader, writer)
}

async fn with_no_transport() -> usize {
    let endpoint = endpoint();
    let is_right = |reply: &[u8]| str::from_utf8(reply).unwrap().contains("64 bytes");
    allocations(async || assert!(is_right(&dispatch(&endpoint).unwrap()))).await
}

async fn on_stdio() -> usize {
    let ((mut ours, theirs), request) = (duplex(4096), [&CALL[..], b"\n"].concat());
    let _session = lines(theirs).connect(endpoint()).await.unwrap();
    allocations(async || round_trip(&mut ours, &request).await).await
}

async fn over_http() -> usize {
    let (tell, address) = oneshot::channel();
    let options = Options::default().listen("127.0.0.1:0".parse().unwrap());
    tokio::spawn(Serve::new(server()).options(options).on_listening(|it| _ = tell.send(it)).run());
    let mut stream = TcpStream::connect(address.await.unwrap()).await.unwrap();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n\
         Mcp-Method: tools/call\r\nMcp-Name: echo\r\nContent-Length: {}\r\n\r\n",
        CALL.len()
    );
    let request = [head.as_bytes(), &CALL].concat();
    allocations(async || round_trip(&mut stream, &request).await).await
}

async fn in_a_client_and_its_server() -> usize {
    let (ours, theirs) = duplex(4096);
    let _session = lines(theirs).connect(endpoint()).await.unwrap();
    let client = Client::connect(lines(ours)).await.unwrap();
    let arguments = serde_json::json!({"text": "hi"});
    allocations(async || {
        assert_eq!(client.call_tool("echo", &arguments).await.unwrap().text(), "hi")
    })
    .await
}

#[tokio::test]
async fn a_call_stays_within_its_allocations() {
    // With serde_json's `preserve_order`, each of the two maps in the result's `_meta` has an index too.
    let keeps_order = serde_json::json!({"b": 0, "a": 0}).to_string().starts_with(r#"{"b""#);
    let indexes = if keeps_order { 2 } else { 0 };
    let rows = [
        ("with no transport", with_no_transport().await, 8),
        ("on stdio", lowest(on_stdio).await, 8),
        ("over HTTP", over_http().await, 20),
        ("in a client and its server", lowest(in_a_client_and_its_server).await, 40 + indexes),
    ];
    assert!(rows.iter().all(|(_, made, budget)| made <= budget), "made and allowed: {rows:?}");
}
