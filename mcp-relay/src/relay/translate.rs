//! The few things that must differ between the two sides. All else passes as it is.

use serde::{Serialize, de::DeserializeOwned};

use super::{connection::Connection, tasks};
use mcp_core::{
    Context, Error, Id, Method, Notification, RawJson, Reply, Request,
    exchange::Quoted,
    protocol::{ClientCapabilities, JsonObject, LogLevel, ServerCapabilities, Task},
    schema::repair,
    wire::{json::Members, key},
};

const PROGRESS_TOKEN: &str = "progressToken";
/// Tasks are a capability in 2025-11-25 and an extension since, and the two do not fit together.
const TASKS: &str = "tasks";

/// An empty cursor ends a legacy list and goes on with a modern one, so a legacy caller gets another.
const EMPTY: &str = r#""""#;
const STANDS_FOR_EMPTY: &str = r#""(empty)""#;

/// The members by which the relay, or a rule in front of it, judges a request.
const JUDGED: [&str; 10] = [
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

/// A request whose members can be read and replaced. The server gets these members, and never the caller's own
/// text, in which it might read something else.
#[derive(Clone)]
pub(super) struct Params {
    request: Request,
    members: Members,
    meta: Members,
}

fn members(object: Option<&RawJson>) -> Result<Members, Error> {
    Ok(object.map(RawJson::parse::<Option<Members>>).transpose()?.flatten().unwrap_or_default())
}

/// Go's JSON decoder takes `Name` for `name`, so a server could act on a member that was never judged.
fn refuse_lookalikes(object: &Members) -> Result<(), Error> {
    for (key, _) in &object.0 {
        // By way of upper case, since that decoder also takes a long s for an s.
        let folded = || key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        let is_like = |name: &&str| folded().eq(name.chars().map(|it| it.to_ascii_lowercase()));
        if !JUDGED.contains(&key.as_str())
            && let Some(name) = JUDGED.into_iter().find(is_like)
        {
            let message = format!("Invalid params: {} must be written {name:?}", Quoted(key));
            return Err(Error::invalid_params(message));
        }
    }
    Ok(())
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

impl Params {
    pub(super) fn of(request: &Request) -> Result<Self, Error> {
        let mut all: Members = request.params()?;
        if is_judged(request.method()) {
            refuse_lookalikes(&all)?;
            refuse_names_that_are_no_text(&all)?;
            for name in ["notifications", "ref"] {
                if let Some(inner) = all.get(name).and_then(|it| it.parse::<Members>().ok()) {
                    refuse_lookalikes(&inner)?;
                    refuse_names_that_are_no_text(&inner)?;
                    all.set(name, RawJson::new(&inner)?);
                }
            }
        }
        Ok(Self { request: request.clone(), meta: members(all.get("_meta"))?, members: all })
    }

    /// The task that the request is about. A server might take `7` or `["7"]` for the id "7".
    pub(super) fn task_id(&self) -> Result<Option<String>, Error> {
        let id = self.members.get("taskId").filter(|_| is_about_tasks(self.method()));
        let text = id.map(RawJson::parse).transpose();
        text.map_err(|_| Error::invalid_params("Invalid params: taskId must be a string"))
    }

    pub(super) fn method(&self) -> &Method {
        self.request.method()
    }

    pub(super) fn can_ask(&self) -> bool {
        matches!(*self.method(), Method::TOOLS_CALL | Method::PROMPTS_GET | Method::RESOURCES_READ)
    }

    pub(super) fn takes_logs(&self, cx: &Context) -> bool {
        !cx.protocol_version().is_modern() || self.meta.get(key::LOG_LEVEL).is_some_and(is_set)
    }

    /// Whether the caller takes a question or a log that this request causes.
    pub(super) fn takes_messages(&self, declared: &ClientCapabilities, cx: &Context) -> bool {
        let can_answer = declared.elicitation.is_some()
            || declared.sampling.is_some()
            || declared.roots.is_some();
        can_answer && self.can_ask() || self.takes_logs(cx)
    }

    pub(super) fn progress_token(&self) -> Option<Id> {
        self.meta.get(PROGRESS_TOKEN)?.parse().ok()
    }

    pub(super) fn has_state(&self) -> bool {
        self.can_ask() && self.members.get("requestState").is_some_and(is_set)
    }

    /// Leaves a listener only the tasks that it `may_follow`.
    pub(super) fn keep_tasks(&mut self, may_follow: impl Fn(&str) -> bool) -> Result<(), Error> {
        let mut filter = members(self.members.get("notifications"))?;
        let asked = filter.get("taskIds").map(RawJson::parse::<Option<Vec<String>>>);
        if let Some(mut ids) = asked.transpose()?.flatten() {
            ids.retain(|id| may_follow(id));
            filter.set("taskIds", RawJson::new(&ids)?);
            self.members.set("notifications", RawJson::new(&filter)?);
        }
        Ok(())
    }

    /// The request for the server.
    pub(super) fn into_request(
        mut self,
        connection: &Connection,
        progress_token: Option<&Id>,
        cx: &Context,
    ) -> Result<Request, Error> {
        let is_modern = cx.protocol_version().is_modern();
        if !connection.is_modern() && cx.session().is_some() {
            let members = self.request.raw_params().map(|_| &self.members);
            return Request::new(self.request.method().clone(), &members);
        }
        if !carries_tasks(connection, cx) {
            // The tasks on a shared connection are those of other callers.
            if is_about_tasks(self.method()) {
                return Err(Error::method_not_found(self.method()));
            }
            self.members.remove("task");
        }
        if connection.is_modern() && !is_modern {
            match self.members.get("cursor").map(RawJson::as_str) {
                Some(EMPTY) => drop(self.members.remove("cursor")),
                Some(STANDS_FOR_EMPTY) => self.members.set("cursor", RawJson::new("")?),
                _ => {}
            }
        }
        if let Some(token) = progress_token {
            self.meta.set(PROGRESS_TOKEN, RawJson::new(token)?);
        }
        // What a session has settled is written out, and so is what middleware has left out.
        if connection.is_modern() && (!is_modern || self.meta.get(key::CAPABILITIES).is_none()) {
            let declared = cx.client_capabilities();
            let declared = if is_modern { declared } else { without_tasks(declared) };
            self.meta.set(key::CAPABILITIES, RawJson::new(&declared)?);
            if let Some(info) = cx.client_info() {
                self.meta.set(key::CLIENT_INFO, RawJson::new(&info)?);
            }
        }
        if connection.inbound.hides_roots()
            && let Some(declared) = self.meta.get(key::CAPABILITIES)
        {
            let mut declared = members(Some(declared))?;
            declared.remove("roots");
            self.meta.set(key::CAPABILITIES, RawJson::new(&declared)?);
        }
        if tasks::stands_in(self.method(), connection, cx) {
            let mut declared = members(self.meta.get(key::CAPABILITIES))?;
            let mut extensions = members(declared.get("extensions"))?;
            extensions.set(Task::EXTENSION, RawJson::new(&JsonObject::new())?);
            declared.set("extensions", RawJson::new(&extensions)?);
            self.meta.set(key::CAPABILITIES, RawJson::new(&declared)?);
        }
        if connection.is_modern() && !is_modern {
            let level = connection.inbound.log_level().unwrap_or(LogLevel::Info);
            self.meta.set(key::LOG_LEVEL, RawJson::new(&level)?);
        }
        self.members.set("_meta", RawJson::new(&self.meta)?);
        Request::new(self.request.method().clone(), &self.members)
    }
}

fn is_about_tasks(method: &Method) -> bool {
    method.as_str().starts_with("tasks/")
}

/// Whether `method` is a request of the specification that rules may be about.
pub(super) fn is_judged(method: &Method) -> bool {
    let family = method.as_str().split('/').next();
    matches!(
        family,
        Some("tools" | "prompts" | "resources" | "completion" | "subscriptions" | "tasks")
    )
}

fn is_set(member: &RawJson) -> bool {
    member.as_str() != "null"
}

/// A legacy task belongs to its session, and a modern one to no connection.
fn carries_tasks(connection: &Connection, cx: &Context) -> bool {
    if connection.is_modern() { cx.protocol_version().is_modern() } else { cx.session().is_some() }
}

/// What a server declares of the tasks of 2025-11-25.
fn legacy_tasks(capabilities: &ServerCapabilities) -> Option<RawJson> {
    RawJson::new(capabilities).ok()?.parse::<Members>().ok()?.remove(TASKS)
}

pub(super) fn has_tasks(capabilities: &ServerCapabilities) -> bool {
    legacy_tasks(capabilities).is_some()
}

pub(super) fn lists_tasks(capabilities: &ServerCapabilities) -> bool {
    members(legacy_tasks(capabilities).as_ref()).is_ok_and(|tasks| tasks.get("list").is_some())
}

/// The capabilities of either side, with neither kind of task.
pub(super) fn without_tasks<T: Serialize + DeserializeOwned>(capabilities: T) -> T {
    let edit = || {
        let mut all: Members = RawJson::new(&capabilities)?.parse()?;
        all.remove(TASKS);
        let mut extensions = members(all.remove("extensions").as_ref())?;
        extensions.remove(Task::EXTENSION);
        if !extensions.0.is_empty() {
            all.set("extensions", RawJson::new(&extensions)?);
        }
        RawJson::new(&all)?.parse()
    };
    edit().unwrap_or(capabilities)
}

/// The server's result as the specification has it, with a cursor that means the same to the caller.
pub(super) fn result(
    reply: Reply,
    method: &Method,
    connection: &Connection,
    cx: &Context,
) -> Result<Reply, Error> {
    // A task of 2025-11-25 has other members under the same method.
    let is_known = connection.is_modern() || *method != Method::TASKS_GET;
    let repaired = is_known.then(|| repair(method, reply.json())).flatten();
    let reply = repaired.map_or(Ok(reply), |json| Reply::new(&json))?;
    if connection.is_modern() == cx.protocol_version().is_modern()
        || !method.as_str().ends_with("/list")
    {
        return Ok(reply);
    }
    let mut page: Members = reply.parse()?;
    if page.remove("nextCursor").is_none_or(|cursor| cursor.as_str() != EMPTY) {
        return Ok(reply);
    }
    if connection.is_modern() {
        page.set("nextCursor", RawJson::new(STANDS_FOR_EMPTY.trim_matches('"'))?);
    }
    Reply::new(&page)
}

/// The result of `server/discover`, from what the server said when the connection was made.
pub(super) fn discovery(connection: &Connection, cx: &Context) -> Result<Reply, Error> {
    let server = connection.client.server();
    let mut result: Members = server.result.parse()?;
    result.0.retain(|(name, _)| name != "protocolVersion" && name != "serverInfo");
    let capabilities = if carries_tasks(connection, cx) {
        server.capabilities
    } else {
        without_tasks(server.capabilities)
    };
    result.set("capabilities", RawJson::new(&capabilities)?);
    let mut meta = members(result.get("_meta"))?;
    if let Some(info) = &server.implementation {
        meta.set(key::SERVER_INFO, RawJson::new(info)?);
    }
    result.set("_meta", RawJson::new(&meta)?);
    Reply::new(&result)
}

/// A report of progress under the caller's own token.
pub(super) fn for_token(progress: &Notification, token: &Id) -> Result<Notification, Error> {
    let mut params: Members = progress.params()?;
    params.set(PROGRESS_TOKEN, RawJson::new(token)?);
    Notification::new(Method::PROGRESS, &params)
}

/// A subscription's notification under the caller's own id.
pub(super) fn for_subscription(
    notification: &Notification,
    cx: &Context,
) -> Result<Notification, Error> {
    Notification::new(
        notification.method().clone(),
        &with_subscription_id(notification.raw_params(), cx)?,
    )
}

pub(super) fn with_subscription_id(
    object: Option<RawJson>,
    cx: &Context,
) -> Result<Members, Error> {
    let mut object = members(object.as_ref())?;
    let mut meta = members(object.get("_meta"))?;
    meta.set(key::SUBSCRIPTION_ID, RawJson::new(&cx.request_id())?);
    object.set("_meta", RawJson::new(&meta)?);
    Ok(object)
}
