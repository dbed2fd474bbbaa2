//! Change notifications in both eras.

use mcp_core::{
    Change, Endpoint, EndpointConfig,
    protocol::{Prompt, Resource, Tool},
};
use mcp_test_support::*;
use mcp_transports::Server;

const ID: &str = "io.modelcontextprotocol/subscriptionId";

fn server() -> Server {
    sample::server().resource(Resource::new("a:1", "one"), |_| async { "" })
}

fn listen(id: &str, filter: Value) -> Value {
    request(id, "subscriptions/listen", json!({"notifications": filter}))
}

fn about(method: &str, uri: &str) -> Value {
    request(1, method, json!({"uri": uri}))
}

fn updated(uri: &str) -> Change {
    Change::Resource(uri.into())
}

#[tokio::test]
async fn a_modern_listener_gets_what_it_asked_for_under_its_id() {
    let server = server();
    let mut wire = Wire::to(server.clone()).await.speaking(MODERN).await;
    let filter = json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": false, "resourceSubscriptions": ["a:1"]});
    let agreed = json!({"notifications": {"toolsListChanged": true, "resourceSubscriptions": ["a:1"]}, "_meta": {ID: "x"}});
    assert_eq!(
        wire.call(listen("x", filter)).await,
        notification("notifications/subscriptions/acknowledged", agreed)
    );

    for change in [Change::Resources, updated("a:2"), Change::Tools, updated("a:1")] {
        server.announce(change);
    }
    assert_eq!(
        wire.next().await,
        notification("notifications/tools/list_changed", json!({"_meta": {ID: "x"}}))
    );
    assert_eq!(
        wire.next().await,
        notification("notifications/resources/updated", json!({"uri": "a:1", "_meta": {ID: "x"}}))
    );

    wire.send(cancel("x")).await;
    wire.assert_quiet().await;
    server.announce(Change::Tools);
    wire.assert_quiet().await;
}

#[tokio::test]
async fn a_listener_is_ended_with_a_result_and_does_not_hold_up_the_end() {
    let mut wire = Wire::to(server()).await.speaking(MODERN).await;
    wire.send(listen("x", json!({}))).await;
    let heard = wire.finish().await;
    assert_eq!(
        (heard.len(), &heard[1]["result"]),
        (2, &json!({"resultType": "complete", "_meta": {ID: "x"}}))
    );
}

#[tokio::test]
async fn a_legacy_client_hears_of_lists_and_of_the_resources_that_it_follows() {
    for revision in &REVISIONS[..4] {
        let server = server().expecting(Change::Prompts);
        let mut wire = Wire::to(server.clone()).await.speaking(revision).await;
        server.add_tool(Tool::new("new"), |_, ()| async { "fresh" }).unwrap();
        assert_eq!(
            wire.next().await,
            json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        );
        server.add_prompt(Prompt::new("new"), |_, ()| async { "" }).unwrap();
        assert_eq!(wire.next().await["method"], "notifications/prompts/list_changed");

        for _twice in 0..2 {
            assert_eq!(wire.call(about("resources/subscribe", "a:1")).await["result"], json!({}));
        }
        for change in [updated("a:2"), updated("a:1")] {
            server.announce(change);
        }
        assert_eq!(
            wire.next().await,
            notification("notifications/resources/updated", json!({"uri": "a:1"}))
        );
        assert_eq!(wire.call(about("resources/unsubscribe", "a:1")).await["result"], json!({}));
        server.announce(updated("a:1"));
        assert!(server.remove_resource("a:1") && !server.remove_resource("a:1"));
        assert_eq!(wire.next().await["method"], "notifications/resources/list_changed");
        wire.assert_quiet().await;
    }
}

#[tokio::test]
async fn subscribing_needs_resources_and_listening_the_modern_revision() {
    let mut wire = Wire::to(sample::server()).await.speaking(LEGACY).await;
    assert_error(
        &wire.call(about("resources/subscribe", "a:1")).await,
        -32601,
        "resources/subscribe",
    );
    assert_error(&wire.call(listen("x", json!({}))).await, -32601, "subscriptions/listen");
}

