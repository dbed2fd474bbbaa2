//! Registering and calling tools.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{FutureExt, future::Either};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use super::{
    Server, Shared, Started, ToolOutput, Work,
    catalog::{Catalog, Entry, Listing},
    failures::settled,
    filters::{Filtered, Guards, Pending, Subject},
    output::{IntoResult, Returned},
    parts::{Kind, Part},
    required_name,
};
use mcp_core::{
    Change, Context, Error, ErrorKind, OfferKind, RawJson, Reply, Request,
    exchange::{Conduct, Quoted},
    protocol::Tool,
    schema::{
        Expected, Mirrors, Rules,
        convert::converted,
        derive, mistyped, replies,
        rules::{ArgumentType, Spelling},
    },
    wire::json::{self, Members},
};

/// Parses the arguments and starts the function.
type Start = dyn Fn(&Own, Context, &str) -> Result<Work, Error> + Send + Sync;

pub(super) struct Item {
    pub(super) tool: Arc<Tool>,
    guards: Arc<Guards>,
    home: Home,
}

enum Home {
    Here(Box<Own>),
    Part(Part, Arc<Entry<Item>>),
}

struct Own {
    tool: Arc<Tool>,
    rules: Rules,
    spelling: Spelling,
    mirrors: Mirrors,
    output: Option<Arc<Output>>,
    is_stateless: AtomicBool,
    start: Box<Start>,
}

/// What a tool with an output schema must return.
struct Output {
    tool: Arc<Tool>,
    expected: Expected,
}

impl Kind for Item {
    const KIND: OfferKind = OfferKind::Tool;
    const CHANGE: Change = Change::Tools;
    const HAS_PREFIX: bool = true;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.tools
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        let mut tool = Tool::clone(&entry.item.tool);
        tool.name = part.name(&tool.name);
        Self { tool: Arc::new(tool), guards: part.guards.clone(), home: Home::Part(part, entry) }
    }
}

impl Filtered for Item {
    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn in_part(&self) -> Option<(&Part, &Self)> {
        match &self.home {
            Home::Here(_) => None,
            Home::Part(part, entry) => Some((part, &entry.item)),
        }
    }

    fn subject(&self, _: Option<&str>) -> Subject {
        Subject::Tool(self.tool.clone())
    }
}

