//! The names under which callers see tools, prompts and event types, and the way back to each part's own names.
//!
//! Lists, the outline and calls all name an entry by [`mcp_core::naming`], in the same way. A call reaches a listed
//! entry only under the name that lists show, so that no other spelling gets past a rule about that name.

use std::{borrow::Cow, sync::Arc, time::Duration};

use mcp_core::{Context, Error, Offer, OfferKind, RawJson, Request, lists::List, naming};
use tokio::time::timeout;

use super::{
    gather::params_on_behalf_of,
    known_names::Meaning,
    listing::{Entries, Listing},
    part::Part,
    parts::Parts,
};
use crate::members::{text_of, with_member};

/// How long a call waits for the list that tells what its name stands for. A child may have to start for that.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it waits if an earlier list can tell instead.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// Where the name of a tool or a prompt leads.
pub(super) struct Named<'a> {
    pub(super) part: Arc<Part>,
    /// The name that the part knows the entry by.
    pub(super) own_name: Cow<'a, str>,
}

/// A tool or a prompt in a part's list.
struct NamedEntry<'a> {
    entry: &'a RawJson,
    own_name: String,
    shown_name: String,
}

/// All that `part` is known to offer, under the names that callers see.
pub(super) fn offers_of(part: &Part) -> Vec<Offer> {
    let outline = part.handler.outline();
    let resources = outline.offers().filter(|offer| offer.kind() == OfferKind::Resource);
    let mut offers: Vec<Offer> = resources.cloned().collect();
    for kind in [OfferKind::Tool, OfferKind::Prompt, OfferKind::Event] {
        let own_names: Vec<&str> =
            outline.offers().filter(|offer| offer.kind() == kind).map(Offer::name).collect();
        for shown_name in naming::for_entries(&part.prefix, &own_names).into_iter().flatten() {
            offers.push(Offer::new(kind, &shown_name));
        }
    }
    offers
}

/// The `entries` of a part's `list` of tools or prompts, as this caller is shown them. What their names stand for is
/// remembered for that caller.
pub(super) fn as_listed(
    part: &Part,
    list: &List,
    entries: &[RawJson],
    cx: &Context,
) -> Vec<RawJson> {
    let named = name_entries(part, list, entries);
    remember(part, list, &named, cx);
    named
        .iter()
        .filter_map(|named| with_member(named.entry, "name", &named.shown_name).ok())
        .collect()
}

/// The name that callers see for the entry which has `own_name` among the `entries` of a part's `list`.
pub(super) fn listed_name(
    part: &Part,
    list: &List,
    entries: &[RawJson],
    own_name: &str,
) -> Option<String> {
    let named = name_entries(part, list, entries);
    named.into_iter().find(|entry| entry.own_name == own_name).map(|entry| entry.shown_name)
}

/// Where `name` leads for this caller, who takes it to be in `list`.
///
/// If neither the name itself nor an earlier list can tell, the part is asked for its list on behalf of `request`.
pub(super) async fn resolve<'a>(
    parts: &Parts,
    list: &'static List,
    name: &'a str,
    request: &Request,
    cx: &Context,
) -> Result<Named<'a>, Error> {
    let Some(part) = parts.of_prefixed(name, cx) else { return Err(list.unknown(name)) };
    let meaning = if !could_be_shown(name) {
        Box::pin(refuse_other_spelling(&part, list, name, request, cx)).await?;
        Meaning::Unlisted
    } else if is_certainly_unchanged(&part, name) {
        Meaning::Unchanged
    } else {
        let known = part.known_names.lock().get(list.kind, name, cx);
        match known {
            Some(meaning) => meaning,
            None => Box::pin(look_up(&part, list, name, request, cx)).await?,
        }
    };
    let own_name = match meaning {
        Meaning::Unchanged => Cow::Borrowed(after_prefix(name)),
        Meaning::Renamed(own_name) => Cow::Owned(own_name),
        // A part may serve what it does not list. Such an entry is reached under the full prefix alone.
        Meaning::Unlisted => match part.unprefixed(name) {
            Some(own_name) => Cow::Borrowed(own_name),
            None => return Err(list.unknown(name)),
        },
    };
    Ok(Named { part, own_name })
}

