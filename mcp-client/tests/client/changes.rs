//! One stream of changes for both eras.

use futures::StreamExt;
use mcp_core::{Change, protocol::Resource};
use mcp_test_support::*;
use mcp_transports::ClientConfig;

use crate::{Script, answer, connect, expect, pinned, welcome};

fn updated() -> Change {
    Change::Resource("a:1".into())
}

#[tokio::test]
async fn lists_and_subscribed_resources_are_followed_until_the_client_closes() {
    for revision in REVISIONS {
        let server = sample::server().resource(Resource::new("a:1", "one"), |_| async { "" });
        let client = connect(server.clone(), pinned(revision)).await;
        let mut changes = client.changes().await.unwrap();
        client.subscribe("a:1").await.unwrap();
        server.announce(updated());
        assert_eq!(within(changes.next()).await, Some(updated()));

        client.unsubscribe("a:1").await.unwrap();
        client.list_tools().await.unwrap();
        server.announce(updated());
        server.announce(Change::Tools);
        assert_eq!(within(changes.next()).await, Some(Change::Tools));
        client.close().await.unwrap();
        assert_eq!(within(changes.next()).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_subscription_is_restored_unasked_and_all_is_reported_as_changed() {
    let (mut script, client, mut wire) = Script::legacy(ClientConfig::new()).await;
    let changes = client.changes().await.unwrap();
    tokio::join!(client.subscribe("a:1"), answer(&mut wire, "resources/subscribe", json!({})))
        .0
        .unwrap();
    drop(wire);

    let mut wire = script.accept().await;
    welcome(&mut wire).await;
    assert_eq!(answer(&mut wire, "resources/subscribe", json!({})).await["params"]["uri"], "a:1");
    let reported: Vec<_> = within(changes.take(4).collect()).await;
    assert_eq!(reported, [Change::Tools, Change::Prompts, Change::Resources, updated()]);
}

#[tokio::test(start_paused = true)]
async fn a_modern_listener_that_the_server_ends_is_opened_again() {
    let mut script = Script::start(ClientConfig::new());
    let mut wire = script.accept().await;
    answer(&mut wire, "server/discover", discovered()).await;
    let client = script.outcome().await.unwrap();
    let mut acknowledge = async |then_end| {
        let listen = expect(&mut wire, "subscriptions/listen").await;
        assert_eq!(listen["params"]["notifications"], json!({"toolsListChanged": true}));
        wire.send(notification("notifications/subscriptions/acknowledged", json!({}))).await;
        if then_end {
            wire.send(response(&listen, json!({}))).await;
        }
    };
    let mut changes = tokio::join!(client.changes(), acknowledge(true)).0.unwrap();
    acknowledge(false).await;
    assert_eq!(within(changes.next()).await, Some(Change::Tools));
}
