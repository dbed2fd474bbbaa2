//! One handler in a merge, with what the merge has learnt about it. A part that is replaced starts afresh,
//! apart from its tasks.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::FutureExt;
use mcp_core::{Context, Error, ErrorCode, Handler, Reply, Request, naming, wire::json::Members};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    aliases,
    claims::Claims,
    known_names::KnownNames,
    last_lists::LastLists,
    lateness::Lateness,
    listing::{Entries, Listing},
    session_tasks::SessionTasks,
};
use crate::pages::Pages;

/// How many requests to one part may go on after their callers have stopped waiting, and for how long.
const MAX_UNAWAITED: usize = 64;
const UNAWAITED_TIMEOUT: Duration = Duration::from_secs(180);

/// One handler in a merge.
pub(super) struct Part {
    /// The name that the part was inserted under.
    pub(super) name: String,
    /// What stands for the part in task ids and aliases. That is its name, unless they cannot hold that.
    pub(super) label: String,
    /// What stands for the part in the names of tools and prompts.
    pub(super) prefix: String,
    /// What stands for `prefix` in a name that would otherwise be too long. For most parts the two are the same.
    pub(super) short_prefix: String,
    pub(super) handler: Arc<dyn Handler>,
    /// Set from when a handshake has waited for the part in vain until it next answers one.
    pub(super) is_slow_to_greet: AtomicBool,
    pub(super) lateness: Mutex<Lateness>,
    /// Whether the log has told that its latest list failed.
    pub(super) is_failing: AtomicBool,
    pub(super) last_lists: Mutex<LastLists>,
    pub(super) known_names: Mutex<KnownNames>,
    pub(super) claims: Mutex<Claims>,
    /// A part that replaces this one shares them, since it may still reach those tasks.
    pub(super) session_tasks: Arc<Mutex<SessionTasks>>,
    /// A permit for each request that may go on after its caller has stopped waiting.
    unawaited: Arc<Semaphore>,
}

/// Whether `name` can stand in a URI as it is, and leaves it clear where the separator after it begins.
fn can_be_a_label(name: &str) -> bool {
    name.chars().all(|sign| naming::is_accepted(sign) || sign == '.')
        && !name.contains(naming::SEPARATOR)
        && !name.ends_with('_')
}

impl Part {
    pub(super) fn new(name: &str, handler: Arc<dyn Handler>) -> Self {
        // A prefix is kept for the name that is spelled just so, whether or not a part has that name now. Every other
        // name gets a hash. So a prefix depends on its name alone, and cannot pass to another part when parts come
        // and go, or are inserted in another order after a restart or on another replica.
        // The `_` that goes before a first digit loses nothing of the name, and needs no hash.
        let prefix = naming::prefix(name, |cleaned| {
            cleaned != name && cleaned.strip_prefix('_') != Some(name)
        });
        Self {
            name: name.to_owned(),
            label: if can_be_a_label(name) { name.to_owned() } else { prefix.clone() },
            short_prefix: naming::short_prefix(&prefix),
            prefix,
            handler,
            is_slow_to_greet: AtomicBool::new(false),
            lateness: Mutex::default(),
            is_failing: AtomicBool::new(false),
            last_lists: Mutex::default(),
            known_names: Mutex::default(),
            claims: Mutex::default(),
            session_tasks: Arc::default(),
            unawaited: Arc::new(Semaphore::new(MAX_UNAWAITED)),
        }
    }

    /// Calls the handler, as a layer of its own.
    pub(super) fn call(
        &self,
        request: Request,
        cx: &Context,
    ) -> impl Future<Output = Result<Reply, Error>> {
        cx.nest(&self.name, request, |request, cx| self.handler.call(request, cx))
    }

    /// Lets `work` go on with nobody waiting for it, or drops it if too much of this part's does so already.
    pub(super) fn finish_in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(permit) = self.unawaited.clone().try_acquire_owned() {
            tokio::spawn(timeout(UNAWAITED_TIMEOUT, work).map(|_| drop(permit)));
        }
    }

    /// Both prefixes that lead to this part.
    pub(super) fn prefixes(&self) -> [&String; 2] {
        [&self.prefix, &self.short_prefix]
    }

    /// What follows this part's full prefix in `joined`, if it has that prefix.
    pub(super) fn unprefixed<'a>(&self, joined: &'a str) -> Option<&'a str> {
        let (prefix, own) = naming::split(joined)?;
        (prefix == self.prefix).then_some(own)
    }

    /// The id under which callers know this part's task `own_id`.
    pub(super) fn task_id(&self, own_id: &str) -> String {
        naming::join(&self.label, own_id)
    }

    /// This part's own id for a task, if `task_id` is that of one of its tasks.
    pub(super) fn own_task_id<'a>(&self, task_id: &'a str) -> Option<&'a str> {
        let (label, own_id) = naming::split(task_id)?;
        (label == self.label).then_some(own_id)
    }

    /// The URI that leads to this part's `uri`, whoever else has that.
    pub(super) fn alias(&self, uri: &str) -> String {
        aliases::join(&self.label, uri)
    }

    /// Reads all pages of one list, and fails if they have no end. A part that lacks the method has no entries.
    pub(super) async fn read_list(
        &self,
        listing: Listing,
        params: Members,
        cx: &Context,
    ) -> Result<Entries, Error> {
        let is_modern = cx.protocol_version().is_modern();
        let mut pages = Pages::new(listing.method(), listing.member(), params, is_modern);
        while let Some(request) = pages.next_request()? {
            match self.call(request, cx).await {
                Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => return Ok([].into()),
                outcome => pages.add(&outcome?)?,
            }
        }
        Ok(pages.into_entries().into())
    }
}
