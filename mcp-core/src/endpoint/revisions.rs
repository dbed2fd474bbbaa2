//! Choosing among the revisions that an endpoint serves, in either era.
//!
//! `served` is always ordered newest first. Each error tells the caller what it could send instead.

use serde::Serialize;

use crate::wire::{Error, ErrorCode, ProtocolVersion, Quoted, key};

/// The served revision that `requested` names, or the error that lists the served revisions.
pub(super) fn find(served: &[ProtocolVersion], requested: &str) -> Result<ProtocolVersion, Error> {
    match ProtocolVersion::find(requested) {
        Some(version) if served.contains(&version) => Ok(version),
        _ => Err(unsupported(served, requested)),
    }
}

/// The revision for an `initialize` that asks for `requested`. That is the requested one if it is a legacy revision
/// that is served, and otherwise the newest legacy revision that is served.
pub(super) fn choose_legacy(
    served: &[ProtocolVersion],
    requested: &str,
) -> Result<ProtocolVersion, Error> {
    match ProtocolVersion::find(requested) {
        Some(version) if !version.is_modern() && served.contains(&version) => Ok(version),
        _ => newest_legacy(served).ok_or_else(|| unsupported(served, requested)),
    }
}

/// The error for a request that neither names a modern revision nor follows an `initialize`.
pub(super) fn not_settled(served: &[ProtocolVersion]) -> Error {
    let mut remedies = Vec::new();
    if newest_legacy(served).is_some() {
        remedies.push("send initialize first".to_owned());
    }
    if let Some(version) = newest_modern(served) {
        remedies.push(format!("set {:?} to {version} in _meta", key::VERSION));
    }
    let remedies = remedies.join(", or ");
    Error::invalid_params(format!("The request's revision is not settled: {remedies}"))
}

/// The `data` of the error for a revision that is not served.
#[derive(Serialize)]
struct UnsupportedVersion<'a> {
    supported: &'a [ProtocolVersion],
    requested: &'a str,
}

fn unsupported(served: &[ProtocolVersion], requested: &str) -> Error {
    let message = format!(
        "Unsupported protocol version {}; this server's protocols are {}",
        Quoted(requested),
        ProtocolVersion::list(served),
    );
    // The modern code tells a client not to fall back to `initialize`, so a server with no modern
    // revision must not use it.
    let code = match newest_modern(served) {
        Some(_) => ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
        None => ErrorCode::INVALID_REQUEST,
    };
    Error::protocol(code, message).with_data(&UnsupportedVersion { supported: served, requested })
}

fn newest_modern(served: &[ProtocolVersion]) -> Option<ProtocolVersion> {
    served.iter().copied().find(|version| version.is_modern())
}

fn newest_legacy(served: &[ProtocolVersion]) -> Option<ProtocolVersion> {
    served.iter().copied().find(|version| !version.is_modern())
}
