//! A cancellation cuts no write in half.

use futures::future::join_all;
use mcp_core::protocol::Progress;
use mcp_transports::{Started, tasks::Tasks};
use tokio::time::{Instant, timeout};

use crate::*;

/// Two writes, with a wait between them.
async fn transfer(cx: &Context, name: &str, takes: u64) {
    Journal::of(cx).note(format!("debit {name}"));
    sleep(seconds(takes)).await;
    Journal::of(cx).note(format!("credit {name}"));
}

/// Makes two transfers, and reports progress after the first.
async fn transfers(cx: Context, (): ()) -> &'static str {
    transfer(&cx, "a", 5).await;
    Journal::of(&cx).note(format!("told {}", cx.is_cancelled()));
    cx.progress(Progress::new(1)).await;
    transfer(&cx, "b", 5).await;
    "done"
}

const STOPPED_AT_PROGRESS: [&str; 4] = ["debit a", "credit a", "told true", "ended Cancelled"];

/// Calls the tool `t`, and gives up as soon as it has begun.
async fn give_up(client: &Client, journal: &Journal) {
    tokio::select! {
        outcome = client.call_tool("t", ()).into_future() => panic!("it has ended: {outcome:?}"),
        () = eventually(|| !journal.entries().is_empty()) => {}
    }
}

