//! Conversations with the legacy SSE server.

use std::sync::{
    Arc,
    atomic::{AtomicIsize, Ordering::SeqCst},
};

use axum::Router;
use mcp_core::{Caller, Endpoint, EndpointConfig, Handler, ProtocolVersion};
use mcp_test_support::*;
use mcp_transport_http::{
    HttpConfig, Route, StreamableHttp,
    auth::{Auth, Source},
};
use mcp_transport_sse::LegacySse;

fn service(endpoint: Endpoint, config: HttpConfig) -> LegacySse {
    LegacySse::new(StreamableHttp::new(endpoint, config).unwrap())
}

fn serve(handler: impl Handler, config: HttpConfig) -> Http {
    Http::to_service(service(Endpoint::new(handler).unwrap(), config))
}

async fn exchange(stream: &mut Answer, poster: &Http, message: Value) -> Value {
    let answer = poster.post(message).send().await;
    assert_eq!(answer.status, 202);
    stream.next().await
}

#[tokio::test]
async fn a_post_gets_202_and_its_reply_comes_on_the_stream() {
    let server = serve(sample::server(), HttpConfig::new());
    for revision in &REVISIONS[..4] {
        let (mut stream, poster) = server.sse("/sse").await;
        assert_eq!(stream.header("x-accel-buffering"), Some("no"));
        assert_eq!(
            exchange(&mut stream, &poster, initialize(revision, json!({}))).await["result"]["protocolVersion"],
            *revision
        );
        let counting = with_progress(call(1, "count", json!({"to": 1})));
        assert_eq!(
            exchange(&mut stream, &poster, counting).await["method"],
            "notifications/progress"
        );
        assert_eq!(text(&stream.next().await), "done");
    }
    let (mut stream, poster) = server.sse("/sse").await;
    assert_eq!(text(&exchange(&mut stream, &poster, modern(echo(1, "modern"))).await), "modern");
    exchange(&mut stream, &poster, initialize(LEGACY, all_capabilities())).await;
    let question = exchange(&mut stream, &poster, call(2, "ask", json!({"text": "?"}))).await;
    assert_eq!(
        text(
            &exchange(&mut stream, &poster, response(&question, accept(json!({"text": "yes"}))))
                .await
        ),
        "yes"
    );
}

#[tokio::test]
async fn a_subscription_to_a_webhook_is_refused_since_its_key_could_not_be_checked_again() {
    let server = serve(sample::server(), HttpConfig::new());
    let (mut stream, poster) = server.sse("/sse").await;
    let subscribe = modern(request(7, "events/subscribe", json!({"name": "note"})));
    let refusal = exchange(&mut stream, &poster, subscribe).await;
    let message = refusal["error"]["message"].as_str().unwrap();
    assert!(refusal["id"] == 7 && message.contains("over Streamable HTTP"), "{refusal}");
}

#[tokio::test]
async fn the_first_event_leads_to_the_right_place() {
    let rooted = || HttpConfig::new().base_path("/");
    let moved =
        || HttpConfig::new().path(Route::Sse, "v1/events/").path(Route::Messages, "/message");
    for (config, path, header, expected) in [
        (rooted(), "/sse", None, "/messages"),
        (rooted(), "/sse/?apiKey=secret", None, "/messages"),
        (
            HttpConfig::new().base_path("a/b/"),
            "/sse",
            Some(("x-forwarded-prefix", "/c/")),
            "/c/a/b/messages",
        ),
        (
            rooted(),
            "/sse",
            Some(("x-forwarded-prefix", "//evil.example")),
            "/evil.example/messages",
        ),
        (rooted(), "/sse", Some(("x-forwarded-prefix", "/a b?")), "/messages"),
        (rooted(), "/sse", Some(("x-forwarded-for", "203.0.113.1")), "./messages"),
        (
            rooted().public_url("https://example.com/tools/"),
            "/sse",
            Some(("x-forwarded-prefix", "/c")),
            "/tools/messages",
        ),
        (rooted().public_url("https://example.com/tools/mcp"), "/sse", None, "/tools/messages"),
        (HttpConfig::new(), "/sse/", None, "./../messages"),
        (moved(), "/v1/events", None, "./../message"),
        (moved().base_path(""), "/v1/events", None, "/message"),
    ] {
        let get = serve((), config).path(path).request("GET");
        let mut stream =
            header.into_iter().fold(get, |get, (name, value)| get.header(name, value)).send().await;
        let data = stream.event().await.unwrap().data.unwrap();
        let (target, id) = data.split_once("?sessionId=").unwrap();
        assert_eq!((target, id.len()), (expected, 32));
    }
}

#[tokio::test]
async fn it_works_nested_in_axum_with_no_setting() {
    let sse = service(Endpoint::new(sample::server()).unwrap(), HttpConfig::new());
    let routes = Router::new().route_service("/sse", sse.clone()).route_service("/messages", sse);
    let (mut stream, poster) =
        Http::to_app(Router::new().nest("/a/b", routes)).await.sse("/a/b/sse").await;
    assert_eq!(text(&exchange(&mut stream, &poster, modern(echo(1, "nested"))).await), "nested");
}

