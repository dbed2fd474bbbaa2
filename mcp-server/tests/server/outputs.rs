//! Structured output keeps to its schema, which both sides check.

use mcp_core::{
    ErrorKind, Handler, Method, RawJson, Reply,
    protocol::{CallToolResult, Tool},
};
use mcp_test_support::*;
use mcp_transports::{ClientConfig, Json, Server};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Serialize, JsonSchema)]
#[serde(tag = "kind")]
enum Reading {
    Missing,
    Measured { degrees: f64, wind: Option<f64> },
}

#[derive(Clone, Serialize, JsonSchema)]
struct Report {
    readings: Vec<Reading>,
}

async fn called(server: Server) -> Value {
    Wire::to(server).await.speaking(MODERN).await.call(call(1, "t", json!({}))).await
}

#[tokio::test]
async fn a_number_that_json_lacks_is_a_failure_that_names_its_field() {
    let reporting = |degrees| {
        let report =
            Report { readings: vec![Reading::Missing, Reading::Measured { degrees, wind: None }] };
        let server = Server::new("s", "1")
            .tool("t", "", move |_, ()| std::future::ready(Json(report.clone())));
        called(server.map_errors(|_| mcp_core::Error::other("hidden")))
    };
    assert_eq!(reporting(1.5).await["result"]["structuredContent"]["readings"][1]["degrees"], 1.5);
    for lost in [f64::NAN, f64::INFINITY] {
        assert_tool_error(
            &reporting(lost).await,
            r#"readings.1.degrees: expected "number", but it is null, as NaN"#,
        );
    }
}

#[tokio::test]
async fn a_given_schema_holds_too_except_for_a_failure() {
    let returning = |result: CallToolResult| {
        let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]});
        let tool = Tool::new("t").output_schema(schema);
        called(
            Server::new("s", "1").tool_with(tool, move |_, ()| std::future::ready(result.clone())),
        )
    };
    let structured =
        |value| CallToolResult::new([]).structured_content(RawJson::new(&value).unwrap());
    assert_eq!(returning(structured(json!({"n": 1.0}))).await["result"]["isError"], Value::Null);
    assert_tool_error(&returning(structured(json!({"n": "1"}))).await, r#"n: expected "integer""#);
    assert_tool_error(&returning(structured(json!({}))).await, "n: it is missing");
    assert_tool_error(&returning(CallToolResult::new([])).await, "not structured");
    assert_tool_error(&returning(CallToolResult::error("its own")).await, "its own");
    #[cfg(feature = "validate")]
    assert_tool_error(&returning(structured(json!({"n": 10}))).await, "n: 10 is greater");
}

/// Lists the tool `t` with each of `schemas` in turn, and has it return `output`.
fn sloppy(schemas: Vec<Value>, output: Value) -> impl Handler {
    let schemas = std::sync::Mutex::new(schemas.into_iter().cycle());
    sample::server().around(move |request, cx, next| {
        let result = match *request.method() {
            Method::TOOLS_LIST => Some(json!({"tools": [{"name": "t", "inputSchema": {}, "outputSchema": schemas.lock().unwrap().next()}]})),
            Method::TOOLS_CALL => Some(json!({"content": [], "structuredContent": output})),
            _ => None,
        };
        async move {
            match result {
                Some(result) => Reply::new(&result),
                None => next.call(request, cx).await,
            }
        }
    })
}

#[tokio::test]
async fn a_client_checks_the_output_of_a_tool_that_it_has_listed() {
    let of = |kind| json!({"type": "object", "properties": {"n": {"type": kind}}});
    for way in WAYS {
        let run = async |schemas, config| {
            let client = client_of(sloppy(schemas, json!({"n": "1"})), way, config).await;
            client.list_tools().await.unwrap();
            client.call_tool("t", ()).await
        };
        let error = assert_fails(
            run(vec![of("number")], ClientConfig::new()).await,
            ErrorKind::Other,
            &["n: expected"],
        );
        assert_eq!(error.data().unwrap().parse::<Value>().unwrap()["structuredContent"]["n"], "1");
        run(vec![of("number")], ClientConfig::new().check_output(false)).await.unwrap();
        // The tool has changed since.
        run(vec![of("number"), of("string")], ClientConfig::new()).await.unwrap();
    }
}

#[tokio::test]
async fn a_schema_that_branches_without_end_does_not_hold_a_client_up() {
    let part = json!({"properties": {"a": {"$ref": "#"}}});
    let schema = json!({"type": "object", "allOf": [part, part, {"$ref": "#"}]});
    let output = (0..60).fold(json!({}), |inner, _| json!({"a": inner}));
    let client =
        client_of(sloppy(vec![schema], output.clone()), WAYS[0], ClientConfig::new()).await;
    client.list_tools().await.unwrap();
    assert_eq!(client.call_tool("t", ()).await.unwrap().structured::<Value>().unwrap(), output);
}
