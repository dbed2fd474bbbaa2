//! Several handlers as one server.
//!
//! [`Merged`] only picks the module that serves a request, and none of those modules knows it. They share the
//! [`parts`], each of which keeps what has been learnt about it, and the [`links`] that callers have been given.
//!
//! | Request | Module |
//! |---|---|
//! | a list | `lists`, which asks all parts through `part_lists` and `gather` |
//! | a tool or a prompt | `names` finds its part |
//! | a resource | `uris` finds its part, and `relink` rewrites the links in results |
//! | a skill or a directory | `skills` |
//! | a tool by the name that its app knows | `app_calls` finds its part |
//! | an event type | `events` passes it to its part |
//! | a task | `tasks` finds its part |
//! | `server/discover`, completion, listening | `discover`, `complete`, `listen` |

mod aliases;
mod app_calls;
mod claims;
mod complete;
mod discover;
mod events;
mod follower;
mod gather;
mod known_names;
mod last_lists;
mod lateness;
mod links;
mod listen;
mod listing;
mod lists;
mod names;
mod part;
mod part_lists;
mod parts;
mod relink;
mod session_tasks;
mod skills;
mod tasks;
mod uris;
mod viewer;

use std::{fmt, sync::Arc, time::Duration};

use mcp_core::{
    Context, EndpointHandle, Error, ErrorKind, Handler, Method, Notification, Outline, Reply,
    Request, async_trait,
    lists::{EVENTS, PROMPTS, TOOLS},
    protocol::Implementation,
};
use parking_lot::{Mutex, MutexGuard};

use self::{links::Links, listing::Listing, part::Part, parts::Parts, uris::UriRouter};
use crate::members::with_param;

/// Any handlers as one server, such as [relays](crate::Relay) in a gateway. Parts can come and go while it
/// runs, and clones share them. For parts that are all `Server`s, `Server::nest` costs less.
///
/// - A tool, a prompt or an event type is named `PART__NAME`, where `PART` is the [prefix](Merged::insert) of its part. Model APIs
///   accept every such name: it has at most 64 letters, digits, `_` and `-`. Any other character becomes `_`, and a
///   name that would be too long, or look like another, ends in a hash. Calls and rules must use the listed name.
/// - Only a list can tell what `PART__get_user` stands for, so a call may first ask its part for one. A list is
///   remembered for its identity and session for 10 minutes, in at most 8 MiB for each part.
/// - A resource keeps its URI. If several parts list one, it is that of the first by name, and the others'
///   are `merged://PART/URI`.
/// - A link in a result leads to the part that gave it. It gets such an alias if its URI leads to another part.
///   A URI that no part has listed or linked to is offered to none, and is reached by its alias.
/// - Completion, subscriptions, progress, cancellation, questions and tasks go to the part that they are about.
/// - A skill keeps its URIs too. If any of them leads to another part, the skill and all its files get aliases, under
///   which a host can still verify them. An invalid entry is logged and left out.
/// - The tools of MCP Apps link to their own part's pages. The alias of a page is `ui://merged/PART/URI`, since hosts
///   take no other scheme. For the calls that a page makes, see [`Merged::serve_app_calls`].
/// - Other methods and extensions are not offered.
/// - A list is asked of all parts at once. It has the entries of every part that works, or else it
///   [fails](Merged::list_timeout). A part that fails is left out, and named in the result's `_meta` under
///   `mcp-transports/leftOut`. A long list comes in pages, of at most 2 MiB.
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
    parts: Parts,
    links: Arc<Mutex<Links>>,
    /// Set by `Merged::serve_app_calls`.
    hides_from_apps: Option<Arc<app_calls::Hides>>,
    /// The endpoints that serve the merge, to which the parts that are yet to come must be attached.
    endpoints: Arc<Mutex<Vec<EndpointHandle>>>,
}

