//! The log as one JSON object a line.
//!
//! The JSON format of `tracing-subscriber` writes a key twice when a field has the name of one of its own.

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

use super::LogWriter;

pub(super) struct JsonLog;

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    /// A name that is taken gets underscores after it, so that no value is lost.
    fn add(&mut self, name: &str, value: impl Into<Value>) {
        let mut name = name.to_owned();
        while self.0.contains_key(&name) {
            name.push('_');
        }
        self.0.insert(name, value.into());
    }
}

macro_rules! record {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.add(field.name(), value);
        }
    )*};
}

impl Visit for Fields {
    record!(record_str: &str, record_bool: bool, record_i64: i64, record_u64: u64, record_f64: f64);

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        // A string that was quoted for a line of text needs no second pair of quotes.
        let unquoted = serde_json::from_str::<String>(&text).ok();
        self.add(field.name(), unquoted.unwrap_or(text));
    }
}

fn head(level: &str, target: &str) -> Fields {
    let (mut fields, mut now) = (Fields::default(), String::new());
    let _ = SystemTime.format_time(&mut Writer::new(&mut now));
    for (name, value) in [("timestamp", &*now), ("level", level), ("target", target)] {
        fields.add(name, value);
    }
    fields
}

/// A line for what cannot go through `tracing`.
pub(super) fn line(level: &str, message: &str) -> String {
    let mut fields = head(level, "mcp_runner");
    fields.add("message", message);
    format!("{}\n", Value::from(fields.0))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLog {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        cx.span(id).inspect(|span| span.extensions_mut().insert(fields));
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
        let mut fields = head(event.metadata().level().as_str(), event.metadata().target());
        event.record(&mut fields);
        for span in cx.event_scope(event).into_iter().flatten() {
            if let Some(Fields(outer)) = span.extensions().get() {
                outer.iter().for_each(|(name, value)| fields.add(name, value.clone()));
            }
        }
        let _ = writeln!(LogWriter, "{}", Value::from(fields.0));
    }
}

#[test]
fn a_field_with_a_name_that_is_taken_is_kept_under_another() {
    let mut fields = head("INFO", "here");
    fields.add("level", 1);
    fields.add("level", 2);
    assert_eq!(
        ["level", "level_", "level__"].map(|name| fields.0[name].to_string()),
        ["\"INFO\"", "1", "2"]
    );
}
