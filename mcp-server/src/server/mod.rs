//! The handler that routes to typed functions.

mod apps;
mod around;
mod bus;
mod catalog;
mod changes;
mod completion;
mod computed;
mod custom;
mod failures;
mod filters;
mod outline;
mod output;
mod parts;
mod paths;
mod prompts;
mod resources;
mod route;
mod state;
mod tools;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::{BoxFuture, Either};

pub use self::{
    around::ToolCall,
    output::{Json, PromptOutput, ResourceOutput, ToolOutput},
};
use self::{catalog::Catalog, filters::OwnGuards};
use mcp_core::{
    BoxError, Change, Error, Reply, Request,
    exchange::Supervised,
    listeners::Listeners,
    protocol::{CacheScope, Implementation, JsonObject, ServerCapabilities},
    schema::replies::Signature,
};
use parking_lot::Mutex;

/// A server made of plain async functions. It serves every revision on every transport.
///
/// ```
/// use mcp_transports::{Context, Server};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Greet {
///     /// Who to greet.
///     name: String,
/// }
///
/// async fn greet(_: Context, args: Greet) -> String {
///     format!("Hello, {}!", args.name)
/// }
///
/// let server = Server::new("greeter", "1.0.0").tool("greet", "Greet someone", greet);
/// ```
///
/// Its capabilities follow from what is registered, and lists keep the order of registration. A
/// mistake, such as two tools with one name, stops start-up with an error that names it.
///
/// Clones are cheap and share their tools, prompts, resources and listeners, so one that is kept
/// can change them while the server runs. See [`Server::filter_tools`] for what a filter then covers.
#[derive(Clone)]
#[must_use]
pub struct Server(Arc<Settings>, OnceLock<Arc<Server>>);

/// A registered function at work.
type Work = BoxFuture<'static, Result<Reply, BoxError>>;
/// The same, or a tool with nothing around it, which needs no second box.
type Started = Either<Supervised, Work>;

#[derive(Clone)]
struct Settings {
    info: Implementation,
    signature: Signature,
    instructions: Option<String>,
    declared: ServerCapabilities,
    state: state::State,
    page_size: usize,
    cache: Option<(Duration, CacheScope)>,
    guards: OwnGuards,
    timeouts: BTreeMap<String, Duration>,
    mapper: Option<Arc<failures::Mapper>>,
    computed: computed::Computed,
    completers: BTreeMap<completion::Key, Arc<completion::Completer>>,
    methods: BTreeMap<String, Arc<custom::Function>>,
    notifications: BTreeMap<String, Arc<custom::Function>>,
    /// The first registration that was wrong.
    mistake: Option<String>,
    shared: Arc<Shared>,
}

/// What can change while the server runs.
struct Shared {
    tools: Catalog<tools::Item>,
    prompts: Catalog<prompts::Item>,
    resources: Catalog<resources::Item>,
    templates: Catalog<resources::TemplateItem>,
    /// The URIs of resources by their normal spellings, where those differ.
    spellings: Mutex<BTreeMap<String, String>>,
    /// Whether an endpoint has taken it.
    is_attached: std::sync::atomic::AtomicBool,
    listeners: Listeners,
    /// Set once there are replicas to tell.
    bus: std::sync::OnceLock<bus::Bus>,
    /// The servers that were merged into it, and its links to those that it was merged into.
    parts: Mutex<Vec<Server>>,
    links: Mutex<Vec<parts::Link>>,
}

impl Server {
    /// A server with this name and version, and nothing in it yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self::with_info(Implementation::new(name, version))
    }

    /// A server that also has a title, a description, icons or a home page.
    pub fn with_info(info: Implementation) -> Self {
        Self(
            Arc::new(Settings {
                signature: Signature::new(&info),
                info,
                instructions: None,
                declared: ServerCapabilities::new(),
                state: Default::default(),
                page_size: 1000,
                cache: None,
                guards: OwnGuards::default(),
                timeouts: BTreeMap::new(),
                mapper: None,
                computed: Default::default(),
                completers: BTreeMap::new(),
                methods: BTreeMap::new(),
                notifications: BTreeMap::new(),
                mistake: None,
                shared: Arc::new(Shared {
                    tools: Catalog::new("tool", "tools"),
                    prompts: Catalog::new("prompt", "prompts"),
                    resources: Catalog::new("resource", "resources"),
                    templates: Catalog::new("resource template", "resourceTemplates"),
                    spellings: Default::default(),
                    is_attached: false.into(),
                    listeners: Listeners::default(),
                    bus: Default::default(),
                    parts: Mutex::default(),
                    links: Mutex::default(),
                }),
            }),
            OnceLock::new(),
        )
    }

    /// Advice for the model on how to use this server.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.settings().instructions = Some(instructions.into());
        self
    }

    /// How many entries a page of a list has: 1,000 by default, as some hosts read one page only.
    pub fn page_size(mut self, entries: usize) -> Self {
        self.settings().page_size = entries.max(1);
        self
    }

    /// Lets modern clients keep the lists and the result of `server/discover` for `ttl`. By default
    /// nothing is kept. A list that is filtered or computed is always private.
    pub fn cache_lists(mut self, ttl: Duration, scope: CacheScope) -> Self {
        self.settings().cache = Some((ttl, scope));
        self
    }

    /// Declares the capability for the list that `change` belongs to although it is empty so far.
    /// Clients look at capabilities once, so a list that is filled only later needs this. So does a setting
    /// that names an entry which is added later, such as a rule for its scopes.
    pub fn expecting(self, change: Change) -> Self {
        match change {
            Change::Tools => self.0.shared.tools.expect_more(),
            Change::Prompts => self.0.shared.prompts.expect_more(),
            _ => self.0.shared.resources.expect_more(),
        }
        self
    }

    /// Declares an extension, such as `com.example/search`, with its settings.
    pub fn declare_extension(mut self, id: impl Into<String>, settings: JsonObject) -> Self {
        self.settings().declared.extensions.get_or_insert_default().insert(id.into(), settings);
        self
    }

    /// This server as contexts hold it. It is made once, so that a call allocates nothing for it.
    pub(crate) fn as_router(&self) -> Arc<dyn mcp_core::routing::Router> {
        self.1.get_or_init(|| Arc::new(Self(self.0.clone(), OnceLock::new()))).clone()
    }

    fn settings(&mut self) -> &mut Settings {
        self.1.take();
        let settings = Arc::make_mut(&mut self.0);
        if settings.guards.0.is_forked() {
            settings.guards = settings.guards.clone();
        }
        settings
    }

    /// Has what is added next refer to this clone's filters and middleware, and to no other's.
    fn own_guards(&mut self) {
        self.settings();
    }

    /// Keeps the error of a registration for `Handler::attach`, so that the builder can chain.
    fn note(mut self, registration: Result<(), Error>) -> Self {
        if let Err(error) = registration {
            self.settings().mistake.get_or_insert(error.to_string());
        }
        self
    }
}

/// The tool, prompt or resource that a request is about, which its params have as `member`.
fn required_name<'a>(request: &'a Request, member: &str) -> Result<Cow<'a, str>, Error> {
    let missing = || Error::invalid_params(format!("Invalid params: {member} must be a string"));
    request.name().ok_or_else(missing)
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.0.info.name).finish_non_exhaustive()
    }
}
