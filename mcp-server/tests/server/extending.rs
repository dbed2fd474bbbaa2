//! Logging, tracing, custom methods and middleware.

use std::{
    io,
    sync::{Arc, Mutex},
};

use mcp_core::{
    Endpoint, Handler,
    protocol::{CallToolResult, JsonObject, LogLevel},
};
use mcp_test_support::{sample::Text, *};
use mcp_transports::Server;

#[tokio::test]
async fn log_messages_follow_the_level_that_each_era_sets() {
    let server = Server::new("s", "1").tool("log", "", |cx, ()| async move {
        for level in [LogLevel::Debug, LogLevel::Info, LogLevel::Error] {
            cx.log(level, "words").await;
        }
    });
    async fn levels(wire: &mut Wire, request: Value) -> String {
        let heard = wire.converse(request, |_| unreachable!()).await;
        heard
            .iter()
            .filter_map(|message| message["params"]["level"].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }
    let log = || call(1, "log", json!({}));
    let at = |level| with_meta(modern(log()), "io.modelcontextprotocol/logLevel", level);
    let set = |level| request(2, "logging/setLevel", json!({"level": level}));

    let mut wire = Wire::to(server).await.speaking(LEGACY).await;
    assert_eq!(levels(&mut wire, log()).await, "info error");
    assert_eq!(wire.call(set("warning")).await["result"], json!({}));
    assert_eq!(levels(&mut wire, log()).await, "error");
    assert_eq!(levels(&mut wire, modern(log())).await, "");
    assert_eq!(levels(&mut wire, at("debug")).await, "debug info error");
    for loud in [set("loud"), at("loud")] {
        assert_error(&wire.call(loud).await, -32602, "loud");
    }
}

#[tokio::test]
async fn trace_context_is_on_the_span_of_the_request() {
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let log = Arc::new(Mutex::new(Vec::new()));
    let written = log.clone();
    // Global, because tracing caches across threads whether a span is wanted.
    tracing_subscriber::fmt().with_writer(move || Log(written.clone())).init();

    let server = Server::new("s", "1").tool("t", "", |_, ()| async {
        tokio::task::yield_now().await;
        tracing::info!("from the tool");
        Err::<(), _>(anyhow::anyhow!("the disk\nis full").context("writing").context("saving"))
    });
    let parent = format!("00-{}-{}-01", "a".repeat(32), "b".repeat(16));
    let request = with_meta(
        with_meta(call(1, "t", json!({})), "traceparent", &*parent),
        "baggage",
        "a=1\nforged line",
    );
    Wire::to(server).await.speaking(MODERN).await.call(request).await;
    let log = String::from_utf8(log.lock().unwrap().clone()).unwrap();
    assert!(log.contains(r#"of "t" failed: "saving: writing: the disk\nis full""#), "{log}");
    let line = log.lines().find(|line| line.contains("from the tool")).unwrap();
    assert!(
        line.contains(&parent) && line.contains(r"a=1\nforged line") && line.contains("tools/call"),
        "{line}"
    );
}

#[tokio::test]
async fn custom_methods_extensions_and_meta_work_in_both_eras() {
    let (heard, mut hearing) = tokio::sync::mpsc::unbounded_channel();
    let meta = JsonObject::from_iter([("com.example/a".into(), 1.into())]);
    let server = Server::new("s", "1")
        .declare_extension("com.example/shout", meta.clone())
        .tool("meta", "", move |_, ()| {
            std::future::ready(CallToolResult::new([]).meta(meta.clone()))
        })
        .method("example/shout", |_, params: Text| async move {
            Ok(Text { text: params.text.to_uppercase() })
        })
        .method("example/nothing", |_, ()| async { Ok(()) })
        .notification("example/poke", move |_, params: Text| {
            std::future::ready(heard.send(params.text).map_err(Into::into))
        });
    let extensions = &Wire::to(server.clone())
        .await
        .call(modern(request(1, "server/discover", json!({}))))
        .await["result"]["capabilities"]["extensions"];
    assert_eq!(extensions, &json!({"com.example/shout": {"com.example/a": 1}}));
    for revision in [LEGACY, MODERN] {
        let mut wire = Wire::to(server.clone()).await.speaking(revision).await;
        assert_eq!(
            wire.call(request(1, "example/shout", json!({"text": "a"}))).await["result"]["text"],
            "A"
        );
        assert_error(&wire.call(request(1, "example/shout", json!({}))).await, -32602, "text");
        assert!(wire.call(request(1, "example/nothing", json!({}))).await["result"].is_object());
        wire.send(notification("example/poke", json!({"text": revision}))).await;
        assert_eq!(within(hearing.recv()).await.unwrap(), revision);

        let meta = wire.call(call(1, "meta", json!({}))).await["result"]["_meta"].take();
        assert_eq!(
            (&meta["com.example/a"], meta.as_object().unwrap().len()),
            (&json!(1), if revision == MODERN { 2 } else { 1 })
        );
    }
    for name in ["tools/call", "example/shout"] {
        let mistaken = server.clone().method(name, |_, ()| async { Ok(()) });
        assert!(Endpoint::new(mistaken).unwrap_err().to_string().contains(name));
    }
}

#[tokio::test]
async fn middleware_sees_modern_methods_only_and_passes_mistakes_on() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let handler = sample::server().around(move |request, cx, next| {
        noted.lock().unwrap().push(request.method().as_str().to_owned());
        async move { next.call(request, cx).await }
    });
    Wire::to(handler).await.speaking("2024-11-05").await.assert_quiet().await;
    assert_eq!(*seen.lock().unwrap(), ["server/discover", "subscriptions/listen", "tools/call"]);

    let twice = sample::server().tool("echo", "", |_, ()| async {});
    assert!(
        Endpoint::new(
            twice.around(|request, cx, next| async move { next.call(request, cx).await })
        )
        .is_err()
    );
}