// The comments on the bounds are for the compiler to quote when a tool has the wrong type.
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
    /// is cancelled. Any other is [left to finish its writes](Context::is_cancelled).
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
    pub fn tool_with<A, F, Fut>(mut self, tool: Tool, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, A) -> Fut + Send + Sync + 'static, // async fn(Context, OneStructOfArguments)
        Fut: Future<Output: ToolOutput> + Send + 'static, // a tool is an `async fn`
    {
        self.own_guards();
        let added = self.add_tool(tool, function);
        self.note(added)
    }

    /// Adds a tool while the server runs, and tells listeners.
    pub fn add_tool<A, F, Fut>(&self, mut tool: Tool, function: F) -> Result<(), Error>
    where
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, A) -> Fut + Send + Sync + 'static, // async fn(Context, OneStructOfArguments)
        Fut: Future<Output: ToolOutput> + Send + 'static, // a tool is an `async fn`
    {
        let derived = derive::accepted::<A>();
        let takes_nothing = derive::is_unit(&derived);
        tool.output_schema =
            tool.output_schema.or_else(<Fut::Output as IntoResult<Returned>>::schema);
        let start = move |own: &Own, cx: Context, given: &str| {
            let read = |arguments: &str| {
                let arguments = own.check(arguments, &ArgumentType::of::<A>(), &cx)?;
                json::parse(if takes_nothing { "null" } else { &arguments })
                    .map_err(|reason| own.unparsed(reason, &arguments))
            };
            // Only arguments that are wrong as they stand pay for the conversion.
            let arguments = read(given).or_else(|error| read(&own.converted(given, error)?))?;
            let output = own.output.clone();
            Ok(function(cx, arguments)
                .map(move |it| Ok(reply(it.into_result()?, output.as_deref())?))
                .boxed())
        };
        self.register_tool(tool, derived, &ArgumentType::of::<A>(), Box::new(start))
    }

    /// The part of a registration that needs no type parameter, and so is compiled once.
    fn register_tool(
        &self,
        mut tool: Tool,
        derived: Value,
        kind: &ArgumentType,
        start: Box<Start>,
    ) -> Result<(), Error> {
        let (tools, name) = (&self.0.shared.tools, tool.name.clone());
        let mistake = |reason| tools.mistake(&name, reason);
        let (rules, schema) = match tool.input_schema.take() {
            Some(given) => (Rules::given(&given), derive::rooted(given)),
            None => (Rules::derived(&derived, kind), derive::advertised(derived)),
        };
        let (schema, rules) = (schema.map_err(mistake)?, rules.map_err(mistake)?);
        let mirrors = Mirrors::of(&schema).map_err(mistake)?;
        let spelling = Spelling::of(&schema);
        let tool = Arc::new(tool.input_schema(schema));
        let is_plain = tool.output_schema.as_ref().is_none_or(|it| it["type"] == "object");
        let output = tool.output_schema.clone().map(|schema| {
            Arc::new(Output { tool: tool.clone(), expected: Expected::new(schema, true) })
        });
        let listing = Listing { is_plain, ..Listing::new(&name, &*tool)? };
        let own = Own {
            tool: tool.clone(),
            rules,
            spelling,
            mirrors,
            output,
            is_stateless: false.into(),
            start,
        };
        let item = Item { tool, guards: self.0.guards.0.clone(), home: Home::Here(Box::new(own)) };
        if self.0.shared.is_attached.load(Relaxed) {
            self.check_tool(&item.tool)?;
        }
        self.0.shared.add(listing, item)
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
        let tools = &self.0.shared.tools;
        let Some(entry) = tools.get(tool) else {
            let mistake = tools.mistake(tool, "must be added before it is declared stateless");
            return self.note(Err(mistake));
        };
        entry.item.own().is_stateless.store(true, Relaxed);
        self
    }

    /// Removes a tool, tells listeners, and says whether it was there. Calls that run go on.
    pub fn remove_tool(&self, name: &str) -> bool {
        self.0.shared.remove::<Item>(name)
    }

    pub(super) fn call_tool(&self, request: &Request, cx: Context) -> Result<Started, Error> {
        let tools = &self.0.shared.tools;
        let name = required_name(request, "name")?;
        let mut pending = Pending::default();
        let entry =
            tools.get(&name).filter(|entry| self.shows(&entry.item, None, &cx, &mut pending));
        let entry = entry.ok_or_else(|| tools.unknown(&name))?;
        if pending.is_empty() {
            return self.start_tool(&entry, request, cx);
        }
        let server = self.clone();
        let request = request.clone();
        Ok(Either::Right(Box::pin(async move {
            if !pending.agree().await? {
                return Err(server.0.shared.tools.unknown(&entry.listing.name).into());
            }
            server.start_tool(&entry, &request, cx)?.await
        })))
    }

    /// Checks what can be checked only once the server is whole. Until now the program may have had no log.
    pub(super) fn check_tools(&self) -> Result<(), Error> {
        if !self.0.shared.is_attached.load(Relaxed) {
            for entry in self.0.shared.tools.after(0) {
                self.check_tool(&entry.item.tool)?;
            }
            self.0.shared.is_attached.store(true, Relaxed);
        }
        Ok(())
    }

    fn check_tool(&self, tool: &Tool) -> Result<(), Error> {
        check_name(&tool.name);
        self.check_page_of(tool)
    }
}

impl Item {
    fn own(&self) -> &Own {
        match &self.home {
            Home::Here(own) => own,
            Home::Part(_, entry) => entry.item.own(),
        }
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.own().is_stateless.load(Relaxed)
    }

    pub(super) fn start(&self, request: &Request, cx: Context) -> Result<Started, Error> {
        match &self.home {
            Home::Here(own) => {
                let start = |cx| (own.start)(own, cx, request.arguments()?);
                cx.supervise(own.conduct(), start).map(Either::Left)
            }
            Home::Part(part, entry) => {
                let work = part.server.start_tool(entry, request, part.context(cx))?;
                Ok(Either::Right(part.server.mapping(work.boxed())))
            }
        }
    }

