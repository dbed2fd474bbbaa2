//! Settings that name a tool, a prompt or a resource, and must not be left naming nothing.
//!
//! A name that the handler's outline lacks stops start-up. If the outline cannot tell, the name is looked for
//! in the handler's list before a call, and while it is not there, all calls of that kind are refused: any of
//! them might be the one that the setting was meant for.
//!
//! An [`Offer`] is one tool, prompt or resource. An [`Outline`] is what a handler is known to offer with no caller
//! asking.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::{
    call::{Context, Handler, Offer, Outline},
    lists::{List, OfferKind, PageLimits, Pager},
    schema::protocol::ListParams,
    wire::{Error, ErrorCode, ErrorKind, Request, json::Members},
};

/// How much of one list is read. A longer list is an error, and the call that needed it is refused.
const PAGE_LIMITS: PageLimits = PageLimits { pages: 10_000, bytes: 256 << 20 };

/// The *rules* in front of one handler: each is a setting that names a tool, a prompt or a resource. A rule is *in
/// doubt* while the handler's outline cannot tell whether the handler has what the rule names.
#[derive(Default)]
pub struct NamedRules {
    /// Whether any rule is in doubt. For most servers none is, and then a call takes no lock.
    has_doubts: AtomicBool,
    doubts: Mutex<Doubts>,
}

/// The rules that are in doubt, and what has been found out about them.
#[derive(Default)]
struct Doubts {
    /// Each offer that no outline has had so far, with the setting that names it.
    rules: BTreeMap<Offer, &'static str>,
    /// For each kind, the latest list in which every offer that the rules name was found.
    lists: BTreeMap<OfferKind, BTreeSet<Offer>>,
}

impl NamedRules {
    /// A set with no rules yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes that `setting` names `offer`. It fails if the handler with this outline is known to lack the offer.
    pub fn add(&self, setting: &'static str, offer: Offer, outline: &Outline) -> Result<(), Error> {
        match outline.has(&offer) {
            Some(true) => Ok(()),
            Some(false) => {
                let message = format!(
                    "{setting} names {offer}, which the server does not have. Give the name that callers see, \
                     or use Server::expecting if it is added later"
                );
                Err(Error::new(ErrorKind::Config, message).with_setting(setting))
            }
            None => {
                let mut doubts = self.doubts.lock();
                doubts.lists.remove(&offer.kind());
                doubts.rules.insert(offer, setting);
                self.has_doubts.store(true, Relaxed);
                Ok(())
            }
        }
    }

    /// Whether [`NamedRules::check`] has anything to do.
    #[inline]
    pub fn has_doubts(&self) -> bool {
        self.has_doubts.load(Relaxed)
    }

    /// Refuses a request while a rule for its kind names something that `handler` does not list.
    pub async fn check(
        &self,
        handler: &dyn Handler,
        request: &Request,
        cx: &Context,
    ) -> Result<(), Error> {
        let Some(called) = called_by(request) else { return Ok(()) };
        if !self.is_in_doubt(&called) {
            return Ok(());
        }
        // The outline may have grown since the rules were added, and is cheaper than a list.
        self.drop_rules_in(&handler.outline());
        if !self.is_in_doubt(&called) {
            return Ok(());
        }
        let listed = list_offers(handler, called.kind(), cx).await?;
        self.check_list(called.kind(), listed)
    }

    /// Fails if a rule names an offer of this `kind` that is not `listed`. Otherwise it keeps the list for later calls.
    fn check_list(&self, kind: OfferKind, listed: BTreeSet<Offer>) -> Result<(), Error> {
        let mut doubts = self.doubts.lock();
        let unmet =
            doubts.rules.iter().find(|(offer, _)| offer.kind() == kind && !listed.contains(offer));
        if let Some((offer, setting)) = unmet {
            let message = format!(
                "The call was refused, since {setting} names {offer}, which the server does not list; \
                 its operator must correct that setting"
            );
            tracing::error!("{message}");
            return Err(Error::protocol(ErrorCode::INTERNAL_ERROR, message));
        }
        doubts.lists.insert(kind, listed);
        Ok(())
    }

    /// Whether the list must be read before a call to `called`.
    ///
    /// A name that the last good list lacked may be a new name for an offer that a rule names, and so is in doubt.
    /// That does not hold for a URI, since one template stands for any number of URIs that no list has.
    fn is_in_doubt(&self, called: &Offer) -> bool {
        let kind = called.kind();
        let doubts = self.doubts.lock();
        let is_cleared = doubts
            .lists
            .get(&kind)
            .is_some_and(|listed| kind == OfferKind::Resource || listed.contains(called));
        !is_cleared && doubts.rules.keys().any(|offer| offer.kind() == kind)
    }

    /// Forgets the rules whose offers `outline` has, since they are no longer in doubt.
    fn drop_rules_in(&self, outline: &Outline) {
        let mut doubts = self.doubts.lock();
        doubts.rules.retain(|offer, _| outline.has(offer) != Some(true));
        self.has_doubts.store(!doubts.rules.is_empty(), Relaxed);
    }
}

/// The offer that a request uses, if it uses one.
fn called_by(request: &Request) -> Option<Offer> {
    let list = List::used_by(request.method())?;
    Some(Offer::new(list.kind, &request.name()?))
}

/// Every offer of one kind that `handler` lists to the caller of `cx`.
async fn list_offers(
    handler: &dyn Handler,
    kind: OfferKind,
    cx: &Context,
) -> Result<BTreeSet<Offer>, Error> {
    let mut offers = BTreeSet::new();
    for list in List::of_kind(kind) {
        offers.extend(read_list(handler, list, cx).await?);
    }
    Ok(offers)
}

/// The offers on all pages of one list. A handler that does not know the list's method has none.
async fn read_list(handler: &dyn Handler, list: &List, cx: &Context) -> Result<Vec<Offer>, Error> {
    // A handler gives the cursors of its caller's era, even if it relays a server of the other era.
    let is_modern = cx.protocol_version().is_modern();
    let mut pager = Pager::new(list.method.clone(), is_modern, PAGE_LIMITS);
    let mut params = ListParams::new();
    let mut offers = Vec::new();
    loop {
        let request = Request::new(list.method.clone(), &params)?;
        let reply = match cx.nest("list", request, |request, cx| handler.call(request, cx)).await {
            Ok(reply) => reply,
            Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => return Ok(offers),
            Err(error) => return Err(error),
        };
        let page: Members = reply.parse()?;
        offers.extend(offers_on(&page, list)?);

        let next_cursor = text_member(&page, "nextCursor")?;
        params.cursor = pager.next(reply.json().as_str().len(), next_cursor)?;
        if params.cursor.is_none() {
            return Ok(offers);
        }
    }
}

/// The offers on one page of `list`. An entry that lacks its name or URI is skipped.
fn offers_on(page: &Members, list: &List) -> Result<Vec<Offer>, Error> {
    let Some(entries) = page.get(list.member) else { return Ok(Vec::new()) };
    let mut offers = Vec::new();
    for entry in entries.parse::<Vec<Members>>()? {
        if let Some(name) = text_member(&entry, list.identified_by)? {
            offers.push(Offer::new(list.kind, &name));
        }
    }
    Ok(offers)
}

/// The string under `name`, or `None` if that member is absent or `null`.
fn text_member(object: &Members, name: &str) -> Result<Option<String>, Error> {
    match object.get(name) {
        Some(value) => value.parse(),
        None => Ok(None),
    }
}

impl fmt::Debug for NamedRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedRules").finish_non_exhaustive()
    }
}
