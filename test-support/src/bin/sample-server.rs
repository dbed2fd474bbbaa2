//! The tests' sample server as a program, with limits that can be reached quickly.

use std::time::Duration;

use mcp_test_support::sample::{self, Text};
use mcp_transports::{Context, EndpointConfig, Error, Serve, http::HttpConfig, protocol::Progress};

/// Logs two writes, with a wait between them that outlasts the time which a signal leaves over stdio.
async fn transfer(cx: Context, (): ()) {
    cx.progress(Progress::new(1)).await;
    eprintln!("debited");
    tokio::time::sleep(Duration::from_millis(1500)).await;
    eprintln!("credited");
    cx.progress(Progress::new(2)).await;
    eprintln!("went on");
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let server = sample::server().tool(
        "hang",
        "Logs its start, and never ends if its text is a number",
        |cx: Context, args: Text| async move {
            eprintln!("running {} in {}", args.text, std::process::id());
            cx.progress(Progress::new(1)).await;
            if args.text.parse::<u32>().is_ok() {
                std::future::pending::<()>().await;
            }
        },
    );
    Serve::new(server.tool("transfer", "Writes twice", transfer))
        .endpoint(EndpointConfig::new().write_timeout(Duration::from_secs(1)))
        .http(HttpConfig::new().max_sessions(200).read_timeout(Duration::from_secs(1)))
        .run()
        .await
}
