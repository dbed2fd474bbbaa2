//! A tool's function with its types erased: JSON arguments go in, and a reply comes out.
//!
//! Output that breaks the tool's output schema never reaches the caller.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::FutureExt;
use mcp_core::{
    Context, Error, Reply, Request,
    exchange::{Conduct, Quoted, Supervised},
    protocol::Tool,
    schema::{Expected, derive, replies, rules::ArgumentType},
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ToolItem;
use crate::{
    arguments::ArgumentReader,
    catalog::Item,
    failures::unmappable,
    output::{IntoResult, Returned, ToolOutput},
    work::Work,
};

/// Reads the JSON of the arguments, and calls the user's function with them.
type Start = dyn Fn(&ToolFunction, Context, &str) -> Result<Work, Error> + Send + Sync;

/// A user's function, with the checks of what goes in and what comes out.
pub(crate) struct ToolFunction {
    arguments: ArgumentReader<Tool>,
    output_schema: Option<Arc<OutputSchema>>,
    /// Whether the tool runs again from its start for each round of questions. `Server::stateless` sets this after
    /// the tool was added, when it is shared already.
    is_stateless: AtomicBool,
    start: Box<Start>,
}

impl ToolFunction {
    /// Wraps `function`. The schemas that `tool` does not bring are derived from the function's types.
    pub(crate) fn new<A, F, Fut>(mut tool: Tool, function: F) -> Result<Self, Error>
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ToolOutput> + Send + 'static,
    {
        if tool.output_schema.is_none() {
            tool.output_schema = <Fut::Output as IntoResult<Returned>>::schema();
        }
        let start: Box<Start> = Box::new(move |checks, cx, given| {
            let arguments = checks.arguments.read(given, &cx)?;
            let schema = checks.output_schema.clone();
            let work = function(cx, arguments)
                .map(move |output| Ok(reply(output.into_result()?, schema.as_deref())?));
            Ok(work.boxed())
        });
        Self::from_erased(tool, derive::accepted::<A>, &ArgumentType::of::<A>(), start)
    }

    /// The part of [`ToolFunction::new`] that needs no type parameter, and so is compiled once.
    fn from_erased(
        tool: Tool,
        derive_schema: fn() -> Value,
        kind: &ArgumentType,
        start: Box<Start>,
    ) -> Result<Self, Error> {
        let name = tool.name.clone();
        let arguments = ArgumentReader::new(tool, derive_schema, kind)
            .map_err(|reason| ToolItem::mistake(&name, reason))?;
        let output_schema = arguments.definition().output_schema.clone().map(|schema| {
            // `true`: the schema is this program's own, so it is trusted.
            Arc::new(OutputSchema { tool_name: name, expected: Expected::new(schema, true) })
        });
        Ok(Self { arguments, output_schema, is_stateless: AtomicBool::new(false), start })
    }

    /// The definition with its schemas, under the name that the tool was registered with.
    pub(super) fn definition(&self) -> &Arc<Tool> {
        self.arguments.definition()
    }

    /// The `given` arguments as the function will get them, if that differs.
    pub(super) fn converted(&self, given: &str) -> Option<String> {
        self.arguments.converted(given)
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.is_stateless.load(Relaxed)
    }

    pub(super) fn make_stateless(&self) {
        self.is_stateless.store(true, Relaxed);
    }

    /// Starts the function with the arguments of `request`.
    pub(super) fn start(&self, request: &Request, cx: Context) -> Result<Supervised, Error> {
        cx.supervise(self.conduct(), |cx| (self.start)(self, cx, request.arguments()?))
    }

    /// How the function is treated when its call is cancelled, and when it asks a question.
    fn conduct(&self) -> Conduct {
        let annotations = self.definition().annotations.as_ref();
        let is_read_only = annotations.is_some_and(|hints| hints.read_only_hint == Some(true));
        Conduct::default().read_only(is_read_only).stateless(self.is_stateless())
    }
}

/// What a tool with an output schema must return.
struct OutputSchema {
    tool_name: String,
    expected: Expected,
}

impl OutputSchema {
    /// Fails unless `returned` fits the schema, or is a result that says that the tool has failed.
    fn check(&self, returned: &Returned) -> Result<(), Error> {
        let structured = match returned {
            Returned::Whole(result) if result.failed() => return Ok(()),
            Returned::Whole(result) => result.structured_content.as_ref(),
            Returned::Text(_) => None,
        };
        let Some(structured) = structured else {
            return Err(self.broken("it is not structured"));
        };
        self.expected.check(structured.as_str()).map_err(|reason| self.broken(&reason))
    }

    fn broken(&self, reason: &str) -> Error {
        unmappable(Error::other(format!(
            "The tool {} has run, but its output breaks its schema: {reason}",
            Quoted(&self.tool_name)
        )))
    }
}

fn reply(returned: Returned, schema: Option<&OutputSchema>) -> Result<Reply, Error> {
    if let Some(schema) = schema {
        schema.check(&returned)?;
    }
    match returned {
        Returned::Text(text) => replies::text(text),
        Returned::Whole(result) => replies::tool_result(&result),
    }
}
