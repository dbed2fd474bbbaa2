//! A tool whose author has chosen that it runs again for each round.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use mcp_transports::tasks::Tasks;

use crate::*;

fn keyed() -> EndpointConfig {
    EndpointConfig::new().state_keys([[1; 32].into()])
}

#[tokio::test]
async fn any_replica_with_the_key_goes_on_with_it_also_under_middleware_and_tasks() {
    let journal = Journal::default();
    let replica = || {
        let server = audited(paying(&journal).stateless("pay"));
        let handler =
            server.around(|request, cx, next| async move { next.call(request, cx).await });
        Endpoint::with_config(Tasks::new(handler).after("pay", seconds(60)), keyed()).unwrap()
    };
    let address = serve_in_turns(vec![replica(), replica()]).await;
    for takes_tasks in [false, true] {
        let transport = http_transport(address, Default::default());
        let config = Journal::default().user().tasks(takes_tasks);
        let client = Client::connect_with(vec![Box::new(transport)], config).await.unwrap();
        assert_eq!(client.call_tool("pay", json!({})).await.unwrap().text(), "paid");
    }
    let once = ["begun", "ended InputRequired", "begun", "paid", "ended with paid"];
    assert_eq!(journal.entries(), once.repeat(2));
}

#[tokio::test]
async fn an_answer_counts_only_for_the_question_that_was_shown() {
    for way in WAYS {
        let journal = Journal::default();
        let buy = |cx: Context, ()| async move {
            let price = cx.state::<AtomicU32>()?.swap(912, SeqCst);
            if approves(&cx, "pay", &format!("Pay {price}?")).await? {
                Journal::of(&cx).note(format!("charged {price}"));
            }
            Ok::<_, Error>(())
        };
        let server = journal.server().state(AtomicU32::new(12)).tool("t", "", buy).stateless("t");
        client_of(server, way, journal.user()).await.call_tool("t", ()).await.unwrap();
        let expected: &[&str] = match way.0 {
            MODERN => &["shown Pay 12?", "shown Pay 912?", "charged 912"],
            _ => &["shown Pay 12?", "charged 12"],
        };
        assert_eq!(journal.entries(), expected, "{way:?}");
    }
}

#[tokio::test]
async fn an_answer_to_a_question_that_is_yet_to_come_counts_for_nothing() {
    let twice = |cx: Context, ()| async move {
        approves(&cx, "pay", "First?").await?;
        approves(&cx, "next", "Second?").await.map(drop)
    };
    let mut wire =
        modern_wire(Server::new("s", "1").tool("pay", "", twice).stateless("pay"), keyed()).await;
    let mut unasked = pay();
    unasked["params"]["inputResponses"] = json!({"pay": yes()});
    let first = wire.call(unasked).await;
    let second = wire.call(retry(pay(), &first, json!({"pay": yes(), "next": yes()}))).await;
    assert_eq!(second["result"]["inputRequests"]["next"]["params"]["message"], "Second?");
}

#[tokio::test]
async fn a_key_that_is_used_twice_fails_the_call_whatever_the_tool_does_with_errors() {
    for (way, remembers) in WAYS.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let journal = Journal::default();
        let each = move |cx: Context, ()| async move {
            for name in ["a", "b"] {
                let goes_on = match remembers {
                    true => cx.remember("same", async { Ok(true) }).await,
                    false => approves(&cx, "same", name).await,
                };
                if goes_on.unwrap_or(true) {
                    Journal::of(&cx).note(name);
                }
            }
        };
        let server = journal.server().tool("t", "", each).stateless("t");
        let outcome =
            client_of(server, way, Journal::default().user()).await.call_tool("t", ()).await;
        assert_fails(outcome, mcp_core::ErrorKind::Peer, &["\"same\" twice"]);
        assert_eq!(journal.entries(), ["a"], "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_does_not_end_in_the_middle_of_remembered_work() {
    for way in WAYS {
        let journal = Journal::default();
        let both = |cx: Context, ()| async move {
            let work = async {
                Journal::of(&cx).note("debit");
                sleep(seconds(1)).await;
                Journal::of(&cx).note("credit");
                Ok(())
            };
            tokio::try_join!(cx.remember("work", work), approves(&cx, "ok", "More?")).map(drop)
        };
        let server = journal.server().tool("t", "", both).stateless("t");
        client_of(server, way, Journal::default().user()).await.call_tool("t", ()).await.unwrap();
        assert_eq!(journal.entries(), ["debit", "credit"], "{way:?}");
    }
}

#[tokio::test]
async fn it_waits_once_middleware_has_asked_so_that_nothing_is_asked_twice() {
    for way in WAYS {
        let journal = Journal::default();
        let server = paying(&journal).stateless("pay").around_tools(|cx, call| async move {
            approves(&cx, "pay", "Allow?").await?;
            call.run().await
        });
        client_of(server, way, journal.user()).await.call_tool("pay", json!({})).await.unwrap();
        assert_eq!(journal.entries(), ["shown Allow?", "begun", "shown Pay?", "paid"], "{way:?}");
    }
}

#[tokio::test]
async fn its_state_does_not_start_the_tool_once_that_is_no_longer_stateless() {
    let asked =
        modern_wire(paying(&Journal::default()).stateless("pay"), keyed()).await.call(pay()).await;
    let journal = Journal::default();
    let mut waiting = modern_wire(paying(&journal), keyed()).await;
    assert_error(&waiting.call(approving(&asked)).await, -32602, "no call is waiting");
    assert_eq!(journal.entries(), [""; 0]);
}
