//! Logging what a child of `serve` writes to its stderr.

use mcp_transports::Caller;

use crate::callers;

/// The callback for the lines of the child that `server` has for `caller`.
///
/// A person's child may repeat what they have written, so its lines are logged only on demand, and under their name.
pub fn logger(server: &str, caller: Option<&Caller>) -> impl Fn(&str) + Clone + use<> {
    let server = server.to_owned();
    let caller = caller.map(|caller| callers::name_of(Some(caller)).to_owned());
    move |line| match &caller {
        Some(caller) => {
            tracing::debug!(target: "mcp_bridge::stderr", caller, "{server} says {line:?}")
        }
        None => tracing::info!(target: "mcp_bridge::stderr", "{server} says {line:?}"),
    }
}