/// Asks `part` for this caller's `list`, and finds out from that what `name` stands for.
async fn look_up(
    part: &Part,
    list: &'static List,
    name: &str,
    request: &Request,
    cx: &Context,
) -> Result<Meaning, Error> {
    let earlier = part.known_names.lock().earlier(list.kind, name, cx);
    let time_limit = if earlier.is_some() { RECHECK_TIMEOUT } else { LOOKUP_TIMEOUT };
    let meaning = match (read_in_time(part, list, time_limit, request, cx).await, earlier) {
        (Ok(entries), _) => {
            let named = name_entries(part, list, &entries);
            remember(part, list, &named, cx);
            let found = named.iter().find(|entry| entry.shown_name == name);
            found.map_or(Meaning::Unlisted, NamedEntry::meaning)
        }
        (Err(_), Some(earlier)) => {
            part.known_names.lock().prolong(list.kind, name, cx);
            return Ok(earlier);
        }
        // A part whose list has never worked can still be called by its own names.
        (Err(_), None) if part.unprefixed(name).is_some() => Meaning::Unlisted,
        (Err(error), None) => return Err(error),
    };
    // Noted last, so that it is remembered even if the whole list is too long for that.
    part.known_names.lock().note(list.kind, name, meaning.clone(), cx);
    Ok(meaning)
}

/// Refuses a `name` that no list can show, such as `PART__get.user`, if the part has that entry under another name.
/// The answer is not remembered, since the part may come to list the entry at any time.
async fn refuse_other_spelling(
    part: &Part,
    list: &'static List,
    name: &str,
    request: &Request,
    cx: &Context,
) -> Result<(), Error> {
    let own_name = after_prefix(name);
    if part.handler.outline().has(&Offer::new(list.kind, own_name)) == Some(true) {
        return Err(list.unknown(name));
    }
    let entries = read_in_time(part, list, LOOKUP_TIMEOUT, request, cx).await?;
    if entries.iter().any(|entry| text_of(entry, "name").as_deref() == Some(own_name)) {
        return Err(list.unknown(name));
    }
    Ok(())
}

/// The caller's `list` from `part`, unless that takes longer than `time_limit`.
async fn read_in_time(
    part: &Part,
    list: &'static List,
    time_limit: Duration,
    request: &Request,
    cx: &Context,
) -> Result<Entries, Error> {
    let reading = part.read_list(Listing::Offers(list), params_on_behalf_of(request)?, cx);
    match timeout(time_limit, reading).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Error::other(format!("The server did not list its {}s in time", list.noun))),
    }
}

/// Gives each entry the name that callers see. An entry that has no name, or repeats another's, is left out.
fn name_entries<'a>(part: &Part, list: &List, entries: &'a [RawJson]) -> Vec<NamedEntry<'a>> {
    let listed: Vec<(&RawJson, String)> =
        entries.iter().filter_map(|entry| Some((entry, text_of(entry, "name")?))).collect();

    // An entry's name depends on its lookalikes. So the entries that are hidden from this caller count too, as far as
    // they are known, or the caller would see another name than the outline has.
    let outline = part.handler.outline();
    let mut own_names: Vec<&str> = listed.iter().map(|(_, own_name)| own_name.as_str()).collect();
    own_names.extend(outline.offers().filter(|offer| offer.kind() == list.kind).map(Offer::name));
    let shown_names = naming::for_entries(&part.prefix, &own_names);

    let mut named = Vec::new();
    for ((entry, own_name), shown_name) in listed.into_iter().zip(shown_names) {
        if let Some(shown_name) = shown_name {
            named.push(NamedEntry { entry, own_name, shown_name });
        }
    }
    named
}

/// Remembers a list for this caller, apart from the names that speak for themselves.
fn remember(part: &Part, list: &List, named: &[NamedEntry<'_>], cx: &Context) {
    let mut known = part.known_names.lock();
    known.expire_list(list.kind, cx);
    for entry in named {
        if !is_certainly_unchanged(part, &entry.shown_name) {
            known.note(list.kind, &entry.shown_name, entry.meaning(), cx);
        }
    }
}

impl NamedEntry<'_> {
    fn meaning(&self) -> Meaning {
        if after_prefix(&self.shown_name) == self.own_name {
            Meaning::Unchanged
        } else {
            Meaning::Renamed(self.own_name.clone())
        }
    }
}

/// Whether any list could show `name`, since model APIs accept it.
fn could_be_shown(name: &str) -> bool {
    name.len() <= naming::MAX_NAME && name.chars().all(naming::is_accepted)
}

/// Whether a shown name can only be the part's prefix and an entry's own name. Cleaning leaves a `_` in a name, and
/// shortening leaves the short prefix or the greatest length.
fn is_certainly_unchanged(part: &Part, shown_name: &str) -> bool {
    shown_name.len() < naming::MAX_NAME
        && part.unprefixed(shown_name).is_some_and(|rest| !rest.contains('_'))
}

fn after_prefix(shown_name: &str) -> &str {
    naming::split(shown_name).map_or(shown_name, |(_prefix, rest)| rest)
}
