//! The headers and statuses of revision 2026-07-28.

use mcp_core::{Change, Endpoint, EndpointConfig, ProtocolVersion};
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, ResponseMode, StreamableHttp};

use crate::serve;

#[tokio::test]
async fn headers_must_say_what_the_body_says() {
    let client = serve(HttpConfig::new()).speaking(MODERN).await;
    let post = || client.post(echo(5, "a"));
    for (outbound, cause) in [
        (post().without("mcp-protocol-version"), "MCP-Protocol-Version is missing"),
        (post().header("mcp-protocol-version", LEGACY), "MCP-Protocol-Version"),
        (post().without("mcp-method"), "Mcp-Method is missing"),
        (post().header("mcp-method", "Tools/Call"), "Tools/Call"),
        (post().without("mcp-name"), "Mcp-Name is missing"),
        (post().header("mcp-name", "sleep"), "sleep"),
        (post().header("mcp-name", "écho"), "ASCII"),
        (post().header("mcp-name", "=?base64?ZWNobw?="), "Base64"),
        (post().header("mcp-name", "=?BASE64?ZWNobw==?="), "Mcp-Name"),
    ] {
        assert_eq!(outbound.send().await.assert_refused(400, -32020, cause).await["id"], 5);
    }
    for name in ["=?base64?ZWNobw==?=", "  echo\t"] {
        assert_eq!(text(&post().header("mcp-name", name).send().await.response().await), "a");
    }
}

#[tokio::test]
async fn errors_have_the_status_that_the_revision_gives_them() {
    let client = serve(HttpConfig::new());
    let unknown = with_meta(modern(echo(1, "")), VERSION_KEY, "2099-01-01");
    let response =
        client.post(unknown).send().await.assert_refused(400, -32022, "2099-01-01").await;
    assert_eq!(response["error"]["data"]["supported"][0], MODERN);
    let bare = client.post(echo(1, "")).header("mcp-protocol-version", MODERN);
    bare.send().await.assert_refused(400, -32602, VERSION_KEY).await;
    for method in ["no/such", "ping", "initialize"] {
        client
            .post(modern(request(1, method, json!({}))))
            .send()
            .await
            .assert_refused(404, -32601, method)
            .await;
    }
}

#[tokio::test]
async fn modern_traffic_has_no_session() {
    let client = serve(HttpConfig::new())
        .with("mcp-session-id", "stale")
        .with("mcp-protocol-version", MODERN);
    let answer = client.post(modern(echo(1, "a"))).send().await;
    assert_eq!((answer.status, answer.header("mcp-session-id")), (200, None));
    assert_eq!(client.post(notification("any/thing", json!({}))).send().await.status, 202);
    for method in ["GET", "DELETE", "PUT"] {
        let answer = client.request(method).send().await;
        assert_eq!((answer.status, answer.header("allow")), (405, Some("POST")));
    }
}

#[tokio::test]
async fn a_modern_only_server_tells_legacy_clients_what_it_speaks() {
    let config = EndpointConfig::new().protocols([ProtocolVersion::V2026_07_28]);
    let endpoint = Endpoint::with_config(sample::server(), config).unwrap();
    let client = Http::to_service(StreamableHttp::new(endpoint, HttpConfig::new()).unwrap());
    for request in [initialize(LEGACY, json!({})), echo(1, "")] {
        client.post(request).send().await.assert_refused(400, -32022, MODERN).await;
    }
    assert_eq!(client.get().await.status, 405);
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "the type is here for its schema")]
struct Routed {
    #[schemars(extend("x-mcp-header" = "Region"))]
    region: Option<String>,
    inner: Option<Shard>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "the type is here for its schema")]
struct Shard {
    #[schemars(extend("x-mcp-header" = "Shard"))]
    shard: i64,
}

#[tokio::test]
async fn marked_arguments_must_be_mirrored_by_modern_clients() {
    let server = Http::to(
        sample::server().tool("routed", "", |_, _: Routed| async { "ran" }),
        HttpConfig::new(),
    );
    let client = server.speaking(MODERN).await;
    for (arguments, header, is_right) in [
        (json!({"region": "eu"}), Some(("mcp-param-region", "eu")), true),
        (json!({"region": " é"}), Some(("MCP-PARAM-REGION", "=?base64?IMOp?=")), true),
        (json!({"region": null}), None, true),
        (json!({"inner": {"shard": 42}}), Some(("mcp-param-shard", "42.0")), true),
        (json!({}), Some(("mcp-param-unknown", "x")), true),
        (json!({"region": "eu"}), None, false),
        (json!({"region": "eu"}), Some(("mcp-param-region", "EU")), false),
        (json!({}), Some(("mcp-param-region", "eu")), false),
        (json!({"inner": {"shard": 42}}), Some(("mcp-param-shard", "43")), false),
        (
            json!({"inner": {"shard": (1_i64 << 53) + 1}}),
            Some(("mcp-param-shard", "9007199254740992")),
            false,
        ),
    ] {
        let post = client.post(call(1, "routed", arguments));
        let answer = header
            .into_iter()
            .fold(post, |post, (name, value)| post.header(name, value))
            .send()
            .await;
        if is_right {
            assert_eq!(text(&answer.response().await), "ran", "{header:?}")
        } else {
            drop(answer.assert_refused(400, -32020, "Mcp-Param-").await)
        }
    }
    assert_error(&client.call(call(1, "routed", json!({"inner": [42]}))).await, -32602, "object");
    assert_eq!(
        text(&server.speaking(LEGACY).await.call(call(1, "routed", json!({"region": "eu"}))).await),
        "ran"
    );
}

#[tokio::test]
async fn a_listener_gets_a_stream_even_from_a_json_server_and_a_result_at_shutdown() {
    let server = sample::server();
    let config = HttpConfig::new().response_mode(ResponseMode::Json);
    let endpoint = Endpoint::new(server.clone()).unwrap();
    let client = Http::to_service(StreamableHttp::new(endpoint.clone(), config).unwrap())
        .speaking(MODERN)
        .await;
    let listen = || {
        client.post(request(
            7,
            "subscriptions/listen",
            json!({"notifications": {"toolsListChanged": true}}),
        ))
    };
    listen()
        .header("accept", "application/json")
        .send()
        .await
        .assert_refused(406, -32600, "text/event-stream")
        .await;

    let mut stream = listen().send().await;
    assert_eq!(stream.next().await["method"], "notifications/subscriptions/acknowledged");
    server.announce(Change::Tools);
    let (id, change) = stream.numbered().await.unwrap();
    assert_eq!((id, &change["method"]), (None, &json!("notifications/tools/list_changed")));
    endpoint.shutdown().await;
    assert_eq!(
        stream.response().await["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        7
    );
}
