//! An answer that arrives at another replica than the one whose call waits for it.

use std::sync::atomic::Ordering::SeqCst;

use mcp_core::protocol::Progress;

use crate::*;

/// Reports `to` steps after its question, a second apart if it `is_slow`.
fn counting(journal: &Journal, to: u32, is_slow: bool) -> Server {
    audited(journal.server().tool("pay", "", move |cx: Context, ()| async move {
        approves(&cx, "pay", "Pay?").await?;
        for step in 1..=to {
            if is_slow {
                sleep(seconds(1)).await;
            }
            cx.progress(Progress::new(step)).await;
        }
        Ok::<_, Error>("paid")
    }))
}

#[tokio::test(start_paused = true)]
async fn it_reaches_the_call_once_although_the_bus_loses_or_repeats_messages() {
    for (losses, repeats) in [(0, false), (0, true), (3, false)] {
        let store = Arc::<Spy>::default();
        let journal = Journal::default();
        let mut first = modern_wire(paying(&journal), store.replica()).await;
        let mut second = modern_wire(paying(&journal), store.replica()).await;
        let asked = first.call(pay()).await;
        store.losses.store(losses, SeqCst);
        store.repeats_messages.store(repeats, SeqCst);

        let garbled = retry(pay(), &asked, json!({"pay": accept(json!({}))}));
        assert_error(&second.call(garbled).await, -32602, "Invalid answer");
        let again = second.call(retry(pay(), &asked, json!({}))).await;
        let done = second.call(approving(&again)).await;
        assert_eq!(text(&done), "paid");
        assert_eq!(done["result"]["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "s");
        for wire in [&mut first, &mut second] {
            assert_error(&wire.call(approving(&again)).await, -32602, "no call is waiting");
        }
        assert_eq!(journal.entries(), ["begun", "paid"]);
    }
}

#[tokio::test(start_paused = true)]
async fn all_progress_comes_back_in_order_however_long_the_call_takes() {
    for (to, is_slow) in [(1000, false), (60, true)] {
        let store = Arc::<Spy>::default();
        let server = counting(&Journal::default(), to, is_slow);
        let asked = modern_wire(server.clone(), store.replica()).await.call(pay()).await;
        let mut other = modern_wire(server, store.replica()).await;
        other.send(with_progress(approving(&asked))).await;
        for step in 1..=to {
            assert_eq!(other.next().await["params"]["progress"], f64::from(step));
        }
        assert_eq!(text(&other.next().await), "paid");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_there_stops_the_call_even_if_its_signal_is_lost() {
    for losses in [0, 1000] {
        let store = Arc::<Spy>::default();
        let journal = Journal::default();
        let server = counting(&journal, 1000, true);
        let asked = modern_wire(server.clone(), store.replica()).await.call(pay()).await;
        let mut other = modern_wire(server, store.replica()).await;
        other.call(with_progress(approving(&asked))).await;
        store.losses.store(losses, SeqCst);
        other.send(cancel(1)).await;
        sleep(seconds(if losses == 0 { 2 } else { 20 })).await;
        assert_eq!(journal.entries(), ["ended Cancelled"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_away_loses_neither_the_ticket_nor_the_result() {
    let store = Arc::<Spy>::default();
    let server = counting(&Journal::default(), 3, true);
    let asked = modern_wire(server.clone(), store.replica()).await.call(pay()).await;
    let mut other = modern_wire(server, store.replica()).await;
    store.is_away.store(true, SeqCst);
    assert_error(&other.call(approving(&asked)).await, -31000, "try again");

    store.is_away.store(false, SeqCst);
    other.send(approving(&asked)).await;
    sleep(seconds(2)).await;
    store.is_away.store(true, SeqCst);
    sleep(seconds(8)).await;
    store.is_away.store(false, SeqCst);
    assert_eq!(text(&other.next().await), "paid");
}

#[tokio::test(start_paused = true)]
async fn an_answer_for_a_replica_that_is_gone_runs_nothing() {
    let journal = Journal::default();
    // A store of its own stands for a replica that no longer listens.
    let asked =
        modern_wire(paying(&journal), Arc::<Spy>::default().replica()).await.call(pay()).await;
    let mut survivor = modern_wire(paying(&journal), Arc::<Spy>::default().replica()).await;
    assert_error(&survivor.call(approving(&asked)).await, -32602, "its server has stopped");
    assert_eq!(journal.entries(), ["begun"]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_stopping_still_takes_an_answer_through_another() {
    let store = Arc::<Spy>::default();
    let journal = Journal::default();
    let stopping = Endpoint::with_config(paying(&journal), store.replica()).unwrap();
    let mut wire =
        Wire::to_endpoint(stopping.clone()).await.speaking_with(MODERN, all_capabilities()).await;
    let asked = wire.call(pay()).await;
    let mut other = modern_wire(paying(&journal), store.replica()).await;
    let answering = async {
        sleep(seconds(10)).await;
        other.call(approving(&asked)).await
    };
    let ((), done) = tokio::join!(stopping.shutdown(), answering);
    assert_eq!(text(&done), "paid");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_stops_it_as_gently_as_a_call_whose_request_is_here() {
    let store = Arc::<Spy>::default();
    let journal = Journal::default();
    let stopping = Endpoint::with_config(counting(&journal, 1000, true), store.replica()).unwrap();
    let mut wire =
        Wire::to_endpoint(stopping.clone()).await.speaking_with(MODERN, all_capabilities()).await;
    let asked = wire.call(pay()).await;
    let mut other = modern_wire(paying(&journal), store.replica()).await;
    other.send(approving(&asked)).await;
    stopping.shutdown().await;
    assert_eq!(journal.entries(), ["ended Cancelled"]);
    assert_error(&other.next().await, -32603, "server stopped");
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_the_store_has_lost_is_unknown_and_not_an_invitation_to_pay_again() {
    let store = Arc::<Spy>::default();
    let journal = Journal::default();
    let mut wire = modern_wire(paying(&journal), store.replica()).await;
    let asked = wire.call(pay()).await;
    let mut other = modern_wire(paying(&journal), store.replica()).await;
    store.lost_appends.store(1, SeqCst);
    assert_error(&other.call(approving(&asked)).await, -32603, "outcome is unknown");
    assert_eq!(journal.entries(), ["begun", "paid"]);
}
