//! The few things that must differ between the caller's side and the server's. All else passes as it is.

use mcp_core::{
    Context, Error, Id, Method, Notification, ProtocolVersion, RawJson, Reply, Request, ResultType,
    lists::TOOLS,
    protocol::{JsonObject, LogLevel, Task, repair},
    wire::{json::Members, key},
};

use super::{capabilities::without_tasks, connection::Connection, params::Params};
use crate::members::{PROGRESS_TOKEN, members_of, text_of, with_member};

/// An empty cursor, as JSON. It ends a legacy list, and goes on with a modern one.
const EMPTY_CURSOR: &str = r#""""#;
/// The cursor that a legacy caller gets in place of a modern server's empty one, as JSON.
const STAND_IN_CURSOR: &str = r#""(empty)""#;
/// The member of a tool's `execution` that says whether its call is a task of 2025-11-25.
const TASK_SUPPORT: &str = "taskSupport";

/// Translates between one caller and the server of one connection.
pub(super) struct Translator<'a> {
    connection: &'a Connection,
    cx: &'a Context,
}

impl<'a> Translator<'a> {
    pub(super) fn new(connection: &'a Connection, cx: &'a Context) -> Self {
        Self { connection, cx }
    }

    /// The request for the server, which is to report progress under `progress_token`.
    pub(super) fn request(
        &self,
        mut params: Params,
        progress_token: Option<&Id>,
    ) -> Result<Request, Error> {
        let method = params.method().clone();
        if !self.connection.is_modern() && self.connection.inbound.session().is_some() {
            // A session and its own legacy server need no translation. Params that were absent stay absent.
            if params.members.0.is_empty() && params.request.raw_params().is_none() {
                return Request::new(method, &());
            }
            return params.to_request();
        }
        if !self.carries_tasks() {
            // The tasks on a shared connection are those of other callers.
            if method.is_about_tasks() {
                return Err(Error::method_not_found(&method));
            }
            params.members.remove("task");
        }
        if let Some(token) = progress_token {
            params.meta.set(PROGRESS_TOKEN, RawJson::new(token)?);
        }
        self.describe_caller(&mut params.meta, &method)?;
        if self.connection.is_modern() && !self.is_caller_modern() {
            restore_cursor(&mut params.members)?;
            let level = self.cx.log_level().unwrap_or(LogLevel::Info);
            params.meta.set(key::LOG_LEVEL, RawJson::new(&level)?);
        }
        params.members.set("_meta", RawJson::new(&params.meta)?);
        params.to_request()
    }

    /// Makes `meta` say who the caller is, and what the server may ask of it.
    fn describe_caller(&self, meta: &mut Members, method: &Method) -> Result<(), Error> {
        // A modern server must be told what a session has settled, and what middleware has left out.
        let is_described = self.is_caller_modern() && meta.get(key::CAPABILITIES).is_some();
        if self.connection.is_modern() && !is_described {
            let mut declared = self.cx.client_capabilities();
            if !self.is_caller_modern() {
                declared = without_tasks(declared);
            }
            meta.set(key::CAPABILITIES, RawJson::new(&declared)?);
            if let Some(info) = self.cx.client_info() {
                meta.set(key::CLIENT_INFO, RawJson::new(&info)?);
            }
        }
        if self.connection.inbound.hides_roots() {
            undeclare_roots(meta)?;
        }
        if self.awaits_task_for_caller(method) {
            declare_tasks(meta)?;
        }
        Ok(())
    }

    /// The server's result as the specification has it, with a cursor that means the same to the caller.
    pub(super) fn result(&self, mut reply: Reply, method: &Method) -> Result<Reply, Error> {
        // A task of 2025-11-25 has other members under the same method.
        let is_legacy_task = !self.connection.is_modern() && *method == Method::TASKS_GET;
        if !is_legacy_task && let Some(repaired) = repair(method, reply.json()) {
            reply = Reply::new(&repaired)?;
        }
        if self.connection.is_modern() && method.is_about_tasks() {
            reply = as_complete(reply)?;
        }
        let is_same_era = self.connection.is_modern() == self.is_caller_modern();
        let has_pages = method.as_str().ends_with("/list") || *method == Method::DIRECTORY_READ;
        if !is_same_era && has_pages {
            reply = self.without_empty_cursor(reply)?;
        }
        if *method == Method::TOOLS_LIST {
            return tools_page(reply, self.connection.revision());
        }
        Ok(reply.in_revision(self.connection.revision()))
    }

    /// A page for a caller of the other era, to whom an empty cursor would mean the opposite.
    fn without_empty_cursor(&self, reply: Reply) -> Result<Reply, Error> {
        let mut page: Members = reply.parse()?;
        if page.remove("nextCursor").is_none_or(|cursor| cursor.as_str() != EMPTY_CURSOR) {
            return Ok(reply);
        }
        if self.connection.is_modern() {
            page.set("nextCursor", RawJson::new(STAND_IN_CURSOR.trim_matches('"'))?);
        }
        Reply::new(&page)
    }

    /// The result of `server/discover` for this caller.
    pub(super) fn discovery(&self) -> Result<Reply, Error> {
        discovery(self.connection, self.carries_tasks())
    }

    /// Whether the relay waits for the task in the caller's place, should a request for `method` become one. It does
    /// where the server has tasks and the caller has not.
    pub(super) fn awaits_task_for_caller(&self, method: &Method) -> bool {
        *method == Method::TOOLS_CALL
            && self.connection.serves_tasks()
            && !(self.is_caller_modern() && self.cx.client_capabilities().has_tasks())
    }

