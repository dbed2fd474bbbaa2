//! MCP Apps through a merge.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use mcp_transports::{
    Caller, ClientConfig, Endpoint, ErrorKind,
    memory::InMemory,
    protocol::{Resource, Tool},
};

use crate::*;

const APPS: &str = "io.modelcontextprotocol/ui";

fn host(revision: &str) -> ClientConfig {
    let apps = json!({"extensions": {APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}});
    pinned(revision).capabilities(serde_json::from_value(apps).unwrap())
}

/// An app whose page and tools give its name. Only the model may call its tool `NAME_delete`.
fn app(name: &'static str) -> Server {
    let only_for = |user: &str| json!({"ui": {"visibility": [user]}}).as_object().unwrap().clone();
    let answer = move |cx: Context, ()| async move {
        assert!(cx.client_capabilities().has_apps());
        name
    };
    Server::new(name, "1")
        .ui(Resource::new("ui://app/page", "page"), name)
        .tool_with(Tool::new("show").ui("ui://app/page"), answer)
        .tool_with(Tool::new(format!("{name}.zoom")).meta(only_for("app")), answer)
        .tool_with(Tool::new(format!("{name}_delete")).meta(only_for("model")), answer)
}

async fn pages(client: &Client) -> Vec<String> {
    let tools = client.list_tools().await.unwrap();
    tools.iter().filter_map(|tool| tool.ui_uri().map(String::from)).collect()
}

