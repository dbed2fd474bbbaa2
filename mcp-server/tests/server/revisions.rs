//! One handler, five revisions.

use mcp_core::{
    Context, Endpoint, EndpointConfig, Error, Handler, RawJson, Reply, Request, async_trait,
};
use mcp_test_support::*;

async fn only(revisions: &[&str]) -> Wire {
    let config =
        EndpointConfig::new().protocols(revisions.iter().map(|revision| revision.parse().unwrap()));
    Wire::to_endpoint(Endpoint::with_config(sample::server(), config).unwrap()).await
}

fn discover() -> Value {
    modern(request(1, "server/discover", json!({})))
}

#[tokio::test]
async fn a_probe_does_not_fix_the_era() {
    let mut wire = Wire::to(sample::server()).await;
    let found = &wire.call(discover()).await["result"];
    assert_eq!(found["supportedVersions"], json!(REVISIONS.iter().rev().collect::<Vec<_>>()));
    assert_eq!(found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "sample");
    assert!(found["capabilities"]["tools"].is_object() && found["ttlMs"].is_u64());

    let mut wire = wire.speaking(LEGACY).await;
    assert_eq!(
        wire.call(echo(2, "a")).await["result"],
        json!({"content": [{"type": "text", "text": "a"}]})
    );
    assert_eq!(
        wire.call(modern(echo(3, "a"))).await["result"],
        json!({
            "resultType": "complete",
            "content": [{"type": "text", "text": "a"}],
            "_meta": {"io.modelcontextprotocol/serverInfo": {"name": "sample", "version": "1.2.3"}},
        })
    );
}

#[tokio::test]
async fn a_request_may_follow_initialize_without_waiting() {
    let mut wire = Wire::to(sample::server()).await;
    wire.write(format!("{}\n{}\n", initialize(LEGACY, json!({})), echo(1, "eager"))).await;
    let responses = wire.finish().await;
    assert_eq!(responses[0]["result"]["serverInfo"], json!({"name": "sample", "version": "1.2.3"}));
    assert_eq!(text(&responses[1]), "eager");
}

#[tokio::test]
async fn initialize_offers_the_newest_legacy_revision_for_any_other() {
    for requested in ["1999-01-01", "2099-01-01", MODERN] {
        let response = only(&REVISIONS).await.call(initialize(requested, json!({}))).await;
        assert_eq!(response["result"]["protocolVersion"], LEGACY);
    }
    let response = only(&["2025-03-26", MODERN]).await.call(initialize(LEGACY, json!({}))).await;
    assert_eq!(response["result"]["protocolVersion"], "2025-03-26");
}

#[tokio::test]
async fn a_request_with_no_revision_is_told_both_ways_to_get_one() {
    let mut wire = Wire::to(sample::server()).await;
    let response = wire.call(echo(1, "a")).await;
    assert_error(&response, -32602, "initialize");
    assert_error(&response, -32602, VERSION_KEY);
    assert_eq!(wire.call(request(2, "ping", json!({}))).await["result"], json!({}));
}

#[tokio::test]
async fn modern_metadata_is_checked() {
    let mut wire = Wire::to(sample::server()).await;
    let response = wire.call(with_meta(discover(), VERSION_KEY, "1900-01-01")).await;
    assert_error(&response, -32022, "1900-01-01");
    assert_eq!(response["error"]["data"]["requested"], "1900-01-01");
    assert_eq!(response["error"]["data"]["supported"][0], MODERN);
    for (key, value) in
        [(VERSION_KEY, json!(5)), (CAPABILITIES_KEY, Value::Null), (CAPABILITIES_KEY, json!([1]))]
    {
        assert_error(&wire.call(with_meta(discover(), key, value)).await, -32602, key);
    }
    for removed in ["initialize", "ping", "logging/setLevel", "resources/subscribe"] {
        assert_error(&wire.call(modern(request(1, removed, json!({})))).await, -32601, removed);
    }
}

#[tokio::test]
async fn a_modern_only_server_names_its_revisions_to_a_legacy_client() {
    assert_error(&only(&[MODERN]).await.call(initialize(LEGACY, json!({}))).await, -32022, MODERN);
}

