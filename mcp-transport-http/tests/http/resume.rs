//! Resuming legacy streams, from each back end of the log.

use std::{sync::Arc, time::Duration};

use mcp_core::{Caller, Change, Endpoint, EndpointConfig};
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, StreamableHttp, auth::Auth};
use mcp_transports::Server;
use tokio::time::sleep;

use crate::streaming;

/// Makes a test for each back end of each function.
macro_rules! on_both {
    ($($test:ident,)*) => {
        mod memory {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(super::Backend::Memory).await;
            }
        )*}
        mod store {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(super::Backend::Store).await;
            }
        )*}
    };
}

on_both! {
    a_call_that_is_cut_off_again_and_again_loses_and_repeats_nothing,
    a_silent_call_is_resumed_from_its_priming_event_which_older_clients_do_not_get,
    a_question_that_was_lost_is_replayed,
    changes_wait_for_the_get_stream_and_are_replayed_on_it,
    what_cannot_be_resumed_is_an_error_and_never_an_empty_stream,
    resuming_takes_over_from_a_connection_that_is_still_open_and_unread,
    a_call_whose_client_is_away_waits_rather_than_overrun_its_log,
    a_call_that_nobody_comes_back_for_is_cancelled,
    a_large_result_is_replayed_whole,
    a_flood_takes_the_place_of_its_own_events,
    events_that_a_client_has_yet_to_get_outlast_those_that_were_read,
    a_slow_replay_outlasts_the_events_that_were_read,
}

#[derive(Clone, Copy)]
enum Backend {
    Memory,
    Store,
}

/// Where calls are made, and where they are resumed: with a store, that is another replica.
struct Pair(Http, Http);

impl Backend {
    fn serve(self, server: Server, config: HttpConfig) -> Pair {
        let config =
            config.auth(Auth::new(|key| async move { Ok(Some(Caller::new(key.expose()))) }));
        let start = |settings| {
            let endpoint = Endpoint::with_config(server.clone(), settings).unwrap();
            Http::to_service(StreamableHttp::new(endpoint, config.clone()).unwrap())
                .with("authorization", "Bearer ada")
        };
        let store = Arc::<Spy>::default();
        match self {
            Self::Memory => {
                let only = start(EndpointConfig::new());
                Pair(only.clone(), only)
            }
            Self::Store => Pair(start(store.replica()), start(store.replica())),
        }
    }

    async fn session(self, config: HttpConfig) -> Pair {
        self.serve(sample::server(), config).session(LEGACY).await
    }
}

impl Pair {
    async fn session(&self, revision: &str) -> Self {
        let here = self.0.speaking_with(revision, all_capabilities()).await;
        Self(here.clone(), here.moved_to(&self.1))
    }
}

fn count(to: u32) -> Value {
    with_progress(call(1, "count", json!({"to": to, "ms": 100})))
}

async fn a_call_that_is_cut_off_again_and_again_loses_and_repeats_nothing(backend: Backend) {
    for revision in ["2025-03-26", LEGACY] {
        let (server, probe) = sample::probed();
        let Pair(here, there) = backend.serve(server, streaming()).session(revision).await;
        let _other_stream =
            here.post(with_progress(call(2, "count", json!({"to": 5, "ms": 100})))).send().await;
        let mut stream = here.post(count(20)).send().await;
        for number in 1..=20 {
            let (id, message) = stream.numbered().await.unwrap();
            assert_eq!(
                (&message["params"]["progress"], &message["params"]["total"]),
                (&json!(f64::from(number)), &json!(20.0))
            );
            if number % 3 == 0 {
                drop(stream);
                // Sometimes it comes back before the next event, sometimes after the last.
                sleep(Duration::from_millis(if number % 2 == 0 { 650 } else { 10 })).await;
                stream = if number % 9 == 0 { &here } else { &there }.resume(&id.unwrap()).await;
            }
        }
        assert_eq!(stream.rest().await.iter().map(text).collect::<Vec<_>>(), ["done"]);
        probe.reaches(2, 2, 0).await;
    }
}

