//! Checking a call's `Mcp-Param-*` headers against its arguments. The upstream server cannot, since it never sees them.

use std::collections::BTreeMap;

use mcp_core::{
    Context, Error, Method, Reply, Request,
    protocol::{ListToolsResult, Tool},
    schema::Mirrors,
};
use parking_lot::Mutex;

use super::{connection::Connection, errors::Failures};

/// How many marked tools are remembered. With more, all are forgotten and learnt again.
const MAX_TOOLS: usize = 100_000;

/// Which arguments each tool marks with `x-mcp-header`. Tools that mark none are left out.
#[derive(Default)]
pub(super) struct Marks {
    by_tool: Mutex<BTreeMap<ShownTool, Mirrors>>,
}

/// A tool as one identity has been shown it. Another identity may be shown another schema.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ShownTool {
    identity: Option<String>,
    name: String,
}

impl ShownTool {
    fn new(name: &str, cx: &Context) -> Self {
        Self { identity: cx.caller().map(|caller| caller.id().to_owned()), name: name.to_owned() }
    }
}

impl Marks {
    /// Learns from a page of `tools/list` on its way to a caller.
    pub(super) fn note_page(&self, page: &Reply, cx: &Context) {
        // A page with no marks matters too if some are known, since it may take those away.
        let may_be_news = !self.is_empty() || page.json().as_str().contains("x-mcp-header");
        if can_mirror_arguments(cx)
            && may_be_news
            && let Ok(page) = page.parse::<ListToolsResult>()
        {
            self.note(&page.tools, cx);
        }
    }

    /// Refuses a call whose headers disagree with its arguments.
    ///
    /// Something in front of the relay may have acted on such a header. So it is always checked, even if the tools
    /// must be listed for that. That a tool has no marks is never remembered, since it may gain one at any time.
    pub(super) async fn check(
        &self,
        request: &Request,
        connection: &Connection,
        failures: &Failures,
        cx: &Context,
    ) -> Result<(), Error> {
        if *request.method() != Method::TOOLS_CALL || !can_mirror_arguments(cx) {
            return Ok(());
        }
        let has_param_header = has_param_header(cx);
        if !has_param_header && self.is_empty() {
            return Ok(());
        }
        let tool = ShownTool::new(&request.name().unwrap_or_default(), cx);
        if has_param_header && !self.by_tool.lock().contains_key(&tool) {
            let listed = Box::pin(connection.client.list_tools()).await;
            let tools = listed.map_err(|error| failures.of_call(error, connection, cx))?;
            self.note(&tools, cx);
        }
        let marked = match self.by_tool.lock().get(&tool) {
            Some(mirrors) => mirrors.values(request.arguments()?)?,
            None => return Ok(()),
        };
        for (mark, value) in &marked {
            cx.check_mirrored(mark, value)?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.by_tool.lock().is_empty()
    }

    fn note(&self, tools: &[Tool], cx: &Context) {
        let mut known = self.by_tool.lock();
        if known.len() > MAX_TOOLS {
            known.clear();
        }
        for tool in tools {
            let shown = ShownTool::new(&tool.name, cx);
            match Mirrors::of(tool.input_schema.as_ref().unwrap_or_default()) {
                Ok(mirrors) if !mirrors.is_empty() => known.insert(shown, mirrors),
                _ => known.remove(&shown),
            };
        }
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
