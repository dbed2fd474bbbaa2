//! Settings that name a tool, a prompt or a resource, and must not be left naming nothing.
//!
//! A name that the handler's outline lacks stops start-up. If the outline cannot tell, the name is looked for
//! in the handler's list before a call, and while it is not there, all calls of that kind are refused: any of
//! them might be the one that the setting was meant for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use serde::Deserialize;

use crate::{
    call::{Context, Handler, Offer, Outline},
    lists::OfferKind,
    schema::protocol::ListParams,
    wire::{Error, ErrorCode, ErrorKind, Method, Request},
};
use parking_lot::Mutex;

/// How much of a list is read.
const MAX_PAGES: usize = 100;

/// The names in the settings that hold in front of one handler.
#[derive(Default)]
pub struct NamedRules {
    /// Most servers have none that are in doubt, and then a call takes no lock.
    has_doubts: AtomicBool,
    doubts: Mutex<Doubts>,
}

#[derive(Default)]
struct Doubts {
    /// What no outline has had so far, and the setting that names it.
    rules: BTreeMap<Offer, &'static str>,
    /// For each kind, the latest list that had all that the rules name.
    lists: BTreeMap<OfferKind, BTreeSet<Offer>>,
}

impl NamedRules {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes that `setting` names `offer`. It fails if the handler with this outline is known to lack that.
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
        let Some(called) = called_by(request).filter(|called| self.is_in_doubt(called)) else {
            return Ok(());
        };
        let kind = called.kind();
        self.drop_rules_in(&handler.outline());
        if !self.is_in_doubt(&called) {
            return Ok(());
        }
        let listed = list(handler, kind, cx).await?;
        let mut doubts = self.doubts.lock();
        let is_unmet = |offer: &Offer| offer.kind() == kind && !listed.contains(offer);
        if let Some((offer, setting)) = doubts.rules.iter().find(|(offer, _)| is_unmet(offer)) {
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

    /// A name that was not listed beside those of the rules may be a new name for one of them. That does not
    /// hold for a URI, since a template has no end of them.
    fn is_in_doubt(&self, called: &Offer) -> bool {
        let kind = called.kind();
        let doubts = self.doubts.lock();
        let is_cleared = doubts
            .lists
            .get(&kind)
            .is_some_and(|listed| kind == OfferKind::Resource || listed.contains(called));
        !is_cleared && doubts.rules.keys().any(|offer| offer.kind() == kind)
    }

    fn drop_rules_in(&self, outline: &Outline) {
        let mut doubts = self.doubts.lock();
        doubts.rules.retain(|offer, _| outline.has(offer) != Some(true));
        self.has_doubts.store(!doubts.rules.is_empty(), Relaxed);
    }
}

fn called_by(request: &Request) -> Option<Offer> {
    let kind = match *request.method() {
        Method::TOOLS_CALL => OfferKind::Tool,
        Method::PROMPTS_GET => OfferKind::Prompt,
        Method::RESOURCES_READ => OfferKind::Resource,
        _ => return None,
    };
    Some(Offer::new(kind, &request.name()?))
}

/// A page of any list, with no more of its entries than their names.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default, alias = "tools", alias = "prompts", alias = "resources")]
    #[serde(alias = "resourceTemplates")]
    entries: Vec<PageEntry>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct PageEntry {
    name: Option<String>,
    #[serde(alias = "uriTemplate")]
    uri: Option<String>,
}

/// All of one kind that `handler` lists to this caller.
async fn list(
    handler: &dyn Handler,
    kind: OfferKind,
    cx: &Context,
) -> Result<BTreeSet<Offer>, Error> {
    let methods: &[Method] = match kind {
        OfferKind::Tool => &[Method::TOOLS_LIST],
        OfferKind::Prompt => &[Method::PROMPTS_LIST],
        OfferKind::Resource => &[Method::RESOURCES_LIST, Method::RESOURCE_TEMPLATES_LIST],
    };
    let mut listed = BTreeSet::new();
    for method in methods {
        let mut params = ListParams::new();
        for _ in 0..MAX_PAGES {
            let request = Request::new(method.clone(), &params)?;
            let listing = cx.nest("list", request, |request, cx| handler.call(request, cx));
            let page: Page = match listing.await {
                Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => break,
                outcome => outcome?.parse()?,
            };
            let names = page.entries.into_iter().filter_map(|entry| entry.uri.or(entry.name));
            listed.extend(names.map(|name| Offer::new(kind, &name)));
            if page.next_cursor.is_none() || page.next_cursor == params.cursor {
                break;
            }
            params.cursor = page.next_cursor;
        }
    }
    Ok(listed)
}

impl fmt::Debug for NamedRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedRules").finish_non_exhaustive()
    }
}
