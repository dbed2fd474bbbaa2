//! Prometheus metrics. Every label's value is a constant, so no caller can add a series.

use std::{
    fmt::{self, Formatter},
    sync::Arc,
    time::Duration,
};

use mcp_core::{Method, Observer, Session, SessionInfo};
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
};

use crate::samples::write_text;

/// The upper bounds of the buckets, in seconds.
const LATENCY: [f64; 19] = [
    1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 60.0, 300.0,
];
const LIFETIME: [f64; 9] = [1.0, 10.0, 60.0, 300.0, 1800.0, 3600.0, 14_400.0, 86_400.0, 604_800.0];

/// Counts what an endpoint does. `serve` has one at `/metrics`; in an application of
/// your own, give one to [`EndpointConfig::observer`](crate::EndpointConfig::observer) and serve its
/// text. Clones share the counts, and nothing is global.
///
/// Needs the feature `metrics`, which is on by default.
///
/// ```
/// use mcp_transports::{EndpointConfig, Metrics};
///
/// let metrics = Metrics::new();
/// let config = EndpointConfig::new().observer(metrics.clone());
/// assert!(metrics.to_string().contains("mcp_requests_total"));
/// ```
#[doc(alias = "Prometheus")]
#[derive(Clone)]
pub struct Metrics(Arc<Series>);

struct Series {
    registry: Registry,
    requests: IntCounterVec,
    latency: HistogramVec,
    /// Those two for `tools/call`. Most requests are that, and a lookup by label takes a lock.
    tool_calls: (IntCounter, Histogram),
    errors: IntCounterVec,
    sessions: IntGaugeVec,
    lifetime: HistogramVec,
}

impl Series {
    fn new() -> prometheus::Result<Self> {
        let counter = |name, label, help| IntCounterVec::new(Opts::new(name, help), &[label]);
        let histogram = |name, label, help, bounds: &[f64]| {
            HistogramVec::new(HistogramOpts::new(name, help).buckets(bounds.into()), &[label])
        };
        let requests = counter("mcp_requests_total", "method", "Requests that reached the server")?;
        let latency = histogram(
            "mcp_request_duration_seconds",
            "method",
            "Time to answer a request",
            &LATENCY,
        )?;
        let label = &["tools/call"];
        let series = Self {
            registry: Registry::new(),
            tool_calls: (requests.with_label_values(label), latency.with_label_values(label)),
            requests,
            latency,
            errors: counter("mcp_errors_total", "kind", "Requests that failed or were refused")?,
            sessions: IntGaugeVec::new(
                Opts::new("mcp_sessions_active", "Sessions that are open"),
                &["transport"],
            )?,
            lifetime: histogram(
                "mcp_session_duration_seconds",
                "transport",
                "How long ended sessions lasted",
                &LIFETIME,
            )?,
        };
        series.registry.register(Box::new(series.requests.clone()))?;
        series.registry.register(Box::new(series.latency.clone()))?;
        series.registry.register(Box::new(series.errors.clone()))?;
        series.registry.register(Box::new(series.sessions.clone()))?;
        series.registry.register(Box::new(series.lifetime.clone()))?;
        Ok(series)
    }
}

impl Metrics {
    /// The `Content-Type` of the text, which `to_string` gives.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Metrics with nothing counted yet.
    pub fn new() -> Self {
        let series = Series::new().expect("the names and bounds are valid");
        // A series that appears only with its first event hides that event from `rate()`.
        series.errors.with_label_values(&["internal_error"]);
        for transport in ["streamable_http", "sse"] {
            series.sessions.with_label_values(&[transport]);
            series.lifetime.with_label_values(&[transport]);
        }
        Self(Arc::new(series))
    }
}

/// Prometheus' text format.
impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write_text(&self.0.registry.gather(), out)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Observer for Metrics {
    fn session_opened(&self, session: &Arc<dyn Session>) {
        self.0.sessions.with_label_values(&[session.info().transport()]).inc();
    }

    fn session_closed(&self, info: &SessionInfo) {
        self.0.sessions.with_label_values(&[info.transport()]).dec();
        self.0.lifetime.with_label_values(&[info.transport()]).observe(info.age().as_secs_f64());
    }

    fn call_ended(&self, method: &Method, took: Duration, failure: Option<&'static str>) {
        let Series { requests, latency, tool_calls, .. } = &*self.0;
        let (requests, latency) = match method.standard_name().unwrap_or("other") {
            "tools/call" => tool_calls,
            label => &(requests.with_label_values(&[label]), latency.with_label_values(&[label])),
        };
        requests.inc();
        latency.observe(took.as_secs_f64());
        failure.inspect(|kind| self.refused(kind));
    }

    fn refused(&self, kind: &'static str) {
        self.0.errors.with_label_values(&[kind]).inc();
    }
}

#[test]
fn buckets_are_cumulative_and_include_their_bounds() {
    let metrics = Metrics::new();
    for millis in [250, 500, 400_000] {
        metrics.call_ended(&Method::PING, Duration::from_millis(millis), None);
    }
    let text = metrics.to_string();
    for line in [
        r#"_bucket{method="ping",le="0.1"} 0"#,
        r#"_bucket{method="ping",le="0.25"} 1"#,
        r#"_bucket{method="ping",le="300"} 2"#,
        r#"_bucket{method="ping",le="+Inf"} 3"#,
        r#"_sum{method="ping"} 400.75"#,
        r#"_count{method="ping"} 3"#,
    ] {
        assert!(
            text.contains(&format!("\nmcp_request_duration_seconds{line}\n")),
            "{line} in {text}"
        );
    }
}
