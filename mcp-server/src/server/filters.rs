//! Which tools, prompts and resources a caller may see.
//!
//! Clones of a server share those, but a filter is set on one clone. It holds for all that this clone serves,
//! and for what this clone has added, whichever clone serves it. So does middleware around tools.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{self, BoxFuture, try_join_all},
    stream,
};

use super::{
    Server,
    around::Middleware,
    catalog::Entry,
    parts::{Kind, Part},
};
use mcp_core::{
    BoxError, Context, OfferKind, Reply, Request,
    protocol::{Prompt, Resource, Tool},
};
use parking_lot::Mutex;

/// How many entries the async filters of one list look at at once.
const FILTERED_AT_ONCE: usize = 16;

/// What a filter is asked about.
pub(super) enum Subject {
    Tool(Arc<Tool>),
    Prompt(Arc<Prompt>),
    Resource(Arc<Resource>),
}

/// An entry of a list, as filters see it.
pub(super) trait Filtered: Kind {
    /// The guards of the clone that has added it.
    fn guards(&self) -> &Guards;

    /// The part that it comes from, and its entry there.
    fn in_part(&self) -> Option<(&Part, &Self)>;

    /// `uri` is the one that a template is read under.
    fn subject(&self, uri: Option<&str>) -> Subject;
}

struct Filter {
    kind: OfferKind,
    agrees: Box<Agrees>,
}

/// One that is async says yes for now, and leaves its answer pending.
type Agrees = dyn Fn(&Context, &Subject, &mut Pending) -> bool + Send + Sync;

/// The async filters that have yet to agree.
#[derive(Default)]
pub(super) struct Pending(Vec<BoxFuture<'static, Result<bool, BoxError>>>);

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) async fn agree(self) -> Result<bool, BoxError> {
        Ok(try_join_all(self.0).await?.into_iter().all(|agrees| agrees))
    }
}

/// A type that filters can be set for.
trait Filterable: Send + Sync + 'static {
    const KIND: OfferKind;

    fn within(subject: &Subject) -> Option<&Arc<Self>>;
}

impl Filterable for Tool {
    const KIND: OfferKind = OfferKind::Tool;

    fn within(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Tool(tool) = subject { Some(tool) } else { None }
    }
}

impl Filterable for Prompt {
    const KIND: OfferKind = OfferKind::Prompt;

    fn within(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Prompt(prompt) = subject { Some(prompt) } else { None }
    }
}

impl Filterable for Resource {
    const KIND: OfferKind = OfferKind::Resource;

    fn within(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Resource(resource) = subject { Some(resource) } else { None }
    }
}

impl Server {
    /// Shows each caller only the tools for which `filter` is true. To that caller the others do not
    /// exist, so they cannot be called either. Several filters must all agree.
    ///
    /// Clones share their tools, so the filter also follows the tools that this clone adds to whichever
    /// clone serves them. Those that were there when it was cloned stay as they are for the others.
    pub fn filter_tools(
        self,
        filter: impl Fn(&Context, &Tool) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filter(filter)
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
        self.filter_async(filter)
    }

    /// [`Server::filter_tools`], for prompts and their completions. A [computed](Server::list_prompts) prompt
    /// that is asked for by name comes with its name alone.
    pub fn filter_prompts(
        self,
        filter: impl Fn(&Context, &Prompt) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filter(filter)
    }

    /// [`Server::filter_prompts`], for a filter that must look something up.
    pub fn filter_prompts_async<F, Fut>(self, filter: F) -> Self
    where
        F: Fn(Context, Arc<Prompt>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.filter_async(filter)
    }

    /// [`Server::filter_tools`], for resources: their lists, reads, completions and changes.
    ///
    /// A template comes as a resource with the template's name. Its `uri` is the template's text for a list or
    /// a completion, and for a read the URI that is read, percent-decoded. If that could be taken in several
    /// ways, as `a%2Fb`, `a/./b`, `a?b` or the number `1.0` can, the filter must agree to each.
    ///
    /// ```
    /// let server = mcp_transports::Server::new("s", "1").filter_resources(|cx, resource| {
    ///     !resource.uri.starts_with("notes://admin/") || cx.caller().is_some_and(|it| it.id() == "root")
    /// });
    /// ```
    pub fn filter_resources(
        self,
        filter: impl Fn(&Context, &Resource) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filter(filter)
    }

