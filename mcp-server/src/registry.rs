//! One of a server's lists, as it changes while the server runs and as each caller sees it.
//!
//! A [*part*](crate::parts) is a server that was merged into another, its *whole*. An entry is added to its own
//! server's list and to the list of every whole, or to none. A caller sees an entry only if the filters of this
//! server, and of each part on the way to the entry's own server, agree.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use mcp_core::{BoxError, Context, Error, Offer, RawJson, Request, wire::json::Members};

use crate::{
    catalog::{Catalog, Entry, Item, Listing, Original},
    changes::Changes,
    filters::{Filters, PendingAnswers, Subject, first_allowed},
    paging::{Cursor, Page, stale_cursor},
    parts::{Link, Part, Wholes},
};

/// Says whether a list may have an item.
type Check<T> = Box<dyn Fn(&T) -> Result<(), Error> + Send + Sync>;

/// The registered tools, prompts, resources or templates of a server. All clones of the server share it.
pub(crate) struct Registry<T> {
    catalog: Catalog<T>,
    /// Whether anything was ever added or expected. A capability is never taken back.
    is_offered: AtomicBool,
    /// Whether the list may have entries that start-up cannot see, because they are added later or are computed for
    /// each request. A rule that names an entry which is missing here then does not stop start-up.
    expects_more: AtomicBool,
    /// The same list of each server that this server was merged into.
    wholes: Wholes<Self>,
    /// What each new entry must pass, once start-up has checked those that were there.
    check: OnceLock<Check<T>>,
    filters: Filters,
    changes: Arc<Changes>,
}

impl<T: Item> Registry<T> {
    pub(crate) fn new(filters: &Filters, changes: &Arc<Changes>) -> Arc<Self> {
        Arc::new(Self {
            catalog: Catalog::new(),
            is_offered: AtomicBool::new(false),
            expects_more: AtomicBool::new(false),
            wholes: Wholes::default(),
            check: OnceLock::new(),
            filters: filters.clone(),
            changes: changes.clone(),
        })
    }

    /// The entries, whether or not a caller may see them.
    pub(crate) fn catalog(&self) -> &Catalog<T> {
        &self.catalog
    }

    /// The filters of the server that has this list.
    pub(crate) fn filters(&self) -> &Filters {
        &self.filters
    }

    /// Whether the server declares the capability for this list.
    pub(crate) fn is_offered(&self) -> bool {
        self.is_offered.load(Relaxed)
    }

    /// Declares the capability, and notes that the list may have more entries than those that are registered now.
    pub(crate) fn expect_more(&self) {
        self.expects_more.store(true, Relaxed);
        self.is_offered.store(true, Relaxed);
    }

    pub(crate) fn expects_more(&self) -> bool {
        self.expects_more.load(Relaxed)
    }

    /// The names of the entries, for `Handler::outline`. Start-up checks the rules that name an entry against that.
    pub(crate) fn offers(&self) -> impl Iterator<Item = Offer> {
        self.catalog.entries().map(|entry| Offer::new(T::list().kind, &entry.listing.name))
    }
}

// Adding and removing, here and in every whole.
impl<T: Item> Registry<T> {
    /// Has every entry pass `check`: those that are there now, and each that is added later, here or in a part. Once
    /// that has succeeded, another call does nothing.
    pub(crate) fn check_from_now_on(
        &self,
        check: impl Fn(&T) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        if self.check.get().is_some() {
            return Ok(());
        }
        for entry in self.catalog.entries() {
            check(&entry.item)?;
        }
        self.check.get_or_init(|| Box::new(check));
        Ok(())
    }

    /// Adds an entry here and to every whole, and tells listeners. If any of them refuses it, none has it.
    pub(crate) fn add(&self, listing: Listing, item: T) -> Result<(), Error> {
        self.insert(listing, item, None)?;
        self.changes.announce(T::list().change.clone(), None);
        Ok(())
    }

    /// Removes an entry here and from every whole, tells listeners, and says whether it was there.
    pub(crate) fn remove(&self, name: &str) -> bool {
        let Some(entry) = self.catalog.get(name) else { return false };
        self.withdraw(name, &entry.listing.registration);
        self.changes.announce(T::list().change.clone(), None);
        true
    }

