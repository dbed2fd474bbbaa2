//! A server behaves the same through the relay as without it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use mcp_core::{Context, Endpoint, Error, ErrorCode, Handler, Method};
use mcp_test_support::*;
use mcp_transport_http::HttpConfig;
use mcp_transports::{Client, ClientConfig, Relay, Server};
use tokio::sync::mpsc;

use super::PAIRINGS;
use crate::{Scripted, answer, expect};

/// The server's ends of a relay's connections.
pub(super) struct Upstream(mpsc::UnboundedReceiver<Wire>);

pub(super) fn scripted() -> (Relay, Upstream) {
    let (sender, connections) = mpsc::unbounded_channel();
    let connect =
        move |config| Client::connect_with(vec![Box::new(Scripted(sender.clone()))], config);
    (Relay::new(connect), Upstream(connections))
}

impl Upstream {
    pub(super) async fn accept(&mut self) -> Wire {
        within(self.0.recv()).await.unwrap()
    }

    /// Refuses the probe of a modern caller's connection, and shakes hands.
    pub(super) async fn legacy_only(&mut self) -> Wire {
        let mut server = self.accept().await;
        let probe = expect(&mut server, "server/discover").await;
        server.send(failure(&probe, -32601, Value::Null)).await;
        crate::welcome(&mut server).await;
        server
    }
}

/// A legacy host and a legacy server that have shaken hands through a relay, and what each was told.
async fn legacy_pair(declared: Value, welcome: Value) -> (Wire, Wire, Value, Value) {
    let (relay, mut upstream) = scripted();
    let mut host = Wire::to(relay).await;
    host.send(initialize(LEGACY, declared)).await;
    let mut server = upstream.accept().await;
    let opening = answer(&mut server, "initialize", welcome).await;
    expect(&mut server, "notifications/initialized").await;
    let welcomed = host.next().await;
    host.send(notification("notifications/initialized", json!({}))).await;
    (host, server, opening["params"].clone(), welcomed["result"].clone())
}

