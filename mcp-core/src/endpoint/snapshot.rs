//! A legacy session's state, in a form that another replica can take up.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{exchange::Peer, legacy::Level, subscriptions};
use crate::{
    call::{Handshake, Negotiated},
    listeners::{self, MAX_SUBSCRIPTIONS, MAX_URI},
    schema::protocol::{LogLevel, ResourceParams},
    wire::{Error, Method, Notification, ProtocolVersion, RawJson, Request, encode},
};

/// A record is loaded for every request, so it must stay small.
const MAX_FOLLOWED: usize = 64 * 1024;

/// What a session has agreed on and subscribed to. It is stored data, so its serialized form only grows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    version: ProtocolVersion,
    capabilities: RawJson,
    client: Option<RawJson>,
    log_level: Option<LogLevel>,
    uris: BTreeSet<String>,
}

impl Snapshot {
    /// Whether [`Snapshot::note`] takes an interest in this request.
    pub fn is_changed_by(request: &Request) -> bool {
        matches!(
            *request.method(),
            Method::SET_LOG_LEVEL | Method::RESOURCES_SUBSCRIBE | Method::RESOURCES_UNSUBSCRIBE
        )
    }

    /// Notes what a request asks for. A subscription that the handler refuses does no harm here, since
    /// the handler is asked again wherever it is taken up.
    pub fn note(&mut self, request: &Request) -> Result<(), Error> {
        let uri = || {
            request
                .params()
                .ok()
                .map(|ResourceParams { uri, .. }| uri)
                .filter(|uri| uri.len() <= MAX_URI)
        };
        match *request.method() {
            Method::SET_LOG_LEVEL => {
                self.log_level =
                    request.params().ok().map(|Level { level }| level).or(self.log_level)
            }
            Method::RESOURCES_SUBSCRIBE if self.uris.len() < MAX_SUBSCRIPTIONS => {
                self.uris.extend(uri())
            }
            Method::RESOURCES_UNSUBSCRIBE => drop(uri().map(|uri| self.uris.remove(&uri))),
            _ => {}
        }
        if self.uris.iter().map(String::len).sum::<usize>() > MAX_FOLLOWED {
            return Err(Error::invalid_params(format!(
                "The URIs that a session follows can have {MAX_FOLLOWED} bytes in all"
            )));
        }
        Ok(())
    }
}

impl Peer {
    /// The state of a session that has just shaken hands.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let negotiated = self.negotiated()?;
        let log_level = negotiated.least_logged();
        let Negotiated { version, handshake, .. } = negotiated;
        let Handshake { capabilities, client, .. } = &*handshake?;
        Some(Snapshot {
            version,
            capabilities: capabilities.clone(),
            client: client.clone(),
            log_level,
            uris: BTreeSet::new(),
        })
    }

    /// Takes on that state at once. The future completes the subscriptions; with `anew` they start
    /// again, and changes that have been waiting here are dropped.
    pub fn restore(
        &self,
        snapshot: Snapshot,
        anew: bool,
    ) -> impl Future<Output = ()> + Send + use<> {
        let Snapshot { version, capabilities, client, log_level, uris } = snapshot;
        if self.negotiated().is_none() {
            self.scatter_ids();
        }
        let negotiated = Negotiated {
            version,
            handshake: Some(Arc::new(Handshake {
                capabilities,
                client,
                session: self.downgrade(),
            })),
            log_level,
        };
        self.set_negotiated(&negotiated);
        if anew {
            self.subscriptions().clear();
        }
        subscriptions::follow_exactly(self.clone(), &negotiated, uris)
    }

    /// Tells the client that all it follows has changed, because it may have missed something.
    pub fn report_everything(&self) {
        for (method, uri) in self.subscriptions().followed().into_iter().map(listeners::parts) {
            if let Ok(notification) = Notification::new(method, &uri.map(ResourceParams::new)) {
                self.outbox().offer(encode::notification(&notification));
            }
        }
    }
}
