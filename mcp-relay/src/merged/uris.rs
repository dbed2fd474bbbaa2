//! Which part a URI leads to.
//!
//! URIs stay as they are, since results and other resources link to them. A URI leads to the part that has given it to
//! the caller as a link, or else to the part with the strongest claim. Where another part lists or links to the same
//! URI, callers get an alias in its place.

use std::sync::Arc;

use futures::future::join_all;
use mcp_core::{
    Context, Error, Method, RawJson, Reply, Request, apps,
    exchange::Quoted,
    lists::{List, RESOURCES, SKILLS, TEMPLATES, TOOLS},
    protocol::ResourceParams,
    wire::uri,
};
use parking_lot::Mutex;

use super::{
    aliases::{self, ALIAS_SCHEME, is_alias},
    gather::params_on_behalf_of,
    links::Links,
    listing::Listing,
    part::Part,
    part_lists::lists_of_each,
    parts::Parts,
    relink::{may_have_links, with_links_replaced},
};
use crate::members::{text_of, with_member, with_param};

/// What the URIs of most skills begin with.
const SKILL_SCHEME: &str = "skill:";

/// Leads URIs to their parts, and gives callers only URIs that lead to the right part.
#[derive(Clone, Copy)]
pub(super) struct UriRouter<'a> {
    parts: &'a Parts,
    links: &'a Mutex<Links>,
}

/// Where a URI leads.
pub(super) struct Destination {
    pub(super) part: Arc<Part>,
    /// The URI as that part knows it.
    pub(super) own_uri: String,
    /// Whether the caller has named it by an alias.
    pub(super) is_alias: bool,
}

impl<'a> UriRouter<'a> {
    pub(super) fn new(parts: &'a Parts, links: &'a Mutex<Links>) -> Self {
        Self { parts, links }
    }

    /// Passes a `resources/read` to the part that its URI leads to.
    pub(super) async fn read(self, request: Request, cx: &Context) -> Result<Reply, Error> {
        if let Some(reply) = cx.trial_reply() {
            return reply;
        }
        let Some(uri) = request.name() else {
            return Err(Error::invalid_params("Invalid params: uri is missing"));
        };
        let Some(destination) = self.find(&uri, &request, cx).await? else {
            return Err(not_found(&uri));
        };
        let part = &destination.part;
        let reply = part.call(with_param(&request, "uri", &destination.own_uri)?, cx).await?;
        match self.relinked(reply.json(), part, Some(&destination), cx) {
            Some(json) => Reply::new(&json),
            None => Ok(reply),
        }
    }

    /// Where one URI or template leads for this caller, if anywhere.
    pub(super) async fn find(
        self,
        uri: &str,
        request: &Request,
        cx: &Context,
    ) -> Result<Option<Destination>, Error> {
        let parts = self.parts.of_caller(cx);
        let mut destinations = self.find_all(&[uri], &parts, request, cx).await?;
        Ok(destinations.pop())
    }

    /// The destinations among `parts` of those `uris` that have one. The parts are first asked for their lists on
    /// behalf of `request`, if that may show where one of the URIs leads.
    pub(super) async fn find_all(
        self,
        uris: &[impl AsRef<str>],
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) -> Result<Vec<Destination>, Error> {
        let uris: Vec<&str> = uris.iter().map(AsRef::as_ref).collect();
        let mut lists = vec![&RESOURCES, &TEMPLATES, &SKILLS];
        if uris.iter().any(|uri| uri.starts_with(apps::SCHEME)) {
            lists.push(&TOOLS);
        }
        if uris.iter().any(|uri| self.needs_new_lists(uri, parts, request, cx)) {
            join_all(lists.iter().map(|list| self.learn(list, parts, request, cx))).await;
        } else if uris.iter().any(|uri| is_alias(uri) || (parts.len() > 1 && may_be_unlisted(uri)))
        {
            self.learn_once(&lists, parts, request, cx).await;
        }
        let mut destinations = Vec::new();
        for uri in uris {
            destinations.extend(self.destination(uri, parts, request, cx).await);
        }
        Ok(destinations)
    }

    /// Whether new lists of `parts` may tell more about where `uri` leads than is known.
    fn needs_new_lists(
        self,
        uri: &str,
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) -> bool {
        if is_alias(uri) {
            return false;
        }
        let Some(part) = self.part_of_plain(uri, parts, cx) else { return true };
        // Many servers have a template that fits the skills of all others.
        request.method().is_about_skills()
            && parts.len() > 1
            && !part.claims.lock().is_in_a_skill(uri)
    }

    /// Asks `parts` for one list, from which their claims are learnt.
    async fn learn(
        self,
        list: &'static List,
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) {
        let params = params_on_behalf_of(request).unwrap_or_default();
        lists_of_each(self.parts, parts, Listing::Offers(list), &params, cx).await;
        for part in parts {
            part.claims.lock().note_asked(list);
        }
    }

