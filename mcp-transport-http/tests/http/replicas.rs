//! Two replicas on a store in memory, for what takes paused time. The rest is tested on Redis in interop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::stream::BoxStream;
use mcp_core::{
    Caller, Endpoint, EndpointConfig, Error, async_trait,
    store::{Fanout, MemoryStore, Store},
};
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, StreamableHttp, auth::Auth};
use mcp_transports::Server;
use tokio::time::sleep;

use crate::streaming;

/// A client in a session at the first replica, and the same client at the second.
async fn replicas(server: Server, config: HttpConfig) -> [Http; 2] {
    let store = MemoryStore::new();
    replicas_on(
        [store.clone(), store].map(|store| EndpointConfig::new().store(store)),
        server,
        config,
    )
    .await
}

async fn replicas_on(stores: [EndpointConfig; 2], server: Server, config: HttpConfig) -> [Http; 2] {
    let config = config.auth(Auth::new(|key| async move { Ok(Some(Caller::new(key.expose()))) }));
    let [a, b] = stores.map(|settings| {
        let endpoint =
            Endpoint::with_config(server.clone(), settings.state_keys([[1; 32].into()])).unwrap();
        Http::to_service(StreamableHttp::new(endpoint, config.clone()).unwrap())
    });
    let a = a.with("authorization", "Bearer ada").speaking(LEGACY).await;
    [a.clone(), a.moved_to(&b)]
}

