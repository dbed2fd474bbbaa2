//! The log as one JSON object on each line.
//!
//! No object has a key twice. The JSON format of `tracing-subscriber` would write one twice when a field has the name
//! of one of its own keys.

use std::{fmt, io::Write};

use serde_json::{Map, Value};
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    Layer,
    fmt::{
        format::Writer,
        time::{FormatTime, SystemTime},
    },
    layer::Context,
    registry::LookupSpan,
};

use super::log_writer::LogWriter;

/// The target of the lines that do not go through `tracing`.
const OWN_TARGET: &str = "mcp_runner";

/// Writes each event with its own fields, and those of the spans that it is in.
pub(super) struct JsonLog;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLog {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = cx.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: Context<'_, S>) {
        let mut newer = Fields::default();
        values.record(&mut newer);
        if let Some(span) = cx.span(id)
            && let Some(Fields(fields)) = span.extensions_mut().get_mut()
        {
            fields.extend(newer.0);
        }
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let metadata = event.metadata();
        let mut fields = Fields::of_line(metadata.level().as_str(), metadata.target());
        event.record(&mut fields);
        for span in cx.event_scope(event).into_iter().flatten() {
            if let Some(Fields(of_span)) = span.extensions().get() {
                for (name, value) in of_span {
                    fields.add(name, value.clone());
                }
            }
        }
        let _ = LogWriter.write_all(fields.into_line().as_bytes());
    }
}

/// A whole line, for a message that cannot go through `tracing`.
pub(super) fn line(level: &str, message: &str) -> String {
    let mut fields = Fields::of_line(level, OWN_TARGET);
    fields.add("message", message);
    fields.into_line()
}

/// The fields of one line, or of one span.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    /// The fields that every line has.
    fn of_line(level: &str, target: &str) -> Self {
        let mut now = String::new();
        let _ = SystemTime.format_time(&mut Writer::new(&mut now));
        let mut fields = Self::default();
        fields.add("timestamp", now);
        fields.add("level", level);
        fields.add("target", target);
        fields
    }

    /// Adds a field. A name that is taken gets underscores after it, so that no value is lost.
    fn add(&mut self, name: &str, value: impl Into<Value>) {
        let mut name = name.to_owned();
        while self.0.contains_key(&name) {
            name.push('_');
        }
        self.0.insert(name, value.into());
    }

    fn into_line(self) -> String {
        format!("{}\n", Value::from(self.0))
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        // A string that was quoted for a line of text needs no second pair of quotes.
        let unquoted = serde_json::from_str::<String>(&text).ok();
        self.add(field.name(), unquoted.unwrap_or(text));
    }
}

#[test]
fn a_field_with_a_name_that_is_taken_is_kept_under_another() {
    let mut fields = Fields::of_line("INFO", "here");
    fields.add("level", 1);
    fields.add("level", 2);
    assert_eq!(
        ["level", "level_", "level__"].map(|name| fields.0[name].to_string()),
        ["\"INFO\"", "1", "2"]
    );
}