#[tokio::test]
async fn a_bad_post_is_refused_there_and_on_the_stream() {
    let server = serve(sample::server(), HttpConfig::new().max_body_size(500));
    let (mut stream, poster) = server.sse("/sse").await;
    poster.post_raw("junk").send().await.assert_refused(400, -32700, "Parse error").await;
    poster
        .post(echo(7, &"x".repeat(500)))
        .send()
        .await
        .assert_refused(413, -32600, "max_body_size")
        .await;
    assert_eq!(stream.next().await["id"], 7);
    assert_eq!(
        poster.with("origin", "https://evil.example").post(echo(1, "")).send().await.status,
        403
    );
    for id in ["", "nonsense", &"0".repeat(32)] {
        server
            .path(&format!("/messages?sessionId={id}"))
            .post(echo(1, ""))
            .send()
            .await
            .assert_refused(404, -32600, "unknown")
            .await;
    }
    assert_eq!(text(&exchange(&mut stream, &poster, modern(echo(8, "alive"))).await), "alive");
}

#[tokio::test]
async fn a_session_takes_posts_from_its_owner_only() {
    for keyless in [false, true] {
        let auth = Auth::tokens([("a", Caller::new("ada")), ("b", Caller::new("bob"))])
            .sources([Source::bearer(), Source::query("apiKey")]);
        let server =
            serve(sample::server(), HttpConfig::new().auth(auth).keyless_messages(keyless));
        assert_eq!(server.path("/sse").get().await.status, 401);
        let (mut stream, poster) = server.sse("/sse?apiKey=a").await;
        let whoami = || modern(call(1, "whoami", json!({})));
        for (key, status) in [
            ("Bearer b", 404),
            ("Bearer wrong", 401),
            ("Bearer a", 202),
            ("", if keyless { 202 } else { 401 }),
        ] {
            assert_eq!(
                poster.with("authorization", key).post(whoami()).send().await.status,
                status,
                "{key}"
            );
            if status == 202 {
                assert_eq!(text(&stream.next().await), "ada");
            }
        }
    }
}

#[tokio::test]
async fn one_path_can_serve_both_transports() {
    let server = serve(sample::server(), HttpConfig::new().shared_path(true));
    let (mut stream, poster) = server.sse("/mcp").await;
    assert_eq!(text(&exchange(&mut stream, &poster, modern(echo(1, "old"))).await), "old");
    let client = server.speaking(LEGACY).await;
    assert_eq!(text(&client.call(echo(1, "new")).await), "new");
    assert!(client.get().await.event().await.unwrap().comment);
}

#[tokio::test]
async fn a_stream_is_refused_at_the_cap_and_by_a_modern_only_server() {
    let server = serve((), HttpConfig::new().max_sessions(1));
    let _first = server.sse("/sse").await;
    server.path("/sse").get().await.assert_refused(503, -31000, "max_sessions").await;
    let modern_only =
        Endpoint::with_config((), EndpointConfig::new().protocols([ProtocolVersion::V2026_07_28]))
            .unwrap();
    Http::to_service(service(modern_only, HttpConfig::new()))
        .path("/sse")
        .get()
        .await
        .assert_refused(405, -32600, "/mcp")
        .await;
}

#[tokio::test]
async fn ten_thousand_dropped_streams_leave_no_session_call_or_task() {
    let live = Arc::new(AtomicIsize::new(0));
    let (up, down) = (live.clone(), live.clone());
    let hooks = EndpointConfig::new()
        .on_session_open(move |_| _ = up.fetch_add(1, SeqCst))
        .on_session_close(move |_| _ = down.fetch_sub(1, SeqCst));
    let (server, probe) = sample::probed();
    let server = Http::to_service(service(
        Endpoint::with_config(server, hooks).unwrap(),
        HttpConfig::new().max_sessions(100),
    ));
    let mut last = None;
    for number in 0..10_000 {
        let (mut stream, poster) = server.sse("/sse").await;
        if number % 10 == 0 {
            exchange(&mut stream, &poster, initialize(LEGACY, json!({}))).await;
            poster.post(call(1, "sleep", json!({"ms": 3_600_000}))).send().await;
            probe.reaches(number / 10 + 1, 0, number / 10).await;
        }
        assert!(live.load(SeqCst) > 0);
        last = Some(poster);
    }
    let runtime = tokio::runtime::Handle::current().metrics();
    eventually(|| live.load(SeqCst) == 0 && runtime.num_alive_tasks() == 0).await;
    probe.reaches(1000, 0, 1000).await;
    assert_eq!(last.unwrap().post(echo(1, "")).send().await.status, 404);
}

#[tokio::test]
async fn a_post_at_another_replica_keeps_its_headers_but_for_credentials() {
    let server = sample::server().tool("headers", "", |cx: mcp_core::Context, ()| async move {
        format!("{:?}", ["x-tenant", "authorization"].map(|name| cx.headers().unwrap().get(name)))
    });
    let config = mcp_core::EndpointConfig::new().store(mcp_core::store::MemoryStore::new());
    let [a, b] = [(); 2].map(|()| {
        let endpoint =
            Endpoint::with_config(server.clone(), config.clone().state_keys([[1; 32].into()]));
        Http::to_service(LegacySse::new(
            StreamableHttp::new(endpoint.unwrap(), HttpConfig::new()).unwrap(),
        ))
    });
    let (mut stream, poster) =
        a.with("x-tenant", "ours").with("authorization", "secret").sse("/sse").await;
    poster.moved_to(&b).post(modern(call(1, "headers", json!({})))).send().await;
    assert_eq!(text(&stream.next().await), r#"[Some("ours"), None]"#);
}
