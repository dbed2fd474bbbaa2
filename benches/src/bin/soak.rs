//! A million calls and 100,000 sessions, after which memory, tasks and descriptors must be back at
//! their starting level. Both ends are in this process, so a leak in either shows. It needs Linux.

use std::{alloc::System, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::{TryStreamExt, stream};
use mcp_transports::{
    Client, ClientConfig, Context, Endpoint, EndpointConfig, Options, ProtocolVersion, Serve,
    Server, Transport,
    http::{
        HttpConfig,
        client::{HttpClientConfig, Remote, StreamableHttpClient},
    },
    memory::InMemory,
    protocol::Progress,
    sse::LegacySseClient,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{sleep, timeout};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// What tables and pools may have grown by. It is under 3 bytes a session at the usual size.
const SLACK: usize = 256 << 10;
const INITIALIZE: &str =
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}"#;

#[derive(Parser)]
struct Flags {
    /// How many sessions, of ten calls each
    #[arg(long, default_value_t = 100_000)]
    sessions: u32,
}

#[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
struct Work {
    number: u32,
}

/// Call 0 streams, and call 1 never ends, so that it is dropped at the end of its grace period.
async fn work(cx: Context, Work { number }: Work) -> String {
    if number < 2 {
        cx.progress(Progress::new(1)).await;
    }
    if number == 1 {
        std::future::pending::<()>().await;
    }
    number.to_string()
}

/// One session, and beside every tenth one another that is abandoned and must expire.
async fn session(number: u32, remote: &Remote, local: &Endpoint) -> Result<()> {
    if number.is_multiple_of(10) {
        remote.send(http::Method::POST, Default::default(), Some(INITIALIZE.into())).await?;
    }
    let (transport, version): (Box<dyn Transport>, _) = match number % 5 {
        0 => (Box::new(InMemory::new(local.clone())), ProtocolVersion::V2025_11_25),
        1 => (Box::new(LegacySseClient::new(remote.join("/sse")?)), ProtocolVersion::V2024_11_05),
        2 => (Box::new(StreamableHttpClient::new(remote.clone())), ProtocolVersion::V2026_07_28),
        _ => (Box::new(StreamableHttpClient::new(remote.clone())), ProtocolVersion::V2025_11_25),
    };
    let client =
        Client::connect_with(vec![transport], ClientConfig::new().protocol(version)).await?;
    for number in 0..10 {
        let (sender, mut started) = tokio::sync::watch::channel(());
        let call =
            client.call_tool("work", Work { number }).on_progress(move |_| sender.send_replace(()));
        tokio::select! {
            result = call => ensure!(result?.text() == number.to_string(), "a wrong result"),
            _ = started.changed(), if number == 1 => {}
        }
    }
    // The others are just dropped.
    if number.is_multiple_of(2) {
        client.close().await?;
    }
    Ok(())
}

#[derive(Debug)]
struct Level {
    heap_bytes: usize,
    tasks: usize,
    descriptors: usize,
}

/// Runs so many sessions, and waits for all that they left to expire.
async fn soak(sessions: u32, url: &str, local: &Endpoint) -> Result<Level> {
    let remote = Remote::new(url, HttpClientConfig::new().proxy(None))?;
    let numbers = stream::iter((0..sessions).map(Ok));
    let load = numbers.try_for_each_concurrent(32, |number| session(number, &remote, local));
    timeout(Duration::from_secs(1800), load).await??;
    drop(remote);
    sleep(Duration::from_secs(4)).await;
    let heap = ALLOCATOR.stats();
    Ok(Level {
        heap_bytes: heap.bytes_allocated - heap.bytes_deallocated,
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        descriptors: std::fs::read_dir("/proc/self/fd")?.count(),
    })
}

#[tokio::main]
async fn main() -> Result<()> {
    let (Flags { sessions }, server) =
        (Flags::parse(), Server::new("soak", "1.0.0").tool("work", "", work));
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let options = Options::default().listen(address);
    let config = HttpConfig::new().session_idle_timeout(Duration::from_secs(2));
    let settings = EndpointConfig::new().grace_period(Duration::from_secs(1));
    let serve = Serve::new(server.clone()).options(options).http(config).endpoint(settings.clone());
    tokio::spawn(serve.run());
    sleep(Duration::from_secs(1)).await;

    let url = format!("http://{address}/mcp");
    let local = Endpoint::with_config(server, settings)?;
    // The first sessions set up what lasts as long as the process.
    let before = soak(200, &url, &local).await?;
    let after = soak(sessions, &url, &local).await?;
    println!("before: {before:?}\nafter {sessions} sessions of 10 calls: {after:?}");
    ensure!(after.heap_bytes <= before.heap_bytes + SLACK, "memory has leaked");
    ensure!(after.tasks <= before.tasks, "tasks have leaked");
    ensure!(after.descriptors <= before.descriptors, "descriptors have leaked");
    Ok(())
}
