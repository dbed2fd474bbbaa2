//! OpenTelemetry, by its semantic conventions for MCP.

mod client;
mod operation;
mod server;

use std::fmt;

use mcp_core::{Handler, Observer, SessionInfo, Transport};
use opentelemetry::{KeyValue, global, metrics::Histogram};

/// The bounds that the conventions give for every duration, in seconds.
const BOUNDS: [f64; 14] =
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const SCOPE: &str = "mcp-transports";

/// Makes a span of each request, such as `tools/call echo`, and measures how long requests and sessions
/// take. A server's span joins the trace in the request's `_meta`, and a client puts its own there.
///
/// It uses the global providers and propagator of `opentelemetry` 0.33, so **set those first**. Whatever
/// is not wrapped costs nothing.
///
/// Needs the feature `otel`.
///
/// ```no_run
/// use mcp_transports::{EndpointConfig, Serve, Server, Telemetry};
///
/// # async fn run(server: Server) -> Result<(), mcp_transports::Error> {
/// let telemetry = Telemetry::new();
/// // As an observer it also measures sessions.
/// let endpoint = EndpointConfig::new().observer(telemetry.clone());
/// Serve::new(telemetry.handler(server)).endpoint(endpoint).run().await
/// # }
/// ```
#[doc(alias("OpenTelemetry", "OTLP", "traceparent"))]
#[derive(Clone)]
#[must_use]
pub struct Telemetry {
    server: Durations,
    client: Durations,
    records_arguments: bool,
}

#[derive(Clone)]
struct Durations {
    operation: Histogram<f64>,
    session: Histogram<f64>,
}

impl Durations {
    fn of(side: &str) -> Self {
        let histogram = |what| {
            let meter = global::meter(SCOPE);
            let builder = meter.f64_histogram(format!("mcp.{side}.{what}.duration")).with_unit("s");
            builder
                .with_description(format!("How long each {what} has taken"))
                .with_boundaries(BOUNDS.into())
                .build()
        };
        Self { operation: histogram("operation"), session: histogram("session") }
    }

    fn session_ended(&self, info: &SessionInfo) {
        let version =
            info.protocol_version().map(|it| KeyValue::new("mcp.protocol.version", it.as_str()));
        let attributes: Vec<_> = network(info.transport()).chain(version).collect();
        self.session.record(info.age().as_secs_f64(), &attributes);
    }
}

fn network(transport: &str) -> impl Iterator<Item = KeyValue> + use<> {
    let attributes: &[_] = match transport {
        "stdio" => &[("network.transport", "pipe")],
        "streamable_http" | "sse" => {
            &[("network.transport", "tcp"), ("network.protocol.name", "http")]
        }
        _ => &[],
    };
    attributes.iter().map(|&(key, value)| KeyValue::new(key, value))
}

impl Telemetry {
    /// With the providers that are set at this moment.
    pub fn new() -> Self {
        if global::get_text_map_propagator(|propagator| propagator.fields().next().is_none()) {
            tracing::warn!(
                "spans will join no trace: call set_text_map_propagator before Telemetry::new"
            );
        }
        Self {
            server: Durations::of("server"),
            client: Durations::of("client"),
            records_arguments: false,
        }
    }

    /// Whether a span has the first 8 KiB of its tool's arguments. By default it has not, as they may be secret.
    pub fn record_arguments(mut self, records: bool) -> Self {
        self.records_arguments = records;
        self
    }

    /// `handler`, with a server's span around each request. That is the current context while it runs.
    pub fn handler<H: Handler>(&self, handler: H) -> impl Handler + use<H> {
        server::Observed { telemetry: self.clone(), next: handler }
    }

    /// `transport`, with a client's span around each request. `Connect::telemetry` does this for a URL or
    /// a command.
    pub fn transport<T: Transport>(&self, transport: T) -> impl Transport + use<T> {
        client::Observed { telemetry: self.clone(), next: transport }
    }
}

impl Observer for Telemetry {
    fn session_closed(&self, info: &SessionInfo) {
        self.server.session_ended(info);
    }
}

impl Default for Telemetry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telemetry")
            .field("records_arguments", &self.records_arguments)
            .finish_non_exhaustive()
    }
}
