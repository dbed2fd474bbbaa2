//! A caller's request, taken apart into its members.
//!
//! The server must act on the very members that the relay, and any rule in front of it, has judged. So what a server
//! might read differently is refused, and the server gets these members written anew, never the caller's own text.
//!
//! Large arguments are not among the members. They stay in the request, and are never copied.

use std::sync::Arc;

use mcp_core::{
    Context, Error, Id, Method, RawJson, Request,
    budget::Portion,
    exchange::Quoted,
    protocol::ClientCapabilities,
    wire::{json::Members, key},
};

use crate::members::{PROGRESS_TOKEN, members_of};

/// The members by which the relay, or a rule in front of it, judges a request.
const JUDGED_MEMBERS: [&str; 10] = [
    "_meta",
    "name",
    "notifications",
    "ref",
    "resourceSubscriptions",
    "task",
    "taskId",
    "taskIds",
    "type",
    "uri",
];

/// How often the members of a request are copied on the way to its server, at most.
const COPIES: usize = 4;
/// The copies of members that have no more bytes than this together are too small to count.
const SMALL_MEMBERS: usize = 4096;

/// A request whose members can be read and replaced.
#[derive(Clone)]
pub(super) struct Params {
    /// The request as it came.
    pub(super) request: Request,
    /// The members of its params, with `{}` in place of large arguments.
    pub(super) members: Members,
    /// The members of its `_meta`.
    pub(super) meta: Members,
    /// Counts the copies of large members against the limit on the bytes of calls.
    _copies: Option<Arc<Portion>>,
}

impl Params {
    /// Takes `request` apart. It fails if a server might read the request differently, or if there is no room for its
    /// copies.
    pub(super) fn of(request: &Request, cx: &Context) -> Result<Self, Error> {
        let copied = request.without_large_arguments();
        let size = copied.raw_params().map_or(0, |params| params.as_str().len());
        let mut copies = None;
        if size > SMALL_MEMBERS {
            // The largest request that is allowed must fit one caller's share, beside its copies.
            let most = cx.unsent_room().limit().amount() / 3;
            copies = Some(Arc::new(cx.count_bytes((COPIES * size).min(most))?));
        }
        let mut members: Members = copied.params()?;
        if is_judged(request.method()) {
            refuse_ambiguities(&members)?;
            for name in ["notifications", "ref"] {
                if let Some(value) = members.get(name)
                    && let Ok(inner) = value.parse::<Members>()
                {
                    refuse_ambiguities(&inner)?;
                    members.set(name, RawJson::new(&inner)?);
                }
            }
        }
        let meta = members_of(members.get("_meta"))?;
        Ok(Self { request: request.clone(), members, meta, _copies: copies })
    }

    /// The request that these members now make.
    pub(super) fn to_request(&self) -> Result<Request, Error> {
        Ok(Request::new(self.method().clone(), &self.members)?
            .with_large_arguments_of(&self.request))
    }

    pub(super) fn method(&self) -> &Method {
        self.request.method()
    }

    /// The task that the request is about. The id must be a string, since a server might take `7` or `["7"]` for "7".
    pub(super) fn task_id(&self) -> Result<Option<String>, Error> {
        if !self.method().is_about_tasks() {
            return Ok(None);
        }
        let Some(id) = self.members.get("taskId") else { return Ok(None) };
        match id.parse() {
            Ok(id) => Ok(Some(id)),
            Err(_) => Err(Error::invalid_params("Invalid params: taskId must be a string")),
        }
    }

    /// Whether the caller takes a log that this request causes. A modern caller does only if it names a level.
    pub(super) fn takes_logs(&self, cx: &Context) -> bool {
        !cx.protocol_version().is_modern() || self.meta.get(key::LOG_LEVEL).is_some_and(is_set)
    }

    /// Whether the caller takes a question or a log that this request causes.
    pub(super) fn takes_messages(&self, declared: &ClientCapabilities, cx: &Context) -> bool {
        let can_answer = declared.elicitation.is_some()
            || declared.sampling.is_some()
            || declared.roots.is_some();
        (can_answer && self.method().can_ask()) || self.takes_logs(cx)
    }

    /// The caller's own progress token.
    pub(super) fn progress_token(&self) -> Option<Id> {
        self.meta.get(PROGRESS_TOKEN)?.parse().ok()
    }

    /// Whether the request has a `requestState`, and so is a later round of its call.
    pub(super) fn has_state(&self) -> bool {
        self.method().can_ask() && self.members.get("requestState").is_some_and(is_set)
    }

    /// Leaves a listener only the tasks that it `may_follow`.
    pub(super) fn keep_tasks(&mut self, may_follow: impl Fn(&str) -> bool) -> Result<(), Error> {
        let mut filter = members_of(self.members.get("notifications"))?;
        let Some(ids) = filter.get("taskIds") else { return Ok(()) };
        let Some(mut ids) = ids.parse::<Option<Vec<String>>>()? else { return Ok(()) };
        ids.retain(|id| may_follow(id));
        filter.set("taskIds", RawJson::new(&ids)?);
        self.members.set("notifications", RawJson::new(&filter)?);
        Ok(())
    }
}

/// Whether `method` is a request of the specification that rules may be about.
pub(super) fn is_judged(method: &Method) -> bool {
    let family = method.as_str().split('/').next();
    matches!(
        family,
        Some(
            "tools" | "prompts" | "resources" | "completion" | "events" | "subscriptions" | "tasks"
        )
    )
}

fn refuse_ambiguities(object: &Members) -> Result<(), Error> {
    refuse_lookalikes(object)?;
    refuse_names_that_are_no_text(object)
}

/// Go's JSON decoder takes `Name` for `name`, so a server could act on a member that was never judged.
fn refuse_lookalikes(object: &Members) -> Result<(), Error> {
    for (key, _) in &object.0 {
        if JUDGED_MEMBERS.contains(&key.as_str()) {
            continue;
        }
        if let Some(name) = JUDGED_MEMBERS.into_iter().find(|name| differs_only_in_case(key, name))
        {
            let message = format!("Invalid params: {} must be written {name:?}", Quoted(key));
            return Err(Error::invalid_params(message));
        }
    }
    Ok(())
}

fn differs_only_in_case(key: &str, ascii_name: &str) -> bool {
    // By way of upper case, since Go's decoder also takes a long s for an s.
    let folded = key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    folded.eq(ascii_name.chars().map(|letter| letter.to_ascii_lowercase()))
}

/// JavaScript takes `["a"]` for `"a"` wherever it needs a key or a URL.
fn refuse_names_that_are_no_text(object: &Members) -> Result<(), Error> {
    for name in ["name", "uri"] {
        if object.get(name).is_some_and(|value| is_set(value) && !value.as_str().starts_with('"')) {
            return Err(Error::invalid_params(format!("Invalid params: {name} must be a string")));
        }
    }
    Ok(())
}

fn is_set(member: &RawJson) -> bool {
    member.as_str() != "null"
}
