//! A tool that has always been quick, and then blocks its thread.

use std::time::Duration;

use mcp_transports::Server;
use tokio::sync::mpsc;

use crate::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Blocks {
    blocks: bool,
}

/// Its tool reports when it starts to block, and again when it has seen its cancellation.
fn server() -> (Server, mpsc::UnboundedReceiver<&'static str>) {
    let (report, reports) = mpsc::unbounded_channel();
    let server = sample::server().tool("t", "", move |cx: Context, args: Blocks| {
        let report = report.clone();
        async move {
            if args.blocks {
                report.send("blocking").unwrap();
                let mut naps = (0..60_000).map(|_| std::thread::sleep(Duration::from_millis(1)));
                let is_cancelled = naps.any(|()| cx.is_cancelled());
                report.send(if is_cancelled { "cancelled" } else { "never told" }).unwrap();
            }
        }
    });
    (server, reports)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_stdio_it_holds_up_neither_ping_nor_its_cancellation() {
    for revision in [LEGACY, MODERN] {
        // Once, and often enough to be trusted with the reader's own task.
        for quick_calls in [1, 500] {
            let (server, mut reports) = server();
            let mut wire = Wire::to(server).await.speaking(revision).await;
            for _ in 0..quick_calls {
                wire.call(call(1, "t", json!({"blocks": false}))).await;
            }
            wire.send(call(2, "t", json!({"blocks": true}))).await;
            assert_eq!(reports.recv().await, Some("blocking"));
            if revision == LEGACY {
                assert_eq!(wire.call(request(3, "ping", json!({}))).await["id"], 3);
            }
            assert_eq!(text(&wire.call(echo(4, "still here")).await), "still here");
            wire.send(cancel(2)).await;
            assert_eq!(reports.recv().await, Some("cancelled"));
            wire.assert_quiet().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn other_calls_go_on_in_memory_and_over_http() {
    // Which worker takes the call is a matter of chance.
    for way in [WAYS; 3].concat() {
        let (release, released) = std::sync::mpsc::channel();
        let released = Arc::new(Mutex::new(released));
        let (report, mut started) = mpsc::unbounded_channel();
        let server = sample::server().tool("wait", "", move |_, args: Blocks| {
            let (released, report) = (released.clone(), report.clone());
            async move {
                if args.blocks {
                    report.send(()).unwrap();
                    released.lock().unwrap().recv_timeout(Duration::from_secs(60))?;
                }
                anyhow::Ok("released")
            }
        });
        let client = client_of(server, way, ClientConfig::new()).await;
        for _ in 0..100 {
            client.call_tool("wait", json!({"blocks": false})).await.unwrap();
        }
        let blocked = tokio::spawn(client.call_tool("wait", json!({"blocks": true})).into_future());
        started.recv().await.unwrap();
        client.call_tool("echo", json!({"text": ""})).await.unwrap();
        release.send(()).unwrap();
        assert_eq!(blocked.await.unwrap().unwrap().text(), "released", "{way:?}");
    }
}
