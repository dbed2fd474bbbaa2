//! Taking a call to its final result: from the cache, from the server, or from the task that it has become.
//!
//! A tool is listed again whenever a call shows that the client's copy of its schemas may be stale. What a plain
//! call does not need is boxed, so that the future of every call stays small.

use std::sync::Arc;

use mcp_core::{
    Change, Error, ErrorCode, Method, RawJson, Request, exchange::Quoted, lists::List,
    protocol::CallToolResult, schema::waiting, wire::json::Members,
};

use crate::{
    cache::Cache,
    cache_policy::{CachePolicy, Fetch, Lookup},
    call_settings::{CallSettings, TaskRole},
    connection::{ConnectionManager, StopOnDrop},
    lists::Lists,
    result,
    sender::{Outcome, Sender},
    tasks::{Ending, LegacyTasks, Tasks},
    tool_schemas::ToolSchemas,
};

/// All that a [`Call`](crate::Call) needs in order to run.
pub(crate) struct CallRunner {
    pub(crate) connections: Arc<ConnectionManager>,
    pub(crate) sender: Arc<Sender>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) cache_policy: Arc<CachePolicy>,
    pub(crate) lists: Arc<Lists>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) legacy_tasks: LegacyTasks,
    pub(crate) tool_schemas: Arc<ToolSchemas>,
    /// Keeps the client running, since a call may be awaited after the last clone of the client is gone.
    pub(crate) _keep_running: Arc<StopOnDrop>,
}

impl CallRunner {
    /// The final result of a call: the one that is kept, or the server's, or that of its task.
    pub(crate) async fn result(
        &self,
        request: &Request,
        settings: &CallSettings,
    ) -> Result<RawJson, Error> {
        if settings.task_role == TaskRole::WaitsForTask
            && let Some(id) = request.task_id()
        {
            // Only the id is known, so the wait begins with a stand-in for the task, which is polled at once.
            return Box::pin(self.tasks.wait(waiting::unseen(&id), request, settings)).await;
        }
        let fetch = match &settings.cache_key {
            Some(key) => match Box::pin(self.cache_policy.look_up(key.clone())).await {
                Lookup::Kept(pages) => return Ok(pages[0].clone()),
                Lookup::Missing(fetch) => Some(fetch),
            },
            None => None,
        };
        let result = match self.send(request, settings).await? {
            Outcome::Direct(reply) => {
                if let Some(fetch) = fetch {
                    Box::pin(self.keep(fetch, reply.json())).await;
                }
                reply.json().clone()
            }
            // Other answers might lead to another result, so this one is not kept.
            Outcome::AfterQuestions(reply) => reply.json().clone(),
            Outcome::Task(reply) => {
                Box::pin(self.tasks.wait(waiting::read(reply.json())?, request, settings)).await?
            }
        };
        if settings.checks_output {
            self.check_output(request, &result).await?;
        }
        Ok(result)
    }

    /// Offers the cache a result that has only one page.
    async fn keep(&self, mut fetch: Fetch, result: &RawJson) {
        fetch.add(result);
        self.cache_policy.keep(fetch).await;
    }

    /// Sends a request past the cache, and does not wait for a task of the extension. A request that lacked the
    /// header of an argument is sent once more, after its tool or event type has been listed.
    pub(crate) async fn send(
        &self,
        request: &Request,
        settings: &CallSettings,
    ) -> Result<Outcome, Error> {
        if *request.method() == Method::TOOLS_CALL && self.connections.latest().takes_legacy_tasks {
            return Box::pin(self.call_as_the_tool_needs(request, settings)).await;
        }
        let error = match self.sender.call(request, settings).await {
            Err(error) if request.method().mirrors_arguments() => error,
            outcome => return outcome,
        };
        // The entry may have changed or gone since it was listed.
        if matches!(error.code(), ErrorCode::HEADER_MISMATCH | ErrorCode::INVALID_PARAMS)
            && let Some(list) = List::used_by(request.method())
        {
            self.cache.forget(&list.change);
        }
        // Such a request was refused before it ran, for want of a header that the entry's schema asks for.
        if error.code() == ErrorCode::HEADER_MISMATCH && error.status() == Some(400) {
            return Box::pin(self.list_and_send(request, settings)).await;
        }
        Err(error)
    }

