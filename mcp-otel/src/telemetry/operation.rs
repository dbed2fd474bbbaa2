//! The span and the duration of one request, on either side.

use std::{collections::HashMap, time::Instant};

use mcp_core::{Error, ErrorCode, ErrorKind, Method, Reply, Request};
use opentelemetry::{
    Context, KeyValue, global,
    metrics::Histogram,
    trace::{SpanBuilder, SpanKind, Status, TraceContextExt, Tracer},
};
use serde::Deserialize;

use super::{SCOPE, Telemetry};

/// The most that is recorded of a peer's name for something, and of any other text, in bytes.
const MAX_NAME: usize = 128;
const MAX_TEXT: usize = 8192;

/// Ends when it is dropped.
pub(super) struct Operation {
    pub(super) context: Context,
    began: Instant,
    duration: Histogram<f64>,
    /// Those that are also the metric's.
    attributes: Vec<KeyValue>,
    /// The name of the method, and that of its tool or prompt.
    method: KeyValue,
    target: Option<KeyValue>,
    failure: Option<(String, String)>,
}

fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

/// The context that a request brings, over the current one.
pub(super) fn parent_of(request: &Request) -> Context {
    global::get_text_map_propagator(|propagator| {
        let field = |key: &str| {
            Some((key.to_owned(), request.meta::<String>(key).filter(|it| it.len() <= MAX_TEXT)?))
        };
        propagator.extract(&propagator.fields().filter_map(field).collect::<HashMap<_, _>>())
    })
}

impl Operation {
    pub(super) fn start(
        telemetry: &Telemetry,
        kind: SpanKind,
        request: &Request,
        parent: &Context,
        mut attributes: Vec<KeyValue>,
    ) -> Self {
        let (name, mut details) = (request.name().unwrap_or_default(), Vec::new());
        let target = match *request.method() {
            Method::TOOLS_CALL => {
                attributes.push(KeyValue::new("gen_ai.operation.name", "execute_tool"));
                let arguments = request.arguments().ok().filter(|_| telemetry.records_arguments);
                details.extend(
                    arguments
                        .map(|it| KeyValue::new("gen_ai.tool.call.arguments", cut(it, MAX_TEXT))),
                );
                Some("gen_ai.tool.name")
            }
            Method::PROMPTS_GET => Some("gen_ai.prompt.name"),
            Method::RESOURCES_READ => {
                details.push(KeyValue::new("mcp.resource.uri", cut(&name, MAX_TEXT)));
                None
            }
            _ => None,
        };
        let target = target.map(|key| KeyValue::new(key, cut(&name, MAX_NAME)));
        let method = KeyValue::new("mcp.method.name", cut(request.method().as_str(), MAX_NAME));
        let title = target
            .as_ref()
            .map_or(method.value.to_string(), |it| format!("{} {}", method.value, it.value));
        details.extend(attributes.iter().chain([&method]).chain(&target).cloned());

        let side = if kind == SpanKind::Server { &telemetry.server } else { &telemetry.client };
        let builder = SpanBuilder::from_name(title).with_kind(kind).with_attributes(details);
        let context = parent.with_span(global::tracer(SCOPE).build_with_context(builder, parent));
        let (began, failure) = (Instant::now(), Some(("cancelled".into(), String::new())));
        Self {
            context,
            began,
            duration: side.operation.clone(),
            attributes,
            method,
            target,
            failure,
        }
    }

    pub(super) fn end(mut self, outcome: &Result<Reply, Error>) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Marks {
            is_error: bool,
        }
        self.failure = match outcome {
            Ok(reply) => (self.target.is_some()
                && reply.parse().is_ok_and(|it: Marks| it.is_error))
            .then(|| ("tool_error".into(), String::new())),
            Err(error) => self.failure_of(error),
        };
    }

    fn failure_of(&mut self, error: &Error) -> Option<(String, String)> {
        let kind = match error.kind() {
            ErrorKind::InputRequired => return None,
            // Its message repeats them.
            ErrorKind::Arguments => return Some(("tool_error".into(), "Invalid arguments".into())),
            ErrorKind::Cancelled => "cancelled".into(),
            ErrorKind::Timeout => "timeout".into(),
            ErrorKind::Closed | ErrorKind::Unsent | ErrorKind::Io => "connection_error".into(),
            _ => {
                let code = error.code().get().to_string();
                let status = KeyValue::new("rpc.response.status_code", code.clone());
                self.context.span().set_attribute(status.clone());
                self.attributes.push(status);
                code
            }
        };
        // A name that was made up must not become a series, or a kind of span. Only the code tells of one.
        if error.code() == ErrorCode::METHOD_NOT_FOUND
            && Method::from(&*self.method.value.as_str()).standard_name().is_none()
        {
            self.method.value = "_OTHER".into();
        }
        if [ErrorCode::METHOD_NOT_FOUND, ErrorCode::INVALID_PARAMS].contains(&error.code()) {
            self.target = None;
            self.context.span().update_name(self.method.value.to_string());
        }
        Some((kind, cut(&error.to_string(), MAX_TEXT)))
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.failure = self.failure_of(&Error::other("The handler has panicked"));
        }
        let span = self.context.span();
        if let Some((kind, message)) = self.failure.take() {
            let kind = KeyValue::new("error.type", kind);
            span.set_attribute(kind.clone());
            span.set_status(Status::error(message));
            self.attributes.push(kind);
        }
        span.end();
        self.attributes.extend([self.method.clone()].into_iter().chain(self.target.take()));
        self.duration.record(self.began.elapsed().as_secs_f64(), &self.attributes);
    }
}