async fn html(client: &Client, uri: &str) -> String {
    let contents = client.read_resource(uri).await.unwrap().contents.remove(0);
    assert_eq!(contents.uri, uri);
    contents.text.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_tool_links_to_the_page_of_its_own_part() {
    let expected = ["ui://app/page", "ui://merged/b/ui://app/page"];
    for (caller, served) in ERAS {
        let replica = async || {
            connect(merge(&[("a", &app("a")), ("b", &app("b"))], served), host(caller)).await
        };
        let client = replica().await;
        assert!(client.server().capabilities.extensions.unwrap().contains_key(APPS));
        assert_eq!(pages(&client).await, expected);
        assert_eq!(resource_uris(&client).await, expected);
        let tools = client.list_tools().await.unwrap();
        assert_eq!(tools[3].meta.as_ref().unwrap()["ui/resourceUri"], expected[1]);
        for (uri, name) in expected.into_iter().zip(["a", "b"]) {
            assert_eq!(html(&client, uri).await, name);
            assert_eq!(html(&replica().await, uri).await, name);
            assert_eq!(client.call_tool(&format!("{name}__show"), ()).await.unwrap().text(), name);
        }
        let usual_alias = client.read_resource("merged://b/ui://app/page").await.unwrap();
        assert_eq!(usual_alias.contents[0].text.as_deref(), Some("b"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_only_a_tool_names_leads_to_its_part() {
    let replica = async || {
        let merged = merge(&[("b", &app("b"))], MODERN);
        let unlisting = Foreign(|method: &str, params: Value| match method {
            "tools/list" => Some(json!({"tools": [Tool::new("show").ui("ui://app/page")]})),
            "resources/read" => Some(contents(&params, "a")),
            _ => None,
        });
        merged.insert("a", unlisting).unwrap();
        connect(merged, host(MODERN)).await
    };
    assert_eq!(resource_uris(&replica().await).await, ["ui://merged/b/ui://app/page"]);
    assert_eq!(html(&replica().await, "ui://app/page").await, "a");
    assert_eq!(pages(&replica().await).await, ["ui://app/page", "ui://merged/b/ui://app/page"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_against_the_listed_alias_of_a_page_holds_for_its_other_alias() {
    let guarded =
        merge(&[("a", &app("a")), ("b", &app("b"))], MODERN).around(async |request, cx, next| {
            if request.name().is_some_and(|uri| uri.starts_with("ui://merged/b/")) {
                return Err(Error::invalid_params("Denied"));
            }
            next.call(request, cx).await
        });
    let client = connect(guarded, host(MODERN)).await;
    assert!(client.read_resource("merged://b/ui://app/page").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_app_calls_a_tool_by_its_own_name_only_if_that_can_mean_no_other() {
    let no_app = Server::new("c", "1").tool("a.zoom", "", async |_, ()| "c").tool(
        "plain",
        "",
        async |_, ()| "c",
    );
    for (caller, served) in ERAS {
        let parts = || merge(&[("a", &app("a")), ("b", &app("b")), ("c", &no_app)], served);
        let serving = || parts().serve_app_calls(|_, _| false);
        let client = connect(serving(), host(caller)).await;
        for name in ["a", "b"] {
            assert_eq!(client.call_tool(&format!("{name}.zoom"), ()).await.unwrap().text(), name);
        }
        assert_fails(client.call_tool("show", ()).await, ErrorKind::Peer, &["several servers"]);
        for tool in ["a_delete", "plain", "none"] {
            assert_fails(client.call_tool(tool, ()).await, ErrorKind::Peer, &["Unknown tool"]);
        }

        let without_a = connect(serving().filter(|_, name| name != "a"), host(caller)).await;
        assert_eq!(without_a.call_tool("show", ()).await.unwrap().text(), "b");
        let hiding = connect(parts().serve_app_calls(|part, _| part == "b"), host(caller)).await;
        assert_fails(hiding.call_tool("a.zoom", ()).await, ErrorKind::Peer, &["several servers"]);
        for client in [
            without_a,
            connect(parts(), host(caller)).await,
            connect(serving(), pinned(caller)).await,
        ] {
            assert_fails(client.call_tool("a.zoom", ()).await, ErrorKind::Peer, &["Unknown tool"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_apps_call_needs_the_scopes_of_the_listed_name() {
    let merged = merge(&[("a", &app("a"))], MODERN).serve_app_calls(|_, _| false);
    let caller =
        Caller::new("ada").restricted(|_, request| request.name().as_deref() != Some("a__a_zoom"));
    let transport = InMemory::new(Endpoint::new(merged).unwrap()).caller(caller);
    let client = Client::connect_with(vec![Box::new(transport)], host(MODERN)).await.unwrap();
    assert_eq!(client.call_tool("show", ()).await.unwrap().text(), "a");
    assert_fails(client.call_tool("a.zoom", ()).await, ErrorKind::Peer, &["Unknown tool"]);
}

#[tokio::test(start_paused = true)]
async fn an_apps_call_is_refused_while_another_part_does_not_list_its_tools() {
    for (hangs, has_listed) in [(false, false), (false, true), (true, false), (true, true)] {
        let is_down = Arc::new(AtomicBool::new(!has_listed));
        let seen = is_down.clone();
        let unsteady = app("a").around(move |request, cx, next| {
            let fails = seen.load(SeqCst) && request.method().as_str() == "tools/list";
            async move {
                if !fails {
                    return next.call(request, cx).await;
                }
                if hangs {
                    std::future::pending::<()>().await;
                }
                Err(Error::other("Down"))
            }
        });
        let merged = merge(&[("b", &app("b"))], MODERN).serve_app_calls(|_, _| false);
        merged.insert("a", unsteady).unwrap();
        let client = connect(merged, host(MODERN)).await;
        if has_listed {
            client.list_tools().await.unwrap();
        }
        is_down.store(true, SeqCst);
        for tool in ["show", "b.zoom"] {
            assert_fails(client.call_tool(tool, ()).await, ErrorKind::Peer, &["does not list"]);
        }
        is_down.store(false, SeqCst);
        assert_fails(client.call_tool("show", ()).await, ErrorKind::Peer, &["several servers"]);
        assert_eq!(client.call_tool("b.zoom", ()).await.unwrap().text(), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn an_apps_call_is_not_judged_by_the_list_of_another_caller() {
    let only_for_ada =
        app("a").filter_tools(|cx, _| cx.caller().is_some_and(|caller| caller.id() == "ada"));
    let merged = merge(&[("b", &app("b"))], MODERN).serve_app_calls(|_, _| false);
    merged.insert("a", only_for_ada).unwrap();
    let endpoint = Endpoint::new(merged).unwrap();
    let client_of = async |id: &str| {
        let transport = InMemory::new(endpoint.clone()).caller(Caller::new(id));
        Client::connect_with(vec![Box::new(transport)], host(MODERN)).await.unwrap()
    };
    assert_eq!(client_of("bob").await.call_tool("show", ()).await.unwrap().text(), "b");
    let of_ada = client_of("ada").await.call_tool("show", ()).await;
    assert_fails(of_ada, ErrorKind::Peer, &["several servers"]);
}
