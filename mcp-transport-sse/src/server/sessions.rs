//! The sessions whose streams this process holds. Each lasts exactly as long as its stream.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
};

use futures::Stream;
use mcp_core::{Caller, duplex::Frame};
use mcp_transport_http::guard::{Rejection, SessionId};
use parking_lot::Mutex;

use super::inlet::Inlet;

/// The inlet of each open session, by the session's id.
#[derive(Default)]
pub(super) struct Sessions {
    inlets: Mutex<BTreeMap<SessionId, Inlet>>,
    /// The bytes that wait in all the inlets together.
    waiting_bytes: Arc<AtomicUsize>,
}

impl Sessions {
    /// Adds a session, unless there are `max_sessions` already. Returns the messages that are posted to it.
    pub(super) fn add(
        &self,
        id: SessionId,
        owner: Option<Caller>,
        max_sessions: usize,
    ) -> Result<impl Stream<Item = Frame> + use<>, Rejection> {
        let mut inlets = self.inlets.lock();
        if inlets.len() >= max_sessions {
            let message = format!("All {} sessions are in use; raise max_sessions", inlets.len());
            return Err(Rejection::unavailable(message));
        }
        let (inlet, posted) = Inlet::new(owner, self.waiting_bytes.clone());
        inlets.insert(id, inlet);
        Ok(posted)
    }

    pub(super) fn find(&self, id: SessionId) -> Option<Inlet> {
        self.inlets.lock().get(&id).cloned()
    }

    /// Drops a session's inlet, which ends the session.
    pub(super) fn remove(&self, id: SessionId) {
        self.inlets.lock().remove(&id);
    }
}