async fn a_silent_call_is_resumed_from_its_priming_event_which_older_clients_do_not_get(
    backend: Backend,
) {
    let server = backend.serve(sample::server(), streaming());
    let Pair(here, there) = server.session(LEGACY).await;
    let slow = call(1, "sleep", json!({"ms": 1000}));
    let id = here.post(slow.clone()).send().await.priming().await;
    let mut stale = there.resume(&id).await;
    let fresh = there.resume(&id).await;
    // Replicas cannot tell which of two readers of a store is the newer.
    if matches!(backend, Backend::Memory) {
        assert!(stale.rest().await.is_empty());
    }
    assert_eq!(text(&fresh.response().await), "slept");

    let body = server.0.speaking("2025-06-18").await.post(slow).send().await.text().await;
    assert_eq!(body.matches("data:").count(), 1, "{body}");
}

async fn a_question_that_was_lost_is_replayed(backend: Backend) {
    let Pair(here, there) = backend.session(streaming()).await;
    let id = here.post(call(1, "ask", json!({"text": "?"}))).send().await.priming().await;
    let mut stream = there.resume(&id).await;
    there.post(response(&stream.next().await, accept(json!({"text": "late"})))).send().await;
    assert_eq!(text(&stream.response().await), "late");
}

async fn changes_wait_for_the_get_stream_and_are_replayed_on_it(backend: Backend) {
    let server = sample::server().expecting(Change::Prompts).expecting(Change::Resources);
    let Pair(here, there) = backend.serve(server.clone(), streaming()).session(LEGACY).await;
    server.announce(Change::Tools);
    let mut dead = here.get().await;
    let (id, first) = dead.numbered().await.unwrap();
    assert_eq!(first["method"], "notifications/tools/list_changed");
    // This one is written to a connection that the client has given up on.
    server.announce(Change::Prompts);
    sleep(Duration::from_millis(10)).await;

    let mut stream = there.resume(&id.unwrap()).await;
    assert_eq!(stream.next().await["method"], "notifications/prompts/list_changed");
    server.announce(Change::Resources);
    assert_eq!(stream.next().await["method"], "notifications/resources/list_changed");
    assert_eq!(dead.rest().await.len(), 1);
    there.request("DELETE").send().await;
    assert!(stream.rest().await.is_empty());
}

async fn what_cannot_be_resumed_is_an_error_and_never_an_empty_stream(backend: Backend) {
    let server =
        backend.serve(sample::server(), streaming().max_stream_bytes(1000).max_replay_bytes(2500));
    let Pair(here, there) = server.session(LEGACY).await;
    let mut stream = here.post(count(20)).send().await;
    let mut ids = vec![stream.priming().await];
    while let Some((id, _)) = stream.numbered().await {
        ids.push(id.unwrap());
    }
    assert_eq!(ids.len(), 22, "a connected client gets everything, however small the log");

    assert_eq!(there.resume(&ids[19]).await.rest().await.len(), 2);
    there.resume(&ids[1]).await.assert_refused(410, -32600, "max_replay_bytes").await;
    there.resume(&ids[21]).await.assert_refused(410, -32600, "has ended").await;
    let beyond = there.resume(&format!("{}9", ids[21])).await;
    match backend {
        Backend::Memory => drop(beyond.assert_refused(410, -32600, "unknown").await),
        // Only the writer can tell, and by then the stream has begun.
        Backend::Store => assert_error(&beyond.response().await, -32603, "unknown"),
    }
    let stranger = server.session(LEGACY).await.1;
    stranger.resume(&ids[19]).await.assert_refused(410, -32600, "unknown").await;

    for _ in 0..100 {
        assert!(!here.post(echo(1, &"x".repeat(900))).send().await.is_stream());
    }
    assert_eq!(there.resume(&ids[19]).await.status, 200, "JSON answers take no room in the log");
    for _ in 0..3 {
        here.call(count(20)).await;
    }
    assert_eq!(there.resume(&ids[19]).await.status, 410);
}

async fn resuming_takes_over_from_a_connection_that_is_still_open_and_unread(backend: Backend) {
    let Pair(here, there) = backend.session(streaming()).await;
    let mut dead = here.post(with_progress(call(1, "count", json!({"to": 10_000})))).send().await;
    let id = dead.priming().await;
    sleep(Duration::from_secs(1)).await;
    let messages = there.resume(&id).await.rest().await;
    assert_eq!((messages.len(), text(&messages[10_000])), (10_001, "done"));
    assert!(dead.rest().await.iter().all(|message| message.get("result").is_none()));
}

