//! A client's spans.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Once},
    time::Instant,
};

use mcp_core::{
    CallOptions, Endpoint, Error, Method, Notification, RawJson, Reply, Request, Session,
    SessionInfo, Transport, async_trait,
};
use opentelemetry::{
    Context, KeyValue, global,
    trace::{SpanKind, TraceContextExt, TraceId},
};

use super::{
    Telemetry, network,
    operation::{Operation, parent_of},
};

pub(super) struct Observed<T> {
    pub(super) telemetry: Telemetry,
    pub(super) next: T,
}

struct ObservedSession {
    telemetry: Telemetry,
    next: Arc<dyn Session>,
    ended: Once,
}

#[async_trait]
impl<T: Transport> Transport for Observed<T> {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        let (telemetry, next) = (self.telemetry.clone(), self.next.connect(local).await?);
        Ok(Arc::new(ObservedSession { telemetry, next, ended: Once::new() }))
    }

    fn describe(&self) -> String {
        self.next.describe()
    }

    fn is_legacy_only(&self) -> bool {
        self.next.is_legacy_only()
    }

    fn last_pause(&self) -> Option<Instant> {
        self.next.last_pause()
    }

    async fn identity(&self) -> Option<u64> {
        self.next.identity().await
    }
}

/// The request with `context` in its `_meta`, in place of any that it has.
fn carrying(request: Request, context: &Context) -> Result<Request, Error> {
    type Object = BTreeMap<String, RawJson>;
    if !context.span().span_context().is_valid() {
        return Ok(request);
    }
    let mut fields = HashMap::new();
    global::get_text_map_propagator(|propagator| propagator.inject_context(context, &mut fields));
    let mut params: Object = request.params()?;
    let meta = params.get("_meta").map(RawJson::parse::<Option<Object>>);
    let mut meta = meta.transpose()?.flatten().unwrap_or_default();
    for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        meta.insert(key, RawJson::new(&value)?);
    }
    params.insert("_meta".into(), RawJson::new(&meta)?);
    Request::new(request.method().clone(), &params)
}

impl ObservedSession {
    fn end(&self) {
        self.ended.call_once(|| self.telemetry.client.session_ended(&self.info()));
    }
}

#[async_trait]
impl Session for ObservedSession {
    async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        if *request.method() == Method::LISTEN {
            return self.next.request(request, options).await;
        }
        let info = self.info();
        let version = request
            .protocol_version()
            .map(String::from)
            .or(info.protocol_version().map(|it| it.to_string()));
        let version = version.map(|it| KeyValue::new("mcp.protocol.version", it));
        let attributes = network(info.transport()).chain(version).collect();
        // A request stays in the trace that it names, under the current span if that is of the same.
        let (current, named) = (Context::current(), parent_of(&request));
        let trace = |it: &Context| {
            Some(it.span().span_context().trace_id()).filter(|id| *id != TraceId::INVALID)
        };
        let is_current =
            trace(&current).is_some_and(|id| trace(&named).is_none_or(|named| named == id));
        let parent = if is_current { current } else { named };
        let operation =
            Operation::start(&self.telemetry, SpanKind::Client, &request, &parent, attributes);
        let outcome = self.next.request(carrying(request, &operation.context)?, options).await;
        operation.end(&outcome);
        outcome
    }

    async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.next.notify(notification).await
    }

    async fn initialized(&self) {
        self.next.initialized().await;
    }

    async fn close(&self) -> Result<(), Error> {
        self.end();
        self.next.close().await
    }

    async fn closed(&self) -> Result<(), Error> {
        self.next.closed().await
    }

    fn info(&self) -> SessionInfo {
        self.next.info()
    }

    async fn diagnosis(&self) -> Option<String> {
        self.next.diagnosis().await
    }
}

impl Drop for ObservedSession {
    fn drop(&mut self) {
        self.end();
    }
}
