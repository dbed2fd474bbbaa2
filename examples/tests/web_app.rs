//! The example of MCP beside a web page.

use mcp_test_support::*;

#[tokio::test]
async fn the_page_shows_what_the_tool_did() {
    let app = Process::start(env!("CARGO_BIN_EXE_web-app"), &[], &[("PORT", "0")]);
    let client = app.http().await.speaking(LEGACY).await;
    let response = client.call(call(1, "add", json!({"amount": 42}))).await;
    assert_eq!(response["result"]["structuredContent"], json!({"total": 42}));
    assert!(client.path("/").get().await.text().await.contains("The total is 42."));
}

#[tokio::test]
async fn the_mounted_service_reads_the_variables_that_its_errors_name() {
    let start = |name, value| {
        Process::start(env!("CARGO_BIN_EXE_web-app"), &[], &[("PORT", "0"), (name, value)])
    };
    let add = || modern(call(1, "add", json!({"amount": 1})));

    let app = start("MCP_ALLOWED_HOSTS", "one.example, App.Example");
    let client = app.http().await;
    assert_eq!(client.with("host", "app.example").post(add()).send().await.status, 200);
    let refused = client.with("host", "other.example").post(add()).send().await;
    refused.assert_refused(403, -32600, "MCP_ALLOWED_HOSTS").await;

    let (status, log) = start("MCP_STATE_KEY", "too short").exit().await;
    assert!(!status.success() && log.contains("MCP_STATE_KEY"), "{log}");
}
