//! Progress, cancellation and concurrency.

use std::sync::{Arc, Barrier};

use mcp_core::{Context, protocol::Progress};
use mcp_test_support::*;
use tokio::sync::mpsc;

#[tokio::test]
async fn progress_arrives_in_order_before_the_result_and_only_if_asked_for() {
    for revision in REVISIONS {
        let mut wire = Wire::to(sample::server()).await.speaking(revision).await;
        wire.send(with_meta(call(1, "count", json!({"to": 2000})), "progressToken", 0)).await;
        for number in 1..=2000 {
            let params = wire.next().await["params"].take();
            assert_eq!(
                params,
                json!({"progressToken": 0, "progress": f64::from(number), "total": 2000.0})
            );
        }
        assert_eq!(text(&wire.next().await), "done");
        assert_eq!(text(&wire.call(call(2, "count", json!({"to": 5}))).await), "done");
    }
}

#[tokio::test]
async fn progress_that_does_not_grow_is_not_sent() {
    let server = sample::server().tool("wobble", "", |cx: Context, ()| async move {
        for value in [1.0, 1.0, 0.5, f64::NAN, 2.0] {
            cx.progress(Progress::new(value)).await;
        }
    });
    let mut wire = Wire::to(server).await.speaking(MODERN).await;
    wire.send(with_progress(call(1, "wobble", json!({})))).await;
    let sent: Vec<_> =
        wire.finish().await.iter().map(|message| message["params"]["progress"].as_f64()).collect();
    assert_eq!(sent, [Some(1.0), Some(2.0), None]);
}

#[tokio::test]
async fn nothing_is_sent_after_the_result_or_a_cancellation() {
    let (leak, mut leaked) = mpsc::unbounded_channel();
    let server = sample::server().tool("leak", "", move |cx, args: sample::Text| {
        leak.send(cx).unwrap();
        async move {
            if args.text == "hang" {
                std::future::pending::<()>().await;
            }
        }
    });
    let mut wire = Wire::to(server).await.speaking(LEGACY).await;
    assert_eq!(wire.call(with_progress(call(1, "leak", json!({"text": ""})))).await["id"], 1);
    let answered: Context = leaked.recv().await.unwrap();
    wire.send(with_progress(call(2, "leak", json!({"text": "hang"})))).await;
    let cancelled = leaked.recv().await.unwrap();
    wire.send(cancel(2)).await;
    within(cancelled.ended()).await;

    assert!(cancelled.is_cancelled() && !answered.is_cancelled());
    answered.progress(Progress::new(1)).await;
    cancelled.progress(Progress::new(1)).await;
    wire.assert_quiet().await;
}

#[tokio::test]
async fn a_cancellation_drops_the_call_with_that_id_only() {
    for revision in [LEGACY, MODERN] {
        let (server, probe) = sample::probed();
        let mut wire = Wire::to(server).await.speaking(revision).await;
        wire.send(call(7, "count", json!({"to": u32::MAX}))).await;
        wire.send(call("7", "sleep", json!({"ms": 3_600_000}))).await;
        probe.reaches(2, 0, 0).await;
        wire.send(cancel(7)).await;
        probe.reaches(2, 0, 1).await;
        wire.send(cancel("7")).await;
        assert!(wire.finish().await.is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_that_races_with_completion_leaves_at_most_one_response() {
    let mut wire = Wire::to(sample::server()).await.speaking(LEGACY).await;
    for id in 0..500 {
        wire.send(call(id, "sleep", json!({}))).await;
        tokio::task::yield_now().await;
        wire.send(cancel(id)).await;
    }
    wire.send(echo(500, "alive")).await;
    let mut ids: Vec<_> =
        wire.finish().await.iter().map(|response| response["id"].as_i64().unwrap()).collect();
    ids.sort();
    assert!(ids.windows(2).all(|pair| pair[0] < pair[1]) && ids.last() == Some(&500), "{ids:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tool_that_blocks_holds_up_neither_other_calls_nor_its_own_progress() {
    let barrier = Arc::new(Barrier::new(2));
    let server = sample::server().state(barrier.clone()).tool(
        "block",
        "",
        |cx: Context, args: sample::Text| async move {
            if args.text == "report" {
                cx.progress(Progress::new(1)).await;
            }
            cx.state::<Arc<Barrier>>().unwrap().wait();
        },
    );
    let mut wire = Wire::to(server).await.speaking(MODERN).await;
    for text in ["silent", "report"] {
        wire.send(with_progress(call(1, "block", json!({"text": text})))).await;
        if text == "report" {
            assert_eq!(wire.next().await["method"], "notifications/progress");
        }
        assert_eq!(wire.call(echo(2, "meanwhile")).await["id"], 2);
        barrier.wait();
        assert_eq!(wire.next().await["id"], 1);
    }
}

#[tokio::test]
async fn progress_from_several_tasks_only_ever_grows() {
    let server = sample::server().tool("many", "", |cx: mcp_core::Context, ()| async move {
        let reports = (1..=200).map(|number| {
            let cx = cx.clone();
            let report = mcp_core::protocol::Progress::new(number);
            tokio::spawn(async move {
                cx.progress(report.message("x".repeat(number as usize % 7 * 9000))).await
            })
        });
        futures::future::join_all(reports).await;
    });
    let mut wire = Wire::to(server).await.speaking(MODERN).await;
    let heard = wire.converse(with_progress(call(1, "many", json!({}))), Value::clone).await;
    let values: Vec<_> =
        heard.iter().filter_map(|message| message["params"]["progress"].as_f64()).collect();
    assert!(values.is_sorted_by(|a, b| a < b) && values.last() == Some(&200.0), "{values:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_overtakes_the_result_of_initialize() {
    let mut wire = Wire::to(sample::server()).await;
    wire.write(format!("{}\n{}\n", initialize(LEGACY, json!({})), request(1, "ping", json!({}))))
        .await;
    assert_eq!(wire.next().await["id"], "init");
}
