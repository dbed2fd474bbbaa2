//! Waiting for a server's task on behalf of a caller that has no tasks.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    Relay,
    connection::Connection,
    forward::Forwarded,
    pool::{Lease, Usage},
    translate::{self, Params},
};
use mcp_core::{
    CallOptions, Context, Error, ErrorCode, ErrorKind, Method, Reply, Request,
    protocol::{ClientCapabilities, Task},
    schema::waiting::{CANCEL_TIMEOUT, Waiting},
};

/// Whether the relay takes a task in the place of this call's caller.
pub(super) fn stands_in(method: &Method, connection: &Connection, cx: &Context) -> bool {
    *method == Method::TOOLS_CALL
        && connection.serves_tasks()
        && !(cx.protocol_version().is_modern() && cx.client_capabilities().has_tasks())
}

/// Whether this call could be a task, had its caller not kept its legacy revision.
pub(super) fn is_out_of_reach(method: &Method, connection: &Connection, cx: &Context) -> bool {
    *method == Method::TOOLS_CALL && !cx.protocol_version().is_modern() && !connection.is_modern()
}

/// Whether this is a server's refusal to run a call except as a task.
pub(super) fn are_required(refusal: &Error) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        required_capabilities: ClientCapabilities,
    }
    let data = refusal.data().and_then(|data| data.parse::<Data>().ok());
    refusal.code() == ErrorCode::MISSING_CLIENT_CAPABILITY
        && data.is_some_and(|data| data.required_capabilities.has_tasks())
}

impl Connection {
    /// Cancels a task that is still waited for. One that cannot be reached ends with its time to live.
    fn give_up(&self, id: &str) {
        if self.awaited.lock().remove(id) {
            tokio::spawn(timeout(CANCEL_TIMEOUT, self.client.cancel_task(id)));
        }
    }

    /// Their callers never had their ids, so nobody else could.
    pub(super) fn give_up_tasks(&self) {
        let ids = self.awaited.lock().clone();
        ids.iter().for_each(|id| self.give_up(id));
    }
}

/// Cancels a task whose call is given up.
struct Unfinished {
    connection: Arc<Connection>,
    id: String,
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if tokio::runtime::Handle::try_current().is_ok() {
            self.connection.give_up(&self.id);
        }
    }
}

impl Relay {
    /// Makes a legacy caller's call again where it can be a task. With no such place the `refusal` stands.
    pub(super) async fn pass_as_modern(
        &self,
        params: &Params,
        refusal: Error,
        cx: &Context,
    ) -> Result<Reply, Error> {
        // Its own connection must not make room for the other.
        let _own = self.lease(&self.need(cx, Usage::Listening), cx).await?;
        let lease = self.lease(&self.modern_need(cx), cx).await?;
        if !lease.connection.serves_tasks() {
            return Err(refusal);
        }
        self.finish(Forwarded::start(lease, params.clone(), cx).await?, params, cx).await
    }

    /// The task's result, once the caller has answered its questions.
    pub(super) async fn await_task(
        &self,
        task: Task,
        lease: &Lease,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let mut waiting = Waiting::after(&task);
        let (connection, id) = (&*lease.connection, task.task_id.clone());
        let (client, failure) = (&connection.client, |error| self.failure(error, connection, cx));
        connection.awaited.lock().insert(id.clone());
        let unfinished = Unfinished { connection: lease.connection.clone(), id };
        let mut states = pin!(client.follow_task(task));
        while let Some(task) = states.next().await.transpose().map_err(failure)? {
            if let Some(progress) = waiting.progress(&task) {
                cx.progress(progress).await;
            }
            if let Some(outcome) = task.outcome() {
                connection.awaited.lock().remove(&unfinished.id);
                let result = outcome.map_err(|error| match error.kind() {
                    ErrorKind::Peer => failure(error),
                    _ => Error::other(error.to_string()),
                })?;
                let reply =
                    translate::result(Reply::new(&result)?, &Method::TOOLS_CALL, connection, cx)?;
                return Ok(reply.in_revision(connection.revision()));
            }
            let update = async |params| {
                let request = Request::new(Method::TASKS_UPDATE, &params)?;
                Ok(client.send(&request, CallOptions::new()).await?.json().clone())
            };
            let questions = waiting.questions(&task);
            if !questions.is_empty() {
                waiting.answer(self.unless_closed(cx.ask_all(questions)).await?);
            }
            waiting.send_answers(&task, update).await.map_err(failure)?;
        }
        Err(Error::other("The task has ended with no outcome"))
    }
}
