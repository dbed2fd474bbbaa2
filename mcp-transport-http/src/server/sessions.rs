//! The table of legacy sessions: their ids, their cap and their expiry.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use http::{HeaderValue, StatusCode, request::Parts};
use mcp_core::{Caller, Endpoint, Error, ErrorCode, ProtocolVersion, Session as _, exchange::Peer};
use tokio::{task::AbortHandle, time::Instant};

use super::{
    listen::Listener,
    replicas::{self, Replica},
    streams::{Cursor, Log, Recorder},
};
use crate::{
    HttpConfig,
    guard::{self, Rejection, SessionId},
    headers::{SESSION_ID, undoubled},
};

pub(super) struct Sessions {
    limit: usize,
    idle_timeout: Duration,
    in_query: bool,
    table: Mutex<Table>,
    log: Arc<Log>,
    /// With one, the table holds only copies, and to lose one loses nothing.
    replica: Option<Replica>,
}

/// Trees and not hash maps, because they give their memory back as they empty.
#[derive(Default)]
struct Table {
    slots: BTreeMap<SessionId, Slot>,
    /// The sessions with no lease, longest idle first.
    idle: BTreeSet<(Instant, SessionId)>,
    /// The task that expires them, while there are any sessions.
    sweeper: Option<AbortHandle>,
}

struct Slot {
    session: Arc<Session>,
    leases: usize,
    idle_since: Instant,
}

struct Session {
    id: SessionId,
    owner: Option<Box<str>>,
    peer: Peer,
    listener: Listener,
    copy: Option<replicas::Copy>,
    log: Arc<Log>,
}

/// Only now can no more of its streams be opened.
impl Drop for Session {
    fn drop(&mut self) {
        self.log.forget(self.id);
    }
}

/// A session in use by a call or a stream. It neither expires nor makes room while one is held.
pub(super) struct Lease {
    sessions: Arc<Sessions>,
    session: Arc<Session>,
}

impl Sessions {
    pub(super) fn new(endpoint: &Endpoint, config: &HttpConfig) -> Arc<Self> {
        let (limit, idle_timeout) = (config.max_sessions, config.session_idle_timeout);
        Arc::new_cyclic(|sessions| Self {
            replica: Replica::new(endpoint, config, sessions.clone()),
            limit,
            idle_timeout,
            in_query: config.session_query,
            table: Mutex::default(),
            log: Log::new(endpoint, config),
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open(self: &Arc<Self>, peer: Peer) -> Result<Lease, Error> {
        self.insert(SessionId::random()?, peer).inspect(|lease| lease.peer().open())
    }

    /// Adds a session, unless another request has just done so.
    pub(super) fn insert(self: &Arc<Self>, id: SessionId, peer: Peer) -> Result<Lease, Error> {
        let owner = peer.info().caller().map(|caller| caller.id().into());
        let copy = self.replica.as_ref().map(|_| replicas::Copy::default());
        let (listener, log) = (Listener::default(), self.log.clone());
        let session = Arc::new(Session { id, owner, peer, listener, copy, log });

        let mut table = self.table();
        if let Some(session) = table.hold(id, |_| true) {
            return Ok(Lease { sessions: self.clone(), session });
        }
        let mut evicted = None;
        if table.slots.len() >= self.limit {
            let Some(&(_, oldest)) = table.idle.first() else {
                let message = format!("All {} sessions are in use; raise max_sessions", self.limit);
                return Err(Error::protocol(ErrorCode::OVERLOADED, message));
            };
            evicted = table.remove(oldest);
        }
        table
            .slots
            .insert(id, Slot { session: session.clone(), leases: 1, idle_since: Instant::now() });
        table
            .sweeper
            .get_or_insert_with(|| tokio::spawn(sweep(Arc::downgrade(self))).abort_handle());
        drop(table);
        evicted.inspect(|session| session.peer.finish(Ok(())));
        if let Some(caller) = session.peer.info().caller().filter(|caller| caller.is_revocable()) {
            let (sessions, peer) = (Arc::downgrade(self), session.peer.clone());
            tokio::spawn(delete_when_revoked(sessions, id, peer, caller.clone()));
        }
        Ok(Lease { sessions: self.clone(), session })
    }

    fn named<'a>(&self, request: &'a Parts) -> Option<Cow<'a, str>> {
        match request.headers.get(&SESSION_ID) {
            Some(header) => Some(String::from_utf8_lossy(undoubled(header.as_bytes()))),
            None => guard::query(&request.uri, "session_id").filter(|_| self.in_query),
        }
    }

    pub(super) fn is_named(&self, request: &Parts) -> bool {
        self.named(request).is_some()
    }

    pub(super) fn are_shared(&self) -> bool {
        self.replica.is_some()
    }

    /// The caller's session, as far as this process knows.
    pub(super) fn find_here(self: &Arc<Self>, request: &Parts) -> Option<Lease> {
        let id = SessionId::parse(self.named(request)?.as_bytes())?;
        self.lease(id, |owner| owner == guard::identity(request))
    }

    /// The session that the request names. To another caller than its owner it does not exist.
    pub(super) async fn find(self: &Arc<Self>, request: &Parts) -> Result<Lease, Rejection> {
        let Some(id) = self.named(request) else {
            let cure = match ["session_id", "sessionId"]
                .map(|name| guard::query(&request.uri, name).is_some())
            {
                [true, _] => "?session_id= is read only with session_query (MCP_SESSION_QUERY)",
                [_, true] => {
                    "?sessionId= belongs to legacy SSE, whose clients POST to the address in their stream's first event"
                }
                _ => {
                    "POST initialize first and send back the id that it returns, or run the server with stateless (MCP_STATELESS)"
                }
            };
            return Err(Rejection::new(
                StatusCode::BAD_REQUEST,
                format!("Mcp-Session-Id is missing: {cure}"),
            ));
        };
        let found = match (SessionId::parse(id.as_bytes()), &self.replica) {
            (None, _) => None,
            (Some(id), None) => self.lease(id, |owner| owner == guard::identity(request)),
            // Boxed, like all that only replicas need, to keep every request's future small.
            (Some(id), Some(replica)) => Box::pin(replica.find(self, id, request)).await?,
        };
        match found {
            Some(lease) if !lease.peer().is_finished() => Ok(lease),
            closed => {
                if let Some(lease) = closed {
                    Box::pin(lease.delete()).await?;
                }
                let message = "The session is unknown or has ended; send initialize for a new one";
                Err(Rejection::new(StatusCode::NOT_FOUND, message))
            }
        }
    }

    /// The session, if this process has it and its owner is `allowed`.
    pub(super) fn lease(
        self: &Arc<Self>,
        id: SessionId,
        allowed: impl FnOnce(Option<&str>) -> bool,
    ) -> Option<Lease> {
        let session = self.table().hold(id, allowed)?;
        Some(Lease { sessions: self.clone(), session })
    }

    pub(super) fn in_use(self: &Arc<Self>) -> Vec<Lease> {
        let ids: Vec<_> = self
            .table()
            .slots
            .iter()
            .filter(|(_, slot)| slot.leases > 0)
            .map(|(id, _)| *id)
            .collect();
        ids.into_iter().filter_map(|id| self.lease(id, |_| true)).collect()
    }

    /// Ends the sessions that have been idle too long, and returns the time until the next could be.
    fn expire(&self) -> Duration {
        loop {
            let mut table = self.table();
            let Some(&(since, id)) = table.idle.first() else { return self.idle_timeout };
            if since.elapsed() < self.idle_timeout {
                return self.idle_timeout - since.elapsed().min(self.idle_timeout);
            }
            let expired = table.remove(id);
            drop(table);
            expired.inspect(|session| session.peer.finish(Ok(())));
        }
    }
}

async fn delete_when_revoked(sessions: Weak<Sessions>, id: SessionId, peer: Peer, caller: Caller) {
    tokio::select! {
        biased;
        () = caller.revoked() => {}
        _ = peer.closed() => return,
    }
    let Some(lease) = sessions.upgrade().and_then(|it| it.lease(id, |_| true)) else { return };
    lease.end();
    if let Err(error) = lease.delete().await {
        tracing::warn!("a revoked caller's session stays in the store until it expires: {error}");
    }
}

async fn sweep(sessions: Weak<Sessions>) {
    while let Some(wait) = sessions.upgrade().map(|sessions| sessions.expire()) {
        tokio::time::sleep(wait.max(Duration::from_millis(10))).await;
    }
}

impl Table {
    fn hold(
        &mut self,
        id: SessionId,
        allowed: impl FnOnce(Option<&str>) -> bool,
    ) -> Option<Arc<Session>> {
        let slot = self.slots.get_mut(&id).filter(|slot| allowed(slot.session.owner.as_deref()))?;
        self.idle.remove(&(slot.idle_since, id));
        slot.leases += 1;
        Some(slot.session.clone())
    }