#[tokio::test]
async fn a_caller_keeps_its_revision_and_so_its_sessions_state() {
    let counts = Arc::new(Mutex::new(BTreeMap::<_, u32>::new()));
    let server = Server::new("s", "1").tool("count", "", move |cx: Context, ()| {
        let mut counts = counts.lock().unwrap();
        let count = cx.session().map_or(1, |session| {
            *counts.entry(session.info().number()).and_modify(|it| *it += 1).or_insert(1)
        });
        std::future::ready(format!("{} {count}", cx.protocol_version()))
    });
    for (revision, via) in REVISIONS.into_iter().flat_map(|it| [(it, Via::Memory), (it, Via::Http)])
    {
        let upstream: Arc<dyn mcp_core::Transport> =
            via.transport(Endpoint::new(server.clone()).unwrap()).await.into();
        let relay = Relay::new(move |config| {
            Client::connect_with(vec![Box::new(upstream.clone())], config)
        });
        let client = client_of(relay, (revision, via), ClientConfig::new()).await;
        for count in if revision == MODERN { [1, 1, 1] } else { [1, 2, 3] } {
            assert_eq!(
                client.call_tool("count", ()).await.unwrap().text(),
                format!("{revision} {count}")
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_server_says_between_calls_reaches_the_host() {
    let (mut host, mut server, ..) = legacy_pair(json!({"roots": {}}), welcoming(LEGACY)).await;
    let roots = json!({"roots": [{"uri": "file:///work"}]});
    server.send(request("r", "roots/list", json!({}))).await;
    answer(&mut host, "roots/list", roots.clone()).await;
    assert_eq!(server.next().await, json!({"jsonrpc": "2.0", "id": "r", "result": roots}));

    for message in [
        notification("notifications/message", json!({"level": "debug", "data": "ready"})),
        notification("notifications/resources/updated", json!({"uri": "a:1", "x": 1})),
        notification("notifications/x/unknown", json!({"x": [1]})),
    ] {
        server.send(message.clone()).await;
        assert_eq!(host.next().await, message);
    }
    let changed = notification("notifications/roots/list_changed", json!({}));
    host.send(changed.clone()).await;
    assert_eq!(server.next().await, changed);

    server.send(request(7, "x/question", json!({"x": 1}))).await;
    let asked = expect(&mut host, "x/question").await;
    host.send(failure(&asked, 9, json!(["why"]))).await;
    assert_eq!(server.next().await, failure(&json!({"id": 7}), 9, json!(["why"])));
}

#[tokio::test(start_paused = true)]
async fn a_modern_caller_gives_its_roots_before_its_first_call_runs() {
    let (relay, mut upstream) = scripted();
    let mut host = Wire::to(relay).await.speaking_with(MODERN, json!({"roots": {}})).await;
    let roots = json!({"roots": [{"uri": "file:///work"}]});
    let serving = async {
        let mut server = upstream.legacy_only().await;
        server.send(request("r", "roots/list", json!({}))).await;
        answer(&mut server, "ping", json!({})).await;
        assert_eq!(server.next().await["result"], roots);
        answer(&mut server, "tools/call", saying("inside")).await;
        server
    };
    let (heard, _server) = tokio::join!(host.converse(echo(1, ""), |_| roots.clone()), serving);
    assert_eq!(text(heard.last().unwrap()), "inside");
}

fn with_tasks() -> Value {
    let mut welcome = welcoming(LEGACY);
    welcome["capabilities"]["tasks"] = json!({"list": {}, "requests": {"tools": {"call": {}}}});
    welcome
}

#[tokio::test(start_paused = true)]
async fn tasks_pass_between_legacy_peers() {
    let (mut host, mut server, _, welcomed) = legacy_pair(json!({}), with_tasks()).await;
    assert_eq!(welcomed["capabilities"]["tasks"], with_tasks()["capabilities"]["tasks"]);
    let task = json!({"taskId": "1", "status": "working", "createdAt": "2026-01-01T00:00:00Z", "ttl": null});
    for (method, params, result) in [
        ("tools/call", json!({"name": "t", "task": {"ttl": 5}}), json!({"task": task})),
        ("tasks/get", json!({"taskId": "1"}), task.clone()),
        ("tasks/result", json!({"taskId": "1"}), saying("done")),
    ] {
        host.send(request(1, method, params.clone())).await;
        assert_eq!(answer(&mut server, method, result.clone()).await["params"], params);
        assert_eq!(host.next().await["result"], result);
    }
    let status = notification("notifications/tasks/status", task);
    server.send(status.clone()).await;
    assert_eq!(host.next().await, status);
}

#[tokio::test(start_paused = true)]
async fn tasks_are_not_advertised_to_a_caller_who_cannot_have_them() {
    let (relay, mut upstream) = scripted();
    let mut host = Wire::to(relay).await.speaking(MODERN).await;
    host.send(request(1, "server/discover", json!({}))).await;
    let mut server = upstream.accept().await;
    let probe = expect(&mut server, "server/discover").await;
    server.send(failure(&probe, -32601, Value::Null)).await;
    answer(&mut server, "initialize", with_tasks()).await;
    assert_eq!(host.next().await["result"]["capabilities"], welcoming(LEGACY)["capabilities"]);
    assert_error(&host.call(request(2, "tasks/list", json!({}))).await, -32601, "tasks/list");
}

#[tokio::test(start_paused = true)]
async fn unknown_capabilities_extensions_and_content_pass() {
    let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    let declared = json!({"extensions": apps, "experimental": {"x": {}}, "future": {"a": 1}});
    let mut welcome = welcoming(LEGACY);
    welcome["capabilities"]["extensions"] = apps;
    welcome["capabilities"]["future"] = json!({"b": 2});
    (welcome["_meta"], welcome["serverInfo"]["x"]) = (json!({"x/key": 1}), json!(true));
    let (mut host, mut server, opening, welcomed) =
        legacy_pair(declared.clone(), welcome.clone()).await;
    assert_eq!((&opening["capabilities"], welcomed), (&declared, welcome));

    let result =
        json!({"content": [{"type": "hologram", "depth": 3}], "_meta": {"ui": {}}, "x": null});
    host.send(with_meta(echo(1, ""), "x/key", 2)).await;
    assert_eq!(
        answer(&mut server, "tools/call", result.clone()).await["params"]["_meta"],
        json!({"x/key": 2})
    );
    assert_eq!(host.next().await["result"], result);
}

#[tokio::test]
async fn an_error_that_came_with_an_http_status_is_unchanged() {
    for (caller, served) in PAIRINGS {
        let server = sample::server().around(|request, cx, next| async move {
            if *request.method() == Method::TOOLS_CALL {
                return Err(
                    Error::protocol(ErrorCode::METHOD_NOT_FOUND, "Not here").with_data(&[1])
                );
            }
            next.call(request, cx).await
        });
        let config = mcp_core::EndpointConfig::new().protocols([served.parse().unwrap()]);
        let address =
            serve_http(Endpoint::with_config(server, config).unwrap(), HttpConfig::new()).await;
        let relay = Relay::new(move |config| {
            Client::connect_with(
                vec![Box::new(http_transport(address, Default::default()))],
                config,
            )
        });
        let mut host = Wire::to(relay).await.speaking(caller).await;
        let error = json!({"code": -32601, "message": "Not here", "data": [1]});
        assert_eq!(host.call(echo(1, "")).await["error"], error, "{caller} to {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_server_has_the_last_word_on_subscriptions_that_it_did_not_declare() {
    let mut welcome = welcoming(LEGACY);
    welcome["capabilities"] = json!({"tools": {}, "resources": {"subscribe": false}});
    let (mut host, mut server, ..) = legacy_pair(json!({}), welcome.clone()).await;
    host.send(request(1, "resources/subscribe", json!({"uri": "a:1"}))).await;
    answer(&mut server, "resources/subscribe", json!({})).await;
    assert_eq!(host.next().await["result"], json!({}));

    let (relay, mut upstream) = scripted();
    let mut host = Wire::to(relay).await.speaking(MODERN).await;
    let filter = json!({"toolsListChanged": true, "resourceSubscriptions": ["a:1"]});
    host.send(request(1, "subscriptions/listen", json!({"notifications": filter}))).await;
    let mut server = upstream.accept().await;
    let probe = expect(&mut server, "server/discover").await;
    server.send(failure(&probe, -32601, Value::Null)).await;
    answer(&mut server, "initialize", welcome).await;
    expect(&mut server, "notifications/initialized").await;
    let subscribing = expect(&mut server, "resources/subscribe").await;
    server.send(failure(&subscribing, -32601, Value::Null)).await;
    assert_eq!(host.next().await["params"]["notifications"], json!({"toolsListChanged": true}));
}

#[tokio::test]
async fn a_header_that_mirrors_an_argument_is_checked_as_the_server_would() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Query {
        #[schemars(extend("x-mcp-header" = "Region"))]
        region: String,
    }
    for served in [MODERN, LEGACY] {
        let server = Server::new("s", "1").tool("query", "", |_, it: Query| async { it.region });
        let http =
            Http::to(super::relay(server, served).0, HttpConfig::new()).speaking(MODERN).await;
        let query = || http.post(call(1, "query", json!({"region": "eu"})));
        for (post, cause) in [
            (query().header("mcp-param-region", "us"), "but the body has"),
            (query(), "is missing"),
        ] {
            post.send().await.assert_refused(400, ErrorCode::HEADER_MISMATCH.get(), cause).await;
        }
        assert_eq!(
            text(&query().header("mcp-param-region", "eu").send().await.response().await),
            "eu"
        );
    }
}
