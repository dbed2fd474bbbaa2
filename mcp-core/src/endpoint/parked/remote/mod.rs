//! An answer that arrives at another replica than its call is parked at.
//!
//! The replica with the request is the *visitor*, and the one with the call is the *host*. The visitor sends
//! the answers over the bus until it hears back, and the host takes them once. The host writes the call's output
//! to a log in the store, which the visitor reads. The bus may lose or repeat any signal, so each side also
//! acts once a second by itself, and gives up on the other after [`PATIENCE`].

mod host;
mod visitor;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    call::ask::Answers,
    endpoint::{Endpoint, Shared},
    schema::protocol::TaskError,
    store::{self, Store},
    wire::{Error, Method, RawJson},
};
use parking_lot::Mutex;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Long enough for a store to fail over.
const PATIENCE: Duration = Duration::from_secs(15);
/// How many events a host may write ahead of its visitor.
const WINDOW: u64 = 128;

/// A message to one replica, about the visit with this number.
#[derive(Serialize, Deserialize)]
struct Signal {
    visit: u64,
    news: News,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum News {
    /// To the host, which begins the visit with it.
    Answers(Arrival),
    /// To the host: the visitor is still there, and has read the log up to this event.
    Read(u64),
    /// To the host: the request was cancelled.
    Left,
    /// To the visitor: the log has grown to this event.
    Written(u64),
}

#[derive(Serialize, Deserialize)]
struct Arrival {
    visitor: u64,
    /// That of the ticket.
    number: u64,
    answers: Answers,
    wants_progress: bool,
}

/// An entry of a visit's log.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Working,
    Notification { method: Method, params: Option<RawJson> },
    Result { json: RawJson, signature: Option<String>, is_public: bool },
    Error(TaskError),
}

fn topic(replica: u64) -> String {
    format!("answers:{replica:x}")
}

fn log_key(visit: u64) -> String {
    format!("answer:{visit:x}")
}

/// This replica's part in visits.
pub(in crate::endpoint) struct Replicas {
    bus: Arc<Bus>,
    _listener: JoinSet<()>,
}

struct Bus {
    store: Arc<dyn Store>,
    replica: u64,
    /// For each visit that is under way, the latest number of an event that the other side has told of.
    visits: Mutex<BTreeMap<u64, watch::Sender<u64>>>,
}

/// This side of one visit, which hears of the other for as long as it lasts.
struct Visit {
    bus: Arc<Bus>,
    id: u64,
    other_replica: u64,
    news: watch::Receiver<u64>,
}

impl Replicas {
    pub(in crate::endpoint) fn join(endpoint: &Endpoint, store: &Arc<dyn Store>) -> Self {
        let replica = endpoint.0.parked.replica;
        let bus = Arc::new(Bus { store: store.clone(), replica, visits: Mutex::default() });
        let mut signals = store.subscribe(&topic(replica));
        let endpoint = Arc::downgrade(&endpoint.0);
        let hearer = bus.clone();
        let mut listener = JoinSet::new();
        listener.spawn(async move {
            while let Some(message) = signals.next().await {
                // What was missed is sent again.
                if let Some(message) = message {
                    hearer.hear(&message, &endpoint);
                }
            }
        });
        Self { bus, _listener: listener }
    }
}

impl Bus {
    fn hear(self: &Arc<Self>, message: &Bytes, endpoint: &Weak<Shared>) {
        let Ok(Signal { visit, news }) = store::decode(message) else { return };
        let known = self.visits.lock().get(&visit).cloned();
        match (news, known) {
            (News::Left, _) => drop(self.visits.lock().remove(&visit)),
            (News::Read(number) | News::Written(number), Some(known)) => {
                known.send_modify(|latest| *latest = number.max(*latest));
            }
            (News::Answers(_), Some(known)) => known.send_modify(|_| ()),
            (News::Answers(arrival), None) => {
                if let Some(endpoint) = endpoint.upgrade().map(Endpoint) {
                    let visit = self.begin(visit, arrival.visitor);
                    tokio::spawn(host::serve(endpoint, visit, arrival));
                }
            }
            (_, None) => {}
        }
    }

    fn begin(self: &Arc<Self>, id: u64, other_replica: u64) -> Visit {
        let (sender, news) = watch::channel(0);
        self.visits.lock().insert(id, sender);
        Visit { bus: self.clone(), id, other_replica, news }
    }

    /// Says whether that replica was listening.
    async fn send(&self, replica: u64, signal: &Signal) -> Result<bool, Error> {
        self.store.publish(&topic(replica), &store::encode(signal)?).await
    }
}

impl Visit {
    async fn tell(&self, news: News) -> Result<bool, Error> {
        self.bus.send(self.other_replica, &Signal { visit: self.id, news }).await
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.bus.visits.lock().remove(&self.id);
    }
}