async fn a_call_whose_client_is_away_waits_rather_than_overrun_its_log(backend: Backend) {
    let Pair(here, there) = backend.session(streaming().max_stream_bytes(2000)).await;
    let (id, _) = here.post(count(100)).send().await.numbered().await.unwrap();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(there.resume(&id.unwrap()).await.rest().await.len(), 100);
}

async fn a_call_that_nobody_comes_back_for_is_cancelled(backend: Backend) {
    for stateless in [false, true] {
        let (server, probe) = sample::probed();
        let config = streaming().stateless(stateless).abandon_timeout(Duration::from_secs(5));
        let Pair(here, there) = backend.serve(server, config).session(LEGACY).await;
        let long = call(1, "sleep", json!({"ms": 20_000}));
        let kept = here.post(long.clone()).send().await;
        let mut left = here.post(long).send().await;
        let id = if stateless { None } else { Some(left.priming().await) };
        drop(left);
        assert_eq!(text(&kept.response().await), "slept");
        probe.reaches(2, 1, 1).await;
        if let Some(id) = id {
            there.resume(&id).await.assert_refused(410, -32600, "cannot be resumed").await;
        }
    }
}

async fn a_large_result_is_replayed_whole(backend: Backend) {
    let Pair(here, there) = backend.session(streaming().max_stream_bytes(1000)).await;
    let long = "é".repeat(100_001);
    let id =
        here.with("accept", "text/event-stream").post(echo(1, &long)).send().await.priming().await;
    assert_eq!(text(&there.resume(&id).await.response().await), long);
}

async fn a_flood_takes_the_place_of_its_own_events(backend: Backend) {
    let config = streaming().max_replay_bytes(100_000).max_stream_bytes(10_000);
    let server = backend.serve(sample::server(), config);
    let Pair(here, there) = server.session(LEGACY).await;
    // The server takes this one for read, and the other waits for its client.
    let mut read = here.post(count(5)).send().await;
    let ids = [read.priming().await, here.post(count(5)).send().await.priming().await];
    read.rest().await;

    // One session of the same caller, and then many of another, which never reads.
    let flood = with_progress(call(1, "count", json!({"to": 20})));
    let mut own_ids = Vec::new();
    let flooder = server.session(LEGACY).await;
    for _ in 0..50 {
        let mut stream = flooder.0.post(flood.clone()).send().await;
        own_ids.push(stream.priming().await);
        assert_eq!(stream.rest().await.len(), 21);
    }
    for _ in 0..50 {
        let session = server.0.with("authorization", "Bearer eve").speaking(LEGACY).await;
        drop(session.post(count(20)).send().await);
    }
    sleep(Duration::from_secs(5)).await;

    assert_eq!(flooder.1.resume(&own_ids[0]).await.status, 410);
    for id in ids {
        assert_eq!(there.resume(&id).await.rest().await.len(), 6);
    }
}

async fn events_that_a_client_has_yet_to_get_outlast_those_that_were_read(backend: Backend) {
    let server = backend.serve(sample::server(), streaming().max_replay_bytes(100_000));
    let Pair(here, there) = server.session(LEGACY).await;
    let id = here.post(count(50)).send().await.priming().await;
    sleep(Duration::from_secs(10)).await;
    for _ in 0..100 {
        server
            .0
            .speaking(LEGACY)
            .await
            .call(with_progress(call(1, "count", json!({"to": 5}))))
            .await;
    }
    assert_eq!(there.resume(&id).await.rest().await.len(), 51);
}

async fn a_slow_replay_outlasts_the_events_that_were_read(backend: Backend) {
    let server = backend.serve(sample::server(), streaming().max_replay_bytes(8 << 20));
    let Pair(here, there) = server.session(LEGACY).await;
    let id = here
        .post(with_progress(call(1, "count", json!({"to": 8000}))))
        .send()
        .await
        .priming()
        .await;
    sleep(Duration::from_secs(10)).await;
    let mut slow = there.resume(&id).await;
    for _ in 0..20 {
        let other = server.0.speaking(LEGACY).await.with("accept", "text/event-stream");
        other.post(echo(1, &"x".repeat(400_000))).send().await.text().await;
    }
    assert_eq!(slow.rest().await.len(), 8001);
}