impl Merged {
    /// A server with this name and version, and no parts yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            info: Arc::new(Implementation::new(name, version)),
            parts: Parts::new(),
            links: Arc::default(),
            hides_from_apps: None,
            endpoints: Arc::default(),
        }
    }

    /// How long a list waits for a slow part after the last answer of another: 10 seconds by default, and
    /// three times that while none has answered.
    ///
    /// If the part has given this caller a list before, the wait is a quarter of that, and that list stands in for it.
    /// If it has not, the list fails. Only a part that has never answered, or has answered nobody for a minute, is left
    /// out, and then hardly waited for. When a late list comes, its caller's listeners are told.
    pub fn list_timeout(mut self, timeout: Duration) -> Self {
        self.parts.list_timeout = timeout;
        self
    }

    /// Gives a caller only the parts whose names `allows` accepts. To that caller the others do not exist.
    /// Several filters must all agree.
    pub fn filter(
        mut self,
        allows: impl Fn(&Context, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.parts.filters.push(Arc::new(allows));
        self
    }

    /// Lets the page of an MCP App call its server's tools by their own names, such as `zoom` for `maps__zoom`.
    ///
    /// Such a call is served only for a host that declares apps, and only if the tool's `visibility` allows apps. A host
    /// does not say which page is calling, so the call is refused if another of the caller's parts with apps has a tool
    /// of that name, or if any of the caller's parts does not list its tools now. It is also refused if `hides` says so
    /// for the name of a part with apps and the tool's: tell it of the tools that you keep out of a part's list, since
    /// that part's page may mean one of those.
    ///
    /// A caller needs the scopes of the listed name. Middleware around the merge sees only the tool's own name, so this
    /// is not the default: put any middleware that judges tools by their names around the parts.
    ///
    /// ```
    /// let merged = mcp_transports::Merged::new("team", "1.0.0").serve_app_calls(|_part, _tool| false);
    /// ```
    pub fn serve_app_calls(
        mut self,
        hides: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.hides_from_apps = Some(Arc::new(hides));
        self
    }

    /// Adds a part, in place of any with that name, and tells listeners. The name may be any text but the empty one.
    ///
    /// The part's *prefix* is its name, if that begins with a letter and has only ASCII letters, digits, `-`, and `_`
    /// singly and not last. Any other name is cleaned and gets a hash, as in `my_server-` and eight hex digits for
    /// `my server`. So a prefix is the same whatever other parts there are, in every process and every release.
    /// Task ids and aliases have the name itself, even if it has a `.` or begins with a digit.
    ///
    /// It fails if the handler cannot be attached to an endpoint that serves the merge, or if another part has the
    /// same prefix, hash and all.
    pub fn insert(&self, name: &str, handler: impl Handler) -> Result<(), Error> {
        if name.is_empty() {
            return Err(Error::new(ErrorKind::Config, "The empty text cannot name a part"));
        }
        // They are copied, so that the lock is not held while the handler's code runs.
        let endpoints = self.running_endpoints().clone();
        for endpoint in endpoints {
            handler.attach(&endpoint)?;
        }
        self.parts.insert(Part::new(name, Arc::new(handler)))
    }

    /// Removes a part, tells listeners, and says whether it was there. Its running calls go on.
    pub fn remove(&self, name: &str) -> bool {
        self.parts.remove(name)
    }

    /// The name under which the part was inserted that a listed tool or prompt belongs to. It goes by the prefix
    /// alone: it does not ask the [filters](Merged::filter), nor whether the part has such an entry.
    ///
    /// ```
    /// use mcp_transports::{Merged, Server};
    ///
    /// let merged = Merged::new("team", "1.0.0");
    /// merged.insert("clock", Server::new("c", "1"))?;
    /// assert_eq!(merged.part_of("clock__now").as_deref(), Some("clock"));
    /// assert_eq!(merged.part_of("maps__find"), None);
    /// # Ok::<_, mcp_transports::Error>(())
    /// ```
    pub fn part_of(&self, listed_name: &str) -> Option<String> {
        self.parts.any_of_prefixed(listed_name).map(|part| part.name.clone())
    }

    /// Tells listeners that every list may have changed, as after a change to what a [filter](Merged::filter) allows.
    pub fn refresh(&self) {
        self.parts.refresh();
    }

    /// The endpoints that still serve the merge. The others are forgotten.
    fn running_endpoints(&self) -> MutexGuard<'_, Vec<EndpointHandle>> {
        let mut endpoints = self.endpoints.lock();
        // An endpoint that has stopped is forgotten, since its handle holds its store.
        endpoints.retain(|endpoint| !endpoint.is_stopping());
        endpoints
    }

    fn uris(&self) -> UriRouter<'_> {
        UriRouter::new(&self.parts, &self.links)
    }

    /// Serves one request. All but calls by name are boxed, which keeps the future of a call small.
    async fn route(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        match *request.method() {
            Method::TOOLS_CALL | Method::PROMPTS_GET => self.call_by_name(request, &cx).await,
            Method::RESOURCES_READ => Box::pin(self.uris().read(request, &cx)).await,
            Method::SKILLS_GET => {
                Box::pin(skills::get(&self.parts, self.uris(), request, &cx)).await
            }
            Method::DIRECTORY_READ => {
                Box::pin(skills::read_directory(&self.parts, self.uris(), request, &cx)).await
            }
            Method::COMPLETE => {
                Box::pin(complete::complete(&self.parts, self.uris(), request, &cx)).await
            }
            Method::DISCOVER => {
                Box::pin(discover::discover(&self.parts, &self.info, request, &cx)).await
            }
            Method::LISTEN => {
                Box::pin(listen::listen(&self.parts, &self.links, request, &cx)).await
            }
            _ if EVENTS.used_by.contains(request.method()) => {
                Box::pin(events::pass_to_part(&self.parts, request, &cx)).await
            }
            _ => match Listing::of(request.method()) {
                Some(listing) => {
                    Box::pin(lists::list(&self.parts, self.uris(), listing, request, &cx)).await
                }
                None if request.method().is_about_tasks() => {
                    Box::pin(tasks::pass_to_task(&self.parts, self.uris(), request, &cx)).await
                }
                None => Err(Error::method_not_found(request.method())),
            },
        }
    }

    /// Passes a `tools/call` or a `prompts/get` to the part that its name leads to.
    async fn call_by_name(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let list = if *request.method() == Method::TOOLS_CALL { &TOOLS } else { &PROMPTS };
        let name = request.name().unwrap_or_default();
        let names::Named { part, own_name } =
            match names::resolve(&self.parts, list, &name, &request, cx).await {
                Ok(named) => named,
                Err(unknown) => {
                    Box::pin(self.meant_by_app(&name, &request, cx)).await?.ok_or(unknown)?
                }
            };
        let reply = part.call(with_param(&request, "name", &own_name)?, cx).await?;
        let reply = self.uris().with_own_links(reply, &part, &request, cx).await?;
        tasks::with_task_leading_to(&part, reply, cx)
    }

    /// The tool that an app means by a `name` which has the prefix of no part, if such calls are served.
    async fn meant_by_app<'a>(
        &self,
        name: &'a str,
        request: &Request,
        cx: &Context,
    ) -> Result<Option<names::Named<'a>>, Error> {
        let Some(hides) = &self.hides_from_apps else { return Ok(None) };
        if *request.method() != Method::TOOLS_CALL
            || !cx.client_capabilities().has_apps()
            || self.parts.of_prefixed(name, cx).is_some()
        {
            return Ok(None);
        }
        let part = app_calls::part_meant(&self.parts, &**hides, name, request, cx).await?;
        Ok(part.map(|part| names::Named { part, own_name: name.into() }))
    }
}

#[async_trait]
impl Handler for Merged {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        cx.nest("merged", request, |request, cx| self.route(request, cx)).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        gather::notify_all(&self.parts.of_caller(&cx), notification, cx).await;
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.running_endpoints().push(endpoint.clone());
        for part in self.parts.all() {
            part.handler.attach(endpoint)?;
        }
        Ok(())
    }

    /// Parts come and go, so the outline is never complete.
    fn outline(&self) -> Outline {
        let mut outline = Outline::new().with_server_name(&self.info.name);
        for part in self.parts.all() {
            outline = outline.with_offers(names::offers_of(&part));
        }
        outline
    }
}

impl fmt::Debug for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.parts.all().iter().map(|part| part.name.clone()).collect();
        f.debug_struct("Merged").field("parts", &names).finish_non_exhaustive()
    }
}
