//! Overload, peers that stop reading, and the end of input.

use std::time::Duration;

use mcp_core::{Endpoint, EndpointConfig, ErrorKind, Handler, Transport};
use mcp_test_support::*;
use mcp_transport_stdio::Lines;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};

async fn configured(handler: impl Handler, config: EndpointConfig) -> Wire {
    Wire::to_endpoint(Endpoint::with_config(handler, config).unwrap()).await.speaking(LEGACY).await
}

#[tokio::test(start_paused = true)]
async fn calls_run_then_queue_then_are_refused_while_the_reader_stays_free() {
    let (server, probe) = sample::probed();
    let mut wire = configured(server, EndpointConfig::new().max_calls(1).max_queued_calls(1)).await;
    wire.send(call(1, "sleep", json!({"ms": 3_600_000}))).await;
    wire.send(call(2, "sleep", json!({}))).await;
    let refused = wire.call(call(3, "sleep", json!({}))).await;
    assert_error(&refused, -31000, "max_calls");
    assert_eq!(refused["id"], 3);
    probe.reaches(1, 0, 0).await;

    assert_eq!(wire.call(request(4, "ping", json!({}))).await["result"], json!({}));
    assert_eq!(wire.call(cancel(1)).await["id"], 2);
    wire.assert_quiet().await;
}

#[tokio::test(start_paused = true)]
async fn the_bytes_of_calls_in_progress_are_limited_too() {
    let mut wire = configured(sample::server(), EndpointConfig::new().max_call_bytes(1500)).await;
    let large = |id| call(id, "sleep", json!({"ms": 10, "padding": "x".repeat(1000)}));
    wire.send(large(1)).await;
    assert_error(&wire.call(large(2)).await, -31000, "max_call_bytes");
    assert_eq!(wire.next().await["id"], 1);
    assert_eq!(text(&wire.call(large(3)).await), "slept");
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_holds_back_the_tool_and_is_cut_off() {
    let (server, probe) = sample::probed();
    let mut wire = configured(server, EndpointConfig::new()).await;
    let started = Instant::now();
    wire.send(with_progress(call(1, "count", json!({"to": u32::MAX})))).await;
    let error = within(wire.session.as_ref().unwrap().closed()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Timeout && error.to_string().contains("write_timeout"),
        "{error}"
    );
    assert_eq!(started.elapsed().as_secs(), 30);
    probe.reaches(1, 0, 1).await;
}

#[tokio::test(start_paused = true)]
async fn at_the_end_of_input_calls_get_the_grace_period_and_then_an_error() {
    let mut wire =
        configured(sample::server(), EndpointConfig::new().grace_period(Duration::from_secs(5)))
            .await;
    wire.send(call(1, "sleep", json!({"ms": 4000}))).await;
    wire.send(call(2, "sleep", json!({"ms": 6000}))).await;
    let responses = wire.finish().await;
    assert_eq!((responses.len(), text(&responses[0])), (2, "slept"));
    assert_error(&responses[1], -32603, "session ended");
    wire.session.unwrap().closed().await.unwrap();
}

#[tokio::test]
async fn a_long_pipeline_that_is_read_only_afterwards_loses_nothing() {
    let mut wire = Wire::to(sample::server()).await.speaking(LEGACY).await;
    wire.write(
        (0..30_000).map(|id| format!("{}\n", echo(id, &id.to_string()))).collect::<String>(),
    )
    .await;
    let responses = wire.finish().await;
    assert_eq!(responses.len(), 30_000);
    assert!(
        responses.iter().all(|response| response["id"] == text(response).parse::<u32>().unwrap())
    );
}

#[tokio::test(start_paused = true)]
async fn long_ids_and_methods_count_as_bytes_and_listeners_take_none_from_calls() {
    let mut wire = configured(sample::server(), EndpointConfig::new().max_call_bytes(1500)).await;
    let long = "x".repeat(2000);
    for (id, method) in [(&*long, "tools/list"), ("1", &long)] {
        let refused = wire.call(json!({"jsonrpc": "2.0", "id": id, "method": method})).await;
        assert_error(&refused, -31000, "max_call_bytes");
        assert_eq!(refused["id"], id);
    }
    let padded = json!({"notifications": {}, "padding": long[..1000]});
    let ack = wire.call(modern(request(1, "subscriptions/listen", padded))).await;
    assert_eq!(ack["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(text(&wire.call(echo(2, &long[..1000])).await).len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn the_responses_that_a_batch_gathers_are_limited() {
    let server = sample::server().tool("large", "", |_, ()| async { "x".repeat(1000) });
    let endpoint = Endpoint::with_config(server, EndpointConfig::new().max_call_bytes(3000));
    let mut wire = Wire::to_endpoint(endpoint.unwrap()).await.speaking("2025-03-26").await;
    for _ in 0..2 {
        let responses = wire.call((0..3).map(|id| call(id, "large", json!({}))).collect()).await;
        assert_eq!([0, 1].map(|index| text(&responses[index]).len()), [1000; 2]);
        assert_error(&responses[2], -32603, "max_call_bytes");
        assert_eq!(responses[2]["id"], 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_reads_a_large_response_slowly_is_not_cut_off() {
    let (ours, theirs) = tokio::io::duplex(1000);
    let (reader, writer) = tokio::io::split(theirs);
    let (mut slow, mut input) = tokio::io::split(ours);
    let endpoint = Endpoint::new(sample::server()).unwrap();
    let _session = Lines::new(reader, writer).connect(endpoint).await.unwrap();
    input
        .write_all(format!("{}\n", modern(echo(1, &"x".repeat(20_000)))).as_bytes())
        .await
        .unwrap();
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_secs(20)).await;
        slow.read_exact(&mut [0; 1000]).await.unwrap();
    }
}
