//! Several handlers as one server.

mod gather;
mod links;
mod listen;
mod lists;
mod members;
mod resources;
mod tasks;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use mcp_core::async_trait;
use tokio::sync::{Semaphore, watch};

use self::{
    links::Links,
    lists::{Kept, List},
    members::with_param,
    resources::Claims,
    tasks::SessionTasks,
};
use mcp_core::{
    Change, Context, EndpointHandle, Error, ErrorKind, Handler, Method, Notification, Offer,
    OfferKind, Outline, Reply, Request, exchange::Quoted, protocol::Implementation,
};
use parking_lot::Mutex;

/// Stands between a part's name and that of its tool, prompt or task.
const SEPARATOR: &str = "__";

type Filter = dyn Fn(&Context, &str) -> bool + Send + Sync;

/// Any handlers as one server, such as [relays](crate::Relay) in a gateway. Parts can come and go while it
/// runs, and clones share them. For parts that are all [`Server`](mcp_core::Server)s,
/// [`Server::nest`](mcp_core::Server::nest) costs less.
///
/// - A tool or a prompt is named `PART__NAME`.
/// - A resource keeps its URI. If several parts list one, it is that of the first by name, and the others'
///   are `merged://PART/URI`.
/// - A link in a result leads to the part that gave it. It gets such an alias if its URI leads to another part.
///   A URI that no part has listed or linked to is offered to none, and is reached by its alias.
/// - Completion, subscriptions, progress, cancellation, questions and tasks go to the part that they are about.
///   Other methods and extensions are not offered.
/// - A list is asked of all parts at once, and leaves out one that fails or is [too slow](Merged::list_timeout).
///
/// ```
/// use mcp_transports::{Client, Endpoint, Merged, Server, memory::InMemory};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_transports::Error> {
/// let merged = Merged::new("team", "1.0.0");
/// merged.insert("clock", Server::new("c", "1").tool("now", "Tell the time", |_, ()| async { "noon" }))?;
///
/// let client = Client::connect(InMemory::new(Endpoint::new(merged)?)).await?;
/// assert_eq!(client.call_tool("clock__now", ()).await?.text(), "noon");
/// # Ok(())
/// # }
/// ```
#[doc(alias("gateway", "aggregate"))]
#[derive(Clone)]
#[must_use]
pub struct Merged {
    info: Arc<Implementation>,
    list_timeout: Duration,
    filters: Vec<Arc<Filter>>,
    state: Arc<watch::Sender<State>>,
    links: Arc<Mutex<Links>>,
    /// Until they shut down, for the parts that are yet to come.
    endpoints: Arc<Mutex<Vec<EndpointHandle>>>,
}

#[derive(Clone, Default)]
struct State {
    parts: BTreeMap<String, Arc<Part>>,
    /// How often each of `LISTS` has changed in a way that no part tells of.
    changes: [u64; 3],
}

impl State {
    fn change_every_list(&mut self) {
        self.changes = self.changes.map(|count| count + 1);
    }
}

const LISTS: [Change; 3] = [Change::Tools, Change::Prompts, Change::Resources];

struct Part {
    name: String,
    handler: Arc<dyn Handler>,
    /// Set from when it has been waited for in vain until it next answers.
    is_late: AtomicBool,
    /// Whether the log has told that its latest list failed.
    is_failing: AtomicBool,
    /// A permit for each request that may go on after its caller has stopped waiting.
    overtime: Arc<Semaphore>,
    kept: Mutex<Kept>,
    claims: Mutex<Claims>,
    tasks: Mutex<SessionTasks>,
}

impl Part {
    fn call(&self, request: Request, cx: &Context) -> impl Future<Output = Result<Reply, Error>> {
        cx.nest(&self.name, request, |request, cx| self.handler.call(request, cx))
    }

    fn prefixed(&self, name: &str) -> String {
        [&self.name, SEPARATOR, name].concat()
    }

    /// Its own name for what has its prefix.
    fn unprefixed<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.name)?.strip_prefix(SEPARATOR)
    }
}

