//! Events that the author's code emits.
//!
//! They are kept in a `history`, from which each subscriber's `feed` reads. With replicas, that history is a copy of the
//! `shared_log` in the store.

mod feed;
mod history;
mod shared_log;

use std::{fmt, sync::Arc};

use mcp_core::{EndpointHandle, Error, budget::Limited, random};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::feed::{EmittedFeed, Matches};
use self::{
    history::{Entry, History, Parsed, Position, Room, SharedBytes},
    shared_log::SharedLog,
};
use super::occurrence::{NewEvent, Record};

/// Takes events with the payload `P`, and passes them to the subscribers of its
/// [`EventSource`](super::EventSource::emitted). Clones are one emitter.
///
/// It keeps the latest events, so that a client which comes back with its cursor misses none. With a store, they reach
/// subscribers on every replica, and outlast a restart.
///
/// ```
/// use mcp_transports::{Context, Error, Server, events::{Emitter, EventSource}};
///
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// struct Rung {
///     times: u32,
/// }
///
/// async fn ring(cx: Context, (): ()) -> Result<&'static str, Error> {
///     cx.state::<Emitter<Rung>>()?.emit(Rung { times: 2 }).await?;
///     Ok("rung")
/// }
///
/// let bell = Emitter::<Rung>::new();
/// let server = Server::new("door", "1.0.0")
///     .event("rung", "The bell has rung", EventSource::emitted(&bell, |_, (), _| true))
///     .state(bell)
///     .tool("ring", "Ring the bell", ring);
/// ```
#[doc(alias("publish", "broadcast"))]
pub struct Emitter<P>(Arc<EmitterInner<P>>);

struct EmitterInner<P> {
    history: Arc<History<P>>,
    /// Present once there are replicas. Without them, whoever adds to the history holds this lock.
    replicas: Mutex<Option<Replicas<P>>>,
}

struct Replicas<P> {
    log: Arc<SharedLog<P>>,
    /// The task that follows the log.
    _task: AbortOnDropHandle<()>,
}

impl<P> Emitter<P> {
    /// An emitter whose history is an equal share of 64 MiB, which all emitters have together. Under a
    /// [memory budget](mcp_core::EndpointConfig::max_memory) of less than 4 GiB, they have a 64th of that.
    pub fn new() -> Self {
        Self::with_room(Room::Unserved)
    }

    /// An emitter whose history takes about this much memory. An event counts for three times its JSON and about 800 bytes.
    pub fn with_max_history_bytes(bytes: usize) -> Self {
        Self::with_room(Room::Set(bytes))
    }

    fn with_room(room: Room) -> Self {
        Self(Arc::new(EmitterInner {
            history: Arc::new(History::new(room)),
            replicas: Mutex::default(),
        }))
    }

    fn history(&self) -> &History<P> {
        &self.0.history
    }

    fn shared_log(&self) -> Option<Arc<SharedLog<P>>> {
        self.0.replicas.lock().as_ref().map(|replicas| replicas.log.clone())
    }
}

impl<P: Serialize + DeserializeOwned + Send + Sync + 'static> Emitter<P> {
    /// Emits a payload, or a [`NewEvent`]. It never waits for a subscriber.
    ///
    /// It fails if the payload is over 1 MiB as JSON, or is no JSON object that can be read back as a `P`. With a
    /// store, it returns once the event is stored, and fails if the store is away. The event may then be there or not,
    /// so give it an [id](NewEvent::id) if you try again.
    pub async fn emit(&self, event: impl Into<NewEvent<P>>) -> Result<(), Error> {
        let event = Parsed::new(Record::new(event.into(), |_| random::hex::<12>())?)?;
        match self.add_unless_shared(event) {
            Ok(()) => {
                // A loop that only emits must let the subscribers read.
                tokio::task::coop::consume_budget().await;
                Ok(())
            }
            Err((log, record)) => Box::pin(log.add(&record)).await,
        }
    }

    /// Adds `event` to the history, or gives back its record with the log that it must go to instead.
    fn add_unless_shared(&self, event: Parsed<P>) -> Result<(), (Arc<SharedLog<P>>, Record)> {
        let replicas = self.0.replicas.lock();
        if let Some(replicas) = &*replicas {
            return Err((replicas.log.clone(), event.record));
        }
        let number = self.history().newest().map_or(0, |newest| newest.number) + 1;
        let dropped = self.history().extend([Entry::new(Position::new(number), Some(event))]);
        drop(replicas);
        drop(dropped);
        Ok(())
    }
}

impl<P: DeserializeOwned + Send + Sync + 'static> Emitter<P> {
    /// Waits until the history has all that any replica has emitted so far.
    async fn catch_up(&self) -> Result<(), Error> {
        match self.shared_log() {
            Some(log) => log.catch_up().await,
            None => Ok(()),
        }
    }

    /// The emitter itself, of which all clones give the same pointer.
    pub(super) fn as_any(&self) -> Arc<dyn AnyEmitter> {
        self.0.clone()
    }
}

/// An emitter of any payload, as a server's start-up sees it.
pub(super) trait AnyEmitter: Send + Sync {
    /// Takes its limit from `endpoint`, and shares its events under `key` if that has a store. Only the first store counts.
    /// It returns false if the emitter has another key already.
    fn attach(&self, endpoint: &EndpointHandle, key: &str) -> bool;
}

impl<P: DeserializeOwned + Send + Sync + 'static> AnyEmitter for EmitterInner<P> {
    fn attach(&self, endpoint: &EndpointHandle, key: &str) -> bool {
        let budget = endpoint.budget();
        self.history
            .share(budget.shared(|| SharedBytes(budget.limit(Limited::EventBytes, None).amount())));

        let mut replicas = self.replicas.lock();
        if let Some(replicas) = &*replicas {
            return replicas.log.key() == key;
        }
        let Some(store) = endpoint.store() else { return true };
        // Subscribers at other replicas are waiting for what was emitted here before start-up.
        let entries = self.history.clear();
        let events = entries.iter().filter_map(|entry| entry.event.as_ref());
        let earlier = events.map(|(event, _)| event.record.clone()).collect();

        let log = Arc::new(SharedLog::new(store.clone(), key.to_owned(), self.history.clone()));
        let following = log.clone();
        let task = tokio::spawn(async move { following.follow(earlier).await });
        *replicas = Some(Replicas { log, _task: AbortOnDropHandle::new(task) });
        // Dropping a payload may run the author's code.
        drop(replicas);
        true
    }
}

impl<P> Default for Emitter<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P> Clone for Emitter<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P> fmt::Debug for Emitter<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