    /// Calls a tool of a server that has the tasks of 2025-11-25: as a task if the tool runs only so, and otherwise
    /// plainly. A call that is refused for its form is made in the other, if a new list of the tools calls for that.
    async fn call_as_the_tool_needs(
        &self,
        request: &Request,
        settings: &CallSettings,
    ) -> Result<Outcome, Error> {
        // A caller that asks for a task follows it by itself.
        if request.without_large_arguments().params::<Members>()?.get("task").is_some() {
            return self.sender.call(request, settings).await;
        }
        // A plain call is no safe way to find out, since a server that does not insist on a task would run it.
        if !self.tool_schemas.knows_task_support() && self.lists.tools().await.is_err() {
            self.tool_schemas.note_task_support(&[]);
        }
        let as_task = self.tool_schemas.needs_task(request);
        let answer = match self.call_in_form(as_task, request, settings).await {
            Ending::NoTask(answer) if is_refusal_of_form(&answer) => answer,
            Ending::NoTask(outcome) | Ending::OfTask(outcome) => return outcome,
        };
        if self.lists.tools().await.is_err() || self.tool_schemas.needs_task(request) == as_task {
            return answer;
        }
        let (Ending::NoTask(outcome) | Ending::OfTask(outcome)) =
            self.call_in_form(!as_task, request, settings).await;
        outcome
    }

    async fn call_in_form(
        &self,
        as_task: bool,
        request: &Request,
        settings: &CallSettings,
    ) -> Ending {
        if as_task {
            return Box::pin(self.legacy_tasks.call(request, settings)).await;
        }
        Ending::NoTask(self.sender.call(request, settings).await)
    }

    async fn list_and_send(
        &self,
        request: &Request,
        settings: &CallSettings,
    ) -> Result<Outcome, Error> {
        if request.method().is_about_events() {
            self.lists.events().await?;
        } else {
            self.lists.tools().await?;
        }
        self.sender.call(request, settings).await
    }

    /// Fails if `result` breaks the output schema of the tool that `request` has called.
    pub(crate) async fn check_output(
        &self,
        request: &Request,
        result: &RawJson,
    ) -> Result<(), Error> {
        let tool = request.name().unwrap_or_default();
        if self.tool_schemas.output_violation(&tool, result).is_none() {
            return Ok(());
        }
        // The tool may have changed since it was listed. If that cannot be found out, the old schema holds.
        self.cache.forget(&Change::Tools);
        let _ = Box::pin(self.lists.tools()).await;
        let Some(reason) = self.tool_schemas.output_violation(&tool, result) else { return Ok(()) };
        let message = format!(
            "The tool {} has run, but its output breaks its schema (check_output): {reason}",
            Quoted(&tool)
        );
        Err(Error::other(message).with_data(result).with_setting("check_output"))
    }
}

/// Whether a server of 2025-11-25 may have refused a call, before it ran, because it was a task or was none.
///
/// The specification has two codes for that. The TypeScript SDK sends a tool's failure instead, which only its words
/// tell from any other.
fn is_refusal_of_form(answer: &Result<Outcome, Error>) -> bool {
    match answer {
        Ok(Outcome::AfterQuestions(_) | Outcome::Task(_)) => false,
        Ok(Outcome::Direct(reply)) => {
            let text = reply.json().as_str();
            (text.contains("task augmentation") || text.contains("task-augmented"))
                && result::read(&Method::TOOLS_CALL, reply.json())
                    .is_ok_and(|result: CallToolResult| result.failed())
        }
        Err(error) => {
            matches!(error.code(), ErrorCode::METHOD_NOT_FOUND | ErrorCode::INVALID_REQUEST)
        }
    }
}