    /// [`Server::filter_resources`], for a filter that must look something up.
    pub fn filter_resources_async<F, Fut>(self, filter: F) -> Self
    where
        F: Fn(Context, Arc<Resource>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.filter_async(filter)
    }

    fn filter<T: Filterable>(
        mut self,
        filter: impl Fn(&Context, &T) -> bool + Send + Sync + 'static,
    ) -> Self {
        let agrees: Box<Agrees> = Box::new(move |cx, subject, _| {
            T::within(subject).is_none_or(|subject| filter(cx, subject))
        });
        self.settings().guards.0.filters.add(Arc::new(Filter { kind: T::KIND, agrees }));
        self
    }

    fn filter_async<T: Filterable, F, Fut>(mut self, filter: F) -> Self
    where
        F: Fn(Context, Arc<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        let agrees: Box<Agrees> = Box::new(move |cx, subject, pending| {
            if let Some(subject) = T::within(subject) {
                pending.0.push(filter(cx.clone(), subject.clone()).boxed());
            }
            true
        });
        self.settings().guards.0.filters.add(Arc::new(Filter { kind: T::KIND, agrees }));
        self
    }

    /// Whether the caller may see an entry, provided that those who are added to `pending` agree.
    pub(super) fn shows<T: Filtered>(
        &self,
        item: &T,
        uri: Option<&str>,
        cx: &Context,
        pending: &mut Pending,
    ) -> bool {
        if let Some(filters) = self.0.guards.0.filters.with(&item.guards().filters) {
            let subject = item.subject(uri);
            if !filters.iter().all(|filter| (filter.agrees)(cx, &subject, pending)) {
                return false;
            }
        }
        item.in_part().is_none_or(|(part, item)| {
            part.server.shows(item, uri, &part.context(cx.clone()), pending)
        })
    }

    /// [`Server::shows`], with the answers of the async filters.
    pub(super) async fn is_shown<T: Filtered>(
        &self,
        item: &T,
        uri: Option<&str>,
        cx: &Context,
    ) -> Result<bool, BoxError> {
        let mut pending = Pending::default();
        Ok(self.shows(item, uri, cx, &mut pending) && pending.agree().await?)
    }

    /// Whether this server's own filters let the caller see something that is in none of its catalogs.
    pub(super) async fn allows(&self, subject: Subject, cx: &Context) -> Result<bool, BoxError> {
        let filters = self.0.guards.0.filters.current().unwrap_or_default();
        let mut pending = Pending::default();
        let agree = filters.iter().all(|filter| (filter.agrees)(cx, &subject, &mut pending));
        Ok(agree && pending.agree().await?)
    }

    /// Those of a computed page that [`Server::allows`].
    pub(super) async fn keep_allowed<T: Clone>(
        &self,
        entries: Vec<T>,
        subject: fn(Arc<T>) -> Subject,
        cx: &Context,
    ) -> Result<Vec<T>, BoxError> {
        if self.0.guards.0.filters.current().is_none() {
            return Ok(entries);
        }
        let mut deciding = Vec::new();
        for entry in entries {
            deciding.push(async move {
                let is_allowed = self.allows(subject(Arc::new(entry.clone())), cx).await?;
                Ok(is_allowed.then_some(entry))
            });
        }
        stream::iter(deciding)
            .buffered(FILTERED_AT_ONCE)
            .try_filter_map(future::ok)
            .try_collect()
            .await
    }

    /// Whether an entry is not the same to all callers.
    fn is_filtered<T: Filtered>(&self, item: &T) -> bool {
        let filters = self.0.guards.0.filters.with(&item.guards().filters).unwrap_or_default();
        filters.iter().any(|filter| filter.kind == T::KIND)
            || item.in_part().is_some_and(|(part, item)| part.server.is_filtered(item))
    }

