//! The answer of `/metrics`, which Prometheus scrapes.

use bytes::Bytes;
use http::{HeaderValue, Response, header::CONTENT_TYPE};
use mcp_transport_http::Body;

use super::log_writer::LogWriter;
use crate::{metrics::Metrics, samples::Samples};

/// Gives the text that the program adds to the answer.
pub(super) type MoreMetrics = Box<dyn Fn() -> String + Send + Sync>;

/// The sources of the text of `/metrics`.
pub(super) struct Scrape {
    pub(super) metrics: Metrics,
    pub(super) more: Option<MoreMetrics>,
}

impl Scrape {
    /// The endpoint's metrics, then the runner's own, and then the program's.
    pub(super) fn answer(&self) -> Response<Body> {
        let mut own = Samples::new();
        own.counter(
            "mcp_log_lines_dropped_total",
            "Log lines that stderr did not take",
            &[],
            LogWriter::dropped() as f64,
        );
        let more = self.more.as_ref().map(|more| more()).unwrap_or_default();
        let text = format!("{}{own}{more}", self.metrics);

        let mut response = Response::new(Bytes::from(text).into());
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(Metrics::CONTENT_TYPE));
        response
    }
}