    /// `request` with its arguments in the schema's types, so that middleware judges what the tool will get.
    pub(super) fn with_converted_arguments(&self, request: &Request) -> Result<Request, Error> {
        let schema_and_arguments = self.tool.input_schema.as_ref().zip(request.arguments().ok());
        let Some(arguments) =
            schema_and_arguments.and_then(|(schema, given)| converted(schema, given))
        else {
            return Ok(request.clone());
        };
        let mut params: Members = request.params()?;
        params.set("arguments", RawJson::new(&RawValue::from_string(arguments)?)?);
        Request::new(request.method().clone(), &params)
    }
}

impl Own {
    fn conduct(&self) -> Conduct {
        let hint = self.tool.annotations.as_ref().and_then(|hints| hints.read_only_hint);
        Conduct::default().read_only(hint == Some(true)).stateless(self.is_stateless.load(Relaxed))
    }

    fn check<'a>(
        &self,
        arguments: &'a str,
        kind: &ArgumentType,
        cx: &Context,
    ) -> Result<Cow<'a, str>, Error> {
        let Self { rules, spelling, mirrors, .. } = self;
        if !mirrors.is_empty() && cx.headers().is_some() && cx.protocol_version().is_modern() {
            let marked = mirrors.values(arguments)?;
            marked.iter().try_for_each(|(mark, value)| cx.check_mirrored(mark, value))?;
        }
        cx.check_state()?;
        if let Some(schema) = &self.tool.input_schema {
            spelling.check(schema, arguments, kind).map_err(|reason| self.invalid(reason))?;
        }
        rules.check(arguments, kind).map_err(|reason| self.invalid(reason))
    }

    fn invalid(&self, reason: String) -> Error {
        let message =
            format!("Invalid arguments for the tool {}: {reason}", Quoted(&self.tool.name));
        Error::new(ErrorKind::Arguments, message)
    }

    /// Serde names no field of a tagged enum or a flattened struct, so the schema must.
    fn unparsed(&self, reason: String, arguments: &str) -> Error {
        let schema = self.tool.input_schema.as_ref().filter(|_| reason.starts_with("invalid type"));
        let field = schema.and_then(|it| mistyped(it, arguments));
        self.invalid(field.map(|field| format!("{field}: {reason}")).unwrap_or(reason))
    }

    /// The arguments in the schema's types, if that may mend `error`.
    fn converted(&self, arguments: &str, error: Error) -> Result<String, Error> {
        let schema =
            self.tool.input_schema.as_ref().filter(|_| error.kind() == ErrorKind::Arguments);
        schema.and_then(|it| converted(it, arguments)).ok_or(error)
    }
}

impl Output {
    fn check(&self, returned: &Returned) -> Result<(), Error> {
        let structured = match returned {
            Returned::Whole(result) if result.failed() => return Ok(()),
            Returned::Whole(result) => result.structured_content.as_ref(),
            Returned::Text(_) => None,
        };
        let checked = structured
            .map_or(Err("it is not structured".into()), |it| self.expected.check(it.as_str()));
        checked.map_err(|reason| {
            let error = Error::other(format!(
                "The tool {} has run, but its output breaks its schema: {reason}",
                Quoted(&self.tool.name)
            ));
            settled(error.clone(), error)
        })
    }
}

/// The specification only recommends this, and servers with other names are in use, so it is no error.
fn check_name(name: &str) {
    if name.len() > 128
        || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it))
    {
        tracing::warn!(
            "hosts may refuse the tool {}: a name should have at most 128 ASCII letters, digits, _, - and .",
            Quoted(name)
        );
    }
}

fn reply(returned: Returned, output: Option<&Output>) -> Result<Reply, Error> {
    output.map_or(Ok(()), |output| output.check(&returned))?;
    match returned {
        Returned::Text(text) => replies::text(text),
        Returned::Whole(result) => replies::tool_result(&result),
    }
}