    /// Whether the server's tasks can pass to the caller. A legacy task belongs to its session, and a modern task
    /// belongs to no connection.
    fn carries_tasks(&self) -> bool {
        if self.connection.is_modern() {
            self.is_caller_modern()
        } else {
            self.connection.inbound.session().is_some()
        }
    }

    fn is_caller_modern(&self) -> bool {
        self.cx.protocol_version().is_modern()
    }
}

/// The result of `server/discover`, from what the server said when the connection was made.
pub(super) fn discovery(connection: &Connection, carries_tasks: bool) -> Result<Reply, Error> {
    let server = connection.client.server();
    let mut result: Members = server.result.parse()?;
    result.remove("protocolVersion");
    result.remove("serverInfo");

    let mut capabilities = server.capabilities;
    if !carries_tasks {
        capabilities = without_tasks(capabilities);
    }
    if !connection.is_modern() {
        capabilities = capabilities.without_events();
    }
    result.set("capabilities", RawJson::new(&capabilities)?);

    let mut meta = members_of(result.get("_meta"))?;
    if let Some(info) = &server.implementation {
        meta.set(key::SERVER_INFO, RawJson::new(info)?);
    }
    result.set("_meta", RawJson::new(&meta)?);
    Reply::new(&result)
}

/// The result of a request about a task, with the only type that it may have. Some servers give it the type `task`.
fn as_complete(reply: Reply) -> Result<Reply, Error> {
    if reply.result_type()? == ResultType::Complete {
        return Ok(reply);
    }
    Reply::new(&with_member(reply.json(), "resultType", ResultType::Complete.as_str())?)
}

/// A repaired page of tools from a server of `revision`, as callers are to have it.
pub(super) fn tools_page(mut page: Reply, revision: ProtocolVersion) -> Result<Reply, Error> {
    if !revision.is_modern() && page.json().as_str().contains(TASK_SUPPORT) {
        page = with_optional_tasks(&page)?;
    }
    // Output schemas are left for the endpoint to check, even if the caller has the server's revision.
    if page.json().as_str().contains("outputSchema") {
        return Ok(page);
    }
    Ok(page.in_revision(revision))
}

/// A page of tools in which none requires a task of 2025-11-25. The relay makes that task for a caller that does not,
/// and hosts refuse to call such a tool plainly.
fn with_optional_tasks(page: &Reply) -> Result<Reply, Error> {
    let members: Members = page.parse()?;
    let Some(tools) = members.get(TOOLS.member) else { return Ok(page.clone()) };
    let mut tools: Vec<Members> = tools.parse()?;
    for tool in &mut tools {
        if let Some(execution) = tool.get("execution")
            && text_of(execution, TASK_SUPPORT).as_deref() == Some("required")
        {
            tool.set("execution", with_member(execution, TASK_SUPPORT, "optional")?);
        }
    }
    Reply::new(&with_member(page.json(), TOOLS.member, &tools)?)
}

/// Turns a legacy caller's cursor into the one that a modern server means by it.
fn restore_cursor(params: &mut Members) -> Result<(), Error> {
    match params.get("cursor").map(RawJson::as_str) {
        Some(EMPTY_CURSOR) => drop(params.remove("cursor")),
        Some(STAND_IN_CURSOR) => params.set("cursor", RawJson::new("")?),
        _ => {}
    }
    Ok(())
}

/// Removes roots from the capabilities in `meta`, if it has any capabilities.
fn undeclare_roots(meta: &mut Members) -> Result<(), Error> {
    if let Some(declared) = meta.get(key::CAPABILITIES) {
        let mut declared = members_of(Some(declared))?;
        declared.remove("roots");
        meta.set(key::CAPABILITIES, RawJson::new(&declared)?);
    }
    Ok(())
}

/// Adds the tasks extension to the capabilities in `meta`.
fn declare_tasks(meta: &mut Members) -> Result<(), Error> {
    let mut declared = members_of(meta.get(key::CAPABILITIES))?;
    let mut extensions = members_of(declared.get("extensions"))?;
    extensions.set(Task::EXTENSION, RawJson::new(&JsonObject::new())?);
    declared.set("extensions", RawJson::new(&extensions)?);
    meta.set(key::CAPABILITIES, RawJson::new(&declared)?);
    Ok(())
}

/// A report of progress under the caller's own token.
pub(super) fn progress(notification: &Notification, token: &Id) -> Result<Notification, Error> {
    let mut params: Members = notification.params()?;
    params.set(PROGRESS_TOKEN, RawJson::new(token)?);
    Notification::new(Method::PROGRESS, &params)
}

/// A subscription's notification under the id of the caller's own request.
pub(super) fn subscription_notification(
    notification: &Notification,
    cx: &Context,
) -> Result<Notification, Error> {
    let params = with_subscription_id(notification.raw_params().as_ref(), cx)?;
    Notification::new(notification.method().clone(), &params)
}

/// The result that ends a subscription, under the id of the caller's own request.
pub(super) fn subscription_result(reply: &Reply, cx: &Context) -> Result<Reply, Error> {
    Reply::new(&with_subscription_id(Some(reply.json()), cx)?)
}

fn with_subscription_id(object: Option<&RawJson>, cx: &Context) -> Result<Members, Error> {
    let mut object = members_of(object)?;
    let mut meta = members_of(object.get("_meta"))?;
    meta.set(key::SUBSCRIPTION_ID, RawJson::new(&cx.request_id())?);
    object.set("_meta", RawJson::new(&meta)?);
    Ok(object)
}
