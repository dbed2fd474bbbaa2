//! Calls that wait for a modern caller: their tickets, and their limits.

use mcp_core::{Caller, protocol::Progress};
use mcp_transport_http::{HttpConfig, StreamableHttp, auth::Auth};

use crate::*;

#[tokio::test]
async fn a_ticket_is_good_once_and_a_bad_answer_does_not_use_it_up() {
    let journal = Journal::default();
    let mut wire = modern_wire(paying(&journal), EndpointConfig::new()).await;
    let asked = wire.call(pay()).await;

    let garbled = retry(pay(), &asked, json!({"pay": accept(json!({"ok": [1]}))}));
    assert_error(&wire.call(garbled).await, -32602, "Invalid answer to \"pay\"");
    assert_error(&wire.call(retry(pay(), &asked, json!(5))).await, -32602, "inputResponses");
    let other = retry(call(1, "pay", json!({"to": "Eve"})), &asked, json!({"pay": yes()}));
    assert_error(&wire.call(other).await, -32602, "other arguments");

    assert_eq!(text(&wire.call(approving(&asked)).await), "paid");
    assert_error(&wire.call(approving(&asked)).await, -32602, "Start the request again without it");
    assert_eq!(journal.entries(), ["begun", "paid"]);
}

#[tokio::test]
async fn a_missing_answer_is_asked_for_again_and_one_that_nobody_asked_for_counts_for_nothing() {
    let journal = Journal::default();
    let mut wire = modern_wire(paying(&journal), EndpointConfig::new()).await;
    let mut unasked = pay();
    unasked["params"]["inputResponses"] = json!({"pay": yes()});
    let asked = wire.call(unasked).await;
    let again = wire.call(retry(pay(), &asked, json!({"other": yes()}))).await;
    assert_eq!(again["result"]["inputRequests"], asked["result"]["inputRequests"]);
    assert_eq!(journal.entries(), ["begun"]);
    assert_error(&wire.call(approving(&asked)).await, -32602, "used before");
    assert_eq!(text(&wire.call(approving(&again)).await), "paid");
}

#[tokio::test]
async fn after_a_restart_an_answer_runs_nothing_and_reaches_no_other_call() {
    let keyed = || EndpointConfig::new().state_keys([[1; 32].into()]);
    for config in [keyed(), EndpointConfig::new()] {
        let asked =
            modern_wire(paying(&Journal::default()), config.clone()).await.call(pay()).await;
        let journal = Journal::default();
        let mut restarted = modern_wire(audited(paying(&journal)), config).await;
        restarted.call(pay()).await;
        assert_error(&restarted.call(approving(&asked)).await, -32602, "a store");
        assert_eq!(journal.entries(), ["begun"]);
    }
}

#[tokio::test(start_paused = true)]
async fn coming_back_with_no_answer_gains_no_time() {
    let journal = Journal::default();
    let mut wire = modern_wire(audited(paying(&journal)), EndpointConfig::new()).await;
    let asked = wire.call(pay()).await;
    sleep(seconds(540)).await;
    let again = wire.call(retry(pay(), &asked, json!({}))).await;
    sleep(seconds(120)).await;
    assert_error(&wire.call(approving(&again)).await, -32602, "timed out");
    assert_eq!(journal.entries(), ["begun", "ended Cancelled"]);
}

