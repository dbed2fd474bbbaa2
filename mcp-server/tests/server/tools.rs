//! Typed tools.

use mcp_core::{
    BoxError, Context, Endpoint, Error, ErrorCode, ErrorKind,
    protocol::{Tool, ToolAnnotations},
};
use mcp_test_support::*;
use mcp_transports::Server;

#[tokio::test]
async fn wrong_arguments_get_the_error_of_the_callers_revision() {
    // serde_json words these by its features.
    let no_text = format!("text: {}", serde_json::from_value::<String>(json!(5)).unwrap_err());
    let negative = format!("to: {}", serde_json::from_value::<u32>(json!(-1)).unwrap_err());
    for revision in REVISIONS {
        let mut wire = Wire::to(sample::server()).await.speaking(revision).await;
        for (tool, arguments, cause) in [
            ("echo", json!({}), "missing field `text`"),
            ("echo", json!({"text": 5}), &no_text),
            ("count", json!({"to": -1}), &negative),
            ("count", json!({"to": 1.5}), "to: invalid"),
            ("count", json!({"to": "x".repeat(100_000)}), "expected u32"),
        ] {
            let response = wire.call(call(1, tool, arguments)).await;
            assert!(response.to_string().len() < 2000);
            if revision >= LEGACY {
                assert_tool_error(&response, cause)
            } else {
                assert_error(&response, -32602, cause)
            }
        }
        assert_error(&wire.call(call(1, "nope", json!({}))).await, -32602, "Unknown tool \"nope\"");
        assert_error(&wire.call(call(1, "echo", json!(["a"]))).await, -32602, "arguments");
        assert_error(&wire.call(request(1, "tools/call", json!({}))).await, -32602, "name");
    }
}

#[tokio::test]
async fn a_panic_fails_its_own_call_only() {
    let mut wire = Wire::to(sample::server()).await.speaking(MODERN).await;
    wire.send(call(1, "sleep", json!({"ms": 50}))).await;
    wire.send(call(2, "panic", json!({}))).await;
    let mut responses = wire.finish().await;
    responses.sort_by_key(|response| response["id"].as_i64());
    assert_eq!(text(&responses[0]), "slept");
    assert_error(&responses[1], -32603, "\"panic\" panicked");
    assert!(!responses[1].to_string().contains("secret"));
}

#[tokio::test]
async fn any_error_type_is_a_failure_that_the_model_reads() {
    let server = sample::server()
        .tool("anyhow", "", |_, ()| async { anyhow::Result::<()>::Err(anyhow::anyhow!("no luck")) })
        .tool("boxed", "", |_, ()| async { Ok::<_, BoxError>("x".parse::<u8>()?.to_string()) })
        .tool("state", "", |cx: Context, ()| async move { cx.state::<String>().cloned() })
        .tool("refuse", "", |_, ()| async {
            Err::<(), _>(Error::protocol(ErrorCode::new(7), "refused").with_data(&[1]))
        });
    let mut wire = Wire::to(server).await.speaking(MODERN).await;
    for (tool, cause) in [
        ("fail", "disk is full"),
        ("anyhow", "no luck"),
        ("boxed", "invalid digit"),
        ("state", "Server::state"),
    ] {
        assert_tool_error(&wire.call(call(1, tool, json!({}))).await, cause);
    }
    let error = json!({"code": 7, "message": "refused", "data": [1]});
    assert_eq!(wire.call(call(1, "refuse", json!({}))).await["error"], error);
}

#[tokio::test]
async fn structured_output_is_also_text() {
    let mut wire = Wire::to(sample::server()).await.speaking(LEGACY).await;
    let response = wire.call(call(1, "object", json!({"text": "a"}))).await;
    assert_eq!(response["result"]["structuredContent"], json!({"text": "a"}));
    assert_eq!(text(&response), r#"{"text":"a"}"#);
}

#[tokio::test]
async fn a_tool_is_listed_as_it_was_described() {
    let tool =
        Tool::new("wipe").title("Wipe").annotations(ToolAnnotations::new().destructive_hint(true));
    let mut wire = Wire::to(Server::new("s", "1").tool_with(tool, |_, ()| async {}))
        .await
        .speaking(LEGACY)
        .await;
    assert_eq!(
        wire.call(request(1, "tools/list", json!({}))).await["result"]["tools"],
        json!([{
            "name": "wipe",
            "title": "Wipe",
            "inputSchema": {"type": "object", "properties": {}},
            "annotations": {"destructiveHint": true},
        }])
    );
    assert_eq!(
        wire.call(call(2, "wipe", json!({"ignored": 1}))).await["result"],
        json!({"content": []})
    );
}

#[tokio::test]
async fn the_context_describes_the_caller_in_both_eras() {
    let server = Server::new("s", "1").tool("who", "", |cx: Context, ()| async move {
        let name = cx.client_info().unwrap().name;
        let roots = cx.client_capabilities().roots.is_some();
        format!(
            "{name} {} {roots} {:?} {:?}",
            cx.protocol_version(),
            cx.meta::<u8>("a"),
            cx.request_id()
        )
    });
    for revision in [LEGACY, MODERN] {
        let mut wire =
            Wire::to(server.clone()).await.speaking_with(revision, json!({"roots": {}})).await;
        let mut request = with_meta(call(4, "who", json!({})), "a", 1);
        if revision == MODERN {
            request = with_meta(
                request,
                "io.modelcontextprotocol/clientInfo",
                json!({"name": "tester", "version": "1"}),
            );
        }
        assert_eq!(
            text(&wire.call(request).await),
            format!("tester {revision} true Some(1) Some(4)")
        );
    }
}

#[test]
fn a_wrong_registration_stops_start_up_and_names_the_tool() {
    for (server, cause) in [
        (sample::server().tool("echo", "", |_, ()| async {}), "\"echo\" is registered twice"),
        (sample::server().tool("bare", "", |_, _: String| async {}), "\"bare\" must have a struct"),
    ] {
        let error = Endpoint::new(server).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
}
