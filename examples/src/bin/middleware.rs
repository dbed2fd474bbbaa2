//! Middleware around a server, a method of one's own, and the extension that declares it.
//!
//! The middleware counts the calls of each tool, and has the user confirm any tool whose name
//! starts with `delete_`. The method `com.example/stats` returns the counts.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use mcp_transports::{
    Context, Error, Handler, Method, Reply, Request, Server,
    ask::Form,
    protocol::{CallToolResult, JsonObject},
};
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
struct Stats {
    calls: BTreeMap<String, u64>,
}

async fn confirm_deletes(
    request: Request,
    cx: Context,
    next: Arc<dyn Handler>,
) -> Result<Reply, Error> {
    if *request.method() == Method::TOOLS_CALL
        && let Some(tool) = request.name().filter(|name| name.starts_with("delete_"))
        && cx.ask("allow", Form::<()>::new(format!("Allow {tool}?"))).await?.accepted().is_none()
    {
        return Reply::new(&CallToolResult::error("The user did not allow this."));
    }
    next.call(request, cx).await
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let stats = Arc::new(Mutex::new(Stats::default()));
    let handler = Server::new("guarded", "1.0.0")
        .state(stats.clone())
        .tool("delete_drafts", "Delete all drafts", |_, ()| async { "deleted" })
        .declare_extension("com.example/stats", JsonObject::new())
        .method("com.example/stats", |cx, ()| async move {
            Ok(cx.state::<Arc<Mutex<Stats>>>()?.lock().expect("no panic holds this lock").clone())
        })
        .around(move |request, cx, next| {
            let stats = stats.clone();
            async move {
                let tool = request
                    .name()
                    .filter(|_| *request.method() == Method::TOOLS_CALL)
                    .map(String::from);
                // An unknown tool fails here, so a caller cannot fill the table with names.
                let reply = next.call(request, cx).await?;
                if let Some(tool) = tool {
                    *stats
                        .lock()
                        .expect("no panic holds this lock")
                        .calls
                        .entry(tool)
                        .or_default() += 1;
                }
                Ok(reply)
            }
        })
        .around(confirm_deletes);
    mcp_transports::serve(handler).await
}