async fn assert_given_up(server: impl Fn(&Journal) -> Server, expected: &[&str]) {
    for way in WAYS {
        let journal = Journal::default();
        let client = client_of(audited(server(&journal)), way, journal.user()).await;
        give_up(&client, &journal).await;
        sleep(seconds(100)).await;
        assert_eq!(journal.entries(), expected, "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_writes_is_told_and_is_stopped_at_its_next_progress() {
    assert_given_up(|journal| journal.server().tool("t", "", transfers), &STOPPED_AT_PROGRESS)
        .await;
}

#[tokio::test(start_paused = true)]
async fn it_is_stopped_at_its_next_question_which_nobody_is_shown() {
    let asking = |cx: Context, ()| async move {
        transfer(&cx, "a", 5).await;
        let _ = approves(&cx, "ok", "More?").await;
        transfer(&cx, "b", 5).await;
    };
    let expected = ["debit a", "credit a", "ended Cancelled"];
    assert_given_up(|journal| journal.server().tool("t", "", asking), &expected).await;
}

#[tokio::test(start_paused = true)]
async fn with_neither_it_runs_to_its_end_or_to_that_of_the_grace_period() {
    for (takes, expected) in [
        (29, &["debit a", "credit a", "ended with done"][..]),
        (40, &["debit a", "ended Cancelled"]),
    ] {
        let silent = move |cx: Context, ()| async move {
            transfer(&cx, "a", takes).await;
            "done"
        };
        assert_given_up(|journal| journal.server().tool("t", "", silent), expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_branchs_progress_does_not_cut_anothers_write() {
    let together = |cx: Context, ()| async move {
        let branch = async |name, takes| {
            transfer(&cx, name, takes).await;
            cx.progress(Progress::new(takes as u32)).await;
            transfer(&cx, "more", 1).await;
        };
        join_all([branch("a", 3), branch("b", 9)]).await;
    };
    let expected = ["debit a", "debit b", "credit a", "credit b", "ended Cancelled"];
    assert_given_up(|journal| journal.server().tool("t", "", together), &expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_task_that_it_has_spawned_is_neither_stuck_nor_told_that_the_user_agreed() {
    let spawning = |cx: Context, ()| async move {
        Journal::of(&cx).note("begun");
        let own = cx.clone();
        let elsewhere = tokio::spawn(async move {
            own.ended().await;
            own.progress(Progress::new(1)).await;
            approves(&own, "ok", "More?").await.unwrap_or(true)
        });
        elsewhere.await.unwrap().to_string()
    };
    assert_given_up(
        |journal| journal.server().tool("t", "", spawning),
        &["begun", "ended with false"],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_read_only_tool_is_dropped_at_once() {
    let server = |journal: &Journal| journal.server().tool_with(sample::read_only("t"), transfers);
    assert_given_up(server, &["debit a", "ended Cancelled"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_tool_does_not_begin_once_its_call_is_cancelled() {
    let server = |journal: &Journal| {
        journal.server().tool("t", "", transfers).around_tools(|cx, call| async move {
            Journal::of(&cx).note("checking");
            sleep(seconds(5)).await;
            call.run().await
        })
    };
    assert_given_up(server, &["checking", "ended Cancelled"]).await;
}

#[tokio::test(start_paused = true)]
async fn the_middleware_around_it_stays_in_place_until_it_has_stopped() {
    tokio::task_local!(static TENANT: &'static str);
    for way in WAYS {
        let journal = Journal::default();
        let server = journal.server().tool("t", "", |cx: Context, ()| async move {
            transfer(&cx, "a", 5).await;
            Journal::of(&cx).note(TENANT.get());
        });
        let handler = server.around(|request, cx, next| {
            TENANT.scope("acme", async move { next.call(request, cx).await })
        });
        let client = client_of(handler, way, ClientConfig::new()).await;
        give_up(&client, &journal).await;
        journal.reaches(&["debit a", "credit a", "acme"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_answers_at_once_and_stops_the_tool_as_gently() {
    for way in WAYS {
        let journal = Journal::default();
        let server = journal.server().tool("t", "", transfers).tool_timeout("t", seconds(1));
        let client = client_of(audited(server), way, ClientConfig::new()).await;
        assert!(client.call_tool("t", ()).await.unwrap().text().contains("stopped after 1s"));
        sleep(seconds(100)).await;
        assert_eq!(
            journal.entries(),
            ["debit a", "ended Timeout", "credit a", "told true"],
            "{way:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_the_cancellation_of_a_task() {
    let journal = Journal::default();
    let handler = Tasks::new(audited(journal.server().tool("t", "", transfers))).always("t");
    let client = client_of(handler, (MODERN, Via::Memory), ClientConfig::new()).await;
    let Started::Task(task) = client.call_tool("t", ()).start().await.unwrap() else {
        panic!("no task")
    };
    client.cancel_task(&task.task_id).await.unwrap();
    sleep(seconds(100)).await;
    assert_eq!(journal.entries(), STOPPED_AT_PROGRESS);
}

#[tokio::test(start_paused = true)]
async fn a_method_of_ones_own_is_not_cut_either() {
    let journal = Journal::default();
    let server = journal.server().method("bank/transfer", |cx, ()| async move {
        transfer(&cx, "a", 5).await;
        Ok(())
    });
    let mut wire = modern_wire(server, EndpointConfig::new()).await;
    wire.send(request(1, "bank/transfer", json!({}))).await;
    journal.reaches(&["debit a"]).await;
    wire.send(cancel(1)).await;
    journal.reaches(&["debit a", "credit a"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_waits_for_it_and_it_counts_against_the_limits_meanwhile() {
    for way in WAYS {
        let journal = Journal::default();
        let server = audited(journal.server().tool("t", "", transfers));
        let limits = EndpointConfig::new().max_calls(1).max_queued_calls(0);
        let endpoint = Endpoint::with_config(server, limits).unwrap();
        let client = connect(endpoint.clone(), way, ClientConfig::new()).await;
        give_up(&client, &journal).await;
        let refused = timeout(seconds(1), client.call_tool("t", ()).into_future()).await;
        assert!(!matches!(refused, Ok(Ok(_))) && journal.entries() == ["debit a"], "{way:?}");

        let began = Instant::now();
        endpoint.shutdown().await;
        assert_eq!(journal.entries(), STOPPED_AT_PROGRESS, "{way:?}");
        assert!(began.elapsed() < seconds(10), "{way:?}");
    }
}

#[tokio::test]
async fn middleware_sees_a_panic_and_wrong_arguments_as_it_does_any_other_end() {
    for way in WAYS {
        let journal = Journal::default();
        let client =
            client_of(audited(sample::server().state(journal.clone())), way, ClientConfig::new())
                .await;
        assert_fails(client.call_tool("panic", ()).await, mcp_core::ErrorKind::Peer, &["panicked"]);
        assert!(client.call_tool("echo", ()).await.unwrap().failed());
        assert_eq!(journal.entries(), ["ended Protocol", "ended Arguments"], "{way:?}");
    }
}

/// The lines that are logged on this thread.
impl std::io::Write for Journal {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.note(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_tells_once_how_each_cancelled_call_has_ended() {
    let log = Journal::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    let slow = |takes, fails: bool| {
        move |cx: Context, ()| async move {
            transfer(&cx, "a", takes).await;
            if fails { Err("no funds") } else { Ok(()) }
        }
    };
    for (way, has_middleware) in WAYS.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        for ending in ["was stopped", "only read", "has finished", "no funds", "grace_period"] {
            let journal = Journal::default();
            let server = match ending {
                "was stopped" => journal.server().tool("t", "", transfers),
                "only read" => journal.server().tool_with(sample::read_only("t"), transfers),
                "grace_period" => journal.server().tool("t", "", slow(99, false)),
                _ => journal.server().tool("t", "", slow(5, ending == "no funds")),
            };
            let server = if has_middleware { audited(server) } else { server };
            let client = client_of(server, way, ClientConfig::new()).await;
            give_up(&client, &journal).await;
            sleep(seconds(100)).await;

            let mut lines = std::mem::take(&mut *log.0.lock().unwrap());
            lines.retain(|line| line.contains(r#""tools/call" of "t""#));
            let expected = if ending == "only read" { "was stopped" } else { ending };
            assert!(
                lines.len() == 1 && lines[0].contains(expected),
                "{way:?}, {ending}: {lines:?}"
            );
        }
    }
}
