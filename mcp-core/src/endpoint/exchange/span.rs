//! The tracing span that a handler runs in.
//!
//! A span costs about as much as the rest of a quick call, so nothing is computed for one that is disabled.

use tracing::Span;

use crate::{
    call::Context,
    wire::{Member, Quoted, Request},
};

/// The longest trace field that is recorded. It is the limit of W3C Baggage, the longest of the three fields.
const MAX_TRACE_FIELD: usize = 8192;

/// The call's own span, within the span of its envelope. If only one of the two exists, it is that one.
pub(super) fn of_call(cx: &Context) -> Option<Box<Span>> {
    let envelope_span = &cx.origin().envelope.span;
    let _entered = envelope_span.as_deref().map(Span::enter);
    let own = own_span(cx);
    if own.is_disabled() { envelope_span.clone() } else { Some(Box::new(own)) }
}

/// A call that brings trace context gets a span at `INFO`. Other calls get theirs at `DEBUG`, because of the cost.
fn own_span(cx: &Context) -> Span {
    let request = cx.received();
    let method = request.method();
    let id = cx.request_id();
    if request.member(Member::TraceParent).is_none() {
        return tracing::debug_span!(
            "mcp",
            ?method,
            name = quoted_name(request).map(display),
            id = id.map(debug)
        );
    }
    tracing::info_span!(
        "mcp",
        ?method,
        name = quoted_name(request).map(display),
        id = id.map(debug),
        traceparent = trace_field(request, "traceparent"),
        tracestate = trace_field(request, "tracestate"),
        baggage = trace_field(request, "baggage"),
    )
}

/// The name of the tool, prompt or resource that the request is about, made safe for a log.
fn quoted_name(request: &Request) -> Option<String> {
    request.name().map(|name| Quoted(&name).to_string())
}

fn trace_field(request: &Request, key: &str) -> Option<String> {
    request.meta::<String>(key).filter(|value| value.len() <= MAX_TRACE_FIELD)
}