#[tokio::test(start_paused = true)]
async fn a_session_belongs_to_its_caller_and_lives_while_it_is_used_anywhere() {
    let config = streaming().session_idle_timeout(Duration::from_secs(10));
    let [a, b] = replicas(sample::server(), config).await;
    for eve in [&b, &a].map(|client| client.with("authorization", "Bearer eve")) {
        for request in [eve.post(echo(1, "")), eve.request("GET"), eve.request("DELETE")] {
            assert_eq!(request.send().await.status, 404);
        }
    }
    assert_eq!(text(&b.call(call(1, "sleep", json!({"ms": 60_000}))).await), "slept");
    assert_eq!(text(&a.call(call(1, "whoami", json!({}))).await), "ada");
    sleep(Duration::from_secs(11)).await;
    assert_eq!(b.post(echo(1, "")).send().await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn a_call_lasts_while_it_is_followed_from_elsewhere_and_no_longer() {
    let (server, probe) = sample::probed();
    let [a, b] = replicas(server, streaming().abandon_timeout(Duration::from_secs(8))).await;
    let start = async || {
        let mut stream = a.post(call(1, "sleep", json!({"ms": 30_000}))).send().await;
        stream.event().await;
        b.with("last-event-id", &stream.event().await.unwrap().id.unwrap())
    };
    let followed = start().await;
    let abandoned = start().await;
    assert_eq!(text(&followed.get().await.response().await), "slept");
    probe.reaches(2, 1, 1).await;
    abandoned.get().await.assert_refused(410, -32600, "cannot be resumed").await;
}

#[tokio::test(start_paused = true)]
async fn a_storm_of_cancellations_costs_the_store_about_as_much_as_pings() {
    let store = Arc::<Spy>::default();
    let [a, _] =
        replicas_on([store.replica(), store.replica()], sample::server(), streaming()).await;
    let traffic = async |message: fn(u32) -> Value| {
        let before = store.traffic.load(SeqCst);
        for number in 0..500 {
            assert!(a.post(message(number)).send().await.status < 300);
        }
        store.traffic.load(SeqCst) - before
    };
    let pings = traffic(|id| request(id, "ping", json!({}))).await;
    let cancellations = traffic(cancel).await;
    assert!(cancellations < 3 * pings, "{cancellations} bytes against {pings}");
}

#[tokio::test(start_paused = true)]
async fn an_event_wakes_only_the_follower_of_its_stream() {
    let store = Arc::<Spy>::default();
    let [a, b] =
        replicas_on([store.replica(), store.replica()], sample::server(), streaming()).await;
    let follow = async |message| b.resume(&a.post(message).send().await.priming().await).await;
    let mut quiet = Vec::new();
    for id in 0..50 {
        quiet.push(follow(call(id, "sleep", json!({"ms": 600_000}))).await);
    }
    let before = store.reads.load(SeqCst);
    let mut busy = follow(with_progress(call(50, "count", json!({"to": 100, "ms": 10})))).await;
    assert_eq!(busy.rest().await.len(), 101);
    let reads = store.reads.load(SeqCst) - before;
    assert!(reads < 300, "{reads}");
}

#[tokio::test(start_paused = true)]
async fn a_follower_learns_that_the_store_has_lost_the_end_of_its_call() {
    let store = Arc::<Spy>::default();
    let [a, b] =
        replicas_on([store.replica(), store.replica()], sample::server(), streaming()).await;
    let id = a.post(call(1, "sleep", json!({"ms": 1000}))).send().await.priming().await;
    sleep(Duration::from_secs(2)).await;
    store
        .remove(&format!("events:{}:{}", a.session_id(), id.trim_end_matches("-0")))
        .await
        .unwrap();
    assert_error(&b.resume(&id).await.response().await, -32603, "outcome is unknown");
}

#[tokio::test(start_paused = true)]
async fn connected_streams_and_answers_outlast_a_failover() {
    let store = Arc::<Spy>::default();
    let server = sample::server();
    let [a, b] = replicas_on([store.replica(), store.replica()], server.clone(), streaming()).await;
    let a = a.speaking_with(LEGACY, all_capabilities()).await;
    let b = a.moved_to(&b);
    let mut own = a.get().await;
    let ask = async |id| {
        let mut stream = a.post(call(id, "ask", json!({"text": "?"}))).send().await;
        let answer = response(&stream.next().await, accept(json!({"text": "yes"})));
        (stream, answer)
    };
    let (first, here) = ask(1).await;
    let (second, there) = ask(2).await;
    let followed =
        b.resume(&a.post(call(3, "sleep", json!({"ms": 6000}))).send().await.priming().await).await;
    sleep(Duration::from_secs(1)).await;

    store.is_away.store(true, SeqCst);
    let outage = async {
        assert_eq!(text(&first.response().await), "yes", "its own replica needs no store");
        for _ in 0..2 {
            server.announce(mcp_core::Change::Tools);
            assert_eq!(own.next().await["method"], "notifications/tools/list_changed");
        }
        sleep(Duration::from_secs(8)).await;
        store.is_away.store(false, SeqCst);
    };
    let (here, there, ()) = tokio::join!(a.post(here).send(), b.post(there).send(), outage);
    assert_eq!((here.status, there.status), (202, 202));
    assert_eq!(
        [text(&second.response().await), text(&followed.response().await)],
        ["yes", "slept"]
    );
}

/// A store that is slow to write, and whose bus delivers only what the test sends.
struct Late(MemoryStore, Arc<Fanout>);

#[async_trait]
impl Store for Late {
    async fn load(&self, key: &str, extend: Option<Duration>) -> Result<Option<Bytes>, Error> {
        self.0.load(key, extend).await
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        life: Duration,
    ) -> Result<bool, Error> {
        sleep(Duration::from_millis(20)).await;
        self.0.swap(key, old, new, life).await
    }

    async fn remove(&self, key: &str) -> Result<(), Error> {
        self.0.remove(key).await
    }

    async fn append(
        &self,
        key: &str,
        number: u64,
        event: &[u8],
        keep: u64,
        life: Duration,
    ) -> Result<(), Error> {
        self.0.append(key, number, event, keep, life).await
    }

    async fn read(&self, key: &str, after: u64) -> Result<Vec<(u64, Bytes)>, Error> {
        self.0.read(key, after).await
    }

    async fn publish(&self, topic: &str, message: &[u8]) -> Result<bool, Error> {
        self.0.publish(topic, message).await
    }

    fn subscribe(&self, _: &str) -> BoxStream<'static, Option<Bytes>> {
        self.1.stream()
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_not_heard_of_a_newer_stream_does_not_take_its_place() {
    let store = MemoryStore::new();
    let server = sample::server();
    let stores = [
        EndpointConfig::new().store(store.clone()),
        EndpointConfig::new().store(Late(store, Arc::default())),
    ];
    let [a, b] = replicas_on(stores, server.clone(), streaming()).await;
    let mut first = a.get().await;
    first.event().await;
    let mut resumed =
        b.with("last-event-id", &first.event().await.unwrap().id.unwrap()).get().await;
    let mut newest = a.get().await;
    assert!(resumed.rest().await.is_empty());
    server.announce(mcp_core::Change::Tools);
    assert_eq!(newest.next().await["method"], "notifications/tools/list_changed");
}

#[tokio::test(start_paused = true)]
async fn a_session_that_is_being_opened_survives_the_bus_coming_up() {
    let store = MemoryStore::new();
    let bus = Arc::<Fanout>::default();
    let stores = [(); 2].map(|()| EndpointConfig::new().store(Late(store.clone(), bus.clone())));
    let ready = async {
        sleep(Duration::from_millis(10)).await;
        assert!(bus.send(None));
    };
    let closed = Arc::new(AtomicBool::new(false));
    let stores = stores.map(|config| {
        let closed = closed.clone();
        config.on_session_close(move |_| closed.store(true, SeqCst))
    });
    let ([a, _], ()) = tokio::join!(replicas_on(stores, sample::server(), streaming()), ready);
    assert_eq!(text(&a.call(echo(1, "a")).await), "a");
    assert!(!closed.load(SeqCst));
}