    /// One page, and whether the list can differ by caller. A filtered entry that is added meanwhile is left out.
    pub(super) async fn list<T: Filtered>(
        &self,
        request: &Request,
        cx: &Context,
    ) -> Result<(Reply, bool), BoxError> {
        let catalog = T::catalog(&self.0.shared);
        let size = self.0.page_size;
        if !catalog.any(|item| self.is_filtered(item)) {
            return Ok((
                catalog.list(request, size, |entry| !self.is_filtered(&entry.item))?,
                false,
            ));
        }
        // Beside its own entries a page needs that of its cursor, and one more to know that it is not the last.
        let start = catalog.start(request)?.map_or(0, |entry| entry.position - 1);
        let deciding: Vec<_> =
            catalog.after(start).map(|entry| self.position_if_shown(entry, cx)).collect();
        let decided = stream::iter(deciding).buffered(FILTERED_AT_ONCE).try_filter_map(future::ok);
        let shown: BTreeSet<_> = decided.take(size.saturating_add(2)).try_collect().await?;
        Ok((catalog.list(request, size, |entry| shown.contains(&entry.position))?, true))
    }

    async fn position_if_shown<T: Filtered>(
        &self,
        entry: Arc<Entry<T>>,
        cx: &Context,
    ) -> Result<Option<u64>, BoxError> {
        Ok(self.is_shown(&entry.item, None, cx).await?.then_some(entry.position))
    }
}

/// The filters and the middleware of one clone, to which all that it adds refers.
#[derive(Default)]
pub(super) struct Guards {
    filters: GuardList<Filter>,
    /// From the innermost.
    pub(super) middleware: GuardList<Middleware>,
    /// Set once another clone has been made from this one. The entries so far are then common to both,
    /// and a later filter on either must not hide them from the other.
    is_forked: AtomicBool,
}

impl Guards {
    pub(super) fn is_forked(&self) -> bool {
        self.is_forked.load(Relaxed)
    }
}

/// Forks when the settings that hold it are copied.
#[derive(Default)]
pub(super) struct OwnGuards(pub(super) Arc<Guards>);

impl Clone for OwnGuards {
    fn clone(&self) -> Self {
        self.0.is_forked.store(true, Relaxed);
        Self(Arc::new(Guards {
            filters: self.0.filters.copy(),
            middleware: self.0.middleware.copy(),
            is_forked: false.into(),
        }))
    }
}

pub(super) struct GuardList<T: ?Sized> {
    all: Mutex<Arc<[Arc<T>]>>,
    /// Most servers have none, and then take no lock.
    has_any: AtomicBool,
}

impl<T: ?Sized> Default for GuardList<T> {
    fn default() -> Self {
        Self { all: Mutex::default(), has_any: false.into() }
    }
}

impl<T: ?Sized> GuardList<T> {
    fn copy(&self) -> Self {
        let all = self.all.lock().clone();
        Self { has_any: (!all.is_empty()).into(), all: Mutex::new(all) }
    }

    pub(super) fn add(&self, guard: Arc<T>) {
        let mut all = self.all.lock();
        *all = all.iter().cloned().chain([guard]).collect();
        self.has_any.store(true, Relaxed);
    }

    fn current(&self) -> Option<Arc<[Arc<T>]>> {
        self.has_any.load(Relaxed).then(|| self.all.lock().clone())
    }

    /// Those of `other` that this list lacks, and then its own. `None` stands for none.
    pub(super) fn with(&self, other: &Self) -> Option<Arc<[Arc<T>]>> {
        let Some(theirs) = other.current() else { return self.current() };
        let ours = self.current().unwrap_or_default();
        let mut lacking = theirs
            .iter()
            .filter(|guard| !ours.iter().any(|own| Arc::ptr_eq(own, guard)))
            .peekable();
        if lacking.peek().is_none() {
            return Some(ours.clone());
        }
        Some(lacking.chain(ours.iter()).cloned().collect())
    }
}
