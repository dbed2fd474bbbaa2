//! Whose a task is. A modern one has its part's name in its id, and so is found on any replica. One of
//! 2025-11-25 keeps its id, since its server also speaks of it to the session directly.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
};

use super::{
    Merged, Part,
    members::{text_of, with, with_param},
};
use mcp_core::{Context, Error, RawJson, Reply, Request, exchange::Quoted, wire::json::Members};

pub(super) const ID: &str = "taskId";
/// How many of one part's tasks of 2025-11-25 are remembered.
const MAX_TASKS: usize = 10_000;

/// Hashes of a session's number and a task's id, the oldest first.
#[derive(Default)]
pub(super) struct SessionTasks(VecDeque<u64>, RandomState);

impl SessionTasks {
    fn key(&self, id: &str, cx: &Context) -> Option<u64> {
        Some(self.1.hash_one((cx.session()?.info().number(), id)))
    }

    fn add(&mut self, id: &str, cx: &Context) {
        self.0.extend(self.key(id, cx));
        if self.0.len() > MAX_TASKS {
            self.0.pop_front();
        }
    }

    fn has(&self, id: &str, cx: &Context) -> bool {
        self.key(id, cx).is_some_and(|key| self.0.contains(&key))
    }
}

impl Part {
    pub(super) fn with_task_noted(&self, reply: Reply, cx: &Context) -> Result<Reply, Error> {
        if !reply.json().as_str().contains(ID) {
            return Ok(reply);
        }
        if cx.protocol_version().is_modern() {
            return match self.with_task_prefixed(reply.json()) {
                Some(json) => Reply::new(&json),
                None => Ok(reply),
            };
        }
        if let Some(id) =
            reply.json().parse::<Members>()?.get("task").and_then(|it| text_of(it, ID))
        {
            self.tasks.lock().add(&id, cx);
        }
        Ok(reply)
    }

    pub(super) fn with_task_prefixed(&self, task: &RawJson) -> Option<RawJson> {
        with(task, ID, &self.prefixed(&text_of(task, ID)?)).ok()
    }
}

impl Merged {
    pub(super) async fn pass_to_task(
        &self,
        request: Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        if !request.method().as_str().starts_with("tasks/") {
            return Err(Error::method_not_found(request.method()));
        }
        let id = request.raw_params().and_then(|params| text_of(&params, ID)).unwrap_or_default();
        let unknown = || {
            Error::invalid_params(format!("The task {} is unknown, or has expired", Quoted(&id)))
        };
        if cx.protocol_version().is_modern() {
            let (part, own) = self.split(&id, cx).ok_or_else(unknown)?;
            let reply = part.call(with_param(&request, ID, own)?, cx).await?;
            let reply = self.with_own_links(reply, &part, &request, cx).await?;
            return part.with_task_noted(reply, cx);
        }
        let part = self.parts(cx).into_iter().find(|part| part.tasks.lock().has(&id, cx));
        let part = part.ok_or_else(unknown)?;
        let reply = part.call(request.clone(), cx).await?;
        self.with_own_links(reply, &part, &request, cx).await
    }
}
