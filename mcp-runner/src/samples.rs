//! Prometheus' text for values that are counted elsewhere, and only read when they are asked for.

use std::fmt;

use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

/// The present values of some counters and gauges. `to_string` gives them in Prometheus' text format, as
/// `Serve::more_metrics` wants them.
///
/// Samples of one name are written together, under the type and the help text of the first. Names and labels keep
/// the order in which they are given. The values of labels are escaped, but names must be valid as they are.
///
/// ```
/// let mut samples = mcp_runner::Samples::new();
/// samples.gauge("queue_length", "Jobs that wait", &[("queue", "mail")], 3.0);
/// assert!(samples.to_string().ends_with("queue_length{queue=\"mail\"} 3\n"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Samples {
    families: Vec<MetricFamily>,
}

impl Samples {
    /// No samples yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the total of a counter. Each label is a name and a value.
    pub fn counter(&mut self, name: &str, help: &str, labels: &[(&str, &str)], total: f64) {
        let mut counter = Counter::default();
        counter.set_value(total);
        let mut sample = labelled(labels);
        sample.set_counter(counter);
        self.add(name, help, MetricType::COUNTER, sample);
    }

    /// Adds the value of a gauge. Each label is a name and a value.
    pub fn gauge(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        let mut sample = labelled(labels);
        sample.set_gauge(gauge);
        self.add(name, help, MetricType::GAUGE, sample);
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, sample: Metric) {
        if let Some(family) = self.families.iter_mut().find(|family| family.name() == name) {
            family.mut_metric().push(sample);
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(vec![sample]);
        self.families.push(family);
    }
}

/// Prometheus' text format.
impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_text(&self.families, out)
    }
}

/// Writes `families` in Prometheus' text format.
pub(crate) fn write_text(families: &[MetricFamily], out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let text = TextEncoder::new().encode_to_string(families).map_err(|_| fmt::Error)?;
    out.write_str(&text)
}

/// A sample that has these labels, and no value yet.
fn labelled(labels: &[(&str, &str)]) -> Metric {
    let mut pairs = Vec::new();
    for &(name, value) in labels {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pairs.push(pair);
    }
    Metric::from_label(pairs)
}
