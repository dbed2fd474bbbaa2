//! Slow readers, floods, cuts and restarts, all at once, over each back end of the stream log.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;
use mcp_test_support::*;
use mcp_transports::{
    Caller, Endpoint, EndpointConfig, Server,
    http::{HttpConfig, StreamableHttp, auth::Auth},
};
use tokio::time::sleep;

use crate::{MIB, TURN, peak};

const CALL_BYTES: usize = 4 * MIB;
const REPLAY_BYTES: usize = MIB;
const RESULT: usize = MIB / 2;
const RESTARTS: usize = 2;
const CALLERS: usize = 4;
const CALLS: usize = 6;
const UNREAD: usize = 12;
/// What hyper may buffer for a connection, and what the pipe and the client's own end hold.
const CONNECTION: usize = MIB;

struct Replica {
    endpoint: Endpoint,
    http: Http,
}

/// The replicas of one server, which share a store if there is one.
struct Fleet {
    server: Server,
    store: Option<Arc<Spy>>,
    replicas: RefCell<Vec<Replica>>,
}

impl Fleet {
    fn start(&self) -> Replica {
        let settings = self.store.as_ref().map_or_else(EndpointConfig::new, Spy::replica);
        let endpoint =
            Endpoint::with_config(self.server.clone(), settings.max_call_bytes(CALL_BYTES))
                .unwrap();
        let auth = Auth::new(|key| async move { Ok(Some(Caller::new(key.expose()))) });
        let config = HttpConfig::new().max_replay_bytes(REPLAY_BYTES).auth(auth);
        let http = Http::to_service(StreamableHttp::new(endpoint.clone(), config).unwrap());
        Replica { endpoint, http }
    }

    fn any(&self, random: &mut Rng) -> Http {
        random.choice(&*self.replicas.borrow()).unwrap().http.clone()
    }

    async fn session(&self, caller: &str, random: &mut Rng) -> Http {
        self.any(random).with("authorization", &format!("Bearer {caller}")).speaking(LEGACY).await
    }

    async fn restart(&self, random: &mut Rng) {
        let place = random.usize(..self.replicas.borrow().len());
        let new = self.start();
        let old = std::mem::replace(&mut self.replicas.borrow_mut()[place], new);
        tokio::spawn(async move { old.endpoint.shutdown().await });
    }
}

async fn pause(random: &mut Rng, most: u64) {
    sleep(Duration::from_millis(random.u64(..most))).await;
}

/// A caller who reads all of each call. Its connections break, and it comes back to any replica that can know its session.
async fn behave(fleet: &Fleet, mut random: Rng) {
    for _ in 0..CALLS {
        let mut client = fleet.session("ada", &mut random).await;
        let mut stream =
            client.post(with_progress(call(1, "count", json!({"to": 20, "ms": 20})))).send().await;
        for number in 1..=20 {
            let (id, message) = stream.numbered().await.unwrap();
            assert_eq!(message["params"]["progress"], f64::from(number), "{message}");
            if random.u8(..5) == 0 {
                drop(stream);
                pause(&mut random, 300).await;
                client = if fleet.store.is_some() {
                    client.moved_to(&fleet.any(&mut random))
                } else {
                    client
                };
                stream = client.resume(&id.unwrap()).await;
                assert_eq!(stream.status, 200);
            }
        }
        assert_eq!(stream.rest().await.iter().map(text).collect::<Vec<_>>(), ["done"]);
    }
}

/// Asks for large results in ever new sessions, and leaves them unread, on open connections or none. Returns
/// the number of calls.
async fn misbehave(fleet: &Fleet, mut random: Rng, is_over: &Cell<bool>) -> usize {
    let (mut unread, mut calls) = (VecDeque::new(), 0);
    while !is_over.get() {
        let client = fleet.session("eve", &mut random).await.with("accept", "text/event-stream");
        let message = if random.bool() {
            call(1, "large", json!({}))
        } else {
            modern(call(1, "large", json!({})))
        };
        let answer = client.post(message).send().await;
        if random.bool() {
            unread.push_back(answer);
        } else {
            drop(answer);
        }
        unread.drain(..unread.len().saturating_sub(UNREAD));
        client.post(cancel(calls)).send().await;
        calls += 1;
        pause(&mut random, 60).await;
    }
    calls
}

#[tokio::test(start_paused = true)]
async fn those_who_behave_lose_nothing_and_memory_stays_within_the_limits() {
    let _turn = TURN.lock().await;
    for (seed, store) in
        [(1, None), (2, None), (3, Some(Arc::default())), (4, Some(Arc::default()))]
    {
        let mut random = Rng::with_seed(seed);
        let is_over = Cell::new(false);
        let (server, probe) = sample::probed();
        let server = server.tool("large", "", |_, ()| async { "x".repeat(RESULT) });
        let replicas = if store.is_some() { 2 } else { 1 };
        let fleet = Fleet { server, store, replicas: RefCell::default() };
        fleet.replicas.replace((0..replicas).map(|_| fleet.start()).collect());

        let callers = join_all((0..CALLERS).map(|_| behave(&fleet, random.fork())));
        let flood = misbehave(&fleet, random.fork(), &is_over);
        let restarts = async {
            for _ in 0..RESTARTS {
                pause(&mut random, 2000).await;
                fleet.restart(&mut random).await;
            }
        };
        let callers = async {
            callers.await;
            is_over.set(true);
        };
        let (((), floods, ()), bytes) =
            peak(async { tokio::join!(callers, flood, restarts) }).await;
        probe.reaches(CALLERS * CALLS, CALLERS * CALLS, 0).await;
        let limits =
            (replicas + RESTARTS) * (CALL_BYTES + REPLAY_BYTES) + (UNREAD + 1) * CONNECTION;
        assert!(
            bytes < limits && limits < floods * RESULT,
            "seed {seed}: {bytes} of {limits} in {floods} calls"
        );
    }
}
