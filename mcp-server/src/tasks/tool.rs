//! What a tool can say about its own call: that it is to become a task, or needs a caller that takes tasks.

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::{Notify, SetOnce};

use super::record::TaskId;
use mcp_core::{Context, Error, ErrorCode, ErrorKind, protocol::ClientCapabilities};

/// What a call that may become a task shares with whatever drives it.
#[derive(Default)]
pub(super) struct CallSlot {
    /// Before the decision, the tool wakes the call's driver with this to ask for a task. Afterwards it tells the
    /// runner that the record has changed.
    pub(super) wake: Notify,
    /// The id of the task that the call has become, `None` if it stays a plain call, or why no task could be made.
    pub(super) decision: SetOnce<Result<Option<TaskId>, Error>>,
}

/// Makes this call a task from here on, and returns the task's id. For a caller without the extension,
/// and while the server is stopping, it returns `None`, and the call goes on as a plain one.
///
/// Questions before it are asked in the call, and those after it through the task. A second call of it
/// returns the same.
///
/// It fails if a limit of [`Tasks`](super::Tasks) is reached or the store is away, and if `Tasks` has no rule
/// for the tool. A tool that ignores the error goes on as a plain call.
///
/// ```
/// use mcp_transports::{Context, Error, Server, tasks::{self, Tasks}};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Export {
///     rows: u64,
/// }
///
/// async fn export(cx: Context, args: Export) -> Result<String, Error> {
///     if args.rows > 10_000 {
///         tasks::start(&cx).await?;
///     }
///     Ok(format!("Exported {} rows", args.rows))
/// }
///
/// let server = Server::new("s", "1").tool("export", "Export the table", export);
/// let handler = Tasks::new(server).on_demand("export");
/// ```
pub async fn start(cx: &Context) -> Result<Option<String>, Error> {
    let Some(slot) = cx.extension::<Arc<CallSlot>>() else {
        if takes_tasks(cx) {
            let message = "This tool cannot become a task: name it with Tasks::on_demand";
            return Err(Error::new(ErrorKind::Config, message));
        }
        return Ok(None);
    };
    if !slot.decision.initialized() {
        slot.wake.notify_one();
    }
    let task = slot.decision.wait().await.clone()?;
    Ok(task.map(|id| id.to_string()))
}

/// Refuses a caller without the extension, with the error that tells it what to declare. It is for
/// the first line of a tool that is too long for any plain call.
pub fn require(cx: &Context) -> Result<(), Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        required_capabilities: ClientCapabilities,
    }
    if cx.extension::<Arc<CallSlot>>().is_some() || takes_tasks(cx) {
        return Ok(());
    }
    let message =
        "This needs the tasks extension of revision 2026-07-28, which the client did not declare";
    let data = Data { required_capabilities: ClientCapabilities::new().with_tasks() };
    Err(Error::protocol(ErrorCode::MISSING_CLIENT_CAPABILITY, message).with_data(&data))
}

/// Whether the caller has declared the tasks extension.
pub(super) fn takes_tasks(cx: &Context) -> bool {
    cx.protocol_version().is_modern() && cx.client_capabilities().has_tasks()
}
