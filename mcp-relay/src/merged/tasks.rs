//! Which part a task belongs to.
//!
//! A modern task has its part's label in its id, and so is found on any replica. A task of 2025-11-25 keeps its id,
//! since its server also speaks of it to the session directly, and so its part must remember it.

use mcp_core::{Context, Error, RawJson, Reply, Request, naming, wire::json::Members};

use super::{part::Part, parts::Parts, uris::UriRouter};
use crate::{
    members::{text_of, text_param, with_member, with_param},
    unknown::unknown_task,
};

const TASK_ID: &str = "taskId";

/// Passes a request about one task to the part that has that task.
pub(super) async fn pass_to_task(
    parts: &Parts,
    uris: UriRouter<'_>,
    request: Request,
    cx: &Context,
) -> Result<Reply, Error> {
    let id = text_param(&request, TASK_ID).unwrap_or_default();
    if cx.protocol_version().is_modern() {
        let (label, own_id) = naming::split(&id).ok_or_else(|| unknown_task(&id))?;
        let part = parts.of_label(label, cx).ok_or_else(|| unknown_task(&id))?;
        let reply = part.call(with_param(&request, TASK_ID, own_id)?, cx).await?;
        let reply = uris.with_own_links(reply, &part, &request, cx).await?;
        return with_task_leading_to(&part, reply, cx);
    }
    let maker = parts.of_caller(cx).into_iter().find(|part| part.session_tasks.lock().has(&id, cx));
    let Some(part) = maker else { return Err(unknown_task(&id)) };
    let reply = part.call(request.clone(), cx).await?;
    uris.with_own_links(reply, &part, &request, cx).await
}

/// The reply of `part`, in which a task, if it has one, has an id that leads back to `part`.
pub(super) fn with_task_leading_to(
    part: &Part,
    reply: Reply,
    cx: &Context,
) -> Result<Reply, Error> {
    if !reply.json().as_str().contains(TASK_ID) {
        return Ok(reply);
    }
    if cx.protocol_version().is_modern() {
        return match with_prefixed_id(reply.json(), part) {
            Some(task) => Reply::new(&task),
            None => Ok(reply),
        };
    }
    if let Some(task) = reply.json().parse::<Members>()?.get("task")
        && let Some(id) = text_of(task, TASK_ID)
    {
        part.session_tasks.lock().add(&id, cx);
    }
    Ok(reply)
}

/// A modern task of `part` under the id that callers see, or `None` if `task` has no id.
pub(super) fn with_prefixed_id(task: &RawJson, part: &Part) -> Option<RawJson> {
    let own_id = text_of(task, TASK_ID)?;
    with_member(task, TASK_ID, &part.task_id(&own_id)).ok()
}
