//! Further handlers under paths.

use mcp_test_support::*;
use mcp_transports::{Mounts, Options, Serve, Server, http::HttpConfig};

use crate::start;

#[tokio::test]
async fn a_mount_has_its_own_sessions_and_settings_until_it_is_removed() {
    let mounts = Mounts::new();
    let serve = Serve::new(Server::new("main", "1")).mounts(mounts.clone());
    let serve = serve.http(HttpConfig::new().public_url("https://example.com/tools/mcp"));
    let running = start(serve, Options::default()).await.unwrap();
    mounts.insert("a/", sample::server(), |http| http);
    mounts.insert("/a/inner", sample::server(), |http| http.stateless(true));
    mounts.insert("/broken", sample::server().tool("echo", "twice", async |_, ()| ""), |http| http);

    let http = Http::at(running.address);
    let session = http.path("/a/mcp").speaking(LEGACY).await;
    assert_eq!(text(&session.call(echo(1, "x")).await), "x");
    assert_eq!(session.path("/mcp").post(echo(1, "x")).send().await.status, 404);
    let stateless = http.path("/a/inner/mcp").post(initialize(LEGACY, json!({}))).send().await;
    assert_eq!((stateless.status, stateless.header("mcp-session-id")), (200, None));
    let link = http.path("/a/sse").get().await.event().await.unwrap().data.unwrap();
    assert!(link.starts_with("/tools/a/messages?"), "{link}");
    for (path, status) in [("/a/other", 404), ("/ab/mcp", 404), ("/broken/mcp", 503)] {
        assert_eq!(http.path(path).get().await.status, status);
    }

    let mut stream = session.get().await;
    assert!(mounts.remove("/a") && !mounts.remove("/a"));
    stream.rest().await;
    assert_eq!(session.post(echo(2, "x")).send().await.status, 404);
}

/// The name of the server that answers at `path`.
async fn name_at(http: &Http, path: &str) -> Value {
    let answer = http.path(path).post(initialize(LEGACY, json!({}))).send().await;
    answer.response().await["result"]["serverInfo"]["name"].clone()
}

#[tokio::test]
async fn every_spelling_of_a_path_is_the_same_mount() {
    let mounts = Mounts::new();
    let serve = Serve::new(Server::new("main", "1")).mounts(mounts.clone());
    let running = start(serve, Options::default()).await.unwrap();
    let http = Http::at(running.address);
    for (folder, spellings) in
        [("", ["/", "", "//", " / "]), ("/a/b", ["/a/b/", "a/b", "/a//b", " //a/b// "])]
    {
        for spelling in spellings {
            mounts.insert(spelling, Server::new("mounted", "1"), |http| http);
            for endpoint in ["mcp", "mcp/"] {
                let name = name_at(&http, &format!("{folder}/{endpoint}")).await;
                assert_eq!(name, "mounted", "{spelling:?}");
            }
            let mut stream = http.path(&format!("{folder}/sse")).get().await;
            let link = stream.event().await.unwrap().data.unwrap();
            assert!(link.starts_with(&format!("{folder}/messages?")), "{link}");
            assert!(mounts.remove(folder), "{spelling:?}");
            assert_eq!(name_at(&http, "/mcp").await, "main");
        }
    }
}

#[tokio::test]
async fn a_mount_at_the_root_takes_only_the_mcp_endpoints_even_if_it_is_broken() {
    let mounts = Mounts::new();
    mounts.insert("/inner", Server::new("inner", "1"), |http| http);
    let own = axum::Router::new().route("/own", axum::routing::get(async || "own"));
    let serve = Serve::new(Server::new("main", "1")).mounts(mounts.clone());
    let running = start(serve.fallback(own).test_page(true), Options::default()).await.unwrap();
    let http = Http::at(running.address);

    let broken = sample::server().tool("echo", "twice", async |_, ()| "");
    for (root, status) in [(sample::server(), 200), (broken, 503)] {
        mounts.insert("/", root, |http| http);
        let answer = http.path("/mcp").post(initialize(LEGACY, json!({}))).send().await;
        assert_eq!(answer.status, status);
        assert_eq!(name_at(&http, "/inner/mcp").await, "inner");
        for path in ["/health", "/metrics", "/", "/own"] {
            assert_eq!(http.path(path).get().await.status, 200, "{path}");
        }
    }
}
