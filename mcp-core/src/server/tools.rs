//! Registering and calling tools.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Server, Shared, ToolOutput, Work,
    catalog::{Catalog, Entry, Listing},
    failures::settled,
    filters::{Filters, Pending},
    output::{IntoResult, Returned},
    parts::{Kind, Part},
    required_name,
};
use crate::{
    BoxError, Change, Context, Error, ErrorKind, Reply, Request,
    exchange::Quoted,
    protocol::Tool,
    schema::{
        Expected, Mirrors, Rules,
        convert::converted,
        derive, mistyped, replies,
        rules::{self, ArgumentType},
    },
    wire::json,
};

/// How many tools the async filters of one list look at at once.
const FILTERED_AT_ONCE: usize = 16;

/// Parses the arguments and starts the function.
type Start = dyn Fn(&Own, Context, &str) -> Result<Work, Error> + Send + Sync;

pub(super) struct Item {
    pub(super) tool: Arc<Tool>,
    /// Those of the clone that added it.
    pub(super) filters: Arc<Filters>,
    home: Home,
}

enum Home {
    Here(Box<Own>),
    Part(Part, Arc<Entry<Item>>),
}

struct Own {
    tool: Arc<Tool>,
    rules: Rules,
    mirrors: Mirrors,
    output: Option<Arc<Output>>,
    start: Box<Start>,
}

/// What a tool with an output schema must return.
struct Output {
    tool: Arc<Tool>,
    expected: Expected,
}

impl Kind for Item {
    const CHANGE: Change = Change::Tools;
    const HAS_PREFIX: bool = true;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.tools
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        let mut tool = Tool::clone(&entry.item.tool);
        tool.name = part.name(&tool.name);
        Self { tool: Arc::new(tool), filters: part.filters.clone(), home: Home::Part(part, entry) }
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
        // So that the tool refers to this clone's filters, and to no other's.
        self.settings();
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
        self.register_tool(tool, derived, Box::new(start))
    }

    /// The part of a registration that needs no type parameter, and so is compiled once.
    fn register_tool(
        &self,
        mut tool: Tool,
        derived: Value,
        start: Box<Start>,
    ) -> Result<(), Error> {
        let (tools, name) = (&self.0.shared.tools, tool.name.clone());
        let mistake = |reason| tools.mistake(&name, reason);
        let (rules, schema) = match tool.input_schema.take() {
            Some(given) => (Rules::given(&given), derive::rooted(given)),
            None => (Rules::derived(&derived), derive::advertised(derived)),
        };
        let (schema, rules) = (schema.map_err(mistake)?, rules.map_err(mistake)?);
        let mirrors = Mirrors::of(&schema).map_err(mistake)?;
        let tool = Arc::new(tool.input_schema(schema));
        let is_plain = tool.output_schema.as_ref().is_none_or(|it| it["type"] == "object");
        let output = tool.output_schema.clone().map(|schema| {
            Arc::new(Output { tool: tool.clone(), expected: Expected::new(schema, true) })
        });
        let listing = Listing { is_plain, ..Listing::new(&name, &*tool)? };
        let home = Home::Here(Box::new(Own { tool: tool.clone(), rules, mirrors, output, start }));
        let item = Item { tool, filters: self.0.filters.0.clone(), home };
        if self.0.shared.is_attached.load(Relaxed) {
            self.warn_of(&item);
        }
        self.0.shared.add(listing, item)
    }

    /// Removes a tool, tells listeners, and says whether it was there. Calls that run go on.
    pub fn remove_tool(&self, name: &str) -> bool {
        self.0.shared.remove::<Item>(name)
    }

    /// One page, and whether the list can differ by caller. A filtered tool that is added meanwhile is left out.
    pub(super) async fn list_tools(
        &self,
        request: &Request,
        cx: &Context,
    ) -> Result<(Reply, bool), BoxError> {
        let (tools, size) = (&self.0.shared.tools, self.0.page_size);
        if !self.has_filters() {
            return Ok((tools.list(request, size, |it| !self.filters(&it.item))?, false));
        }
        let decide = |entry: Arc<Entry<Item>>| async move {
            let mut pending = Pending::default();
            let is_shown = self.shows(&entry.item, cx, &mut pending) && pending.agree().await?;
            Ok::<_, BoxError>(is_shown.then_some(entry.position))
        };
        // Beside its own tools a page needs that of its cursor, and one more to know that it is not the last.
        let start = tools.start(request)?.map_or(0, |entry| entry.position - 1);
        let deciding: Vec<_> = tools.after(start).map(decide).collect();
        let decided = stream::iter(deciding).buffered(FILTERED_AT_ONCE).try_filter_map(future::ok);
        let shown: BTreeSet<_> = decided.take(size.saturating_add(2)).try_collect().await?;
        Ok((tools.list(request, size, |it| shown.contains(&it.position))?, true))
    }

    fn has_filters(&self) -> bool {
        self.0.shared.tools.any(|item| self.filters(item))
    }

    pub(super) fn call_tool(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let (tools, name, mut pending) =
            (&self.0.shared.tools, required_name(request, "name")?, Pending::default());
        let entry = tools.get(&name).filter(|entry| self.shows(&entry.item, &cx, &mut pending));
        let entry = entry.ok_or_else(|| tools.unknown(&name))?;
        if pending.is_empty() {
            return self.start_within(self.0.middleware.len(), &entry, request, cx);
        }
        let (server, request) = (self.clone(), request.clone());
        Ok(Box::pin(async move {
            if !pending.agree().await? {
                return Err(server.0.shared.tools.unknown(&entry.listing.name).into());
            }
            server.start_within(server.0.middleware.len(), &entry, &request, cx)?.await
        }))
    }

    /// Logs what is doubtful about the tools. Until now the program may have had no log.
    pub(super) fn check_tools(&self) {
        if !self.0.shared.is_attached.swap(true, Relaxed) {
            self.0.shared.tools.after(0).for_each(|entry| self.warn_of(&entry.item));
        }
    }

    fn warn_of(&self, item: &Item) {
        check_name(&item.tool.name);
        self.check_page_of(&item.tool);
        if let Some(format) = item.own().rules.unchecked {
            tracing::warn!(
                "the tool {} has the format {format}, {}",
                Quoted(&item.tool.name),
                rules::NEEDS_FEATURE
            );
        }
    }
}

impl Item {
    pub(super) fn in_part(&self) -> Option<(&Part, &Self)> {
        match &self.home {
            Home::Here(_) => None,
            Home::Part(part, entry) => Some((part, &entry.item)),
        }
    }

    fn own(&self) -> &Own {
        match &self.home {
            Home::Here(own) => own,
            Home::Part(_, entry) => entry.item.own(),
        }
    }

    pub(super) fn start(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        match &self.home {
            Home::Here(own) => (own.start)(own, cx, request.arguments()?),
            Home::Part(part @ Part { server, .. }, entry) => {
                let work = server.start_within(
                    server.0.middleware.len(),
                    entry,
                    request,
                    part.context(cx),
                );
                Ok(server.mapping(work?))
            }
        }
    }
}

impl Own {
    fn check<'a>(
        &self,
        arguments: &'a str,
        kind: &ArgumentType,
        cx: &Context,
    ) -> Result<Cow<'a, str>, Error> {
        let Self { rules, mirrors, .. } = self;
        if !mirrors.is_empty() && cx.headers().is_some() && cx.protocol_version().is_modern() {
            let marked = mirrors.values(arguments)?;
            marked.iter().try_for_each(|(mark, value)| cx.check_mirrored(mark, value))?;
        }
        cx.check_state()?;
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
