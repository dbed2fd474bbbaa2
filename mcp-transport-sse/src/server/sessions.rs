//! Sessions, each of which lasts exactly as long as its stream.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicUsize},
};

use futures::{SinkExt, StreamExt, future::ready, stream};
use http::{Response, request::Parts};
use mcp_core::{Caller, Error, ErrorKind, Session, SessionInfo, duplex};
use mcp_transport_http::{
    Body, Route,
    event::{self, Event},
    guard::{Guard, Rejection, SessionId},
};

use super::{
    inlet::Inlet,
    replicas::{Published, Replica},
};

pub(super) struct Sessions {
    table: Mutex<BTreeMap<SessionId, Inlet>>,
    /// The bytes in all the inlets.
    waiting: Arc<AtomicUsize>,
    pub(super) replica: Option<Replica>,
}

/// Held by the stream's body. Dropping it drops the inlet, which ends the session.
struct Registration {
    sessions: Arc<Sessions>,
    id: SessionId,
    _session: Arc<dyn Session>,
    _published: Option<Published>,
}

impl Sessions {
    pub(super) fn new(guard: &Guard) -> Arc<Self> {
        Arc::new_cyclic(|sessions| Self {
            table: Mutex::default(),
            waiting: Arc::default(),
            replica: guard.endpoint().store().map(|store| {
                Replica::new(guard.endpoint().clone(), store.clone(), sessions.clone())
            }),
        })
    }

    pub(super) fn remove(&self, id: SessionId) {
        self.table().remove(&id);
    }

    fn table(&self) -> MutexGuard<'_, BTreeMap<SessionId, Inlet>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn find(&self, id: SessionId) -> Option<Inlet> {
        self.table().get(&id).cloned()
    }

    pub(super) async fn open(
        self: &Arc<Self>,
        guard: &Guard,
        request: Parts,
    ) -> Result<Response<Body>, Rejection> {
        if guard.endpoint().protocols().iter().all(|version| version.is_modern()) {
            let path = guard.link(Route::Mcp, &request);
            let message = format!(
                "This server's protocols have no legacy SSE; use Streamable HTTP at {path}"
            );
            return Err(Rejection::method("", message));
        }
        let (id, owner) = (SessionId::random()?, request.extensions.get::<Caller>().cloned());
        let _published = match &self.replica {
            Some(replica) => Some(replica.publish(id, owner.as_ref().map(Caller::id)).await?),
            None => None,
        };
        let (inlet, posted) = Inlet::new(owner.clone(), self.waiting.clone());
        {
            let mut table = self.table();
            if table.len() >= guard.max_sessions() {
                return Err(Rejection::unavailable(format!(
                    "All {} sessions are in use; raise max_sessions",
                    table.len()
                )));
            }
            table.insert(id, inlet);
        }

        let gone = || Error::new(ErrorKind::Closed, "The event stream was closed");
        let (endpoint, sessions) = (guard.endpoint(), Arc::downgrade(self));
        // An error and not a plain end, because with the stream gone no running call can be answered.
        let stopping = endpoint.clone();
        let end = stream::iter([()])
            .filter_map(move |()| ready((!stopping.is_stopping()).then(|| Err(gone()))));
        let (outgoing, sent) = futures::channel::mpsc::channel(4);
        let holder = endpoint.clone();
        let _session = duplex::spawn_draining(
            endpoint,
            SessionInfo::of_kind(mcp_core::TransportKind::LegacySse).with_caller(owner),
            posted.map(Ok).chain(end),
            outgoing
                .sink_map_err(move |_| gone())
                .with(move |frame| ready(Ok(Event::new(frame, &holder)))),
            move || drop(sessions.upgrade().inspect(|sessions| sessions.remove(id))),
        );
        let registration = Registration { sessions: self.clone(), id, _session, _published };

        let first = format!(
            "event: endpoint\ndata: {}?sessionId={id}\n\n",
            guard.link(Route::Messages, &request)
        );
        let events = event::write(sent.inspect(move |_| _ = &registration));
        Ok(event::response(Some(first.into()), events, guard))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.sessions.remove(self.id);
    }
}
