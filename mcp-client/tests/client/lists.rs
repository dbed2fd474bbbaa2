//! Lists and their cursors.

use mcp_core::ErrorKind;
use mcp_test_support::*;
use mcp_transports::ClientConfig;

use crate::{Script, answer, connect, pinned};

#[tokio::test]
async fn lists_follow_their_cursors() {
    let whole = connect(sample::server(), ClientConfig::new()).await.list_tools().await.unwrap();
    assert!(whole.len() > 6);
    for revision in [LEGACY, MODERN] {
        let client = connect(sample::server().page_size(3), pinned(revision)).await;
        let paged = client.list_tools().await.unwrap();
        assert!(paged.iter().map(|tool| &tool.name).eq(whole.iter().map(|tool| &tool.name)));
    }
}

#[tokio::test]
async fn a_cursor_that_repeats_is_an_error() {
    let (_, client, mut wire) = Script::legacy(ClientConfig::new()).await;
    let script = async {
        answer(&mut wire, "tools/list", json!({"tools": [], "nextCursor": "a"})).await;
        answer(&mut wire, "tools/list", json!({"tools": [], "nextCursor": "a"})).await
    };
    let (outcome, second) = tokio::join!(client.list_tools(), script);
    assert_eq!(second["params"]["cursor"], "a");
    assert_fails(outcome, ErrorKind::Other, &["repeats the cursor"]);
}

#[tokio::test]
async fn one_malformed_tool_does_not_hide_the_others() {
    let (_, client, mut wire) = Script::legacy(ClientConfig::new()).await;
    let page = json!({"tools": [{"name": "a", "inputSchema": {}}, {"name": 7}, null, {"name": "b"}], "nextCursor": null});
    let (tools, _) = tokio::join!(client.list_tools(), answer(&mut wire, "tools/list", page));
    assert_eq!(tools.unwrap().iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["a", "b"]);
}
