//! Getting one list from each of several parts.
//!
//! A part that fails or is slow is left out, with a line in the log, unless a list of its that came late can stand in.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use mcp_core::{Context, exchange::Quoted, wire::json::Members};

use super::{
    gather::gather,
    late_lists::ListKey,
    listing::{Entries, Listing},
    part::Part,
    parts::{Announcer, Parts},
};

/// The entries of each of the `asked` parts, under that part's own names.
pub(super) async fn entries_of_each(
    parts: &Parts,
    asked: &[Arc<Part>],
    listing: Listing,
    params: &Members,
    cx: &Context,
) -> Vec<Entries> {
    let key = ListKey::new(listing, cx);
    let late = LateArrival { listing, key: key.clone(), announcer: parts.announcer() };
    let answers = gather(
        asked,
        parts.list_timeout,
        |part| part.late_lists.lock().get(&key).is_some(),
        |part| ask(part.clone(), listing, params.clone(), cx.clone()),
        move |part, entries| late.keep(part, entries),
    )
    .await;
    asked.iter().zip(answers).map(|(part, answer)| answer_or_stand_in(part, answer, &key)).collect()
}

/// Reads one part's list, and learns the part's claims from it. Of failures in a row, only the first is logged.
async fn ask(part: Arc<Part>, listing: Listing, params: Members, cx: Context) -> Option<Entries> {
    let outcome = part.read_list(listing, params, &cx).await;
    let was_failing = part.is_failing.swap(outcome.is_err(), Relaxed);
    match outcome {
        Ok(entries) => {
            if let Listing::Offers(list) = listing {
                part.claims.lock().add(list, &entries);
            }
            Some(entries)
        }
        Err(_) if was_failing => None,
        Err(error) => {
            let cause = error.to_string();
            tracing::warn!("{:?} leaves out {}: {}", listing.method(), part.name, Quoted(&cause));
            None
        }
    }
}

/// The part's answer if it has one, and otherwise the list that stands in for it. An answer renews that list.
fn answer_or_stand_in(part: &Part, answer: Option<Entries>, key: &ListKey) -> Entries {
    let mut late_lists = part.late_lists.lock();
    let stand_in = late_lists.get(key);
    let Some(entries) = answer else { return stand_in.unwrap_or_default() };
    if stand_in.is_some() {
        late_lists.set(key, entries.clone());
    }
    entries
}

/// What is needed to deal with a list that comes after its caller has stopped waiting.
#[derive(Clone)]
struct LateArrival {
    listing: Listing,
    key: ListKey,
    announcer: Announcer,
}

impl LateArrival {
    /// Keeps the list, and tells listeners if it is news. A list whose changes cannot be told of is not kept.
    fn keep(&self, part: &Part, entries: Entries) {
        let Some(change) = self.listing.change() else { return };
        let is_news = part.late_lists.lock().set(&self.key, entries);
        if is_news {
            self.announcer.announce(change);
        }
    }
}
