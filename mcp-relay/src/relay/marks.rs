//! Checking a request's `Mcp-Param-*` headers against its arguments. The upstream server cannot, since it never sees them.

use std::collections::BTreeMap;

use mcp_client::Client;
use mcp_core::{
    Context, Error, Method, OfferKind, Reply, Request,
    lists::List,
    protocol::{EventType, ListEventsResult, ListToolsResult, Tool},
    schema::Mirrors,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{connection::Connection, errors::Failures};

/// How many marked entries are remembered. With more, all are forgotten and learnt again.
const MAX_ENTRIES: usize = 100_000;

/// Which arguments each tool and event type marks with `x-mcp-header`. Those that mark none are left out.
#[derive(Default)]
pub(super) struct Marks {
    by_entry: Mutex<BTreeMap<Shown, Mirrors>>,
}

/// A tool or an event type as one identity has been shown it. Another identity may be shown another schema.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shown {
    identity: Option<String>,
    kind: OfferKind,
    name: String,
}

impl Shown {
    fn new(kind: OfferKind, name: &str, cx: &Context) -> Self {
        Self {
            identity: cx.caller().map(|caller| caller.id().to_owned()),
            kind,
            name: name.to_owned(),
        }
    }
}

impl Marks {
    /// Learns from the result of `method` on its way to a caller, if that is a page of tools or of event types.
    pub(super) fn note_result(&self, method: &Method, result: &Reply, cx: &Context) {
        if !matches!(*method, Method::TOOLS_LIST | Method::EVENTS_LIST) || !can_mirror_arguments(cx)
        {
            return;
        }
        // A page with no marks matters too if some are known, since it may take those away.
        if self.is_empty() && !result.json().as_str().contains("x-mcp-header") {
            return;
        }
        if *method == Method::EVENTS_LIST {
            if let Ok(page) = result.parse::<ListEventsResult>() {
                self.note_events(&page.events, cx);
            }
        } else if let Ok(page) = result.parse::<ListToolsResult>() {
            self.note_tools(&page.tools, cx);
        }
    }

    /// Refuses a request whose headers disagree with its arguments.
    ///
    /// Something in front of the relay may have acted on such a header. So it is always checked, even if a list must
    /// be read for that. That an entry has no marks is never remembered, since it may gain one at any time.
    pub(super) async fn check(
        &self,
        request: &Request,
        connection: &Connection,
        failures: &Failures,
        cx: &Context,
    ) -> Result<(), Error> {
        if !request.method().mirrors_arguments() || !can_mirror_arguments(cx) {
            return Ok(());
        }
        let has_param_header = has_param_header(cx);
        if !has_param_header && self.is_empty() {
            return Ok(());
        }
        let Some(list) = List::used_by(request.method()) else { return Ok(()) };
        let entry = Shown::new(list.kind, &request.name().unwrap_or_default(), cx);
        if has_param_header && !self.by_entry.lock().contains_key(&entry) {
            let learnt = Box::pin(self.learn(list.kind, &connection.client, cx)).await;
            learnt.map_err(|error| failures.of_call(error, connection, cx))?;
        }
        let marked = match self.by_entry.lock().get(&entry) {
            Some(mirrors) => mirrors.values(request.arguments()?)?,
            None => return Ok(()),
        };
        for (mark, value) in &marked {
            cx.check_mirrored(mark, value)?;
        }
        Ok(())
    }

    /// Reads the server's list of this kind.
    async fn learn(&self, kind: OfferKind, client: &Client, cx: &Context) -> Result<(), Error> {
        match kind {
            OfferKind::Event => self.note_events(&client.list_events().await?, cx),
            _ => self.note_tools(&client.list_tools().await?, cx),
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.by_entry.lock().is_empty()
    }

    fn note_tools(&self, tools: &[Tool], cx: &Context) {
        for tool in tools {
            self.note(Shown::new(OfferKind::Tool, &tool.name, cx), tool.input_schema.as_ref());
        }
    }

    fn note_events(&self, types: &[EventType], cx: &Context) {
        for event_type in types {
            self.note(
                Shown::new(OfferKind::Event, &event_type.name, cx),
                event_type.input_schema.as_ref(),
            );
        }
    }

    fn note(&self, entry: Shown, input_schema: Option<&Value>) {
        let mirrors = Mirrors::of(input_schema.unwrap_or_default());
        let mut known = self.by_entry.lock();
        if known.len() > MAX_ENTRIES {
            known.clear();
        }
        match mirrors {
            Ok(mirrors) if !mirrors.is_empty() => known.insert(entry, mirrors),
            _ => known.remove(&entry),
        };
    }
}

/// Only a modern caller over HTTP repeats arguments in headers.
fn can_mirror_arguments(cx: &Context) -> bool {
    cx.protocol_version().is_modern() && cx.headers().is_some()
}

fn has_param_header(cx: &Context) -> bool {
    let Some(headers) = cx.headers() else { return false };
    headers.keys().any(|name| name.as_str().starts_with("mcp-param-"))
}
