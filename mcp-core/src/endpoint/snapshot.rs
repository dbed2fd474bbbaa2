//! A legacy session's state, in a form that another replica can take up.
//!
//! It is stored data, so members may be added to its serialized form, but never renamed or removed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::legacy::Level;
use crate::{
    listeners::{MAX_SUBSCRIPTIONS, MAX_URI},
    schema::protocol::{LogLevel, ResourceParams},
    wire::{Error, Method, ProtocolVersion, RawJson, Request},
};

/// The most bytes that a session's URIs may have together. Its record is loaded for every request, and so must
/// stay small.
const MAX_FOLLOWED: usize = 64 * 1024;

/// What a session has agreed on and subscribed to. It is stored data, so its serialized form only grows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub(super) version: ProtocolVersion,
    /// The client's capabilities.
    pub(super) capabilities: RawJson,
    /// The client's description of itself.
    pub(super) client: Option<RawJson>,
    pub(super) log_level: Option<LogLevel>,
    /// The resources that the client has subscribed to.
    pub(super) uris: BTreeSet<String>,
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
    /// the handler is asked again wherever the session is taken up.
    ///
    /// It fails if the session's URIs have become too long to store.
    pub fn note(&mut self, request: &Request) -> Result<(), Error> {
        match *request.method() {
            Method::SET_LOG_LEVEL => {
                if let Ok(Level { level }) = request.params() {
                    self.log_level = Some(level);
                }
            }
            Method::RESOURCES_SUBSCRIBE if self.uris.len() < MAX_SUBSCRIPTIONS => {
                if let Some(uri) = followable_uri(request) {
                    self.uris.insert(uri);
                }
            }
            Method::RESOURCES_UNSUBSCRIBE => {
                if let Some(uri) = followable_uri(request) {
                    self.uris.remove(&uri);
                }
            }
            _ => {}
        }

        let uri_bytes: usize = self.uris.iter().map(String::len).sum();
        if uri_bytes > MAX_FOLLOWED {
            return Err(Error::invalid_params(format!(
                "The URIs that a session follows can have {MAX_FOLLOWED} bytes in all"
            )));
        }
        Ok(())
    }
}

/// The URI that a request names, unless it is missing or too long to subscribe to.
fn followable_uri(request: &Request) -> Option<String> {
    let ResourceParams { uri, .. } = request.params().ok()?;
    if uri.len() <= MAX_URI { Some(uri) } else { None }
}