#[tokio::test]
async fn a_legacy_only_server_answers_a_probe_so_that_the_client_falls_back() {
    let mut wire = only(&[LEGACY]).await;
    assert_error(&wire.call(discover()).await, -32600, LEGACY);
    wire.speaking(LEGACY).await.assert_quiet().await;
}

#[tokio::test]
async fn content_that_a_revision_lacks_arrives_in_a_type_that_it_has() {
    for revision in REVISIONS {
        let mut wire = Wire::to(sample::server()).await.speaking(revision).await;
        let content = wire.call(call(1, "everything", json!({}))).await["result"]["content"].take();
        assert_eq!(content[1], json!({"type": "image", "data": "cG5n", "mimeType": "image/png"}));
        assert_eq!(content[4]["resource"]["text"], "contents");
        match revision {
            "2024-11-05" => assert_eq!(content[2]["resource"]["blob"], "d2F2"),
            _ => assert_eq!(
                (&content[2]["type"], &content[2]["data"]),
                (&json!("audio"), &json!("d2F2"))
            ),
        }
        match revision {
            "2024-11-05" | "2025-03-26" => {
                assert!(content[3]["text"].as_str().unwrap().contains("file:///linked"))
            }
            _ => assert_eq!(content[3]["type"], "resource_link"),
        }
    }
}

#[tokio::test]
async fn structured_output_that_is_no_object_is_only_text_for_legacy_clients() {
    for (revision, structured) in [(LEGACY, Value::Null), (MODERN, json!([1, 2]))] {
        let mut wire = Wire::to(sample::server()).await.speaking(revision).await;
        let tools = wire.call(request(1, "tools/list", json!({}))).await["result"]["tools"].take();
        assert_eq!(tools[3]["outputSchema"]["type"], "object");
        assert_eq!(tools[4].get("outputSchema").is_some(), revision == MODERN);
        let response = wire.call(call(2, "array", json!({}))).await;
        assert_eq!(
            (text(&response), &response["result"]["structuredContent"]),
            ("[1,2]", &structured)
        );
    }
}

#[tokio::test]
async fn structured_output_with_no_text_is_text_for_clients_that_predate_it() {
    let server = mcp_transports::Server::new("s", "1").tool("bare", "", async |_, ()| {
        let count = RawJson::new(&json!({"count": 1})).unwrap();
        mcp_core::protocol::CallToolResult::new(Vec::new()).structured_content(count)
    });
    for revision in ["2024-11-05", "2025-03-26"] {
        let mut wire = Wire::to(server.clone()).await.speaking(revision).await;
        assert_eq!(text(&wire.call(call(1, "bare", json!({}))).await), r#"{"count":1}"#);
    }
}

/// Answers everything with the same JSON.
struct Fixed(&'static str);

#[async_trait]
impl Handler for Fixed {
    async fn call(&self, _: Request, _: Context) -> Result<Reply, Error> {
        Reply::new(&serde_json::from_str::<RawJson>(self.0)?)
    }
}

#[tokio::test]
async fn a_hand_written_result_gets_what_modern_hosts_need_and_keeps_what_it_has() {
    let list = || modern(request(1, "tools/list", json!({})));
    for (written, sent) in [
        (
            "{\r\n \"tools\": [\n]\n}",
            json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": []}),
        ),
        (
            r#"{"tools":[],"ttlMs":5,"cacheScope":null,"_meta":{"a":1}}"#,
            json!({"resultType": "complete", "ttlMs": 5, "cacheScope": "private", "tools": [], "_meta": {"a": 1}}),
        ),
        (r#"{"resultType":"task"}"#, json!({"resultType": "task"})),
    ] {
        assert_eq!(Wire::to(Fixed(written)).await.call(list()).await["result"], sent);
    }
    assert_error(&Wire::to(Fixed("[]")).await.call(list()).await, -32603, "object");
}

#[tokio::test]
async fn legacy_clients_see_no_modern_members() {
    let handler =
        Fixed(r#"{"capabilities":{},"resultType":"complete","ttlMs":5,"cacheScope":"public"}"#);
    let mut wire = Wire::to(handler).await.speaking(LEGACY).await;
    assert_eq!(
        wire.call(request(1, "any/thing", json!({}))).await["result"],
        json!({"capabilities": {}})
    );
}