    /// Asks each of `parts` for those of the `lists` that it has never been asked for.
    async fn learn_once(
        self,
        lists: &[&'static List],
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) {
        let learning = lists.iter().map(|&list| async move {
            let mut unasked = parts.to_vec();
            unasked.retain(|part| !part.claims.lock().was_asked_for(list));
            self.learn(list, &unasked, request, cx).await;
        });
        join_all(learning).await;
    }

    /// Learns what `parts` claim of the pages and skills among the `entries` of `list`. A part may name those
    /// in more than one kind of list, and a URI must not pass to it once a caller has been shown that as another's.
    pub(super) async fn learn_rivals(
        self,
        list: &List,
        entries: &[RawJson],
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) {
        if entries.iter().any(apps::may_name_a_page) {
            self.learn_once(&[&RESOURCES, &TOOLS], parts, request, cx).await;
        }
        let names_a_skill =
            |entry: &RawJson| *list == SKILLS || entry.as_str().contains(SKILL_SCHEME);
        if entries.iter().any(names_a_skill) {
            self.learn_once(&[&RESOURCES, &SKILLS], parts, request, cx).await;
        }
    }

    /// Where `uri` leads for this caller, as far as is known.
    async fn destination(
        self,
        uri: &str,
        parts: &[Arc<Part>],
        request: &Request,
        cx: &Context,
    ) -> Option<Destination> {
        if !is_alias(uri) {
            let part = self.part_of_plain(uri, parts, cx)?;
            return Some(Destination { part: part.clone(), own_uri: uri.into(), is_alias: false });
        }
        let (label, own_uri) = aliases::split(uri)?;
        let index = parts.iter().position(|part| part.label == label)?;
        let part = &parts[index];

        // A page can also be named by the usual kind of alias, which no list shows and so no rule knows.
        let as_listed = part.alias(own_uri);
        if as_listed != uri && !passes_the_rules_in_front(&as_listed, request, cx).await {
            return None;
        }
        // The rules in front have judged only the alias, and their author knows an alias only if a list shows it.
        let is_shown_in_a_list = is_alias(own_uri) || claimant(own_uri, &parts[..index]).is_some();
        let is_allowed = if is_shown_in_a_list {
            requests_for(own_uri, request)
                .is_ok_and(|all| all.iter().all(|own| cx.is_permitted(own)))
        } else {
            // A skill has aliases for all its files as soon as one of them needs one.
            let is_alias_needed = may_be_unlisted(own_uri)
                || part.claims.lock().is_in_a_skill(own_uri)
                || !self.leads_to(own_uri, part, parts, cx);
            is_alias_needed && passes_the_rules_in_front(own_uri, request, cx).await
        };
        if !is_allowed {
            return None;
        }
        Some(Destination { part: part.clone(), own_uri: own_uri.into(), is_alias: true })
    }

    /// Whether a part's own `uri` leads to `part` as it is.
    pub(super) fn leads_to(
        self,
        uri: &str,
        part: &Part,
        parts: &[Arc<Part>],
        cx: &Context,
    ) -> bool {
        !is_alias(uri)
            && self.part_of_plain(uri, parts, cx).is_some_and(|found| found.name == part.name)
    }

    /// The part that a URI which is no alias leads to.
    fn part_of_plain<'p>(
        self,
        uri: &str,
        parts: &'p [Arc<Part>],
        cx: &Context,
    ) -> Option<&'p Arc<Part>> {
        let giver = self.links.lock().giver(uri, cx);
        match (giver, parts) {
            (Some(giver), _) => parts.iter().find(|part| part.name == giver),
            (None, [only]) => Some(only),
            (None, _) => claimant(uri, parts),
        }
    }

    /// An entry in a `list` of resources or templates of `part`, as the caller is shown it. It gets an alias if one of
    /// the `earlier` parts lists its URI too, or if a link leads that URI to any other part.
    pub(super) fn as_listed(
        self,
        entry: &RawJson,
        list: &List,
        part: &Part,
        earlier: &[Arc<Part>],
        cx: &Context,
    ) -> Option<RawJson> {
        let uri = text_of(entry, list.identified_by)?;
        let giver = self.links.lock().giver(&uri, cx);
        let leads_elsewhere = match giver {
            Some(giver) => giver != part.name,
            None => {
                earlier.iter().any(|other| other.claims.lock().has(list, &uri))
                    || owner_of_skill(&uri, part, earlier).is_some()
            }
        };
        // A part's URI that looks like an alias must not lead to another part.
        if leads_elsewhere || is_alias(&uri) {
            return with_member(entry, list.identified_by, &part.alias(&uri)).ok();
        }
        Some(entry.clone())
    }

    /// A `tool` of `part`, with links to pages that lead to that part.
    pub(super) fn with_own_pages(
        self,
        tool: &RawJson,
        part: &Part,
        parts: &[Arc<Part>],
        cx: &Context,
    ) -> RawJson {
        apps::with_pages(tool, |page| {
            Some(if self.lead_link_to(&page, part, parts, cx) { page } else { part.alias(&page) })
        })
    }

    /// The reply of `part` to `request`, with links that lead to that part.
    pub(super) async fn with_own_links(
        self,
        reply: Reply,
        part: &Part,
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        if !may_have_links(reply.json()) {
            return Ok(reply);
        }
        let parts = self.parts.of_caller(cx);
        Box::pin(self.learn_once(&[&RESOURCES, &TEMPLATES], &parts, request, cx)).await;
        let result = std::slice::from_ref(reply.json());
        Box::pin(self.learn_rivals(&RESOURCES, result, &parts, request, cx)).await;
        match self.relinked(reply.json(), part, None, cx) {
            Some(json) => Reply::new(&json),
            None => Ok(reply),
        }
    }

    /// Notes the links in a result or a task of `part`, and returns a copy of it if any link needs an alias.
    /// A resource that has been `read` keeps the name that it was asked for by.
    pub(super) fn relinked(
        self,
        json: &RawJson,
        part: &Part,
        read: Option<&Destination>,
        cx: &Context,
    ) -> Option<RawJson> {
        let parts = self.parts.of_caller(cx);
        with_links_replaced(json, &|link| {
            let needs_alias = match read {
                Some(read) if uri::normal(&read.own_uri) == uri::normal(link) => read.is_alias,
                _ => !self.lead_link_to(link, part, &parts, cx),
            };
            needs_alias.then(|| part.alias(link))
        })
    }

    /// Makes `link` lead to `part` for this caller, unless it leads to another of the `parts` already or looks like an
    /// alias. Returns whether it now leads to `part`.
    pub(super) fn lead_link_to(
        self,
        link: &str,
        part: &Part,
        parts: &[Arc<Part>],
        cx: &Context,
    ) -> bool {
        let mut links = self.links.lock();
        let leads_elsewhere = match links.giver(link, cx) {
            Some(giver) => giver != part.name,
            None => claimant(link, parts).is_some_and(|claimant| claimant.name != part.name),
        };
        if leads_elsewhere || is_alias(link) {
            return false;
        }
        links.add(link, &part.name, cx);
        true
    }
}

