//! Calls: results, progress, timeouts, cancellation and questions.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcp_core::{
    Context, Endpoint, Error, ErrorKind, RawJson, Transport,
    ask::{Form, Link, Roots},
    protocol::{
        Content, CreateMessageParams, CreateMessageResult, ElicitAction, ElicitResult, LogLevel,
        Role, Root,
    },
};
use mcp_test_support::{sample::Text, *};
use mcp_transport_stdio::Lines;
use mcp_transports::{Client, ClientConfig};
use tokio::time::{Instant, sleep};

use crate::{Script, answer, connect, expect, pinned};

const ERAS: [&str; 2] = [LEGACY, MODERN];

fn typing(config: ClientConfig, delay: Duration) -> ClientConfig {
    config.on_form(move |form| async move {
        sleep(delay).await;
        Ok(ElicitResult::new(ElicitAction::Accept)
            .content(RawJson::new(&Text { text: form.message })?))
    })
}

#[tokio::test]
async fn clones_call_at_once_and_each_gets_its_own_result() {
    for revision in REVISIONS {
        let client = connect(sample::server(), pinned(revision)).await;
        let calls = (0..200).map(|number| {
            let client = client.clone();
            let text = number.to_string();
            tokio::spawn(async move {
                assert_eq!(
                    client.call_tool("echo", json!({"text": text})).await.unwrap().text(),
                    text
                );
            })
        });
        futures::future::try_join_all(calls).await.unwrap();
        assert_eq!(client.call_tool("fail", ()).await.unwrap().is_error, Some(true));
        let unknown = assert_fails(
            client.request::<RawJson>("made/up", ()).await,
            ErrorKind::Peer,
            &["made/up"],
        );
        assert_eq!(unknown.code().get(), -32601);
        client.close().await.unwrap();
        assert_fails(client.call_tool("fail", ()).await, ErrorKind::Closed, &["closed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_cancelled_when_it_is_dropped_or_times_out() {
    for revision in ERAS {
        let (server, probe) = sample::probed();
        let client = connect(server, pinned(revision)).await;
        let slow = || client.call_tool("sleep", json!({"ms": 3_600_000}));
        tokio::time::timeout(Duration::from_secs(1), slow()).await.unwrap_err();
        probe.reaches(1, 0, 1).await;
        assert_fails(
            slow().timeout(Duration::from_secs(3)).await,
            ErrorKind::Timeout,
            &["3s (timeout)"],
        );
        assert_fails(slow().await, ErrorKind::Timeout, &["60s (timeout)"]);
        probe.reaches(3, 0, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn progress_comes_in_order_and_extends_the_timeout_up_to_a_maximum() {
    for revision in ERAS {
        let client =
            connect(sample::server(), pinned(revision).max_timeout(Duration::from_secs(500))).await;
        let count = |to| client.call_tool("count", json!({"to": to, "ms": 45_000}));
        let (sender, reports) = std::sync::mpsc::channel();
        count(5).on_progress(move |report| sender.send(report.progress).unwrap()).await.unwrap();
        assert_eq!(reports.try_iter().collect::<Vec<_>>(), [1.0, 2.0, 3.0, 4.0, 5.0]);
        let started = Instant::now();
        assert_fails(count(100).await, ErrorKind::Timeout, &["max_timeout"]);
        assert_eq!(started.elapsed().as_secs(), 500);
    }
}

#[tokio::test]
async fn logs_of_the_chosen_level_reach_the_callback() {
    for revision in ERAS {
        let server = sample::server().tool("talk", "", |cx: Context, ()| async move {
            cx.log(LogLevel::Info, "chatter").await;
            cx.log(LogLevel::Error, "trouble").await;
        });
        let heard = Arc::new(Mutex::new(Vec::new()));
        let kept = heard.clone();
        let config = pinned(revision)
            .on_log(LogLevel::Warning, move |message| kept.lock().unwrap().push(message.data));
        connect(server, config).await.call_tool("talk", ()).await.unwrap();
        assert_eq!(*heard.lock().unwrap(), ["trouble"]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_set_of_callbacks_answers_both_eras_and_their_time_does_not_count() {
    async fn interview(cx: Context, (): ()) -> Result<String, Error> {
        let form = cx.ask("form", Form::<Text>::new("typed")).await?.accepted().unwrap().text;
        let link = cx.ask("link", Link::new("Sign in", "https://login.example")).await?.accepted();
        let sampled = cx.ask("model", CreateMessageParams::prompt("Hi", 10)).await?.content.text();
        Ok(format!("{form} {link:?} {sampled} {}", cx.ask("roots", Roots).await?[0].uri))
    }
    for revision in ERAS {
        let config = typing(pinned(revision), Duration::from_secs(300))
            .on_link(|_| async { Ok(ElicitAction::Decline) })
            .on_sampling(|_| async {
                Ok(CreateMessageResult::new(Role::Assistant, Content::from("sampled"), "m"))
            })
            .on_roots(|| async { Ok(vec![Root::new("file:///work")]) });
        let client = connect(sample::server().tool("interview", "", interview), config).await;
        assert_eq!(
            client.call_tool("interview", ()).await.unwrap().text(),
            "typed None sampled file:///work"
        );
    }
}

#[tokio::test]
async fn a_server_that_never_stops_asking_meets_the_cap() {
    async fn nag(cx: Context, (): ()) -> Result<(), Error> {
        loop {
            cx.ask("q", Form::<Text>::new("?")).await?;
        }
    }
    for revision in ERAS {
        let config = typing(pinned(revision), Duration::ZERO).max_rounds(3);
        let outcome =
            connect(sample::server().tool("nag", "", nag), config).await.call_tool("nag", ()).await;
        let said = outcome.map_or_else(|error| error.to_string(), |result| result.text());
        assert!(said.contains("3 rounds (max_rounds)"), "{said}");
    }
}

#[tokio::test]
async fn junk_and_late_messages_are_skipped_and_never_answered() {
    let (_, client, mut wire) = Script::legacy(ClientConfig::new()).await;
    let script = async {
        let call = expect(&mut wire, "tools/call").await;
        wire.write("\u{feff}Server started\r\n\r\n{\"level\":\"info\"}\n[1]\n").await;
        wire.send(notification(
            "notifications/progress",
            json!({"progressToken": 99, "progress": 1}),
        ))
        .await;
        wire.send(response(&json!({"id": 99}), saying("stray"))).await;
        assert_eq!(wire.call(request("p", "ping", json!({}))).await["id"], "p");
        wire.write(format!("{}\r\n", response(&call, saying("right")))).await;
    };
    let call = client.call_tool("any", ()).on_progress(|_| panic!("not ours"));
    assert_eq!(tokio::join!(call.into_future(), script).0.unwrap().text(), "right");
    assert!(wire.finish().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_have_been_delivered_is_not_repeated_on_the_next_connection() {
    let (mut script, client, mut wire) = Script::legacy(ClientConfig::new()).await;
    let dying = async move { expect(&mut wire, "tools/call").await };
    let (lost, _) = tokio::join!(client.call_tool("pay", ()).into_future(), dying);
    assert_fails(lost, ErrorKind::Closed, &["outcome", "unknown"]);

    let next = tokio::spawn(client.call_tool("next", ()).into_future());
    let mut wire = script.accept().await;
    crate::welcome(&mut wire).await;
    assert_eq!(answer(&mut wire, "tools/call", saying("ok")).await["params"]["name"], "next");
    assert_eq!(next.await.unwrap().unwrap().text(), "ok");
}

#[tokio::test]
async fn a_result_that_cannot_be_read_fails_its_call_at_once() {
    let (_, client, mut wire) = Script::legacy(ClientConfig::new()).await;
    for (result, cause) in [
        (json!(7), "object"),
        (json!({"content": 7}), "malformed"),
        (json!({"resultType": "task"}), "task"),
    ] {
        let (outcome, _) = tokio::join!(
            client.call_tool("any", ()).into_future(),
            answer(&mut wire, "tools/call", result)
        );
        assert_fails(outcome, ErrorKind::Other, &[cause]);
    }
}

/// With one worker, whose order is fixed. It runs a task that has just been woken next.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_requests_of_callers_that_were_answered_together_leave_in_one_write() {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (tell, writes) = std::sync::mpsc::channel();
    let (reader, writer) = tokio::io::split(ours);
    let (their_reader, their_writer) = tokio::io::split(theirs);
    let endpoint = Endpoint::new(sample::server()).unwrap();
    let _session = Lines::new(their_reader, their_writer).connect(endpoint).await.unwrap();
    let writer = tokio_util::io::InspectWriter::new(writer, move |bytes| {
        let _ = tell.send(bytes.iter().filter(|byte| **byte == b'\n').count());
    });
    let client = Client::connect(Lines::new(reader, writer)).await.unwrap();
    let call_often = async |client: Client| {
        for _ in 0..20 {
            assert_eq!(client.call_tool("echo", json!({"text": "hi"})).await.unwrap().text(), "hi");
        }
    };
    let callers: tokio::task::JoinSet<_> = (0..32).map(|_| call_often(client.clone())).collect();
    callers.join_all().await;
    let writes: Vec<usize> = writes.try_iter().collect();
    assert!(writes.len() * 4 < writes.iter().sum(), "requests in each write: {writes:?}");
}
