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