#[tokio::test]
async fn progress_after_an_answer_has_the_token_of_the_request_that_brought_it() {
    let server = Server::new("s", "1").tool("pay", "", |cx: Context, ()| async move {
        approves(&cx, "pay", "Pay?").await?;
        cx.progress(Progress::new(1)).await;
        Ok::<_, Error>("paid")
    });
    let mut wire = modern_wire(server, EndpointConfig::new()).await;
    for first in [pay(), with_meta(pay(), "progressToken", "first")] {
        let asked = wire.call(first).await;
        let report = wire.call(with_meta(approving(&asked), "progressToken", "second")).await;
        assert_eq!(report["params"]["progressToken"], "second");
        assert_eq!(text(&wire.next().await), "paid");
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_count_against_the_limits_and_their_answers_still_get_in() {
    let limits = EndpointConfig::new().max_calls(1).max_queued_calls(1);
    let mut wire = modern_wire(paying(&Journal::default()), limits).await;
    let first = wire.call(pay()).await;
    wire.call(pay()).await;
    assert_error(&wire.call(pay()).await, -31000, "max_calls");
    assert_eq!(text(&wire.call(approving(&first)).await), "paid");
    assert!(wire.call(pay()).await["result"]["inputRequests"].is_object());

    assert_error(&wire.call(pay()).await, -31000, "max_calls");
    sleep(seconds(601)).await;
    assert!(wire.call(pay()).await["result"]["inputRequests"].is_object());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_its_answer_waits_for_its_turn_among_max_calls() {
    for way in WAYS {
        let journal = Journal::default();
        let server = journal.server().tool("t", "", |cx: Context, ()| async move {
            approves(&cx, "ok", "Go?").await?;
            Journal::of(&cx).note("start");
            sleep(seconds(1)).await;
            Journal::of(&cx).note("end");
            Ok::<_, Error>(())
        });
        let endpoint = Endpoint::with_config(server, EndpointConfig::new().max_calls(1)).unwrap();
        let client = connect(endpoint, way, Journal::default().user()).await;
        let calls = [(); 3].map(|()| client.call_tool("t", ()).into_future());
        futures::future::try_join_all(calls).await.unwrap();
        assert_eq!(journal.entries(), ["start", "end"].repeat(3), "{way:?}");
    }
}

#[tokio::test]
async fn whoever_has_the_most_waiting_calls_gives_way() {
    let limits = EndpointConfig::new().max_waiting_calls(3);
    let endpoint = Endpoint::with_config(paying(&Journal::default()), limits).unwrap();
    let tokens = Auth::tokens([("a", Caller::new("a")), ("b", Caller::new("b"))]);
    let http =
        Http::to_service(StreamableHttp::new(endpoint, HttpConfig::new().auth(tokens)).unwrap());
    let http = http.speaking_with(MODERN, all_capabilities()).await;
    let [greedy, modest] = ["Bearer a", "Bearer b"].map(|token| http.with("authorization", token));

    let oldest = greedy.call(pay()).await;
    let newer = greedy.call(pay()).await;
    greedy.call(pay()).await;
    assert_error(&greedy.call(pay()).await, -32603, "max_waiting_calls");
    let asked = modest.call(pay()).await;
    assert_eq!(text(&modest.call(approving(&asked)).await), "paid");
    assert_error(&greedy.call(approving(&oldest)).await, -32602, "no call is waiting");
    assert_eq!(text(&greedy.call(approving(&newer)).await), "paid");
}

#[tokio::test]
async fn no_call_gives_way_to_one_that_is_refused() {
    let limits = EndpointConfig::new().max_call_bytes(220_000);
    let endpoint = Endpoint::with_config(paying(&Journal::default()), limits).unwrap();
    let tokens = Auth::tokens([("a", Caller::new("a")), ("b", Caller::new("b"))]);
    let http =
        Http::to_service(StreamableHttp::new(endpoint, HttpConfig::new().auth(tokens)).unwrap());
    let http = http.speaking_with(MODERN, all_capabilities()).await;
    let [patient, large] = ["Bearer a", "Bearer b"].map(|token| http.with("authorization", token));
    let pay_with_note = |length| call(1, "pay", json!({"note": "x".repeat(length)}));

    let mut waiting = Vec::new();
    for _ in 0..8 {
        waiting.push(patient.call(pay_with_note(10_000)).await);
    }
    assert_error(&large.call(pay_with_note(70_000)).await, -32603, "max_call_bytes");
    for asked in &waiting {
        let answered = retry(pay_with_note(10_000), asked, json!({"pay": yes()}));
        assert_eq!(text(&patient.call(answered).await), "paid");
    }
}

#[tokio::test]
async fn waiting_calls_leave_half_of_the_bytes_to_others() {
    let limits = EndpointConfig::new().max_call_bytes(100_000);
    let mut wire = modern_wire(paying(&Journal::default()), limits).await;
    let large = || call(1, "pay", json!({"note": "x".repeat(30_000)}));
    assert!(wire.call(large()).await["result"]["inputRequests"].is_object());
    assert_error(&wire.call(large()).await, -32603, "max_call_bytes");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_with_no_store_stops_a_waiting_call_at_once() {
    let journal = Journal::default();
    let endpoint = Endpoint::new(audited(paying(&journal))).unwrap();
    let mut wire =
        Wire::to_endpoint(endpoint.clone()).await.speaking_with(MODERN, all_capabilities()).await;
    wire.call(pay()).await;
    tokio::time::timeout(seconds(1), endpoint.shutdown()).await.unwrap();
    assert_eq!(journal.entries(), ["begun", "ended Cancelled"]);
}
