//! What the two replicas of a visit tell each other, and the names under which they do.
//!
//! The *host* has the parked call, and the *visitor* has the request that brings its answers.
//!
//! These types are in the stored format, so the names of their fields and variants must not change.

use serde::{Deserialize, Serialize};

use crate::{
    call::ask::Answers,
    schema::protocol::TaskError,
    wire::{Method, RawJson},
};

/// The name of the topic on which a replica gets its [`Signal`]s.
pub(super) fn topic_name(replica: u64) -> String {
    format!("answers:{replica:x}")
}

/// The key of the log that has a visit's [`Event`]s.
pub(super) fn log_key(visit: u64) -> String {
    format!("answer:{visit:x}")
}

/// A message on the bus to one replica.
#[derive(Serialize, Deserialize)]
pub(super) struct Signal {
    /// The id of the visit that it is about.
    pub(super) visit: u64,
    pub(super) news: News,
}

/// What a [`Signal`] says.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum News {
    /// To the host: the caller's answers. This begins the visit.
    Answers(Arrival),
    /// To the host: the visitor is still there, and has read the log up to this event.
    Read(u64),
    /// To the host: the request was cancelled.
    Left,
    /// To the visitor: the log has grown to this event.
    Written(u64),
}

/// All that the host needs of the request that has brought the answers.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    /// The number of the visitor's replica.
    pub(super) visitor: u64,
    /// The number of the parked call, from its ticket.
    pub(super) number: u64,
    pub(super) answers: Answers,
    /// Whether the request has a progress token.
    pub(super) wants_progress: bool,
}

/// An entry of a visit's log. The entries are numbered from 1.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    /// A heartbeat: the call still runs, but has sent nothing.
    Working,
    /// The call has sent a notification.
    Notification { method: Method, params: Option<RawJson> },
    /// The call has a result, which may ask further questions. This is the last entry.
    Result {
        json: RawJson,
        /// The member of `_meta` that names the server. It is nothing cryptographic.
        signature: Option<String>,
        /// Whether the result's `cacheScope` is `public`, which `json` does not say.
        is_public: bool,
    },
    /// The call has failed. This is the last entry. `TaskError` serves only as the form of a JSON-RPC error.
    Error(TaskError),
}
