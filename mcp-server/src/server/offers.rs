//! The methods of [`Server`] that add and remove what it offers: tools, prompts, resources, completions and
//! methods of the user's own. Each passes its work on to the type that has that job.

use std::sync::Arc;

use mcp_core::{
    BoxError, Context, Error,
    protocol::{
        CompleteParams, GetPromptParams, GetPromptResult, ListPromptsResult, ListResourcesResult,
        Prompt, Reference, Resource, ResourceTemplate, Tool,
    },
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use super::Server;
use crate::{
    apps,
    completions::Targets,
    output::{PromptOutput, ResourceOutput, ToolOutput},
    state,
    tools::ToolFunction,
};

// The comments at the ends of the `where` lines below are hints for users. When a tool has the wrong type, the
// compiler quotes the line of the bound that has failed.
/// # Tools
impl Server {
    /// Adds a tool: an async function of a [`Context`] and the arguments.
    ///
    /// The arguments are a struct that derives `Deserialize` and `JsonSchema`, whose doc comments
    /// describe them to the model, or `()` for none. [`ToolOutput`] lists what it may return.
    ///
    /// A name with more than 128 characters, or others than ASCII letters, digits, `_`, `-` and `.`, gets
    /// a warning in the log, since hosts may refuse it.
    ///
    /// Mark a tool that changes nothing [as read-only](Server::tool_with), and it is dropped at once when its call
    /// is cancelled. Any other tool is [left to finish its writes](Context::is_cancelled).
    ///
    /// A name that is taken, or arguments that are no struct, stop start-up. Wrong arguments never
    /// reach the function.
    ///
    /// ```
    /// use mcp_transports::{Context, Server};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Divide {
    ///     dividend: i64,
    ///     divisor: i64,
    /// }
    ///
    /// async fn divide(_: Context, args: Divide) -> Result<String, &'static str> {
    ///     Ok(args.dividend.checked_div(args.divisor).ok_or("That has no result")?.to_string())
    /// }
    ///
    /// let server = Server::new("sums", "1.0.0").tool("divide", "Divide whole numbers", divide);
    /// ```
    #[doc(alias("tools/call", "tools/list"))]
    pub fn tool<A, F, Fut>(self, name: &str, description: &str, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, A) -> Fut + Send + Sync + 'static, // async fn(Context, OneStructOfArguments)
        Fut: Future<Output: ToolOutput> + Send + 'static, // a tool is an `async fn`
    {
        self.tool_with(Tool::new(name).description(description), function)
    }

    /// Adds a tool that has more than a description: a title, annotations, icons, or schemas that
    /// are known only at run time. For those, take the arguments as a `serde_json::Value`.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{Tool, ToolAnnotations}};
    ///
    /// let only_reads = ToolAnnotations::new().read_only_hint(true);
    /// let tool = Tool::new("now").description("Tell the time").annotations(only_reads);
    /// let server = Server::new("clock", "1.0.0").tool_with(tool, |_, ()| async { "noon" });
    /// ```
    pub fn tool_with<A, F, Fut>(self, tool: Tool, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, A) -> Fut + Send + Sync + 'static, // async fn(Context, OneStructOfArguments)
        Fut: Future<Output: ToolOutput> + Send + 'static, // a tool is an `async fn`
    {
        let added = self.add_tool(tool, function);
        self.keep_mistake(added)
    }

    /// Adds a tool that also takes one value of the [state](Server::state). If nobody gives that value, start-up
    /// fails.
    ///
    /// ```
    /// use std::sync::{Arc, atomic::{AtomicU32, Ordering}};
    /// use mcp_transports::{Context, Server, protocol::Tool};
    ///
    /// async fn next(_: Context, counter: Arc<AtomicU32>, (): ()) -> String {
    ///     counter.fetch_add(1, Ordering::Relaxed).to_string()
    /// }
    ///
    /// let server = Server::new("s", "1")
    ///     .tool_with_state(Tool::new("next").description("Take a number"), next)
    ///     .state(AtomicU32::new(1));
    /// ```
    pub fn tool_with_state<S, A, F, Fut>(mut self, tool: Tool, function: F) -> Self
    where
        S: Send + Sync + 'static,
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, Arc<S>, A) -> Fut + Send + Sync + 'static, // async fn(Context, Arc<State>, Arguments)
        Fut: Future<Output: ToolOutput> + Send + 'static,         // a tool is an `async fn`
    {
        self.settings_mut().values.require::<S>(&format!("The tool {:?}", tool.name));
        self.tool_with(tool, move |cx: Context, arguments| {
            let work = state::owned::<S>(&cx).map(|value| function(cx, value, arguments));
            async move { Ok::<_, Error>(work?.await) }
        })
    }

    /// Has a tool that has been added keep nothing on the server while a modern caller answers its
    /// [questions](Context::ask). It is for serverless hosting, and for replicas with no store.
    ///
    /// The tool **runs again from its start** for each round, as does the middleware around it, and `ask` gives
    /// it the answers so far. So ask first and act afterwards, or put earlier work in [`Context::remember`]. An
    /// answer counts only for the question that was shown: one that has changed is asked again. A key that is
    /// used twice fails the call. With no record on the server, a caller can repeat a round until its state expires.
    ///
    /// For a legacy caller, in a task, and after middleware has asked, the tool waits as any other does.
    ///
    /// ```
    /// use mcp_transports::{Context, Error, Server, ask::Roots};
    ///
    /// async fn count(cx: Context, (): ()) -> Result<String, Error> {
    ///     Ok(cx.ask("roots", Roots).await?.len().to_string())
    /// }
    ///
    /// let server = Server::new("folders", "1").tool("count", "Count the folders", count).stateless("count");
    /// ```
    #[doc(alias("serverless", "Lambda"))]
    pub fn stateless(self, tool: &str) -> Self {
        let declared = self.settings.tools.make_stateless(tool);
        self.keep_mistake(declared)
    }

    /// Adds a tool while the server runs, and tells listeners.
    pub fn add_tool<A, F, Fut>(&self, tool: Tool, function: F) -> Result<(), Error>
    where
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, A) -> Fut + Send + Sync + 'static, // async fn(Context, OneStructOfArguments)
        Fut: Future<Output: ToolOutput> + Send + 'static, // a tool is an `async fn`
    {
        self.settings.tools.add(ToolFunction::new(tool, function)?)
    }

    /// Removes a tool, tells listeners, and says whether it was there. Calls that run go on.
    pub fn remove_tool(&self, name: &str) -> bool {
        self.settings.tools.registry().remove(name)
    }
}

