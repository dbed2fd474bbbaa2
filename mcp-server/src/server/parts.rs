//! Servers that are made of servers.
//!
//! What a part has is copied into the lists of the whole, under the prefix, and leads back to the part.
//! The part keeps a link, by which later changes follow.

use std::sync::{Arc, Weak};

use super::{
    Server, Settings, Shared,
    catalog::{Catalog, Entry, Listing},
    filters::Guards,
};
use mcp_core::{
    Change, Context, Error, ErrorKind, OfferKind, RawJson, routing::passed_to, wire::json::Members,
};

/// Stands between a prefix and a name. One underscore would not tell where a prefix ends.
const SEPARATOR: &str = "__";

/// From a part to one whole that it is in.
#[derive(Clone)]
pub(super) struct Link {
    whole: Weak<Shared>,
    /// The part as it was merged. The whole keeps it alive.
    part: Weak<Settings>,
    prefix: String,
    guards: Arc<Guards>,
}

/// A part, as a whole sees it.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) server: Server,
    /// With its separator, or empty.
    pub(super) prefix: String,
    /// Those of the clone of the whole that has merged it.
    pub(super) guards: Arc<Guards>,
}

impl Part {
    pub(super) fn context(&self, cx: Context) -> Context {
        passed_to(cx, self.server.as_router())
    }

    pub(super) fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

/// A tool, a prompt, a resource or a template.
pub(super) trait Kind: Sized + Send + Sync + 'static {
    const KIND: OfferKind;
    const CHANGE: Change;
    /// URIs mean the same everywhere, and so take no prefix.
    const HAS_PREFIX: bool;

    fn catalog(shared: &Shared) -> &Catalog<Self>;

    /// What stands for a part's entry in the whole.
    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self;

    /// Is told of each name that is added or removed.
    fn note(_shared: &Shared, _name: &str, _is_added: bool) {}
}

impl Server {
    /// Adds all that `part` has, so that each module of a program can build a server of its own.
    ///
    /// A name or URI that both have stops start-up. The part's functions find its state first, and then
    /// this server's. Its filters, middleware and timeouts hold for its own tools, within those of this
    /// server. What it adds, removes or announces later shows here too.
    ///
    /// ```
    /// use mcp_transports::Server;
    ///
    /// let orders = Server::new("orders", "1").tool("order", "Place an order", |_, ()| async { "placed" });
    /// let billing = Server::new("billing", "1").tool("refund", "Pay it back", |_, ()| async { "paid" });
    /// // It has the tools `order` and `billing__refund`.
    /// let shop = Server::new("shop", "1.0.0").merge(orders).nest("billing", billing);
    /// ```
    pub fn merge(self, part: Server) -> Self {
        self.take_in(String::new(), part)
    }

    /// [`Server::merge`], with the part's tools and prompts named `PREFIX__NAME`. URIs stay as they are.
    pub fn nest(self, prefix: &str, part: Server) -> Self {
        self.take_in(format!("{prefix}{SEPARATOR}"), part)
    }

    fn take_in(mut self, prefix: String, server: Server) -> Self {
        let part = Part { server, prefix, guards: self.settings().guards.0.clone() };
        let name = part.server.0.info.name.clone();
        let outcome = self.copy_settings(&part).and_then(|()| self.0.shared.link(part));
        self.note(outcome.map_err(|error| {
            Error::new(ErrorKind::Config, format!("{error}, in the merge of {name:?}"))
        }))
    }

    fn copy_settings(&mut self, part: &Part) -> Result<(), Error> {
        let (theirs, ours) = (&*part.server.0, self.settings());
        if let Some(mistake) = &theirs.mistake {
            return Err(Error::other(mistake));
        }
        if theirs.shared.contains(&ours.shared) {
            return Err(Error::other("A server cannot be a part of itself"));
        }
        if let Some(more) = &theirs.instructions {
            let all: Vec<_> = ours.instructions.iter().chain([more]).map(String::as_str).collect();
            ours.instructions = Some(all.join("\n\n"));
        }
        for (id, settings) in theirs.declared.extensions.iter().flatten() {
            let extensions = ours.declared.extensions.get_or_insert_default();
            if extensions.entry(id.clone()).or_insert_with(|| settings.clone()) != settings {
                return Err(Error::other(format!("The extension {id:?} is declared in two ways")));
            }
        }
        ours.state.take_needs(&theirs.state);
        ours.computed.take(&theirs.computed, part);
        self.take_completers(part)?;
        self.take_methods(part)
    }
}

