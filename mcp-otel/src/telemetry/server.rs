//! A server's spans.

use mcp_core::{
    Context, EndpointHandle, Error, Handler, Method, Notification, Outline, RawJson, Reply,
    Request, async_trait,
};
use opentelemetry::{
    KeyValue,
    trace::{FutureExt, SpanKind, TraceContextExt},
};

use super::{
    Telemetry, network,
    operation::{Operation, parent_of},
};

pub(super) struct Observed<H> {
    pub(super) telemetry: Telemetry,
    pub(super) next: H,
}

impl<H> Observed<H> {
    fn start(&self, request: &Request, cx: &Context) -> Operation {
        let (around, parent) = (opentelemetry::Context::current(), parent_of(request));
        let in_session = cx.session().map(|session| session.info().transport());
        let transport = cx.headers().map(|_| "streamable_http").or(in_session).unwrap_or_default();
        let version = KeyValue::new("mcp.protocol.version", cx.protocol_version().as_str());
        let attributes = network(transport).chain([version]).collect();
        let operation =
            Operation::start(&self.telemetry, SpanKind::Server, request, &parent, attributes);

        let (span, around) = (operation.context.span(), around.span().span_context().clone());
        if around.is_valid() && *parent.span().span_context() != around {
            span.add_link(around, Vec::new());
        }
        let id = cx.request_id().and_then(|id| RawJson::new(id).ok());
        span.set_attributes(id.map(|id| {
            KeyValue::new(
                "jsonrpc.request.id",
                id.parse().unwrap_or_else(|_| id.as_str().to_owned()),
            )
        }));
        operation
    }
}

#[async_trait]
impl<H: Handler> Handler for Observed<H> {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        // A listener lasts as long as its client does.
        if *request.method() == Method::LISTEN || cx.is_trial_read() {
            return self.next.call(request, cx).await;
        }
        let operation = self.start(&request, &cx);
        let outcome = async { self.next.call(request, cx).await }
            .with_context(operation.context.clone())
            .await;
        operation.end(&outcome);
        outcome
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        self.next.notify(notification, cx).await;
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.next.attach(endpoint)
    }

    fn outline(&self) -> Outline {
        self.next.outline()
    }
}
