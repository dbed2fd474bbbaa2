//! Clones are one server, so they share their filters and middleware. Views with different filters are merges.

use futures::StreamExt;
use mcp_core::{
    Change, Context, Endpoint, Error, ErrorKind, Handler, Reply, Request, async_trait,
    protocol::{CallToolResult, Tool},
};
use mcp_test_support::*;
use mcp_transports::{Client, ClientConfig, Server};

const ADVICE: &str = "Server::new(..).merge(shared.clone()).filter_tools(..)";

fn with_open_tool() -> Server {
    Server::new("shared", "1").tool("open", "", |_, ()| async { "ran" })
}

fn view_of(shared: &Server) -> Server {
    Server::new("view", "1").merge(shared.clone())
}

fn hide_secret(_: &Context, tool: &Tool) -> bool {
    tool.name != "secret"
}

fn add_secret(server: &Server) {
    server.add_tool(Tool::new("secret"), |_, ()| async { "ran" }).unwrap();
}

/// Each way of adding a filter or middleware.
const GUARDS: [fn(Server) -> Server; 7] = [
    |server| server.filter_tools(|_, _| false),
    |server| server.filter_tools_async(|_, _| async { Ok(false) }),
    |server| server.filter_prompts(|_, _| false),
    |server| server.filter_prompts_async(|_, _| async { Ok(false) }),
    |server| server.filter_resources(|_, _| false),
    |server| server.filter_resources_async(|_, _| async { Ok(false) }),
    |server| server.around_tools(|_, call| async move { call.run().await }),
];

async fn connect(server: Server) -> Client {
    client_of(server, WAYS[0], ClientConfig::new()).await
}

async fn tool_names(client: &Client) -> Vec<String> {
    client.list_tools().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

async fn assert_secret_is_hidden(client: &Client) {
    assert_eq!(tool_names(client).await, ["open"]);
    assert_fails(client.call_tool("secret", ()).await, ErrorKind::Peer, &["Unknown tool"]);
}

fn assert_does_not_start(server: Server) {
    assert_fails(Endpoint::new(server), ErrorKind::Config, &["\"shared\"", ADVICE]);
}

#[tokio::test]
async fn a_filtered_tool_is_served_by_no_clone_whenever_it_was_added() {
    let orders: [fn(Server) -> Server; 3] = [
        |clone| clone.filter_tools(hide_secret).tool("secret", "", |_, ()| async {}),
        |clone| clone.tool("secret", "", |_, ()| async {}).filter_tools(hide_secret),
        |clone| {
            let clone = clone.filter_tools(hide_secret);
            add_secret(&clone.clone());
            clone
        },
    ];
    for way in WAYS {
        for add_filtered_secret in orders {
            let original = with_open_tool();
            let filtered = add_filtered_secret(original.clone());
            assert_does_not_start(original);
            assert_secret_is_hidden(&client_of(filtered, way, ClientConfig::new()).await).await;
        }
    }
}

#[tokio::test]
async fn a_clone_from_before_the_filter_still_adds_and_removes_tools() {
    let kept = with_open_tool();
    let client = connect(kept.clone().filter_tools(hide_secret)).await;
    add_secret(&kept);
    assert_secret_is_hidden(&client).await;

    kept.add_tool(Tool::new("new"), |_, ()| async {}).unwrap();
    assert!(kept.remove_tool("open"));
    assert_eq!(tool_names(&client).await, ["new"]);
}

#[test]
fn a_clone_from_before_a_filter_or_middleware_cannot_be_served_or_merged() {
    for guard in GUARDS {
        let original = with_open_tool();
        let guarded = guard(original.clone());
        assert_does_not_start(original.clone());
        assert_does_not_start(view_of(&original));
        Endpoint::new(guarded.clone()).unwrap();
        Endpoint::new(view_of(&guarded)).unwrap();
    }
}

#[test]
fn two_clones_with_a_filter_each_both_stop_start_up() {
    for guard in GUARDS {
        let original = with_open_tool();
        let first = guard(original.clone());
        let second = guard(original);
        assert_does_not_start(first);
        assert_does_not_start(second);
    }
}

#[test]
fn a_filter_that_a_part_gets_after_its_merge_stops_the_start_up_of_each_whole() {
    for guard in GUARDS {
        let part = with_open_tool();
        let whole = view_of(&part);
        let outer = view_of(&whole);
        let _guarded = guard(part);
        assert_does_not_start(whole);
        assert_does_not_start(outer);
    }
}

#[tokio::test]
async fn a_filter_that_comes_after_start_up_holds_but_its_clone_cannot_be_served() {
    for serve in [Server::clone, view_of] {
        let kept = with_open_tool();
        let client = connect(serve(&kept)).await;
        let late = kept.tool("secret", "", |_, ()| async {}).filter_tools(hide_secret);
        assert_secret_is_hidden(&client).await;
        assert_does_not_start(late);
    }
}

#[tokio::test]
async fn middleware_that_comes_after_start_up_holds_too() {
    let kept = with_open_tool();
    let client = connect(kept.clone()).await;
    let _late = kept.around_tools(|_, _| async { Ok(CallToolResult::error("Closed")) });
    assert_eq!(client.call_tool("open", ()).await.unwrap().text(), "Closed");
}

#[tokio::test]
async fn a_wrapper_that_skips_start_up_does_not_hide_an_outdated_clone() {
    struct Wrapper(Server);

    #[async_trait]
    impl Handler for Wrapper {
        async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
            self.0.call(request, cx).await
        }
    }

    let original = with_open_tool();
    let _filtered = original.clone().filter_tools(hide_secret);
    let mut wire = Wire::to(Wrapper(original)).await.speaking(MODERN).await;
    assert_error(&wire.call(call(1, "open", json!({}))).await, -32603, ADVICE);
}

#[tokio::test]
async fn views_that_merge_one_server_have_their_own_filters_and_get_its_later_tools() {
    for way in WAYS {
        let shared = with_open_tool();
        let staff = client_of(view_of(&shared), way, ClientConfig::new()).await;
        let public = view_of(&shared).filter_tools(hide_secret);
        let public = client_of(public, way, ClientConfig::new()).await;
        let mut changes = staff.changes().await.unwrap();

        add_secret(&shared);
        assert_eq!(within(changes.next()).await, Some(Change::Tools));
        assert_eq!(tool_names(&staff).await, ["open", "secret"]);
        assert_eq!(staff.call_tool("secret", ()).await.unwrap().text(), "ran");
        assert_secret_is_hidden(&public).await;

        shared.add_tool(Tool::new("new"), |_, ()| async {}).unwrap();
        assert!(shared.remove_tool("open"));
        assert_eq!(tool_names(&staff).await, ["secret", "new"]);
        assert_eq!(tool_names(&public).await, ["new"]);
    }
}

#[tokio::test]
async fn the_middleware_of_one_view_leaves_the_other_views_alone() {
    let shared = with_open_tool();
    let closed =
        view_of(&shared).around_tools(|_, _| async { Ok(CallToolResult::error("Closed")) });
    let closed = connect(closed).await;
    let open = connect(view_of(&shared)).await;
    add_secret(&shared);
    for tool in ["open", "secret"] {
        assert_eq!(closed.call_tool(tool, ()).await.unwrap().text(), "Closed");
        assert_eq!(open.call_tool(tool, ()).await.unwrap().text(), "ran");
    }
}