/// # Prompts
impl Server {
    /// Adds a prompt: an async function of a [`Context`] and the arguments.
    ///
    /// The arguments are a struct as for a tool, or `()`. Clients send them as text, which is parsed
    /// for fields that are numbers or booleans. [`PromptOutput`] lists what it may return.
    ///
    /// ```
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Review {
    ///     /// The code to look at.
    ///     code: String,
    /// }
    ///
    /// let server = mcp_transports::Server::new("reviews", "1.0.0")
    ///     .prompt("review", "Review code", |_, args: Review| async move { format!("Review this:\n{}", args.code) });
    /// ```
    #[doc(alias = "prompts/get")]
    pub fn prompt<A, F, Fut>(self, name: &str, description: &str, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: PromptOutput> + Send + 'static,
    {
        self.prompt_with(Prompt::new(name).description(description), function)
    }

    /// Adds a prompt that also has a title, icons or metadata.
    pub fn prompt_with<A, F, Fut>(self, prompt: Prompt, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: PromptOutput> + Send + 'static,
    {
        let added = self.add_prompt(prompt, function);
        self.keep_mistake(added)
    }

    /// Lists prompts as [`Server::list_resources`] does resources. `get` is asked for each prompt that is
    /// not registered, and returns `None` for one that this caller does not have.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{GetPromptResult, ListPromptsResult, Prompt, PromptMessage}};
    ///
    /// let server = Server::new("s", "1").list_prompts(
    ///     |cx, _cursor| async move {
    ///         Ok(ListPromptsResult::new(Vec::from_iter(cx.caller().map(|_| Prompt::new("me")))))
    ///     },
    ///     |cx, asked| async move {
    ///         let caller = cx.caller().filter(|_| asked.name == "me");
    ///         Ok(caller.map(|me| GetPromptResult::new([PromptMessage::user(format!("I am {}", me.id()))])))
    ///     },
    /// );
    /// ```
    pub fn list_prompts<L, LFut, G, GFut>(mut self, list: L, get: G) -> Self
    where
        L: Fn(Context, Option<String>) -> LFut + Send + Sync + 'static,
        LFut: Future<Output = Result<ListPromptsResult, BoxError>> + Send + 'static,
        G: Fn(Context, GetPromptParams) -> GFut + Send + Sync + 'static,
        GFut: Future<Output = Result<Option<GetPromptResult>, BoxError>> + Send + 'static,
    {
        self.settings_mut().prompts.add_computed(list, get);
        self
    }

    /// Adds a prompt while the server runs, and tells listeners.
    pub fn add_prompt<A, F, Fut>(&self, prompt: Prompt, function: F) -> Result<(), Error>
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: PromptOutput> + Send + 'static,
    {
        self.settings.prompts.add(prompt, function)
    }

    /// Removes a prompt, tells listeners, and says whether it was there.
    pub fn remove_prompt(&self, name: &str) -> bool {
        self.settings.prompts.registry().remove(name)
    }
}

/// # Resources
impl Server {
    /// Adds a resource with a fixed URI. [`ResourceOutput`] lists what its function may return.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::Resource};
    ///
    /// let terms = Resource::new("shop://terms", "terms").mime_type("text/plain");
    /// let server = Server::new("shop", "1.0.0").resource(terms, |_| async { "No refunds." });
    /// ```
    #[doc(alias = "resources/read")]
    pub fn resource<F, Fut>(self, resource: Resource, function: F) -> Self
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        let added = self.add_resource(resource, function);
        self.keep_mistake(added)
    }

    /// Adds the resources whose URIs match a template, such as `notes://{user}/{+path}{?limit}`.
    /// The variables fill the fields of a struct, and are parsed for those that are not text.
    ///
    /// | Expression | Matches |
    /// |---|---|
    /// | `{name}` | one segment, or part of one |
    /// | `{+name}`, `{name*}` | any number of segments |
    /// | `{/a,b}`, `{/path*}`, `{.format}`, `{;a}`, `{#part}` | optional parts that start with that sign |
    /// | `{?a,b}`, `{&c}` | optional parameters of the query, in any order |
    /// | `{name:2}` | up to that many characters |
    ///
    /// A field that is a `Vec` takes the items of `a,b`, of `{/path*}`, or of a repeated parameter.
    /// Fixed URIs are tried first, and then templates in their order.
    ///
    /// Values are percent-decoded. A value that would lead out of a folder on any platform is refused: it has a `..`
    /// segment or a NUL, or starts with `/`, `\` or a drive. A field that is no path, or that you check yourself,
    /// takes such values too with `#[schemars(extend("x-any-path" = true))]`.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::ResourceTemplate};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Order {
    ///     id: u32,
    /// }
    ///
    /// let orders = ResourceTemplate::new("shop://orders/{id}", "orders");
    /// let server = Server::new("shop", "1.0.0").resource_template(orders, |_, order: Order| async move {
    ///     (order.id < 100).then_some("Shipped") // `None` is "not found"
    /// });
    /// ```
    #[doc(alias("RFC 6570", "URI template"))]
    pub fn resource_template<P, F, Fut>(self, template: ResourceTemplate, function: F) -> Self
    where
        P: DeserializeOwned + JsonSchema,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        let added = self.add_resource_template(template, function);
        self.keep_mistake(added)
    }

    /// Lists resources that differ by caller or are too many to register, such as the rows of a table.
    /// `list` is given the `next_cursor` that it has returned before, or whatever a caller has made up. A
    /// [template](Server::resource_template) reads them, for any caller that [the filters](Server::filter_resources)
    /// and its own function let through.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{ListResourcesResult, Resource}};
    ///
    /// let server = Server::new("s", "1").list_resources(|_cx, cursor| async move {
    ///     let first: u32 = cursor.map_or(Ok(0), |cursor| cursor.parse())?;
    ///     let rows = (first..1000).take(100).map(|id| Resource::new(format!("rows://{id}"), "row"));
    ///     let mut page = ListResourcesResult::new(rows.collect::<Vec<_>>());
    ///     page.next_cursor = (first < 900).then(|| (first + 100).to_string());
    ///     Ok(page)
    /// });
    /// ```
    pub fn list_resources<F, Fut>(mut self, list: F) -> Self
    where
        F: Fn(Context, Option<String>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ListResourcesResult, BoxError>> + Send + 'static,
    {
        self.settings_mut().resources.add_computed(list);
        self
    }

    /// Serves `html` as the page of an MCP App, which [`Tool::ui`] links a tool to. The URI must start
    /// with `ui://`. Put what the page may load, and its other settings, under `ui` in the resource's `meta`.
    /// A host without apps shows the tool's result as usual. A link to a page that is not served stops start-up.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{Resource, Tool}};
    ///
    /// let server = Server::new("weather", "1")
    ///     .ui(Resource::new("ui://weather/map", "map"), "<!doctype html><title>Map</title>")
    ///     .tool_with(Tool::new("forecast").ui("ui://weather/map"), |_, ()| async { "Rain" });
    /// ```
    #[doc(alias = "MCP Apps")]
    pub fn ui(mut self, page: Resource, html: impl Into<Arc<str>>) -> Self {
        let settings = self.settings_mut();
        settings.declared = std::mem::take(&mut settings.declared).with_apps();
        let added = apps::add_page(&settings.resources, page, html.into());
        self.keep_mistake(added)
    }

    /// Adds a resource while the server runs, and tells listeners.
    pub fn add_resource<F, Fut>(&self, resource: Resource, function: F) -> Result<(), Error>
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        self.settings.resources.add(resource, function)
    }

    /// Adds a resource template while the server runs, and tells listeners.
    pub fn add_resource_template<P, F, Fut>(
        &self,
        template: ResourceTemplate,
        function: F,
    ) -> Result<(), Error>
    where
        P: DeserializeOwned + JsonSchema,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        self.settings.resources.add_template(template, function)
    }