    fn remove(&mut self, id: SessionId) -> Option<Arc<Session>> {
        let slot = self.slots.remove(&id)?;
        self.idle.remove(&(slot.idle_since, id));
        self.sweeper.take_if(|_| self.slots.is_empty()).inspect(AbortHandle::abort);
        Some(slot.session)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.sweeper.take().inspect(AbortHandle::abort);
        self.slots.values().for_each(|slot| slot.session.peer.finish(Ok(())));
    }
}

impl Lease {
    pub(super) fn id(&self) -> SessionId {
        self.session.id
    }

    pub(super) fn owner(&self) -> Option<&str> {
        self.session.owner.as_deref()
    }

    /// If there are replicas: this one, and what it knows of the session.
    pub(super) fn shared(&self) -> Option<(&Replica, &replicas::Copy)> {
        self.sessions.replica.as_ref().zip(self.session.copy.as_ref())
    }

    /// Whether its streams open with an empty event. Earlier clients try to parse that as JSON.
    pub(super) fn is_primed(&self) -> bool {
        self.peer().info().protocol_version() >= Some(ProtocolVersion::V2025_11_25)
    }

    pub(super) fn peer(&self) -> &Peer {
        &self.session.peer
    }

    pub(super) fn listener(&self) -> &Listener {
        &self.session.listener
    }

    pub(super) fn header(&self) -> HeaderValue {
        HeaderValue::try_from(self.session.id.to_string()).expect("hex digits fit a header")
    }

    pub(super) fn end(&self) {
        self.sessions.table().remove(self.session.id);
        self.peer().finish(Ok(()));
    }

    pub(super) fn log(&self) -> &Arc<Log> {
        &self.session.log
    }

    pub(super) fn open_stream(&self) -> (Recorder, Cursor) {
        self.log().open(self.id(), self.owner())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let table = &mut *self.sessions.table();
        // A copy that was dropped may have been made again.
        let slot = table.slots.get_mut(&self.session.id);
        let Some(slot) = slot.filter(|slot| Arc::ptr_eq(&slot.session, &self.session)) else {
            return;
        };
        slot.leases -= 1;
        if slot.leases == 0 {
            slot.idle_since = Instant::now();
            table.idle.insert((slot.idle_since, self.session.id));
        }
    }
}
