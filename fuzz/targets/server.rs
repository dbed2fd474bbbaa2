//! A server with one of everything that parses a caller's text.

use std::time::Duration;

use mcp_core::{
    Context, Endpoint, Error,
    ask::Form,
    protocol::{Progress, Reference, ResourceTemplate},
};
use mcp_transports::{Json, Server};

#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
struct Values {
    #[schemars(extend("x-mcp-header" = "Text"))]
    text: Option<String>,
    #[schemars(extend("x-mcp-header" = "Number"))]
    number: Option<i32>,
    ok: Option<bool>,
}

async fn ask(cx: Context, (): ()) -> Result<Json<Option<Values>>, Error> {
    cx.progress(Progress::new(1)).await;
    Ok(Json(cx.ask("question", Form::<Values>::new("?")).await?.accepted()))
}

pub fn endpoint() -> Endpoint {
    thread_local! {
        static SERVER: Server = Server::new("fuzzed", "1")
            .page_size(1)
            .tool("echo", "", |_, values: Values| async { Json(values) })
            .tool("ask", "", ask)
            .prompt("echo", "", |_, _: Values| async { "" })
            .resource_template(ResourceTemplate::new("a:{text}/{number}{?ok}", "a"), |_, _: Values| async { "" })
            .completion(Reference::prompt("echo"), "text", |_, _| async { Ok(Vec::new()) });
    }
    Endpoint::new(SERVER.with(Server::clone)).unwrap()
}

/// Runs with paused time, for longer than any timeout but a session's.
pub fn run(case: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let limited = async { tokio::time::timeout(Duration::from_secs(7200), case).await };
    runtime.enable_time().start_paused(true).build().unwrap().block_on(limited).expect("it hangs");
}
