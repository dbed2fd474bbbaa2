//! Code around the calls of a server's tools.

use std::{fmt, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Either},
};

use super::{Server, Started, catalog::Entry, failures::settled, filters::Filtered, tools::Item};
use mcp_core::{
    Context, Error, ErrorKind, Request,
    exchange::Quoted,
    protocol::{CallToolResult, Tool},
    retry::patiently,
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
    /// From the innermost.
    middleware: Arc<[Arc<Middleware>]>,
    /// How many of those lie within.
    within: usize,
}

impl ToolCall {
    /// The tool's definition, under the name that it has in the middleware's server.
    pub fn tool(&self) -> &Tool {
        &self.entry.item.tool
    }

    /// The request. Its arguments have the types that the tool will read, so `"true"` is `true` where the schema
    /// has a boolean, but they have not been checked yet.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Runs the tool. Its failure is an `Err` with the cause as its source, unless it has returned a
    /// result that says so. So is a panic, and a stop before its end, which is [`ErrorKind::Cancelled`].
    pub async fn run(&self) -> Result<CallToolResult, Error> {
        let run = |request, cx| async move {
            let inner = Some((self.middleware.clone(), self.within));
            Ok(self.server.start_within(inner, &self.entry, &request, cx)?.await?)
        };
        self.cx.nest("tool", self.request.clone(), run).await?.parse()
    }
}

impl Server {
    /// Puts `function` around every call of this server's tools. Unlike [`Handler::around`](mcp_core::Handler::around)
    /// it has the state, the tool's definition and a typed outcome. One that is added later lies further out.
    /// It runs once for a call, and to its end even if the call is cancelled.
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
        self.settings()
            .guards
            .0
            .middleware
            .add(Arc::new(move |cx, call| function(cx, call).boxed()));
        self
    }

    /// Gives up on a tool that has been added when it has run for `time`, and tells the model so. The tool is
    /// stopped as [for a cancellation](Context::is_cancelled). The time starts anew after each answer to a question.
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

    /// Starts a tool within all of its middleware at this server.
    #[inline]
    pub(super) fn start_tool(
        &self,
        entry: &Arc<Entry<Item>>,
        request: &Request,
        cx: Context,
    ) -> Result<Started, Error> {
        let Some(middleware) = self.0.guards.0.middleware.with(&entry.item.guards().middleware)
        else {
            return self.start_within(None, entry, request, cx);
        };
        if !entry.item.is_stateless() {
            cx.check_state()?;
        }
        cx.finish_when_cancelled();
        let count = middleware.len();
        let request = entry.item.with_converted_arguments(request)?;
        self.start_within(Some((middleware, count)), entry, &request, cx)
    }

    /// Starts a tool within the first so many of some middleware.
    fn start_within(
        &self,
        inner: Option<(Arc<[Arc<Middleware>]>, usize)>,
        entry: &Arc<Entry<Item>>,
        request: &Request,
        cx: Context,
    ) -> Result<Started, Error> {
        let Some((middleware, count @ 1..)) = inner else {
            return self.start_in_time(&entry.item, request, cx);
        };
        let server = self.clone();
        let entry = entry.clone();
        let around = move |request, cx: Context| async move {
            let within = count - 1;
            let function = middleware[within].clone();
            let call = ToolCall { server, entry, request, cx: cx.clone(), middleware, within };
            replies::tool_result(&function(cx, call).await?)
        };
        let work = cx.nest("around_tools", request.clone(), around);
        Ok(Either::Right(work.map(|outcome| Ok(outcome?)).boxed()))
    }

    fn start_in_time(&self, item: &Item, request: &Request, cx: Context) -> Result<Started, Error> {
        let Some(&time) = self.0.timeouts.get(&item.tool.name) else {
            return item.start(request, cx);
        };
        let tool = item.tool.clone();
        let work = item.start(request, cx.clone())?;
        Ok(Either::Right(Box::pin(async move {
            if let Some(outcome) = patiently(time, || cx.last_pause(), work).await {
                return outcome;
            }
            let message = format!(
                "The tool {} was stopped after {time:?}, and may have run in part or to its end",
                Quoted(&tool.name)
            );
            let too_late = Error::new(ErrorKind::Timeout, message);
            Err(settled(too_late.clone(), too_late).into())
        })))
    }
}

impl fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolCall").field("tool", &self.tool().name).finish_non_exhaustive()
    }
}