    /// Copies what `theirs`, the same list of `part`, has now.
    pub(crate) fn copy_from(&self, theirs: &Self, part: &Arc<Part>) -> Result<(), Error> {
        if theirs.is_offered() {
            self.is_offered.store(true, Relaxed);
        }
        if theirs.expects_more() {
            self.expect_more();
        }
        for entry in theirs.catalog.entries() {
            self.insert_copy(entry, part.clone())?;
        }
        Ok(())
    }

    /// Has `theirs`, the same list of `part`, pass on what is added to it or removed from it from now on.
    pub(crate) fn follow(self: &Arc<Self>, theirs: &Self, part: &Arc<Part>) {
        theirs.wholes.add(self, part);
    }

    fn insert(
        &self,
        listing: Listing,
        item: T,
        original: Option<Original<T>>,
    ) -> Result<(), Error> {
        if let Some(check) = self.check.get() {
            check(&item)?;
        }
        let entry = self.catalog.add(listing, item, original)?;
        self.is_offered.store(true, Relaxed);
        for Link { whole, part } in self.wholes.links() {
            if let Err(error) = whole.insert_copy(entry.clone(), part) {
                self.withdraw(&entry.listing.name, &entry.listing.registration);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Inserts a copy of an entry of `part`, under the name that the entry has in this whole.
    fn insert_copy(&self, entry: Arc<Entry<T>>, part: Arc<Part>) -> Result<(), Error> {
        let mut listing = entry.listing.clone();
        if Self::takes_prefix() {
            listing.name = part.name_in_whole(&listing.name);
            let mut members: Members = listing.json.parse()?;
            members.set("name", RawJson::new(&listing.name)?);
            listing.json = RawJson::new(&members)?;
        }
        let item = entry.item.copy_for_whole(&part);
        self.insert(listing, item, Some(Original { part, entry }))
    }

    /// Removes one registration here and from every whole. Another registration with that name stays.
    fn withdraw(&self, name: &str, registration: &Arc<()>) {
        if self.catalog.remove(name, registration).is_none() {
            return;
        }
        for Link { whole, part } in self.wholes.links() {
            if Self::takes_prefix() {
                whole.withdraw(&part.name_in_whole(name), registration);
            } else {
                whole.withdraw(name, registration);
            }
        }
    }

    /// Names take a part's prefix. URIs mean the same everywhere, and so take none.
    fn takes_prefix() -> bool {
        T::list().identified_by == "name"
    }
}

// What one caller sees.
impl<T: Item> Registry<T> {
    /// Whether the caller may see `entry`, provided that the answers added to `pending` are yes too.
    pub(crate) fn shows_so_far(
        &self,
        entry: &Entry<T>,
        cx: &Context,
        pending: &mut PendingAnswers,
    ) -> bool {
        filters_agree_so_far(&self.filters, entry, None, cx, pending)
    }

    /// Whether the caller may see `entry`. For a template that is being read, `uri` is the URI that is read.
    pub(crate) async fn shows(
        &self,
        entry: &Entry<T>,
        uri: Option<&str>,
        cx: &Context,
    ) -> Result<bool, BoxError> {
        let mut pending = PendingAnswers::default();
        if !filters_agree_so_far(&self.filters, entry, uri, cx, &mut pending) {
            return Ok(false);
        }
        pending.all_agree().await
    }

    /// Whether a filter could hide any entry, so that what follows from the list can differ by caller.
    pub(crate) fn is_filtered(&self) -> bool {
        self.catalog.any(|entry| is_filtered(&self.filters, entry))
    }

    /// The page that `request` asks for, of a list that has no computed entries.
    pub(crate) async fn list(
        &self,
        request: &Request,
        page_size: usize,
        cx: &Context,
    ) -> Result<Page, BoxError> {
        let cursor = Cursor::of(request, T::list())?;
        self.page_at(cursor.as_ref(), page_size, cx).await
    }

    /// The caller's page of the registered entries. An entry that is added meanwhile is left out if a filter applies
    /// to it, since that filter has not been asked.
    pub(crate) async fn page_at(
        &self,
        cursor: Option<&Cursor>,
        page_size: usize,
        cx: &Context,
    ) -> Result<Page, BoxError> {
        // No filter applies to any entry. Each is still tested, since a filter or an entry may be added meanwhile.
        if !self.is_filtered() {
            let page =
                self.fill_page(cursor, page_size, |entry| !is_filtered(&self.filters, entry));
            return Ok(page?);
        }

        // Beside the page's own entries, the filters must judge the entry that the cursor names, and one more
        // entry to know that the page is not the last.
        let before_cursor = self.entry_at(cursor)?.map_or(0, |entry| entry.position - 1);
        let entries = self.catalog.entries_after(before_cursor);
        let decisions: Vec<_> = entries.map(|entry| self.position_if_shown(entry, cx)).collect();
        let shown = first_allowed(decisions, page_size.saturating_add(2)).await?;
        let shown = BTreeSet::from_iter(shown);

        let mut page =
            self.fill_page(cursor, page_size, |entry| shown.contains(&entry.position))?;
        page.is_personal = true;
        Ok(page)
    }

    async fn position_if_shown(
        &self,
        entry: Arc<Entry<T>>,
        cx: &Context,
    ) -> Result<Option<u64>, BoxError> {
        let is_shown = self.shows(&entry, None, cx).await?;
        Ok(is_shown.then_some(entry.position))
    }

    /// The page of the visible entries after `cursor`. A cursor that names a hidden entry is refused as stale.
    fn fill_page(
        &self,
        cursor: Option<&Cursor>,
        page_size: usize,
        is_visible: impl Fn(&Entry<T>) -> bool,
    ) -> Result<Page, Error> {
        let start = match self.entry_at(cursor)? {
            Some(entry) if is_visible(&entry) => entry.position,
            Some(_) => return Err(stale_cursor()),
            None => 0,
        };
        let mut visible = self.catalog.entries_after(start).filter(|entry| is_visible(entry));
        let mut page = Page::new(T::list());
        let mut last = None;
        for entry in visible.by_ref().take(page_size) {
            page.push(&entry.listing.json, entry.listing.is_plain);
            last = Some(entry);
        }
        if let Some(last) = last
            && visible.next().is_some()
        {
            let name = last.listing.name.clone();
            page.next = Some(Cursor::AfterEntry { position: last.position, name });
        }
        Ok(page)
    }

    /// The entry that `cursor` names, or `None` with no cursor. It fails if that entry has been removed.
    fn entry_at(&self, cursor: Option<&Cursor>) -> Result<Option<Arc<Entry<T>>>, Error> {
        let Some(cursor) = cursor else { return Ok(None) };
        if let Cursor::AfterEntry { position, name } = cursor
            && let Some(entry) = self.catalog.get(name)
            && entry.position == *position
        {
            return Ok(Some(entry));
        }
        Err(stale_cursor())
    }
}

/// Asks `filters` about `entry`, and then the filters of each part about the part's own entry.
fn filters_agree_so_far<T: Item>(
    filters: &Filters,
    entry: &Entry<T>,
    uri: Option<&str>,
    cx: &Context,
    pending: &mut PendingAnswers,
) -> bool {
    if !filters.agree_so_far(|| entry.item.subject(uri), cx, pending) {
        return false;
    }
    for resource in entry.item.shown_only_with() {
        if !filters.agree_so_far(|| Subject::Resource(resource.clone()), cx, pending) {
            return false;
        }
    }
    let Some(Original { part, entry }) = &entry.original else { return true };
    filters_agree_so_far(&part.filters, entry, uri, &part.context(cx.clone()), pending)
}

/// Whether `filters`, or the filters of a part that `entry` comes from, could hide the entry from some caller.
fn is_filtered<T: Item>(filters: &Filters, entry: &Entry<T>) -> bool {
    if filters.has_any_for(T::list().kind) {
        return true;
    }
    let Some(Original { part, entry }) = &entry.original else { return false };
    is_filtered(&part.filters, entry)
}
