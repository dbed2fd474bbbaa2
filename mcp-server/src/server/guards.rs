//! The methods of [`Server`] that put something around its functions: filters, middleware, timeouts and the map of
//! errors. Every filter and every middleware is counted, for [the rule about clones](crate::guards).

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use mcp_core::{
    BoxError, Context, Error,
    protocol::{CallToolResult, Prompt, Resource, Tool},
};

use super::Server;
use crate::{filters::Filter, middleware::ToolCall};

/// # Filters, middleware and failures
impl Server {
    /// Shows each caller only the tools for which `filter` is true. To that caller the others do not
    /// exist, so they cannot be called either. Several filters must all agree.
    ///
    /// Clones are one server, so the filter holds for all of them and for every tool, whichever clone adds it. A
    /// clone that was made before the filter was added can still add and remove tools, but serving or merging it
    /// stops start-up. So does serving a clone that was given a filter while another clone was already served.
    ///
    /// To serve the same tools behind different filters, merge them into a new server for each view:
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::Tool};
    ///
    /// # fn main() -> Result<(), mcp_transports::Error> {
    /// let shared = Server::new("tools", "1").tool("search", "Search the shop", |_, ()| async { "Found" });
    /// let staff = Server::new("staff", "1").merge(shared.clone());
    /// let public = Server::new("public", "1")
    ///     .merge(shared.clone())
    ///     .filter_tools(|_, tool| !tool.name.starts_with("admin_"));
    ///
    /// // A tool that is added later reaches both views, and `public` hides this one.
    /// shared.add_tool(Tool::new("admin_restock"), |_, ()| async { "Restocked" })?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn filter_tools(
        self,
        filter: impl Fn(&Context, &Tool) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_filter(Filter::new(filter))
    }

    /// [`Server::filter_tools`], for a filter that must look something up. It runs once for a call, and for
    /// a page of the list on 16 tools at a time, until the page is full. Its error fails the request.
    ///
    /// ```
    /// # async fn may_use(_: &str, _: &str) -> std::io::Result<bool> { Ok(true) }
    /// let server = mcp_transports::Server::new("s", "1").filter_tools_async(|cx, tool| async move {
    ///     let Some(caller) = cx.caller() else { return Ok(false) };
    ///     Ok(may_use(caller.id(), &tool.name).await?)
    /// });
    /// ```
    pub fn filter_tools_async<F, Fut>(self, filter: F) -> Self
    where
        F: Fn(Context, Arc<Tool>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.add_filter(Filter::new_async(filter))
    }

    /// [`Server::filter_tools`], for prompts and their completions. A [computed](Server::list_prompts) prompt
    /// that is asked for by name comes with its name alone.
    pub fn filter_prompts(
        self,
        filter: impl Fn(&Context, &Prompt) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_filter(Filter::new(filter))
    }

    /// [`Server::filter_prompts`], for a filter that must look something up.
    pub fn filter_prompts_async<F, Fut>(self, filter: F) -> Self
    where
        F: Fn(Context, Arc<Prompt>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.add_filter(Filter::new_async(filter))
    }

    /// [`Server::filter_tools`], for resources: their lists, reads, completions and changes.
    ///
    /// A template comes as a resource with the template's name. Its `uri` is the template's text for a list or
    /// a completion, and for a read the URI that is read, percent-decoded. If that could be taken in several
    /// ways, as `a%2Fb`, `a/./b`, `a?b` or the number `1.0` can, the filter must agree to each.
    ///
    /// ```
    /// let server = mcp_transports::Server::new("s", "1").filter_resources(|cx, resource| {
    ///     !resource.uri.starts_with("notes://admin/") || cx.caller().is_some_and(|caller| caller.id() == "root")
    /// });
    /// ```
    pub fn filter_resources(
        self,
        filter: impl Fn(&Context, &Resource) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_filter(Filter::new(filter))
    }

    /// [`Server::filter_resources`], for a filter that must look something up.
    pub fn filter_resources_async<F, Fut>(self, filter: F) -> Self
    where
        F: Fn(Context, Arc<Resource>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.add_filter(Filter::new_async(filter))
    }

    /// Puts `function` around every call of this server's tools. Unlike [`Handler::around`](mcp_core::Handler::around)
    /// it has the state, the tool's definition and a typed outcome. Middleware that is added later lies further out.
    /// It runs once for a call, and to its end even if the call is cancelled.
    ///
    /// It holds for all clones of the server, by the same rule as [a filter](Server::filter_tools).
    ///
    /// ```
    /// use mcp_transports::{Error, Server};
    ///
    /// struct ReadOnly(bool);
    ///
    /// let server = Server::new("s", "1").state(ReadOnly(true)).around_tools(|cx, call| async move {
    ///     let only_reads = call.tool().annotations.as_ref().and_then(|hints| hints.read_only_hint);
    ///     if cx.state::<ReadOnly>()?.0 && only_reads != Some(true) {
    ///         return Err(Error::other("The server is read-only for now"));
    ///     }
    ///     let outcome = call.run().await;
    ///     eprintln!("{} succeeded: {}", call.tool().name, outcome.as_ref().is_ok_and(|result| !result.failed()));
    ///     outcome
    /// });
    /// ```
    pub fn around_tools<F, Fut>(self, function: F) -> Self
    where
        F: Fn(Context, ToolCall) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<CallToolResult, Error>> + Send + 'static,
    {
        let wrappers = self.settings.tools.wrappers();
        wrappers.add_middleware(Arc::new(move |cx, call| function(cx, call).boxed()));
        self.count_guard()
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
        let set = self.settings_mut().tools.set_timeout(tool, time);
        self.keep_mistake(set)
    }

    /// Decides what callers see when a tool, a prompt, a resource or a method fails. By default that is
    /// the error's text. Either way the log gets the error with all of its causes.
    ///
    /// `map` is not given refusals, such as [`Error::invalid_params`], and may return one. The errors of a
    /// [part](Server::merge) that has a `map` of its own go to that alone. A second `map` is given what the
    /// first returns.
    ///
    /// ```
    /// use mcp_transports::{Error, Server};
    ///
    /// let server = Server::new("files", "1").map_errors(|error| match error.find::<std::io::Error>() {
    ///     Some(io) if io.kind() == std::io::ErrorKind::NotFound => Error::other("There is no such file"),
    ///     _ => Error::other("The server has failed; try again later"),
    /// });
    /// ```
    pub fn map_errors(mut self, map: impl Fn(Error) -> Error + Send + Sync + 'static) -> Self {
        self.settings_mut().errors.add(map);
        self
    }

    pub(super) fn add_filter(self, filter: Filter) -> Self {
        self.settings.filters.add(filter);
        self.count_guard()
    }

    /// Notes that this clone knows of the filter or middleware that was just added, and that the other clones do not.
    fn count_guard(mut self) -> Self {
        let settings = self.settings_mut();
        let counted = settings.guard_count.count_one(&settings.info.name);
        self.keep_mistake(counted)
    }
}