    /// Removes the resource with this URI or the template with this text, tells listeners, and says
    /// whether it was there. A `SKILL.md` takes the other files of its skill with it.
    pub fn remove_resource(&self, uri: &str) -> bool {
        self.settings.resources.remove(uri)
    }
}

/// # Completions, and methods of your own
impl Server {
    /// Suggests values, best first, for one argument of a prompt or a template that has been added. Naming
    /// a prompt, a template or an argument that does not exist stops start-up.
    ///
    /// ```
    /// # use mcp_transports::{Server, protocol::Reference};
    /// # #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// # struct Review { language: String }
    /// # let server = Server::new("s", "1").prompt("review", "", |_, args: Review| async { args.language });
    /// let server = server.completion(Reference::prompt("review"), "language", |_, typed| async move {
    ///     let known = ["ruby", "rust", "zig"].map(String::from);
    ///     Ok(known.into_iter().filter(|name| name.starts_with(&typed.argument.value)).collect())
    /// });
    /// ```
    #[doc(alias = "completion/complete")]
    pub fn completion<F, Fut>(mut self, of: Reference, argument: &str, function: F) -> Self
    where
        F: Fn(Context, CompleteParams) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Vec<String>, BoxError>> + Send + 'static,
    {
        let settings = self.settings_mut();
        let targets = Targets { prompts: &settings.prompts, resources: &settings.resources };
        let added = settings.completions.add(targets, &of, argument, function);
        self.keep_mistake(added)
    }

    /// Answers a method of your own, such as `acme/reindex`. The params are parsed into `P`, and
    /// the result must serialize to an object, or be `()`. A cancellation stops it as it does a tool that writes.
    pub fn method<P, R, F, Fut>(mut self, name: &str, function: F) -> Self
    where
        P: DeserializeOwned,
        R: Serialize,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
    {
        let added = self.settings_mut().methods.add(name, function);
        self.keep_mistake(added)
    }

    /// Takes a notification of your own. An error is logged, since nothing is sent back.
    pub fn notification<P, F, Fut>(mut self, name: &str, function: F) -> Self
    where
        P: DeserializeOwned,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let added = self.settings_mut().notifications.add(name, function);
        self.keep_mistake(added)
    }
}