impl Merged {
    /// A server with this name and version, and no parts yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            info: Arc::new(Implementation::new(name, version)),
            list_timeout: Duration::from_secs(3),
            filters: Vec::new(),
            state: Arc::default(),
            links: Arc::default(),
            endpoints: Arc::default(),
        }
    }

    /// How long a list waits for a slow part after the last answer of another: 3 seconds by default, and
    /// three times that while none has answered.
    ///
    /// That part is then hardly waited for until it answers again. When its list comes, listeners are told,
    /// and that list stands in for it whenever it is late for the same identity.
    pub fn list_timeout(mut self, timeout: Duration) -> Self {
        self.list_timeout = timeout;
        self
    }

    /// Gives a caller only the parts whose names `allows` accepts. To that caller the others do not exist.
    /// Several filters must all agree.
    pub fn filter(
        mut self,
        allows: impl Fn(&Context, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filters.push(Arc::new(allows));
        self
    }

    /// Adds a part, in place of any with that name, and tells listeners. A name has letters, digits, `-`, `.`
    /// and `_`, but no `_` beside another or at its end.
    pub fn insert(&self, name: &str, handler: impl Handler) -> Result<(), Error> {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
        if name.is_empty()
            || !name.chars().all(is_allowed)
            || format!("{name}_").contains(SEPARATOR)
        {
            let message = format!(
                "{} cannot name a part: use letters, digits, - and ., and _ only singly and not last",
                Quoted(name)
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.endpoints.lock().retain(|endpoint| !endpoint.is_stopping());
        let endpoints = self.endpoints.lock().clone();
        endpoints.iter().try_for_each(|endpoint| handler.attach(endpoint))?;
        let (is_late, is_failing, kept, claims, tasks) = Default::default();
        let (handler, overtime) =
            (Arc::new(handler), Arc::new(Semaphore::new(gather::MAX_OVERTIME)));
        let part =
            Part { name: name.into(), handler, is_late, is_failing, overtime, kept, claims, tasks };
        self.edit(|parts| parts.insert(name.into(), Arc::new(part)));
        Ok(())
    }

    /// Removes a part, tells listeners, and says whether it was there. Its running calls go on.
    pub fn remove(&self, name: &str) -> bool {
        self.edit(|parts| parts.remove(name)).is_some()
    }

    /// Tells listeners that every list may have changed, as after a change to what a [filter](Merged::filter) allows.
    pub fn refresh(&self) {
        self.state.send_modify(|state| {
            for part in state.parts.values() {
                *part.kept.lock() = Kept::default();
            }
            state.change_every_list();
        });
    }

    /// Returns the old part, which is not to be dropped under the lock.
    fn edit(
        &self,
        change: impl FnOnce(&mut BTreeMap<String, Arc<Part>>) -> Option<Arc<Part>>,
    ) -> Option<Arc<Part>> {
        let mut old = None;
        self.state.send_modify(|state| {
            old = change(&mut state.parts);
            state.change_every_list();
        });
        old
    }

    fn allows(&self, part: &Part, cx: &Context) -> bool {
        self.filters.iter().all(|allows| allows(cx, &part.name))
    }

    /// The caller's parts, by name.
    fn parts(&self, cx: &Context) -> Vec<Arc<Part>> {
        let mut parts: Vec<_> = self.state.borrow().parts.values().cloned().collect();
        parts.retain(|part| self.allows(part, cx));
        parts
    }

    fn part(&self, name: &str, cx: &Context) -> Option<Arc<Part>> {
        let part = self.state.borrow().parts.get(name).cloned();
        part.filter(|part| self.allows(part, cx))
    }

    /// The part that a prefixed name leads to, and its own name for that.
    fn split<'a>(&self, name: &'a str, cx: &Context) -> Option<(Arc<Part>, &'a str)> {
        let (part, own) = name.split_once(SEPARATOR)?;
        Some((self.part(part, cx)?, own))
    }

    async fn call_by_name(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let (name, is_tool) =
            (request.name().unwrap_or_default(), *request.method() == Method::TOOLS_CALL);
        let Some((part, own)) = self.split(&name, cx) else {
            let what = if is_tool { "tool" } else { "prompt" };
            return Err(Error::invalid_params(format!("Unknown {what} {}", Quoted(&name))));
        };
        let reply = part.call(with_param(&request, "name", own)?, cx).await?;
        let reply = self.with_own_links(reply, &part, &request, cx).await?;
        part.with_task_noted(reply, cx)
    }

    async fn route(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        match *request.method() {
            Method::TOOLS_CALL | Method::PROMPTS_GET => self.call_by_name(request, &cx).await,
            Method::RESOURCES_READ => Box::pin(self.read(request, &cx)).await,
            Method::COMPLETE => Box::pin(self.complete(request, &cx)).await,
            Method::DISCOVER => Box::pin(self.discover(request, &cx)).await,
            Method::LISTEN => Box::pin(self.listen(request, &cx)).await,
            _ => match List::of(request.method()) {
                Some(list) => Box::pin(self.list(list, request, &cx)).await,
                None => Box::pin(self.pass_to_task(request, &cx)).await,
            },
        }
    }
}

#[async_trait]
impl Handler for Merged {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        cx.nest("merged", request, |request, cx| self.route(request, cx)).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        gather::tell(self.parts(&cx), notification, cx).await;
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.endpoints.lock().push(endpoint.clone());
        let parts = self.state.borrow().parts.clone();
        parts.values().try_for_each(|part| part.handler.attach(endpoint))
    }

    /// Parts come and go, so it is never complete.
    fn outline(&self) -> Outline {
        let parts = self.state.borrow().parts.clone();
        let mut outline = Outline::new().with_server_name(&self.info.name);
        for part in parts.values() {
            let own = part.handler.outline();
            outline = outline.with_offers(own.offers().map(|offer| match offer.kind() {
                OfferKind::Resource => offer.clone(),
                kind => Offer::new(kind, &part.prefixed(offer.name())),
            }));
        }
        outline
    }
}

impl fmt::Debug for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.state.borrow().parts.keys().cloned().collect();
        f.debug_struct("Merged").field("parts", &parts).finish_non_exhaustive()
    }
}
