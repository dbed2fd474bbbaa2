//! Progress and cancellation.

use super::object::object;
use crate::wire::Id;

object! {
    /// How far a call has come.
    struct Progress {
        /// The work done so far. It must grow from one report to the next.
        progress: f64 = "progress",
    } optional {
        /// The work there is in all.
        total: f64 = "total",
        /// What is being done, for people.
        message: String = "message",
        /// The token of the request. [`Context::progress`](crate::Context::progress) sets it.
        progress_token: Id = "progressToken",
    }

    /// The params of `notifications/cancelled`.
    struct Cancelled {
        /// The request that is no longer wanted.
        request_id: Id = "requestId",
    } optional {
        /// Why.
        reason: String = "reason",
    }
}
