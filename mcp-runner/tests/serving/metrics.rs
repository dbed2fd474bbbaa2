//! The text of `/metrics`.

use mcp_runner::Samples;
use mcp_test_support::*;
use mcp_transports::{Options, Serve};

use crate::start;

fn own_metrics() -> String {
    let mut samples = Samples::new();
    samples.counter("calls_total", "Calls", &[("server", "a"), ("outcome", "ok")], 3.0);
    samples.gauge("load", "Load", &[], 0.25);
    samples.counter("calls_total", "Calls", &[("server", "\"b\"\n"), ("outcome", "ok")], 0.0);
    samples.to_string()
}

#[tokio::test]
async fn samples_follow_the_runners_own_and_are_grouped_by_name() {
    let serve = Serve::new(sample::server()).more_metrics(own_metrics);
    let running = start(serve, Options::default()).await.unwrap();
    let text = Http::at(running.address).path("/metrics").get().await.text().await;
    let expected = r#"
# HELP mcp_log_lines_dropped_total Log lines that stderr did not take
# TYPE mcp_log_lines_dropped_total counter
mcp_log_lines_dropped_total 0
# HELP calls_total Calls
# TYPE calls_total counter
calls_total{server="a",outcome="ok"} 3
calls_total{server="\"b\"\n",outcome="ok"} 0
# HELP load Load
# TYPE load gauge
load 0.25
"#;
    assert!(text.ends_with(expected), "{text}");
}
