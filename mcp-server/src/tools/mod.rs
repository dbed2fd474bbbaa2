//! A server's tools: registering them, and finding and starting the tool that a call names.
//!
//! To a caller, a tool that a filter hides is the same as a tool that does not exist.
//!
//! `function` wraps the user's function and checks its output. A
//! [*part*](crate::parts) is a server that was merged into another, its *whole*.

mod function;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::Either};
use mcp_core::{
    Context, Error, Request,
    exchange::Quoted,
    lists::{self, List},
    protocol::Tool,
    schema::legacy_output,
};

pub(crate) use self::function::ToolFunction;
use crate::{
    apps,
    catalog::{Entry, Item, Listing, Original},
    changes::Changes,
    filters::{Filters, PendingAnswers, Subject},
    middleware::{CallableTool, ToolWrappers},
    parts::Part,
    registry::Registry,
    resources::Resources,
    work::Started,
};

/// The longest name that the specification recommends for a tool.
const MAX_NAME: usize = 128;

/// The tools of one server.
#[derive(Clone)]
pub(crate) struct Tools {
    registry: Arc<Registry<ToolItem>>,
    wrappers: ToolWrappers,
}

impl Tools {
    pub(crate) fn new(filters: &Filters, changes: &Arc<Changes>) -> Self {
        Self { registry: Registry::new(filters, changes), wrappers: ToolWrappers::default() }
    }

    pub(crate) fn registry(&self) -> &Arc<Registry<ToolItem>> {
        &self.registry
    }

    pub(crate) fn wrappers(&self) -> &ToolWrappers {
        &self.wrappers
    }

    /// Adds a tool. After start-up it is [checked](Tools::check_all) at once, by each whole too.
    pub(crate) fn add(&self, function: ToolFunction) -> Result<(), Error> {
        let definition = function.definition().clone();
        let mut listing = Listing::new(&definition.name, &*definition)?;
        listing.is_plain = definition
            .output_schema
            .as_ref()
            .is_none_or(|schema| legacy_output::check(schema).is_ok());
        self.registry.add(listing, ToolItem { definition, function: Arc::new(function) })
    }

    /// Has the tool `name` run again from its start for each round of questions.
    pub(crate) fn make_stateless(&self, name: &str) -> Result<(), Error> {
        let Some(entry) = self.registry.catalog().get(name) else {
            return Err(ToolItem::mistake(name, "must be added before it is declared stateless"));
        };
        entry.item.function.make_stateless();
        Ok(())
    }

    pub(crate) fn set_timeout(&mut self, name: &str, timeout: Duration) -> Result<(), Error> {
        if self.registry.catalog().get(name).is_none() {
            return Err(ToolItem::mistake(name, "must be added before its timeout"));
        }
        self.wrappers.set_timeout(name, timeout);
        Ok(())
    }

    /// Checks the tools at start-up, and from then on each that is added. Any earlier, the page that a tool links to may
    /// be yet to be added, and the program may not have set up the log that the warnings go to.
    pub(crate) fn check_all(&self, resources: &Resources) -> Result<(), Error> {
        let resources = resources.clone();
        self.registry.check_from_now_on(move |tool| check(&tool.definition, &resources))
    }

    /// Starts the tool `name`. Only a call that must wait for an async filter gets a box for that.
    pub(crate) fn call(
        &self,
        name: &str,
        request: &Request,
        cx: Context,
    ) -> Result<Started, Error> {
        let Some(entry) = self.registry.catalog().get(name) else {
            return Err(ToolItem::unknown(name));
        };
        let mut pending = PendingAnswers::default();
        if !self.registry.shows_so_far(&entry, &cx, &mut pending) {
            return Err(ToolItem::unknown(name));
        }
        if pending.is_empty() {
            return self.wrappers.start(&entry, request, cx);
        }

        let wrappers = self.wrappers.clone();
        let request = request.clone();
        Ok(Either::Right(Box::pin(async move {
            if !pending.all_agree().await? {
                return Err(ToolItem::unknown(&entry.listing.name).into());
            }
            wrappers.start(&entry, &request, cx)?.await
        })))
    }
}

/// A tool in the list of one server.
pub(crate) struct ToolItem {
    /// The definition, under the name that the tool has in this server.
    definition: Arc<Tool>,
    /// The tool's own server and every whole share it.
    function: Arc<ToolFunction>,
}

impl Item for ToolItem {
    fn list() -> &'static List {
        &lists::TOOLS
    }

    fn subject(&self, _: Option<&str>) -> Subject {
        Subject::Tool(self.definition.clone())
    }

    fn copy_for_whole(&self, part: &Part) -> Self {
        let mut definition = Tool::clone(&self.definition);
        definition.name = part.name_in_whole(&definition.name);
        Self { definition: Arc::new(definition), function: self.function.clone() }
    }
}

impl CallableTool for Entry<ToolItem> {
    fn definition(&self) -> &Arc<Tool> {
        &self.item.definition
    }

    fn is_stateless(&self) -> bool {
        self.item.function.is_stateless()
    }

    fn converted(&self, arguments: &str) -> Option<String> {
        self.item.function.converted(arguments)
    }

    /// A part's tool runs within the part's own middleware, timeout and map of errors.
    fn start(&self, request: &Request, cx: Context) -> Result<Started, Error> {
        let Some(Original { part, entry }) = &self.original else {
            return self.item.function.start(request, cx).map(Either::Left);
        };
        let work = part.tool_wrappers.start(entry, request, part.context(cx))?;
        Ok(Either::Right(part.errors.apply_to(work.boxed())))
    }
}

/// Warns of a name that hosts may refuse, and fails if the tool links to a page that is not served.
fn check(tool: &Tool, resources: &Resources) -> Result<(), Error> {
    // The specification only recommends such names, and servers with other names are in use, so it is no error.
    if !is_recommended_name(&tool.name) {
        tracing::warn!(
            "hosts may refuse the tool {}: a name should have at most {MAX_NAME} ASCII letters, digits, _, - and .",
            Quoted(&tool.name)
        );
    }
    apps::check_link(tool, resources).map_err(|reason| ToolItem::mistake(&tool.name, reason))
}

fn is_recommended_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}
