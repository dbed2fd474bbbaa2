//! Servers that take their time, and users who do.

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use futures::StreamExt;
use mcp_core::{
    Change, Context, ErrorCode, ErrorKind, Method, Reply, ask::Link, protocol::ElicitAction,
};
use mcp_transports::Server;
use tokio::time::{Instant, sleep};

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_slow_server_that_accepts_both_openings_is_legacy() {
    let mut script = Script::start(ClientConfig::new());
    let mut wire = script.accept().await;
    sleep(Duration::from_secs(5)).await;
    answer(&mut wire, "server/discover", discovered()).await;
    sleep(Duration::from_secs(1)).await;
    welcome(&mut wire).await;
    assert_eq!(script.outcome().await.unwrap().protocol_version().as_str(), LEGACY);
}

#[tokio::test(start_paused = true)]
async fn it_is_started_again_for_a_caller_that_prefers_the_modern_era() {
    let mut script = Script::start(ClientConfig::new().prefer(MODERN.parse().unwrap()));
    let mut wire = script.accept().await;
    sleep(Duration::from_secs(5)).await;
    answer(&mut wire, "server/discover", discovered()).await;
    welcome(&mut wire).await;
    let mut wire = script.accept().await;
    sleep(Duration::from_secs(5)).await;
    answer(&mut wire, "server/discover", discovered()).await;
    assert_eq!(script.outcome().await.unwrap().protocol_version().as_str(), MODERN);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_reads_nothing_while_it_works_is_not_cut_off() {
    let (_, client, mut wire) =
        Script::legacy(ClientConfig::new().timeout(Duration::from_secs(600))).await;
    let large =
        tokio::spawn(client.call_tool("large", json!({"text": "x".repeat(1 << 20)})).into_future());
    sleep(Duration::from_secs(300)).await;
    answer(&mut wire, "tools/call", saying("read")).await;
    assert_eq!(large.await.unwrap().unwrap().text(), "read");
}

fn opening_links(revision: &str, action: ElicitAction) -> (ClientConfig, Arc<AtomicU32>) {
    let shown = Arc::new(AtomicU32::new(0));
    let counter = shown.clone();
    let config = pinned(revision).on_link(move |_| {
        counter.fetch_add(1, SeqCst);
        async move { Ok(action) }
    });
    (config, shown)
}

#[tokio::test(start_paused = true)]
async fn the_user_has_minutes_on_a_page_and_is_shown_its_link_once() {
    for (revision, takes, is_done) in
        [(MODERN, 300, true), (LEGACY, 300, true), (MODERN, 900, false), (LEGACY, 900, false)]
    {
        let done = Instant::now() + Duration::from_secs(takes);
        let server = sample::server().around(move |request, cx, next| async move {
            if *request.method() == Method::TOOLS_CALL {
                if request.params::<Value>()?["requestState"].is_null() {
                    cx.ask("pay", Link::new("Pay", "https://pay.example")).await?;
                }
                if Instant::now() < done {
                    return Reply::new(
                        &json!({"resultType": "input_required", "requestState": "not yet"}),
                    );
                }
            }
            next.call(request, cx).await
        });
        let (config, shown) = opening_links(revision, ElicitAction::Accept);
        // A legacy client sees only a call that takes long.
        let config =
            if revision == LEGACY { config.timeout(Duration::from_secs(3600)) } else { config };
        let outcome =
            connect(server, config).await.call_tool("echo", json!({"text": "paid"})).await;
        assert_eq!((outcome.is_ok(), shown.load(SeqCst)), (is_done, 1), "{revision}: {outcome:?}");
    }
}

/// Fails with -32042 until `done`, as a server of 2025-11-25 does.
fn needing_a_visit(done: Instant) -> Server {
    Server::new("s", "1").tool("t", "", move |_: Context, ()| async move {
        let link = json!({"mode": "url", "elicitationId": "1", "message": "Log in", "url": "https://login.example"});
        let error = Error::protocol(ErrorCode::new(-32042), "Log in first").with_data(&json!({"elicitations": [link]}));
        if Instant::now() < done { Err(error) } else { Ok("in") }
    })
}

#[tokio::test(start_paused = true)]
async fn a_modern_caller_gets_the_links_of_error_32042_and_never_the_code() {
    let soon = || needing_a_visit(Instant::now() + Duration::from_secs(100));
    let (config, shown) = opening_links(MODERN, ElicitAction::Accept);
    assert_eq!(
        connect(soon(), config.clone()).await.call_tool("t", ()).await.unwrap().text(),
        "in"
    );
    let relayed = connect(relay(soon(), LEGACY).0, config).await;
    assert_eq!(
        (relayed.call_tool("t", ()).await.unwrap().text(), shown.load(SeqCst)),
        ("in".into(), 2)
    );

    let declining = opening_links(MODERN, ElicitAction::Decline).0;
    for (config, code) in [(declining, -32600), (pinned(MODERN), -32021), (pinned(LEGACY), -32042)]
    {
        let outcome = connect(soon(), config).await.call_tool("t", ()).await;
        assert_eq!(assert_fails(outcome, ErrorKind::Peer, &["Log in first"]).code().get(), code);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_fails_if_it_is_not_acknowledged_and_is_renewed_if_it_is_cancelled() {
    let mut script = Script::start(ClientConfig::new());
    let mut wire = script.accept().await;
    answer(&mut wire, "server/discover", discovered()).await;
    let client = script.outcome().await.unwrap();
    let acknowledge = async |wire: &mut Wire| loop {
        let listen = wire.next().await;
        if listen["method"] == "subscriptions/listen" {
            let agreed = json!({"notifications": {"toolsListChanged": true}});
            wire.send(notification("notifications/subscriptions/acknowledged", agreed)).await;
            return listen["id"].clone();
        }
    };
    let refused = tokio::join!(client.subscribe("a:1"), acknowledge(&mut wire)).0;
    assert_fails(refused, ErrorKind::Protocol, &["did not agree", "a:1"]);

    let (changes, id) = tokio::join!(client.changes(), acknowledge(&mut wire));
    wire.send(cancel(id)).await;
    acknowledge(&mut wire).await;
    assert_eq!(within(changes.unwrap().next()).await, Some(Change::Tools));
}