/// The part with the strongest claim to `uri`, and of equals the first.
fn claimant<'a>(uri: &str, parts: &'a [Arc<Part>]) -> Option<&'a Arc<Part>> {
    let mut claimant = None;
    let mut strongest = None;
    for part in parts {
        let strength = part.claims.lock().strength(uri);
        if strength > strongest {
            strongest = strength;
            claimant = Some(part);
        }
    }
    claimant.map(|part| owner_of_skill(uri, part, parts).unwrap_or(part))
}

/// If `part` has `uri` as a skill's file, the first of the `parts` before it that has a skill there. No part can then
/// add a file to the skill of an earlier one.
fn owner_of_skill<'a>(uri: &str, part: &Part, parts: &'a [Arc<Part>]) -> Option<&'a Arc<Part>> {
    if !uri.starts_with(SKILL_SCHEME) && !part.claims.lock().is_in_a_skill(uri) {
        return None;
    }
    let mut earlier = parts.iter().take_while(|other| other.name != part.name);
    earlier.find(|other| other.claims.lock().is_in_a_skill(uri))
}

/// Whether `uri` is that of a page or of a skill's file, which a part need not have among its resources.
fn may_be_unlisted(uri: &str) -> bool {
    uri.starts_with(apps::SCHEME) || uri.starts_with(SKILL_SCHEME)
}

/// The requests that a caller must be allowed before an alias in `request` may lead to `uri`. Rules judge the requests
/// about skills in their own way: the read of a directory needs the scopes of the files in it.
fn requests_for(uri: &str, request: &Request) -> Result<Vec<Request>, Error> {
    let mut requests = vec![Request::new(Method::RESOURCES_READ, &ResourceParams::new(uri))?];
    if request.method().is_about_skills() {
        requests.push(with_param(request, "uri", uri)?);
    }
    Ok(requests)
}

/// Whether the scopes and the middleware in front of the merge would let this caller name `uri` in `request`.
async fn passes_the_rules_in_front(uri: &str, request: &Request, cx: &Context) -> bool {
    let Ok(trials) = requests_for(uri, request) else { return false };
    for trial in trials {
        if !cx.may_pass_on(trial).await {
            return false;
        }
    }
    true
}

fn not_found(uri: &str) -> Error {
    let mut message = format!("Resource {} not found", Quoted(uri));
    if !is_alias(uri) {
        message += &format!("; if a server has it in no list, read {ALIAS_SCHEME}SERVER/URI");
    }
    Error::invalid_params(message).with_data(&ResourceParams::new(uri))
}
