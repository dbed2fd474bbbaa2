//! Spans and metrics for the Model Context Protocol, by OpenTelemetry's conventions. Most programs use this crate
//! through the feature `otel` of `mcp-transports`.

mod telemetry;

pub use self::telemetry::Telemetry;
