//! Capabilities, pages, cache hints, and lists that change or differ by caller.

use std::time::Duration;

use mcp_core::{
    Endpoint,
    protocol::{CacheScope, Icon, Implementation, Resource, Tool},
};
use mcp_test_support::*;
use mcp_transports::Server;

fn tools(names: &[&str]) -> Server {
    names
        .iter()
        .fold(Server::new("s", "1"), |server, name| server.tool(name, "", |_, ()| async { "ran" }))
}

fn list(cursor: &Value) -> Value {
    request(1, "tools/list", json!({"cursor": cursor}))
}

async fn page(wire: &mut Wire, request: Value) -> (String, Value) {
    let result = &wire.call(request).await["result"];
    let names =
        result["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    (names.collect(), result["nextCursor"].clone())
}

#[tokio::test]
async fn capabilities_follow_from_what_is_registered() {
    let info = Implementation::new("s", "1")
        .title("Shop")
        .icons([Icon::new("https://shop.example/icon.png")]);
    let server = Server::with_info(info)
        .instructions("Be brief")
        .resource(Resource::new("a:1", "one"), |_| async { "" });
    let mut wire = Wire::to(server).await;
    let capabilities =
        json!({"resources": {"listChanged": true, "subscribe": true}, "logging": {}});
    let modern = wire.call(modern(request(1, "server/discover", json!({})))).await["result"].take();
    let legacy = wire.call(initialize(LEGACY, json!({}))).await["result"].take();
    assert_eq!(legacy["serverInfo"], modern["_meta"]["io.modelcontextprotocol/serverInfo"]);
    assert_eq!(
        (&legacy["serverInfo"]["title"], legacy["serverInfo"]["icons"].is_array()),
        (&json!("Shop"), true)
    );
    for result in [modern, legacy] {
        assert_eq!(
            (&result["capabilities"], &result["instructions"]),
            (&capabilities, &json!("Be brief"))
        );
    }
    for method in ["tools/list", "tools/call", "prompts/list", "completion/complete"] {
        assert_error(&wire.call(request(1, method, json!({}))).await, -32601, method);
    }
    assert_eq!(
        wire.call(request(1, "resources/templates/list", json!({}))).await["result"],
        json!({"resourceTemplates": []})
    );
}

#[tokio::test]
async fn pages_keep_their_order_while_the_list_changes_and_a_stale_cursor_is_refused() {
    for revision in REVISIONS {
        let server =
            tools(&["d", "a", "c", "b"]).page_size(2).prompt("a", "", |_, ()| async { "" });
        let replica = tools(&["d", "a", "c", "b"]).page_size(2);
        let mut wire = Wire::to(replica).await.speaking(revision).await;
        let (names, cursor) = page(&mut wire, list(&json!(""))).await;
        assert_eq!(
            (names.as_str(), page(&mut wire, list(&cursor)).await),
            ("da", ("cb".into(), Value::Null))
        );

        assert!(server.remove_tool("d") && server.remove_tool("c"));
        server.add_tool(Tool::new("e"), |_, ()| async {}).unwrap();
        let mut wire = Wire::to(server.clone()).await.speaking(revision).await;
        assert_eq!(page(&mut wire, list(&cursor)).await.0, "be");
        assert_error(
            &wire.call(request(1, "prompts/list", json!({"cursor": cursor}))).await,
            -32602,
            "cursor",
        );

        server.remove_tool("a");
        server.add_tool(Tool::new("a"), |_, ()| async {}).unwrap();
        let mut wire = Wire::to(server).await.speaking(revision).await;
        for stale in [cursor, json!("nonsense"), json!(5)] {
            assert_error(&wire.call(list(&stale)).await, -32602, "cursor");
        }
    }
}

#[tokio::test]
async fn a_tool_can_add_and_remove_tools() {
    let server = Server::new("s", "1").tool("swap", "", |cx, ()| async move {
        let server = cx.server()?;
        server.remove_tool("swap");
        server.add_tool(Tool::new("next"), |_, ()| async { "new" })
    });
    let mut wire = Wire::to(server.clone()).await.speaking(MODERN).await;
    wire.call(call(1, "swap", json!({}))).await;
    assert_eq!(text(&wire.call(call(2, "next", json!({}))).await), "new");
    assert_error(&wire.call(call(3, "swap", json!({}))).await, -32602, "Unknown tool");
    assert!(
        server
            .add_tool(Tool::new("next"), |_, ()| async {})
            .unwrap_err()
            .to_string()
            .contains("\"next\"")
    );
}

#[tokio::test]
async fn a_hidden_tool_does_not_exist_for_its_caller() {
    let server = tools(&["a", "admin", "b"])
        .cache_lists(Duration::from_secs(60), CacheScope::Public)
        .filter_tools(|cx, tool| tool.name != "admin" || cx.meta("admin") == Some(true))
        .filter_tools(|_, tool| tool.name != "b");
    let mut wire = Wire::to(server).await.speaking(MODERN).await;
    assert_eq!(page(&mut wire, list(&Value::Null)).await.0, "a");
    assert_eq!(page(&mut wire, with_meta(list(&Value::Null), "admin", true)).await.0, "aadmin");
    assert_error(&wire.call(call(1, "admin", json!({}))).await, -32602, "Unknown tool \"admin\"");
    assert_eq!(
        text(&wire.call(with_meta(call(1, "admin", json!({})), "admin", true)).await),
        "ran"
    );

    for (method, scope) in [("tools/list", "private"), ("server/discover", "public")] {
        let result = &wire.call(request(1, method, json!({}))).await["result"];
        assert_eq!((&result["ttlMs"], &result["cacheScope"]), (&json!(60_000), &json!(scope)));
    }
}

fn with_schema(schema: Value) -> Server {
    Server::new("s", "1").tool_with(
        Tool::new("t").input_schema(schema),
        |_, args: Value| async move { args.to_string() },
    )
}

#[cfg(feature = "validate")]
#[tokio::test]
async fn a_schema_known_only_at_run_time_is_listed_as_given_and_enforced() {
    let schema = json!({"type": "object", "$defs": {"n": {"enum": [1, 2]}}, "properties": {"n": {"$ref": "#/$defs/n"}}, "additionalProperties": false});
    let mut wire = Wire::to(with_schema(schema.clone())).await.speaking(MODERN).await;
    assert_eq!(wire.call(list(&Value::Null)).await["result"]["tools"][0]["inputSchema"], schema);
    assert_eq!(text(&wire.call(call(1, "t", json!({"n": 2}))).await), r#"{"n":2}"#);
    assert_tool_error(&wire.call(call(1, "t", json!({"n": 3}))).await, "n: 3");
    assert_tool_error(&wire.call(call(1, "t", json!({"m": 1}))).await, "'m'");
}

#[cfg(feature = "validate")]
#[test]
fn a_bad_schema_stops_start_up() {
    let marked = |kind, name| json!({"type": kind, "x-mcp-header": name});
    for (properties, cause) in [
        (json!({"a": {"$ref": "https://schemas.example/a"}}), "bad input schema"),
        (json!({"a": {"type": "text"}}), "bad input schema"),
        (json!({"a": marked("number", "A")}), "not a string"),
        (json!({"a": marked("string", "A B")}), "no header name"),
        (json!({"a": marked("string", "A"), "b": marked("boolean", "a")}), "twice"),
        (json!({"a": {"type": "array", "items": marked("string", "A")}}), "plain property"),
    ] {
        let message =
            Endpoint::new(with_schema(json!({"properties": properties}))).unwrap_err().to_string();
        assert!(message.contains("\"t\"") && message.contains(cause), "{message}");
    }
}

#[cfg(not(feature = "validate"))]
#[test]
fn a_schema_that_would_not_be_enforced_stops_start_up() {
    assert!(Endpoint::new(with_schema(json!({}))).unwrap_err().to_string().contains("validate"));
}
