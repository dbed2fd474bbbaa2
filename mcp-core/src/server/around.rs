//! Code around the calls of a server's tools.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{Server, Work, catalog::Entry, failures::settled, tools::Item};
use crate::{
    Context, Error, ErrorKind, Request,
    exchange::Quoted,
    protocol::{CallToolResult, Tool},
    schema::replies,
};

pub(super) type Middleware =
    dyn Fn(Context, ToolCall) -> BoxFuture<'static, Result<CallToolResult, Error>> + Send + Sync;

/// A tool's call that has yet to run: see [`Server::around_tools`].
pub struct ToolCall {
    server: Server,
    entry: Arc<Entry<Item>>,
    request: Request,
    cx: Context,
    /// How many of the server's middleware lie within.
    within: usize,
}

impl ToolCall {
    /// The tool's definition, under the name that it has in the middleware's server.
    pub fn tool(&self) -> &Tool {
        &self.entry.item.tool
    }

    /// The request, whose arguments have not been checked yet.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Runs the tool. Its failure is an `Err` with the cause as its source, unless it has returned a
    /// result that says so. Pass an error on that you do not know, as it may end a round of questions.
    pub async fn run(&self) -> Result<CallToolResult, Error> {
        let run = |request, cx| async move {
            Ok(self.server.start_within(self.within, &self.entry, &request, cx)?.await?)
        };
        self.cx.nest("tool", self.request.clone(), run).await?.parse()
    }
}

impl Server {
    /// Puts `function` around every call of this server's tools. Unlike [`Handler::around`](crate::Handler::around)
    /// it has the state, the tool's definition and a typed outcome. One that is added later lies further out.
    ///
    /// ```
    /// use mcp_transports::{Error, Server};
    ///
    /// struct ReadOnly(bool);
    ///
    /// let server = Server::new("s", "1").state(ReadOnly(true)).around_tools(|cx, call| async move {
    ///     let only_reads = call.tool().annotations.as_ref().and_then(|it| it.read_only_hint);
    ///     if cx.state::<ReadOnly>()?.0 && only_reads != Some(true) {
    ///         return Err(Error::other("The server is read-only for now"));
    ///     }
    ///     let outcome = call.run().await;
    ///     eprintln!("{} succeeded: {}", call.tool().name, outcome.as_ref().is_ok_and(|it| !it.failed()));
    ///     outcome
    /// });
    /// ```
    pub fn around_tools<F, Fut>(mut self, function: F) -> Self
    where
        F: Fn(Context, ToolCall) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<CallToolResult, Error>> + Send + 'static,
    {
        self.settings().middleware.push(Arc::new(move |cx, call| function(cx, call).boxed()));
        self
    }

    /// Drops a tool that has been added when it has run for `time`, and tells the model so. The time
    /// starts anew after each round of questions.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let server = mcp_transports::Server::new("s", "1").tool("search", "", |_, ()| async { "" });
    /// let server = server.tool_timeout("search", Duration::from_secs(10));
    /// ```
    pub fn tool_timeout(mut self, tool: &str, time: Duration) -> Self {
        self.settings().timeouts.insert(tool.into(), time);
        let tools = &self.0.shared.tools;
        let known = tools
            .get(tool)
            .map(drop)
            .ok_or_else(|| tools.mistake(tool, "must be added before its timeout"));
        self.note(known)
    }

    /// Starts a tool within the first `within` of this server's middleware.
    pub(super) fn start_within(
        &self,
        within: usize,
        entry: &Arc<Entry<Item>>,
        request: &Request,
        cx: Context,
    ) -> Result<Work, Error> {
        let Some(within) = within.checked_sub(1) else {
            return Ok(self.in_time(&entry.item.tool, entry.item.start(request, cx)?));
        };
        let (server, entry) = (self.clone(), entry.clone());
        let around = move |request, cx: Context| async move {
            let middleware = server.0.middleware[within].clone();
            replies::tool_result(
                &middleware(cx.clone(), ToolCall { server, entry, request, cx, within }).await?,
            )
        };
        Ok(cx.nest("around_tools", request.clone(), around).map(|outcome| Ok(outcome?)).boxed())
    }

    fn in_time(&self, tool: &Tool, work: Work) -> Work {
        let Some(&time) = self.0.timeouts.get(&tool.name) else { return work };
        let message = format!(
            "The tool {} was stopped after {time:?}, and may have run in part",
            Quoted(&tool.name)
        );
        let too_late = Error::new(ErrorKind::Timeout, message);
        let limited = async move { tokio::time::timeout(time, work).await };
        limited.map(|outcome| outcome.map_err(|_| settled(too_late.clone(), too_late))?).boxed()
    }
}

impl fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolCall").field("tool", &self.tool().name).finish_non_exhaustive()
    }
}
