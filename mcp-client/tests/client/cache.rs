//! Keeping lists and reads.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::StreamExt;
use mcp_core::{
    BoxError, Change, Context, Endpoint, Error, Handler, Method, Reply, Request, async_trait,
    protocol::Resource,
};
use mcp_test_support::*;
use mcp_transport_http::{
    HttpConfig,
    client::{HttpClientConfig, TokenSource},
};
use mcp_transports::{Client, ClientConfig, Server};
use tokio::time::sleep;

use crate::{connect, pinned};

/// Gives the lists and reads these hints, and counts them.
#[derive(Clone)]
struct Hinting(Server, Value, Arc<AtomicU32>);

impl Hinting {
    fn new(hints: Value) -> Self {
        let server = sample::server()
            .resource(Resource::new("a:1", "one"), async |_| "one")
            .resource(Resource::new("a:2", "two"), async |_| "two");
        Self(server, hints, Arc::default())
    }

    /// How many of a list and two reads reach the server.
    async fn misses(&self, client: &Client) -> u32 {
        assert!(client.list_tools().await.unwrap().iter().any(|tool| tool.name == "echo"));
        for uri in ["a:1", "a:2"] {
            assert_eq!(client.read_resource(uri).await.unwrap().contents[0].uri, uri);
        }
        self.2.swap(0, SeqCst)
    }
}

#[async_trait]
impl Handler for Hinting {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let is_hinted = matches!(*request.method(), Method::TOOLS_LIST | Method::RESOURCES_READ);
        let reply = self.0.call(request, cx).await?;
        if !is_hinted {
            return Ok(reply);
        }
        self.2.fetch_add(1, SeqCst);
        let mut result: Value = reply.parse()?;
        for (name, hint) in self.1.as_object().unwrap() {
            result[name] = hint.clone();
        }
        Reply::new(&result)
    }
}

fn a_minute(scope: &str) -> Hinting {
    Hinting::new(json!({"ttlMs": 60_000, "cacheScope": scope}))
}

#[tokio::test(start_paused = true)]
async fn a_result_is_kept_until_its_time_is_up_or_the_caller_says_otherwise() {
    let server = a_minute("private");
    let client = connect(server.clone(), pinned(MODERN)).await;
    assert_eq!(server.misses(&client).await, 3);
    sleep(Duration::from_secs(59)).await;
    assert_eq!(server.misses(&client).await, 0);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(server.misses(&client).await, 3);
    client.clear_cache();
    assert_eq!(server.misses(&client).await, 3);
    client.reconnect().await.unwrap();
    assert_eq!(server.misses(&client).await, 3);
    client.read_resource("a:1").meta("example.com/user", "other").await.unwrap();
    assert_eq!(server.misses(&client).await, 1);
}

#[tokio::test]
async fn nothing_is_kept_without_leave() {
    for (server, config) in [
        (a_minute("public"), pinned(LEGACY)),
        (a_minute("public"), pinned(MODERN).cache(false)),
        (Hinting::new(json!({"ttlMs": 0})), pinned(MODERN)),
        (Hinting::new(json!({"ttlMs": -5})), pinned(MODERN)),
    ] {
        let client = connect(server.clone(), config).await;
        assert_eq!([server.misses(&client).await, server.misses(&client).await], [3, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_drops_what_it_is_about_though_nobody_follows_changes() {
    let server = a_minute("public");
    let client = connect(server.clone(), pinned(MODERN)).await;
    server.misses(&client).await;
    for (change, dropped) in [(Change::Tools, 1), (Change::Resources, 2), (Change::Prompts, 0)] {
        server.0.announce(change);
        sleep(Duration::from_millis(500)).await;
        assert_eq!(server.misses(&client).await, dropped);
    }
    let mut changes = client.changes().await.unwrap();
    client.subscribe("a:1").await.unwrap();
    server.misses(&client).await;
    server.0.announce(Change::Resource("a:1".into()));
    assert_eq!(changes.next().await, Some(Change::Resource("a:1".into())));
    // One is the server's own read, which has shown that this caller may hear of it.
    assert_eq!(server.misses(&client).await, 1 + 1);
}

#[tokio::test]
async fn a_private_result_is_not_given_to_another_token() {
    struct Current(Mutex<&'static str>);
    #[async_trait]
    impl TokenSource for Current {
        async fn token(&self) -> Result<Option<String>, BoxError> {
            Ok(Some(self.0.lock().unwrap().to_string()))
        }
    }
    for (scope, for_another) in [("private", 3), ("unheard of", 3), ("public", 0)] {
        let server = a_minute(scope);
        let token = Arc::new(Current("one".into()));
        let address = serve_http(Endpoint::new(server.clone()).unwrap(), HttpConfig::new()).await;
        let transport = http_transport(address, HttpClientConfig::new().tokens(token.clone()));
        let client =
            Client::connect_with(vec![Box::new(transport)], ClientConfig::new()).await.unwrap();
        assert_eq!([server.misses(&client).await, server.misses(&client).await], [3, 0]);
        *token.0.lock().unwrap() = "two";
        assert_eq!([server.misses(&client).await, server.misses(&client).await], [for_another, 0]);
    }
}