impl Shared {
    fn contains(self: &Arc<Self>, other: &Arc<Self>) -> bool {
        let parts = self.parts.lock().clone();
        Arc::ptr_eq(self, other) || parts.iter().any(|part| part.0.shared.contains(other))
    }

    fn link(self: &Arc<Self>, part: Part) -> Result<(), Error> {
        fn copy<T: Kind>(whole: &Shared, part: &Part) -> Result<(), Error> {
            let theirs = T::catalog(&part.server.0.shared);
            if theirs.is_offered() {
                T::catalog(whole).offer();
            }
            if theirs.expects_more() {
                T::catalog(whole).expect_more();
            }
            theirs.after(0).try_for_each(|entry| whole.adopt(entry, part.clone()))
        }
        copy::<super::tools::Item>(self, &part)?;
        copy::<super::prompts::Item>(self, &part)?;
        copy::<super::resources::Item>(self, &part)?;
        copy::<super::resources::TemplateItem>(self, &part)?;
        let Part { server, prefix, guards } = part;
        let link =
            Link { whole: Arc::downgrade(self), part: Arc::downgrade(&server.0), prefix, guards };
        server.0.shared.links.lock().push(link);
        self.parts.lock().push(server);
        Ok(())
    }

    /// The servers that this one is a part of.
    pub(super) fn wholes(&self) -> Vec<(Arc<Self>, Part)> {
        let mut links = self.links.lock();
        links.retain(|link| link.whole.strong_count() > 0);
        let follow = |Link { whole, part, prefix, guards }| {
            Some((
                whole.upgrade()?,
                Part { server: Server(part.upgrade()?, Default::default()), prefix, guards },
            ))
        };
        links.iter().cloned().filter_map(follow).collect()
    }

    /// Adds an entry here and to every whole, or nowhere.
    pub(super) fn add<T: Kind>(&self, listing: Listing, item: T) -> Result<(), Error> {
        self.insert(listing, item)?;
        self.announce(T::CHANGE, None);
        Ok(())
    }

    fn insert<T: Kind>(&self, listing: Listing, item: T) -> Result<(), Error> {
        let entry = T::catalog(self).add(listing, item)?;
        T::note(self, &entry.listing.name, true);
        let adopt = |(whole, part): (Arc<Self>, Part)| whole.adopt(entry.clone(), part);
        self.wholes()
            .into_iter()
            .try_for_each(adopt)
            .inspect_err(|_| self.withdraw::<T>(&entry.listing))
    }

    fn adopt<T: Kind>(&self, entry: Arc<Entry<T>>, part: Part) -> Result<(), Error> {
        let mut listing = entry.listing.clone();
        if T::HAS_PREFIX {
            listing.name = part.name(&listing.name);
            let mut members: Members = listing.json.parse()?;
            members.set("name", RawJson::new(&listing.name)?);
            listing.json = RawJson::new(&members)?;
        }
        self.insert(listing, T::through(entry, part))
    }

    /// Removes an entry here and from every whole, tells listeners, and says whether it was there.
    pub(super) fn remove<T: Kind>(&self, name: &str) -> bool {
        let Some(entry) = T::catalog(self).get(name) else { return false };
        self.withdraw::<T>(&entry.listing);
        self.announce(T::CHANGE, None);
        true
    }

    fn withdraw<T: Kind>(&self, listing: &Listing) {
        if !T::catalog(self).remove(listing) {
            return;
        }
        T::note(self, &listing.name, false);
        for (whole, part) in self.wholes() {
            let name = if T::HAS_PREFIX { part.name(&listing.name) } else { listing.name.clone() };
            whole.withdraw::<T>(&Listing { name, ..listing.clone() });
        }
    }
}
