//! Checking a call's `Mcp-Param-*` headers against its arguments. The server cannot, since it never sees them.

use std::collections::BTreeMap;

use super::{Relay, connection::Connection};
use mcp_core::{
    Context, Error, Method, Reply, Request,
    protocol::{ListToolsResult, Tool},
    schema::Mirrors,
};
use parking_lot::Mutex;

/// With more, all are forgotten and learnt again.
const MAX_TOOLS: usize = 100_000;

/// Which arguments each tool marks with `x-mcp-header`, as each identity has been shown it.
#[derive(Default)]
pub(super) struct Marks(Mutex<BTreeMap<(Option<String>, String), Mirrors>>);

fn has_such_headers(cx: &Context) -> bool {
    cx.protocol_version().is_modern() && cx.headers().is_some()
}

fn key(tool: &str, cx: &Context) -> (Option<String>, String) {
    (cx.caller().map(|caller| caller.id().to_owned()), tool.to_owned())
}

impl Marks {
    /// Learns from a page of `tools/list` on its way to a caller.
    pub(super) fn note_page(&self, page: &Reply, cx: &Context) {
        let may_be_news =
            !self.0.lock().is_empty() || page.json().as_str().contains("x-mcp-header");
        if has_such_headers(cx)
            && may_be_news
            && let Ok(page) = page.parse::<ListToolsResult>()
        {
            self.note(&page.tools, cx);
        }
    }

    fn note(&self, tools: &[Tool], cx: &Context) {
        let mut known = self.0.lock();
        if known.len() > MAX_TOOLS {
            known.clear();
        }
        for tool in tools {
            match Mirrors::of(tool.input_schema.as_ref().unwrap_or_default()) {
                Ok(mirrors) if !mirrors.is_empty() => known.insert(key(&tool.name, cx), mirrors),
                _ => known.remove(&key(&tool.name, cx)),
            };
        }
    }

    /// A header that something in front may have acted on is always checked, even if that takes a list.
    pub(super) async fn check(
        &self,
        request: &Request,
        relay: &Relay,
        connection: &Connection,
        cx: &Context,
    ) -> Result<(), Error> {
        if *request.method() != Method::TOOLS_CALL || !has_such_headers(cx) {
            return Ok(());
        }
        let mut names = cx.headers().into_iter().flat_map(|headers| headers.keys());
        let has_one = names.any(|name| name.as_str().starts_with("mcp-param-"));
        if !has_one && self.0.lock().is_empty() {
            return Ok(());
        }
        let key = key(&request.name().unwrap_or_default(), cx);
        if has_one && !self.0.lock().contains_key(&key) {
            let listed = Box::pin(connection.client.list_tools()).await;
            self.note(&listed.map_err(|error| relay.failure(error, connection, cx))?, cx);
        }
        let marked = match self.0.lock().get(&key) {
            Some(mirrors) => mirrors.values(request.arguments()?)?,
            None => return Ok(()),
        };
        marked.iter().try_for_each(|(mark, value)| cx.check_mirrored(mark, value))
    }
}