#[tokio::test]
async fn a_slow_listener_holds_up_nobody_and_still_hears_of_every_kind_of_change() {
    let server = server();
    let mut slow = Wire::to(server.clone()).await.speaking(LEGACY).await;
    let mut quick = Wire::to(server.clone()).await.speaking(LEGACY).await;
    for _ in 0..20_000 {
        server.announce(Change::Tools);
        assert_eq!(quick.next().await["method"], "notifications/tools/list_changed");
    }
    server.announce(Change::Resources);
    let mut heard = 0;
    while slow.next().await["method"] == "notifications/tools/list_changed" {
        heard += 1;
    }
    assert!((1..5000).contains(&heard), "{heard} were held for it");
}

#[tokio::test]
async fn listeners_are_limited_and_take_no_calls_place() {
    let config = EndpointConfig::new().max_listeners(2).max_calls(1).max_queued_calls(0);
    let mut wire = Wire::to_endpoint(Endpoint::with_config(server(), config).unwrap())
        .await
        .speaking(LEGACY)
        .await;
    for number in 0..10 {
        let uri = format!("a:{number}");
        assert_eq!(wire.call(about("resources/subscribe", &uri)).await["result"], json!({}));
        assert_error(&wire.call(modern(listen("x", json!({})))).await, -31000, "max_listeners");
        wire.assert_quiet().await;
        wire.call(about("resources/unsubscribe", &uri)).await;
    }
    assert_error(
        &wire.call(modern(listen("x", json!({"resourceSubscriptions": vec!["a:1"; 1001]})))).await,
        -32602,
        "1000",
    );

    let mut wire = Wire::to(server()).await.speaking(LEGACY).await;
    for number in 0..1000 {
        wire.call(about("resources/subscribe", &format!("a:{number}"))).await;
    }
    assert_error(&wire.call(about("resources/subscribe", "a:more")).await, -31000, "1000");
}

#[tokio::test]
async fn a_subscription_that_was_refused_is_refused_again_and_never_taken_for_granted() {
    let endpoint = Endpoint::with_config(server(), EndpointConfig::new().max_listeners(1));
    let mut wire = Wire::to_endpoint(endpoint.unwrap()).await.speaking(LEGACY).await;
    for _ in 0..2 {
        assert_error(
            &wire.call(about("resources/subscribe", "a:1")).await,
            -31000,
            "max_listeners",
        );
        let long = about("resources/subscribe", &"a".repeat(9000));
        assert_error(&wire.call(long).await, -32602, "8192 bytes");
    }
}

#[tokio::test]
async fn among_many_subscriptions_exactly_those_that_are_left_are_told() {
    let server = server();
    let mut wire = Wire::to(server.clone()).await.speaking(LEGACY).await;
    let uris: Vec<_> = (0..200).map(|number| format!("a:{number}")).collect();
    for uri in &uris {
        wire.call(about("resources/subscribe", uri)).await;
    }
    for uri in &uris[..195] {
        wire.call(about("resources/unsubscribe", uri)).await;
        server.announce(updated(uri));
    }
    for uri in &uris[195..] {
        server.announce(updated(uri));
        assert_eq!(wire.next().await["params"]["uri"], **uri);
    }
    wire.assert_quiet().await;
}

#[tokio::test]
async fn a_listener_that_is_far_behind_on_the_parts_of_a_resource_is_told_of_the_whole() {
    let server = server();
    let mut wire = Wire::to(server.clone()).await.speaking(MODERN).await;
    wire.call(listen("x", json!({"resourceSubscriptions": ["a://whole"]}))).await;
    for number in 0..2000 {
        server.announce(updated(&format!("a://whole/{number:01000}")));
    }
    let mut parts = 0;
    while wire.next().await["params"]["uri"] != "a://whole" {
        parts += 1;
    }
    assert!((200..263).contains(&parts), "{parts}");
    wire.assert_quiet().await;
}

#[tokio::test]
async fn short_uris_count_for_the_room_that_they_take() {
    let endpoint = Endpoint::with_config(server(), EndpointConfig::new().max_call_bytes(200_000));
    let mut wire = Wire::to_endpoint(endpoint.unwrap()).await.speaking(MODERN).await;
    let uris: Vec<_> = (0..1000).map(|number| format!("a:{number}")).collect();
    let filter = json!({"resourceSubscriptions": uris});
    assert!(wire.call(listen("x", filter.clone())).await.get("error").is_none());
    assert_error(&wire.call(listen("y", filter)).await, -31000, "max_call_bytes");
}
