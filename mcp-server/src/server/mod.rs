//! [`Server`], which has a field for each of its jobs, such as tools and prompts, and passes each request on to one.
//!
//! This file has the type and its general settings. `offers` has the builder methods that add functions, `guards`
//! those that put something around the functions, and `merge` those that join servers. `route` answers requests.
//!
//! A builder method never fails. It keeps the first mistake, which then stops start-up.

mod events;
mod guards;
mod merge;
mod offers;
mod route;
#[cfg(feature = "skills")]
mod skills;

use std::{
    any::{Any, TypeId},
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcp_core::{
    Change, Context, Error,
    protocol::{CacheScope, Implementation, JsonObject, ServerCapabilities},
    routing::{RoutedBy, Router},
    schema::replies::Signature,
};

use crate::{
    changes::Changes, completions::Completions, custom_methods::CustomMethods, events::EventTypes,
    failures::ErrorMap, filters::Filters, guards::GuardCount, parts::Parts, prompts::Prompts,
    resources::Resources, state::SharedValues, tools::Tools,
};

const DEFAULT_PAGE_SIZE: usize = 1000;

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
/// Clones are cheap, and are one server: they share their tools, prompts, resources, filters, middleware and
/// listeners. So a clone that is kept can add and remove tools while the server runs. To serve the same tools
/// behind different filters, see [`Server::filter_tools`].
#[derive(Clone)]
#[must_use]
pub struct Server {
    settings: Arc<Settings>,
    /// The copy of this server that each call's `Context` holds, for `cx.server()` and `cx.state()`. It is made once,
    /// so that a call allocates nothing for it.
    cached_router: OnceLock<Arc<Server>>,
}

/// All that a server has.
///
/// A builder method changes a copy, so the other clones of the server keep their settings. The copy still shares
/// what the clones have in common: the registered entries, the filters, the middleware, the listeners and the parts.
#[derive(Clone)]
struct Settings {
    info: Implementation,
    /// Puts the server's name on its replies.
    signature: Signature,
    instructions: Option<String>,
    /// The capabilities that do not follow from what is registered, which are the extensions.
    declared: ServerCapabilities,
    page_size: usize,
    list_caching: Option<ListCaching>,
    /// The message of the first builder call that was wrong.
    mistake: Option<String>,

    tools: Tools,
    prompts: Prompts,
    resources: Resources,
    events: EventTypes,
    completions: Completions,
    /// The user's functions for requests that the protocol does not define.
    methods: CustomMethods,
    /// The same for notifications.
    notifications: CustomMethods,

    /// What was given to `Server::state`.
    values: SharedValues,
    errors: ErrorMap,
    filters: Filters,
    /// Finds out whether this clone was made before a filter or middleware was added: see [`crate::guards`].
    guard_count: GuardCount,
    changes: Arc<Changes>,
    /// The servers that were merged into this one.
    parts: Arc<Parts>,
}

/// For how long, and for whom, modern clients may keep the lists and the result of `server/discover`.
#[derive(Clone, Copy)]
struct ListCaching {
    ttl: Duration,
    scope: CacheScope,
}

impl Server {
    /// A server with this name and version, and nothing in it yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self::with_info(Implementation::new(name, version))
    }

    /// A server that also has a title, a description, icons or a home page.
    pub fn with_info(info: Implementation) -> Self {
        let filters = Filters::default();
        let changes = Arc::new(Changes::default());
        let settings = Settings {
            signature: Signature::new(&info),
            info,
            instructions: None,
            declared: ServerCapabilities::new(),
            page_size: DEFAULT_PAGE_SIZE,
            list_caching: None,
            mistake: None,
            tools: Tools::new(&filters, &changes),
            prompts: Prompts::new(&filters, &changes),
            resources: Resources::new(&filters, &changes),
            events: EventTypes::new(&filters, &changes),
            completions: Completions::default(),
            methods: CustomMethods::default(),
            notifications: CustomMethods::default(),
            values: SharedValues::default(),
            errors: ErrorMap::default(),
            filters,
            guard_count: GuardCount::default(),
            changes,
            parts: Arc::default(),
        };
        Self { settings: Arc::new(settings), cached_router: OnceLock::new() }
    }

    /// Advice for the model on how to use this server.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.settings_mut().instructions = Some(instructions.into());
        self
    }

    /// How many entries a page of a list has: 1,000 by default, as some hosts read one page only.
    pub fn page_size(mut self, entries: usize) -> Self {
        self.settings_mut().page_size = entries.max(1);
        self
    }

    /// Lets modern clients keep the lists and the result of `server/discover` for `ttl`. By default
    /// nothing is kept. A list that is filtered or computed is always private.
    pub fn cache_lists(mut self, ttl: Duration, scope: CacheScope) -> Self {
        self.settings_mut().list_caching = Some(ListCaching { ttl, scope });
        self
    }

    /// Declares the capability for the list that `change` belongs to although it is empty so far.
    /// Clients look at capabilities once, so a list that is filled only later needs this. So does a setting
    /// that names an entry which is added later, such as a rule for its scopes.
    pub fn expecting(self, change: Change) -> Self {
        match change {
            Change::Tools => self.settings.tools.registry().expect_more(),
            Change::Prompts => self.settings.prompts.registry().expect_more(),
            Change::Events => self.settings.events.registry().expect_more(),
            _ => self.settings.resources.fixed().expect_more(),
        }
        self
    }

    /// Declares an extension, such as `com.example/search`, with its settings.
    pub fn declare_extension(mut self, id: impl Into<String>, settings: JsonObject) -> Self {
        self.settings_mut().declared.extensions.get_or_insert_default().insert(id.into(), settings);
        self
    }

    /// Shares `value` with all handlers, which get it by its type from
    /// [`Context::state`](mcp_core::Context::state). A second value of one type stops start-up.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering};
    /// use mcp_transports::{Context, Error, Server};
    ///
    /// async fn next(cx: Context, (): ()) -> Result<String, Error> {
    ///     Ok(cx.state::<AtomicU64>()?.fetch_add(1, Ordering::Relaxed).to_string())
    /// }
    ///
    /// let server = Server::new("tickets", "1.0.0").state(AtomicU64::new(1)).tool("next", "Draw a number", next);
    /// ```
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        let added = self.settings_mut().values.insert(value);
        self.keep_mistake(added)
    }

    /// Stops start-up unless this server, or one that it is merged into, is given a `T` as its
    /// [state](Server::state). It is for functions that call [`Context::state`](mcp_core::Context::state).
    ///
    /// ```
    /// use mcp_transports::{Endpoint, Server};
    ///
    /// struct Database;
    ///
    /// let orders = Server::new("orders", "1").needs::<Database>();
    /// let shop = Server::new("shop", "1").merge(orders);
    /// assert!(Endpoint::new(shop.clone()).is_err());
    /// assert!(Endpoint::new(shop.state(Database)).is_ok());
    /// ```
    pub fn needs<T: Send + Sync + 'static>(mut self) -> Self {
        let needed_by = format!("The server {:?}", self.settings.info.name);
        self.settings_mut().values.require::<T>(&needed_by);
        self
    }

    /// Tells every listener, of any revision and on any replica, about a change. It never waits for a listener.
    /// Adding or removing a tool, a prompt or a resource does this by itself.
    ///
    /// A caller hears of a resource only if it may read that. To find out, the server reads the resource in
    /// that caller's name, when the caller begins to follow it and at each change. If the caller follows a
    /// resource and can no longer read it, as after a deletion, the caller is told once more.
    ///
    /// ```
    /// # let server = mcp_transports::Server::new("shop", "1.0.0");
    /// server.announce(mcp_transports::Change::Resource("shop://terms".into()));
    /// ```
    #[doc(alias("list_changed", "subscriptions/listen", "resources/subscribe"))]
    pub fn announce(&self, change: Change) {
        self.settings.changes.announce(change, None);
    }

    /// [`Server::announce`], to the listeners of the caller with this [identity](mcp_core::Caller::id) alone. The
    /// resource is not read for that, so this also tells of a deleted resource within one that the caller follows.
    ///
    /// ```
    /// # use mcp_transports::Change;
    /// # let server = mcp_transports::Server::new("notes", "1.0.0");
    /// server.announce_to("ada", Change::Resource("notes://ada/plan".into()));
    /// ```
    pub fn announce_to(&self, caller: &str, change: Change) {
        self.settings.changes.announce(change, Some(caller));
    }

    /// This server as a call's `Context` holds it. `mcp_core` does not know `Server`, and so takes it as a
    /// [`Router`].
    pub(crate) fn as_router(&self) -> Arc<dyn Router> {
        let router = self.cached_router.get_or_init(|| {
            // The copy's own cache starts empty, so that no server holds itself.
            Arc::new(Self { settings: self.settings.clone(), cached_router: OnceLock::new() })
        });
        router.clone()
    }

    /// The settings of this clone alone, which are copied first if another clone has them too.
    fn settings_mut(&mut self) -> &mut Settings {
        // The cached router would go on showing the old settings.
        self.cached_router.take();
        Arc::make_mut(&mut self.settings)
    }

    /// Keeps the error of a builder call for start-up, so that the calls can be chained.
    fn keep_mistake(mut self, outcome: Result<(), Error>) -> Self {
        if let Err(error) = outcome {
            self.settings_mut().mistake.get_or_insert(error.to_string());
        }
        self
    }
}

impl Router for Server {
    fn state(&self, kind: TypeId) -> Option<&(dyn Any + Send + Sync)> {
        self.settings.values.get(kind)
    }
}

// This lets the compiler infer that `cx.server()` returns a `Server`.
impl RoutedBy<Server> for Context {}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.settings.info.name).finish_non_exhaustive()
    }
}
