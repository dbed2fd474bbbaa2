//! Which tools a caller may see.
//!
//! Clones of a server share their tools, but a filter is set on one clone. It holds for all that this
//! clone serves, and for the tools that this clone has added, whichever clone serves them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};

use super::{Server, tools::Item};
use crate::{BoxError, Context, lock::Lock, protocol::Tool};

type Filter = Arc<dyn Fn(&Context, &Arc<Tool>, &mut Pending) -> bool + Send + Sync>;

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

impl Server {
    /// Shows each caller only the tools for which `filter` is true. To that caller the others do not
    /// exist, so they cannot be called either. Several filters must all agree.
    ///
    /// Clones share their tools, so the filter also follows the tools that this clone adds to whichever
    /// clone serves them. Those that were there when it was cloned stay as they are for the others.
    pub fn filter_tools(
        mut self,
        filter: impl Fn(&Context, &Tool) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.settings().filters.0.add(Arc::new(move |cx, tool, _| filter(cx, tool)));
        self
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
    pub fn filter_tools_async<F, Fut>(mut self, filter: F) -> Self
    where
        F: Fn(Context, Arc<Tool>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.settings().filters.0.add(Arc::new(move |cx, tool, pending| {
            pending.0.push(filter(cx.clone(), tool.clone()).boxed());
            true
        }));
        self
    }

    /// Whether the caller may see a tool, provided that those who are added to `pending` agree.
    pub(super) fn shows(&self, item: &Item, cx: &Context, pending: &mut Pending) -> bool {
        let (ours, theirs) = (self.0.filters.0.current(), item.filters.current());
        let ours = ours.as_deref().unwrap_or_default();
        let others = theirs
            .iter()
            .flat_map(|it| it.iter())
            .filter(|filter| !ours.iter().any(|it| Arc::ptr_eq(it, filter)));
        ours.iter().chain(others).all(|filter| filter(cx, &item.tool, pending))
            && item.in_part().is_none_or(|(part, item)| {
                part.server.shows(item, &part.context(cx.clone()), pending)
            })
    }

    /// Whether a tool is not the same to all callers.
    pub(super) fn filters(&self, item: &Item) -> bool {
        !self.0.filters.0.is_empty()
            || !item.filters.is_empty()
            || item.in_part().is_some_and(|(part, item)| part.server.filters(item))
    }
}

/// The filters of one clone, to which each tool that it adds refers.
#[derive(Default)]
pub(super) struct Filters {
    all: Lock<Arc<[Filter]>>,
    /// Most servers have none, and then take no lock.
    has_any: AtomicBool,
    /// Set once another clone has been made from this one. The tools so far are then common to both,
    /// and a later filter on either must not hide them from the other.
    is_forked: AtomicBool,
}

impl Filters {
    /// The filters for a new clone.
    fn fork(&self) -> Arc<Self> {
        self.is_forked.store(true, Relaxed);
        let all = self.all.lock().clone();
        Arc::new(Self {
            has_any: (!all.is_empty()).into(),
            all: Lock::new(all),
            is_forked: false.into(),
        })
    }

    pub(super) fn is_forked(&self) -> bool {
        self.is_forked.load(Relaxed)
    }

    fn add(&self, filter: Filter) {
        let mut all = self.all.lock();
        *all = all.iter().cloned().chain([filter]).collect();
        self.has_any.store(true, Relaxed);
    }

    fn current(&self) -> Option<Arc<[Filter]>> {
        (!self.is_empty()).then(|| self.all.lock().clone())
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_any.load(Relaxed)
    }
}

/// Forks when the settings that hold it are copied.
#[derive(Default)]
pub(super) struct OwnFilters(pub(super) Arc<Filters>);

impl Clone for OwnFilters {
    fn clone(&self) -> Self {
        Self(self.0.fork())
    }
}
